"""Looking at tensors while a graph runs."""

from typing import Any

import numpy as np

from stillflow.api import arrays, framework, math
from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope


@export("Print")
def print_(
    input_: TensorLike,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """The same value. Each of its first `first_n` runs prints up to `summarize` elements of the data to stderr."""
    if not isinstance(data, list | tuple):
        raise TypeError(f"data must be a list of tensors, not {data!r}")
    limits = {"first_n": -1 if first_n is None else first_n, "summarize": 3 if summarize is None else summarize}
    return apply("Print", input_, *data, message=message or "", _runs=np.zeros((), np.int64), name=name, **limits)


@export("verify_tensor_all_finite", "debugging.assert_all_finite")
def verify_tensor_all_finite(
    t: TensorLike = None, msg: str | None = None, name: str | None = None, x: TensorLike = None, message: Any = None
) -> Any:
    """The tensor, or an InvalidArgumentError if it holds NaN or infinity."""
    x = either("x", x, "t", t)
    with op_scope(name, "VerifyFinite", x):
        x = convert(x, name="x")
        with framework.control_dependencies([math.check_numerics(x, either("message", message, "msg", msg))]):
            return arrays.identity(x, "control_dependency")
