"""Ops that bring values into a graph or hand them on unchanged."""

from typing import Any

from stillflow.core import dims as dims_
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.common import like_first, pass_through


def _first(xp: ArrayModule, x: Array, **_: Any) -> Array:
    return x


def _default_shape(default: Spec, *, shape: Any) -> Spec:
    dims_.merge(default.dims, shape)
    return Spec(default.dtype, shape)


OpDef("Const", "", lambda *, value, dtype: Spec(dtype, value.shape, value), None)
OpDef("Placeholder", "", lambda *, dtype, shape: Spec(dtype, shape), None)
OpDef("PlaceholderWithDefault", "input: T", _default_shape, None, (pass_through,))
OpDef("NoOp", "", list, None)
OpDef("Identity", "input: T", like_first, _first, (pass_through,), moves_sizes=True)
OpDef("StopGradient", "input: T", like_first, _first, moves_sizes=True)
OpDef("EnsureShape", "input: T", lambda x, *, shape: Spec(x.dtype, dims_.merge(x.dims, shape)), _first, (pass_through,))
