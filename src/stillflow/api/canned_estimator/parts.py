"""The parts whose logits add up to a ready-made model, and what the three fronts do differently with them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from stillflow.api import arrays, constants, initializers, math, namespace, nn, summary
from stillflow.api.estimator.spec import ModeKeys
from stillflow.api.feature_column import contrib_layers_models, models
from stillflow.api.keras import activations
from stillflow.api.variable_partitioner import fixed_size_partitioner
from stillflow.api.variable_scope import get_variable, get_variable_scope, variable_scope
from stillflow.core.apply import convert
from stillflow.core.tensor import Tensor


class Front(NamedTuple):
    """A rate is the default for a part that is alone, and for one beside the other. None leaves it to Keras."""

    layer_variables: tuple[str, str]
    linear_rates: tuple[float, float]
    dnn_rates: tuple[float | None, float | None]


V1 = Front(("kernel", "bias"), (0.2, 0.005), (0.05, 0.001))
V2 = Front(("kernel", "bias"), (0.2, 0.005), (None, 0.001))
LEARN = Front(("weights", "biases"), (0.2, 0.2), (0.05, 0.05))


def dense(x: Tensor, units: int, front: Front) -> Any:
    """An affine layer, whose variables lie in the current scope."""
    kernel, bias = front.layer_variables
    glorot = initializers.GlorotUniform()
    product = x @ convert(get_variable(kernel, [int(x.shape[-1]), units], x.dtype, glorot))
    return nn.bias_add(product, convert(get_variable(bias, [units], x.dtype, initializers.Zeros())))


def summarize(values: Tensor, tag: str) -> None:
    summary.scalar(f"{tag}/fraction_of_zero_values", nn.zero_fraction(values))
    summary.histogram(f"{tag}/activation", values)


@dataclasses.dataclass
class Part:
    """Makes logits from features, in a variable scope of its name, and has an optimizer of its own."""

    name: ClassVar[str]
    front: Front
    optimizer: Any

    def logits(self, features: Mapping[str, Any], units: int, mode: str) -> Any:
        raise NotImplementedError

    def rate(self, is_alone: bool) -> float | None:
        raise NotImplementedError

    def partitioner(self) -> Any:
        """One part for each variable, which shows in the names that checkpoints give the optimizer's slots."""
        return None if self.front is V2 else fixed_size_partitioner(1)

    def multipliers(self) -> Mapping[str, float]:
        """Factors for the gradients of the variables under some scopes."""
        return {}


@dataclasses.dataclass
class Linear(Part):
    name = "linear"
    columns: Sequence[Any]
    sparse_combiner: str = "sum"
    given_partitioner: Any = None
    is_joint: bool = False
    variables: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """Those of the latest graph, by their column or "bias"."""

    def logits(self, features: Mapping[str, Any], units: int, mode: str) -> Any:
        self.variables = {}
        if self.front is LEARN and all(column.is_contrib for column in self.columns):
            build = (
                contrib_layers_models.joint_weighted_sum_from_feature_columns
                if self.is_joint
                else contrib_layers_models.weighted_sum_from_feature_columns
            )
            logits, found, bias = build(features, self.columns, num_outputs=units, scope=get_variable_scope())
            self.variables = {**(found if isinstance(found, dict) else {}), "bias": [bias]}
            return logits
        logits = models.linear_model(features, self.columns, units, self.sparse_combiner, cols_to_vars=self.variables)
        if self.front is not LEARN:
            self._summarize(units)
        return logits

    def _summarize(self, units: int) -> None:
        bias = arrays.concat(self.variables["bias"], 0)
        summary.histogram("bias", bias) if units > 1 else summary.scalar("bias", bias[0])
        weights = [variable for key, found in self.variables.items() if not isinstance(key, str) for variable in found]
        sizes = [variable.shape.num_elements() for variable in weights]
        zeros = [nn.zero_fraction(variable) * size for variable, size in zip(weights, sizes, strict=True)]
        summary.scalar("fraction_of_zero_weights", math.add_n(zeros) / sum(sizes))

    def rate(self, is_alone: bool) -> float:
        rate = self.front.linear_rates[not is_alone]
        return rate if is_alone and self.optimizer else float(min(rate, len(self.columns) ** -0.5))

    def partitioner(self) -> Any:
        return self.given_partitioner or super().partitioner()


@dataclasses.dataclass
class Network(Part):
    name = "dnn"
    columns: Sequence[Any]
    hidden_units: Sequence[int]
    activation_fn: Callable[[Tensor], Any] | str | None
    dropout: float | None
    input_layer_partitioner: Any = None
    batch_norm: bool = False
    embedding_lr_multipliers: Mapping[Any, float] | None = None

    def logits(self, features: Mapping[str, Any], units: int, mode: str) -> Any:
        with variable_scope("input_from_feature_columns", partitioner=self.input_layer_partitioner) as scope:
            if self.front is LEARN and all(column.is_contrib for column in self.columns):
                x = contrib_layers_models.input_from_feature_columns(features, self.columns, scope=scope)
            else:
                x = models.input_layer(features, self.columns)
        for depth, width in enumerate(self.hidden_units):
            with variable_scope(f"hiddenlayer_{depth}") as scope:
                x = self._hidden(dense(x, width, self.front), depth, mode == ModeKeys.TRAIN)
            summarize(x, scope.name)
        with variable_scope("logits") as scope:
            logits = dense(x, units, self.front)
        summarize(logits, scope.name)
        return logits

    def _hidden(self, x: Tensor, depth: int, is_training: bool) -> Any:
        x = activations.get(self.activation_fn)(x)
        if self.dropout and is_training:
            x = nn.dropout(x, rate=self.dropout)
        if self.batch_norm:
            normalize = namespace.module("compat.v1.layers").batch_normalization
            x = normalize(x, momentum=0.999, training=is_training, name=f"batchnorm_{depth}")
        return x

    def rate(self, is_alone: bool) -> float | None:
        return self.front.dnn_rates[not is_alone]

    def multipliers(self) -> Mapping[str, float]:
        given = self.embedding_lr_multipliers or {}
        return {f"dnn/input_from_feature_columns/{column.name}/": factor for column, factor in given.items()}


class Baseline(Part):
    name = "baseline"

    def logits(self, features: Mapping[str, Any], units: int, mode: str) -> Any:
        bias = get_variable("bias", [units], initializer=initializers.Zeros())
        return bias * constants.ones([arrays.shape(next(iter(features.values())))[0], units])

    def rate(self, is_alone: bool) -> float:
        return 0.3

    def partitioner(self) -> None:
        return None
