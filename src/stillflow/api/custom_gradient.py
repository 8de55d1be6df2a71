"""Functions that bring their own gradients."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api import nest
from stillflow.api.gradient_tape import GradientTape
from stillflow.api.namespace import export
from stillflow.api.variables import Variable
from stillflow.core.apply import apply, convert
from stillflow.core.defaults import stacks
from stillflow.core.graph import get_default_graph
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import or_zeros


@export("custom_gradient", "contrib.eager.custom_gradient")
def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorates a function that returns its result, and a function from the result's gradients to the arguments'.

    If `f` uses variables, the second function takes them as `variables=`, and returns their gradients as well.
    """

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        tensors = [convert(arg) if _is_data(arg) else arg for arg in args]
        # In eager mode Python's and NumPy's values reach the function as they are.
        converted = Symbolic if get_default_graph().is_eager else object
        given = [x if isinstance(arg, converted) else arg for arg, x in zip(args, tensors, strict=True)]
        with GradientTape() as observer:
            result, backward = f(*given, **kwargs)
        variables = list(observer.watched_variables())
        parameters = inspect.signature(backward).parameters
        if variables and not any(name == "variables" or p.kind is p.VAR_KEYWORD for name, p in parameters.items()):
            names = [variable.name for variable in variables]
            raise TypeError(f"{decorated.__name__} uses {names}, so its gradient function must take `variables=None`")
        outputs = [convert(leaf) for leaf in nest.flatten(result)]
        inputs = [leaf for leaf in nest.flatten(tensors) if isinstance(leaf, Tensor)]

        def gradient(op: Operation, *grads: Tensor | None) -> list[Any]:
            seeds = or_zeros(op, grads)
            of_inputs, of_variables = backward(*seeds, variables=variables) if variables else (backward(*seeds), [])
            of_inputs, of_variables = nest.flatten(of_inputs), nest.flatten(of_variables)
            for found, needed, what in (of_inputs, inputs, "arguments"), (of_variables, variables, "variables"):
                if len(found) != len(needed):
                    raise ValueError(f"{decorated.__name__} has {len(needed)} {what}, but got {len(found)} gradients")
            found = [g if g is None or isinstance(g, Symbolic) else convert(g) for g in (*of_inputs, *of_variables)]
            return [None] * len(outputs) + found

        passed = apply(
            "_CustomGradient", *outputs, *inputs, *variables, count=len(outputs), gradient=gradient, name="IdentityN"
        )
        return nest.pack_sequence_as(result, passed)

    return decorated


@export("grad_pass_through")
def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with the gradient of the identity."""

    def backward(*grads: Tensor, variables: Sequence[Variable] | None = None) -> Any:
        return grads if variables is None else (grads, [None] * len(variables))

    return custom_gradient(functools.wraps(f)(lambda *args, **kwargs: (f(*args, **kwargs), backward)))


@export("recompute_grad")
def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with a gradient that calls it again in place of keeping what it computed on the way."""

    @functools.wraps(f)
    def forward(*args: Any, **kwargs: Any) -> tuple[Any, Callable[..., Any]]:
        def backward(*grads: Tensor, variables: Sequence[Variable] = ()) -> Any:
            copies = [apply("Identity", arg) for arg in args]  # In case one tensor is passed twice.
            with GradientTape() as tape:
                tape.watch(copies)
                result = f(*copies, **kwargs)
            found = tape.gradient(nest.flatten(result), (copies, list(variables)), list(grads))
            return found if variables else found[0]

        # The tape of `custom_gradient` comes last, and alone needs to see the variables.
        with contextlib.ExitStack() as paused:
            for tape in stacks.tapes[:-1]:
                paused.enter_context(tape.stop_recording())
            return f(*args, **kwargs), backward

    return custom_gradient(forward)


def _is_data(value: Any) -> bool:
    """Whether an argument becomes one tensor, for which the gradient function gives one result."""
    return isinstance(value, Symbolic | int | float | str | bytes | list | tuple) or hasattr(value, "__array__")
