"""The helpers in `tensorflow.python` that programs use, and that have no public form."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stillflow.api import control_flow, framework, nest
from stillflow.api.arguments import TensorLike, fixed_value
from stillflow.api.compat import as_text
from stillflow.api.namespace import export, named, publish
from stillflow.core.apply import apply, convert
from stillflow.core.graph import Graph, get_default_graph, get_real_graph, op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.shapes import Dimension, TensorShape
from stillflow.core.tensor import Tensor

_SHAPES = "python.framework.tensor_shape."
named(lambda: TensorShape([]), "The shape of a scalar.", _SHAPES + "scalar")
named(lambda length: TensorShape([length]), "The shape of a vector.", _SHAPES + "vector")
named(lambda rows, cols: TensorShape([rows, cols]), "The shape of a matrix.", _SHAPES + "matrix")
named(lambda shape: TensorShape(shape), "The shape that a list of sizes stands for.", _SHAPES + "as_shape")
named(lambda value: Dimension(value), "The dimension that a size stands for.", _SHAPES + "as_dimension")


@export(_SHAPES + "unknown_shape")
def unknown_shape(rank: int | None = None, ndims: int | None = None) -> TensorShape:
    """A shape of which at most the rank is known."""
    rank = ndims if rank is None else rank
    return TensorShape(None if rank is None else [None] * rank)


@export("get_static_value", "contrib.util.constant_value", "python.framework.tensor_util.constant_value")
def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a tensor, if it is known before the graph runs. If `partial`, None stands for unknown sizes."""
    if not isinstance(tensor, Tensor):
        return None if framework.is_tensor(tensor) else tensor
    value = tensor.spec.partial if partial and tensor.spec.value is None else fixed_value(tensor)
    return None if value is None else np.array(value)[()]


@export("python.framework.tensor_util.constant_value_as_shape")
def constant_value_as_shape(tensor: Tensor) -> TensorShape:
    """What is known of the shape that a vector of sizes stands for."""
    sizes = tensor.spec.vector("the shape")
    return TensorShape(None if sizes is None else [None if size == -1 else size for size in sizes])


for _module in ("python.layers.utils", "python.keras.utils.tf_utils", "python.framework.smart_cond"):
    publish(control_flow.smart_cond, f"{_module}.smart_cond")
    publish(control_flow.constant_truth, f"{_module}.{'smart_' * _module.endswith('cond')}constant_value")
publish(nest.is_nested, "python.util.nest.is_sequence")
publish(framework.convert_to_tensor, "python.framework.ops.internal_convert_to_tensor")


@export("python.ops.control_flow_ops.with_dependencies")
def with_dependencies(dependencies: Iterable[Any], output_tensor: TensorLike, name: str | None = None) -> Any:
    """The tensor, once the dependencies have run."""
    dependencies = list(dependencies)
    with op_scope(name, "control_dependency", output_tensor) as scope, framework.control_dependencies(dependencies):
        if isinstance(x := output_tensor, IndexedSlices):
            return x.with_values(apply("Identity", x.values, name=scope))
        return apply("Identity", convert(x), name=scope)


@export("python.eager.context.in_graph_mode")
def in_graph_mode() -> bool:
    """Whether new ops go to a graph."""
    return not get_default_graph().is_eager


named(lambda: not in_graph_mode(), "Whether new ops run at once.", "python.eager.context.in_eager_mode")
named(lambda: Graph.eager().as_default(), "Runs new ops at once.", "python.eager.context.eager_mode")


@export("python.eager.context.graph_mode")
def graph_mode() -> contextlib.AbstractContextManager[Any]:
    """Sends new ops to the default graph, also in eager mode."""
    return get_real_graph().as_default()


def _backward(op_type: str, path: str) -> None:
    def gradient(first: TensorLike, second: TensorLike, name: str | None = None) -> Any:
        return apply(op_type, first, second, name=name)

    named(gradient, f"The op {op_type}.", *_generated(path))


def _generated(path: str) -> tuple[str, str]:
    return f"python.ops.{path}", f"python.ops.{path.replace('.', '._')}"


_backward("ReluGrad", "gen_nn_ops.relu_grad")
for _function in ("Sigmoid", "Sqrt", "Tanh"):
    _backward(f"{_function}Grad", f"gen_math_ops.{_function.lower()}_grad")


@export(*_generated("gen_nn_ops.max_pool_grad"))
def max_pool_grad(
    orig_input: TensorLike,
    orig_output: TensorLike,
    grad: TensorLike,
    ksize: Iterable[int],
    strides: Iterable[int],
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Any:
    """Sends each element of `grad` to the cell that won its window."""
    window = {"ksize": tuple(ksize), "strides": tuple(strides), "padding": as_text(padding)}
    return apply("MaxPoolGrad", orig_input, orig_output, grad, **window, data_format=as_text(data_format), name=name)


@export("python.util.tf_export.tf_export", *(f"python.util.deprecation.deprecated{x}" for x in ("", "_args")))
def marking(*_: Any, **__: Any) -> Callable[[Any], Any]:
    """Code that was lifted from TensorFlow keeps these decorators, which list a name or announce its removal."""
    return lambda decorated: decorated


# No deprecation is ever announced. TensorBoard cannot read a second event file without this.
publish(contextlib.nullcontext, "python.util.deprecation.silence")
publish(contextlib.contextmanager, "python.util.tf_contextlib.contextmanager")
publish(inspect.getfullargspec, "python.util.tf_inspect.getfullargspec")


@export("python.util.tf_decorator.make_decorator")
def make_decorator(target: Any, decorator_func: Any) -> Any:
    """Gives a wrapper the name and the documentation of what it wraps."""
    return functools.update_wrapper(decorator_func, target)
