"""`tf.test.compute_gradient`: a Jacobian from the gradient rules, beside one from finite differences."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.api import arrays, gradients
from stillflow.api.gradient_tape import GradientTape
from stillflow.api.namespace import export
from stillflow.core.apply import apply, convert
from stillflow.core.defaults import stacks
from stillflow.core.spec import Array


def _reals(array: Array) -> Array:
    """A flat view in which a complex number is two elements."""
    return np.reshape(array, -1).view(array.real.dtype)


def _jacobians(
    point: Array, seed: Array, forward: Callable[[], Array], backward: Callable[[], Array], delta: float
) -> tuple[Array, Array]:
    """The two functions read `point` and `seed`, which change here and are put back."""
    inputs, outputs = _reals(point), _reals(seed)
    exact, estimated = np.zeros((2, inputs.size, outputs.size), inputs.dtype)
    for column in range(outputs.size):
        outputs[column] = 1
        exact[:, column] = _reals(np.array(backward()))
        outputs[column] = 0
    for row, value in enumerate(inputs.tolist()):
        for sign in 1, -1:
            inputs[row] = value + sign * delta
            estimated[row] += sign * _reals(np.array(forward()))
        inputs[row] = value
    return exact, estimated / (2 * delta)


def _of_tensors(
    x: Any, x_shape: Any, y: Any, y_shape: Any, start: Any, delta: float, feeds: Any
) -> tuple[Array, Array]:
    run, y = stacks.sessions[-1].run, convert(y)
    point, seed = np.zeros(x_shape, x.dtype.base_dtype.as_numpy_dtype), np.zeros(y_shape, y.spec.dtype.numpy)
    if start is None:
        _reals(point)[:] = np.random.random_sample(_reals(point).size)
    else:
        point[...] = np.reshape(start, point.shape)
    fed = apply("Placeholder", dtype=y.spec.dtype, shape=seed.shape)
    grad = convert(gradients.gradients(y, x, arrays.reshape(fed, arrays.shape(y)), unconnected_gradients="zero")[0])
    feeds = {**(feeds or {}), x: point, fed: seed}
    return _jacobians(point, seed, lambda: run(y, feeds), lambda: run(grad, feeds), delta)


@export("compat.v2.test.compute_gradient")
def compute_gradient_v2(f: Callable[..., Any], x: Sequence[Any], delta: float = 1e-3) -> tuple[Any, Any]:
    """The exact Jacobians of `f` for each of its arguments, and then the estimated ones. It needs eager mode."""
    points = [np.array(convert(value)) for value in x]
    seed = np.zeros_like(np.array(f(*map(convert, points))))

    def backward(position: int) -> Any:
        with GradientTape() as tape:
            tape.watch(given := list(map(convert, points)))
            y = f(*given)
        return convert(tape.gradient(y, given[position], convert(seed), "zero"))

    pairs = [
        _jacobians(point, seed, lambda: f(*map(convert, points)), functools.partial(backward, position), delta)
        for position, point in enumerate(points)
    ]
    return tuple(exact for exact, _ in pairs), tuple(estimated for _, estimated in pairs)


@export("test.compute_gradient")
def compute_gradient(
    x: Any,
    x_shape: Any,
    y: Any,
    y_shape: Any,
    x_init_value: Any = None,
    delta: float = 1e-3,
    init_targets: Sequence[Any] | None = None,
    extra_feed_dict: Any = None,
) -> Any:
    """Both Jacobians of `y`, with a row for each element of `x`, in the default session. A list of `x` gives a list."""
    if not stacks.sessions:
        raise ValueError("computing a Jacobian needs a default session")
    for target in init_targets or ():
        target.run()
    if not isinstance(x, list):
        return _of_tensors(x, x_shape, y, y_shape, x_init_value, delta, extra_feed_dict)
    each = zip(x, x_shape, [None] * len(x) if x_init_value is None else x_init_value, strict=True)
    return [_of_tensors(part, shape, y, y_shape, start, delta, extra_feed_dict) for part, shape, start in each]


@export("test.compute_gradient_error")
def compute_gradient_error(x: Any, *args: Any, **kwargs: Any) -> Any:
    """The largest difference between the Jacobians that `compute_gradient` gives for these arguments."""
    found = compute_gradient(x, *args, **kwargs)
    return max(
        np.abs(exact - estimated).max(initial=0) for exact, estimated in (found if isinstance(x, list) else [found])
    )
