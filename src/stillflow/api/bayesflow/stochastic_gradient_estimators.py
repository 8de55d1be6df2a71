"""Terms whose gradients are score-function estimates. Each loss function takes (stochastic tensor, value, loss)."""

from collections.abc import Callable
from typing import Any, TypeVar

from stillflow.api import arrays, framework, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import publish
from stillflow.api.train.averages import ExponentialMovingAverage
from stillflow.api.variable_scope import variable_scope
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


def _export(function: _F) -> _F:
    # Before 0.11 they lay beside `surrogate_loss`.
    homes = "stochastic_gradient_estimators", "stochastic_graph"
    return publish(function, *(f"contrib.bayesflow.{home}.{function.__name__}" for home in homes))


@_export
def score_function(
    stochastic_tensor: Any,
    value: TensorLike,
    loss: TensorLike,
    baseline: TensorLike = None,
    name: str = "ScoreFunction",
) -> Any:
    """log p(value) * (loss - baseline), with the second factor held constant."""
    with op_scope(name, "ScoreFunction", value, loss, baseline):
        loss = convert(loss)
        advantage = arrays.stop_gradient(loss if baseline is None else loss - baseline)
        return stochastic_tensor.distribution.log_prob(convert(value)) * advantage


@_export
def get_score_function_with_advantage(advantage_fn: Any = None, name: str = "ScoreFunctionWithAdvantage") -> Function:
    """A loss function that weights by `advantage_fn(stochastic_tensor, loss)` in place of the loss."""
    return lambda tensor, value, loss: score_function(tensor, value, advantage_fn(tensor, loss), name=name)


@_export
def get_score_function_with_constant_baseline(baseline: TensorLike, name: str = "ScoreFunction") -> Function:
    """A loss function that subtracts this baseline."""
    return lambda tensor, value, loss: score_function(tensor, value, loss, baseline, name)


@_export
def get_score_function_with_baseline(baseline_fn: Function | None = None, name: str = "ScoreFunction") -> Function:
    """A loss function that subtracts `baseline_fn(stochastic_tensor, loss)`, by default a moving mean of the loss."""
    baseline = baseline_fn or get_mean_baseline()
    return lambda tensor, value, loss: score_function(tensor, value, loss, baseline(tensor, loss), name)


@_export
def get_mean_baseline(ema_decay: float = 0.99, name: str | None = None) -> Function:
    """A baseline function: the debiased moving average of the mean loss, which each run updates."""

    def baseline(_: Any, loss: TensorLike) -> Any:
        with variable_scope(name, default_name="MeanBaseline"):
            mean, averages = reductions.reduce_mean(loss), ExponentialMovingAverage(ema_decay, zero_debias=True)
            with framework.control_dependencies([averages.apply([mean])]):
                return arrays.identity(averages.average(mean))

    return baseline
