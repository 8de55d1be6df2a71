"""Inverses of cumulative distribution functions."""

import math

from stillflow.core.apply import apply
from stillflow.core.dtypes import FLOAT
from stillflow.ops.elementwise import _special, unary

unary("Ndtri", _special("ndtri"), lambda g, x, y: g * math.sqrt(2 * math.pi) * apply("Exp", y * y / 2), FLOAT, calls=10)
