"""Minimizing a loss with an optimizer from outside the graph, such as SciPy's."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, framework, tf_logging
from stillflow.api.gradients import gradients
from stillflow.api.namespace import export
from stillflow.api.variables import trainable_variables
from stillflow.core.apply import convert
from stillflow.core.defaults import get_default_session


def _packed(tensors: Sequence[Any]) -> Any:
    return arrays.concat([arrays.reshape(convert(tensor), [-1]) for tensor in tensors], 0)


@export("contrib.opt.ExternalOptimizerInterface")
class ExternalOptimizerInterface:
    """Presents the variables as one vector to a subclass's `_minimize`. Inequalities are kept at or above 0."""

    def __init__(
        self,
        loss: Any,
        var_list: Any = None,
        equalities: Any = None,
        inequalities: Any = None,
        var_to_bounds: Any = None,
        **optimizer_kwargs: Any,
    ) -> None:
        self._loss, self._equalities, self._inequalities = loss, list(equalities or ()), list(inequalities or ())
        self._vars = trainable_variables() if var_list is None else list(var_list)
        if not self._vars:
            raise ValueError("No variables to optimize.")
        self.optimizer_kwargs = optimizer_kwargs
        self._shapes: list[Any] = [variable.shape.as_list() for variable in self._vars]
        ends = itertools.accumulate(map(math.prod, self._shapes), initial=0)
        self._packing_slices = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._packed_bounds = None if var_to_bounds is None else self._bounds(var_to_bounds)
        self._update_placeholders = [constants.placeholder(v.dtype.base_dtype, v.shape) for v in self._vars]
        self._update = framework.group(
            [v.assign(x) for v, x in zip(self._vars, self._update_placeholders, strict=True)]
        )
        self._packed_var, self._packed_loss_grad = _packed(self._vars), self._gradient(loss)
        self._packed_equality_grads = list(map(self._gradient, self._equalities))
        self._packed_inequality_grads = list(map(self._gradient, self._inequalities))

    def _bounds(self, var_to_bounds: Any) -> list[tuple[Any, Any]]:
        found: list[tuple[Any, Any]] = []
        for variable, shape in zip(self._vars, self._shapes, strict=True):
            low, high = (np.broadcast_to(end, shape).flat for end in var_to_bounds.get(variable, (-np.inf, np.inf)))
            found += zip(low, high, strict=True)
        return found

    def _gradient(self, y: Any) -> Any:
        pairs = zip(gradients(y, self._vars), self._vars, strict=True)
        return _packed([constants.zeros_like(variable) if grad is None else grad for grad, variable in pairs])

    def _feeds(self, targets: Sequence[Any], x: Any) -> dict[Any, Any]:
        x = np.asarray(x, self._packed_var.dtype.as_numpy_dtype)
        parts = zip(targets, self._packing_slices, self._shapes, strict=True)
        return {target: x[part].reshape(shape) for target, part, shape in parts}

    def minimize(
        self,
        session: Any = None,
        feed_dict: Any = None,
        fetches: Any = None,
        step_callback: Any = None,
        loss_callback: Any = None,
        **run_kwargs: Any,
    ) -> None:
        """Sets the variables at the end. `loss_callback` gets the fetches at each trial, `step_callback` the vector."""
        if (session := session or get_default_session()) is None:
            raise ValueError("minimize needs a session, and there is no default one")

        def evaluator(*tensors: Any, callback: Any = None) -> Callable[[Any], Any]:
            def evaluate(x: Any) -> Any:
                if any(variable.is_resource for variable in self._vars):  # Their reads do not see a feed.
                    session.run(self._update, self._feeds(self._update_placeholders, x))
                values = session.run([*tensors, *(fetches or ())], self._feeds(self._vars, x) | dict(feed_dict or {}))
                if callback is not None:
                    callback(*values[len(tensors) :])
                return values[: len(tensors)]

            return evaluate

        best = self._minimize(
            initial_val=session.run(self._packed_var),
            loss_grad_func=evaluator(self._loss, self._packed_loss_grad, callback=loss_callback),
            equality_funcs=list(map(evaluator, self._equalities)),
            equality_grad_funcs=list(map(evaluator, self._packed_equality_grads)),
            inequality_funcs=list(map(evaluator, self._inequalities)),
            inequality_grad_funcs=list(map(evaluator, self._packed_inequality_grads)),
            packed_bounds=self._packed_bounds,
            step_callback=step_callback or (lambda _: None),
            optimizer_kwargs=self.optimizer_kwargs,
        )
        session.run(self._update, self._feeds(self._update_placeholders, best), **run_kwargs)

    def _minimize(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _minimize")


@export("contrib.opt.ScipyOptimizerInterface")
class ScipyOptimizerInterface(ExternalOptimizerInterface):
    """`scipy.optimize.minimize`, which gets the other arguments. The default method is L-BFGS-B."""

    _DEFAULT_METHOD = "L-BFGS-B"

    def _minimize(
        self,
        initial_val: Any,
        loss_grad_func: Any,
        equality_funcs: Any,
        equality_grad_funcs: Any,
        inequality_funcs: Any,
        inequality_grad_funcs: Any,
        packed_bounds: Any,
        step_callback: Any,
        optimizer_kwargs: Any,
    ) -> Any:
        import scipy.optimize

        def objective(x: Any) -> Any:
            loss, gradient = loss_grad_func(x)
            return loss.item(), gradient.astype(np.float64)

        def wide(function: Any) -> Any:
            return lambda x: np.asarray(function(x)[0], np.float64).ravel()

        kinds = {"eq": (equality_funcs, equality_grad_funcs), "ineq": (inequality_funcs, inequality_grad_funcs)}
        constraints = [
            {"type": kind, "fun": wide(value), "jac": wide(gradient)}
            for kind, functions in kinds.items()
            for value, gradient in zip(*functions, strict=True)
        ]
        own = {"jac": True, "callback": step_callback, "constraints": constraints, "bounds": packed_bounds}
        if taken := sorted(own.keys() & optimizer_kwargs.keys()):
            raise ValueError(f"{taken[0]} is set by the interface; see var_to_bounds, equalities and step_callback")
        options = {"method": self._DEFAULT_METHOD, **own, **optimizer_kwargs}
        result = scipy.optimize.minimize(objective, initial_val.astype(np.float64), **options)
        tf_logging.info("SciPy ended with the loss %f: %s", result.fun, result.message)
        return result.x
