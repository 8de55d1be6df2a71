"""Looking at tensors while a graph runs."""

import pprint
import sys
from typing import Any

import numpy as np

from stillflow.api import arrays, framework, math, nest
from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.operand import Composite, Operand
from stillflow.core.tensor import Operation
from stillflow.ops.printing import GAP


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


class _Shown(str):
    """Text that `pprint` leaves unquoted."""

    __repr__ = str.__str__


def _stream_name(stream: Any) -> str:
    if stream is None or stream is sys.stderr or stream is sys.__stderr__:
        return "stderr"
    if stream is sys.stdout or stream is sys.__stdout__:
        return "stdout"
    if isinstance(stream, str) and (stream.startswith("file://") or stream in ("stdout", "stderr")):
        return stream
    if (level := getattr(stream, "__name__", "")) in ("info", "warn", "warning", "error"):
        return f"log({'warning' if level == 'warn' else level})"
    raise ValueError(f"output_stream must be sys.stdout, sys.stderr, a logging function or 'file://PATH': {stream!r}")


@export("print")
def print_v2(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
    **unknown: Any,
) -> Any:
    """An op that prints tensors and Python values, to stderr by default, with `summarize` entries at each end."""
    if unknown:
        raise ValueError(f"tf.print has no arguments {sorted(unknown)}")
    tensors = []

    def mark(leaf: Any) -> Any:
        if isinstance(leaf, Operation):
            raise ValueError(f"{leaf!r} has no value to print")
        if isinstance(leaf, Operand | IndexedSlices):
            tensors.append(convert(leaf))
            return _Shown(GAP)
        if isinstance(leaf, Composite) and hasattr(leaf, "dense_shape"):
            sparse: Any = leaf
            tensors.extend([sparse.indices, sparse.values, sparse.dense_shape])
            return f"SparseTensor(indices={GAP}, values={GAP}, shape={GAP})"
        return leaf

    with op_scope(name, "PrintV2", *nest.flatten(inputs)) as scope:
        texts = [item if isinstance(item, str) else pprint.pformat(nest.map_structure(mark, item)) for item in inputs]
        template = sep.join(texts).replace(repr(GAP)[1:-1], GAP)
        verbatim = template == GAP and tensors[0].spec.dims == () and tensors[0].spec.dtype is dtypes.string
        attrs = {"summarize": 3 if summarize is None else summarize, "output_stream": _stream_name(output_stream)}
        return apply("PrintV2", *tensors, template=template, verbatim=verbatim, end=end, name=scope, **attrs)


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


@export("compat.v2.debugging.assert_all_finite")
def assert_all_finite(x: TensorLike, message: str, name: str | None = None) -> Any:
    """The tensor, or an InvalidArgumentError if it holds NaN or infinity."""
    return verify_tensor_all_finite(x, message, name)


@export("add_check_numerics_ops")
def add_check_numerics_ops() -> Any:
    """An op that fails at the first float tensor of the graph so far to hold NaN or infinity."""
    checks: list[Any] = []
    for op in get_default_graph().get_operations():
        for x in (x for x in op.outputs if x.dtype.is_floating):
            if op.block is not None:
                raise ValueError("add_check_numerics_ops cannot look into branches and loops")
            with framework.control_dependencies(checks):
                checks = [math.check_numerics(x, x.name)]
    with framework.control_dependencies(checks):
        return apply("NoOp", name="group_deps")
