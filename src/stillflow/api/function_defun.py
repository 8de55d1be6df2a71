"""`Defun`, the graph function from before `tf.function`. Each call builds its ops in place."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stillflow.api.arguments import as_list
from stillflow.api.namespace import export
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Operation
from stillflow.ops.common import or_zeros


@export("python.framework.function.Defun")
def Defun(
    *input_types: Any,
    func_name: str | None = None,
    grad_func: Any = None,
    python_grad_func: Any = None,
    shape_func: Any = None,
    noinline: bool = False,  # Like the next two, it changes only how TensorFlow would compile the calls.
    compiled: bool = False,
    separate_compiled_gradients: bool = False,
) -> Callable[[Any], Any]:
    """Decorates a function of tensors. `grad_func` takes the inputs and the gradients, `python_grad_func` the op."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, name: str | None = None) -> Any:
            if input_types and len(args) != len(input_types):
                raise ValueError(f"{function.__name__} takes {len(input_types)} tensors, but was given {len(args)}")
            with op_scope(name, func_name or "Defun", *args):
                inputs = list(map(convert, args, input_types or [None] * len(args)))
                outputs = list(map(convert, as_list(function(*inputs))))
                if grad_func or python_grad_func:
                    outputs = _with_gradient(inputs, outputs, grad_func, python_grad_func)
                if shape_func:
                    outputs = [apply("Identity", output) for output in outputs]
                    shapes = shape_func(SimpleNamespace(inputs=inputs, outputs=outputs))
                    for output, shape in zip(outputs, shapes, strict=True):
                        output.set_shape(shape)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return call

    return decorate


def _with_gradient(inputs: list[Any], outputs: list[Any], of_tensors: Any, of_op: Any) -> Any:
    def gradient(op: Operation, *grads: Any) -> list[Any]:
        given, seen = or_zeros(op, grads), SimpleNamespace(inputs=inputs, outputs=op.outputs)
        return [None] * len(outputs) + as_list(of_op(seen, *given) if of_op else of_tensors(*inputs, *given))

    return apply("_CustomGradient", *outputs, *inputs, count=len(outputs), gradient=gradient, name="IdentityN")
