"""The head of a model with several tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

from stillflow.api import arrays, framework, math, summary
from stillflow.api.canned_estimator.head import training_step
from stillflow.api.estimator.export_outputs import PredictOutput
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.metrics import means
from stillflow.api.namespace import export
from stillflow.api.saved_model.constants import DEFAULT_SIGNATURE


@export("estimator.MultiHead", "contrib.estimator.multi_head")
class MultiHead:
    """Named heads, whose losses add up. Labels come by those names, and logits by them or side by side."""

    def __init__(self, heads: Sequence[Any], head_weights: Sequence[float] | None = None) -> None:
        self._heads = {head.name: head for head in heads}
        if not heads or not all(self._heads) or len(self._heads) < len(heads):
            raise ValueError(f"each head needs a name of its own, but they have {[head.name for head in heads]}")
        if head_weights and len(head_weights) != len(heads):
            raise ValueError(f"there are {len(heads)} heads but {len(head_weights)} head_weights")
        self._weights = head_weights or [1.0] * len(heads)
        self.name, self.logits_dimension = "_".join(self._heads), sum(head.logits_dimension for head in heads)

    def _by_name(self, role: str, values: Any) -> Mapping[str, Any]:
        if not (isinstance(values, Mapping) and self._heads.keys() <= values.keys()):
            raise ValueError(f"the {role} must be a dictionary with the keys {list(self._heads)}, not {values!r}")
        return values

    def create_estimator_spec(
        self,
        features: Any,
        mode: str,
        logits: Any,
        labels: Any = None,
        optimizer: Any = None,
        *,
        train_op_fn: Any = None,
        regularization_losses: Sequence[Any] | None = None,
        trainable_variables: Any = None,
        update_ops: Any = None,
    ) -> EstimatorSpec:
        """What a model function returns. A prediction's key is a pair of its head's name and its own."""
        if not isinstance(logits, Mapping):
            parts = arrays.split(logits, [head.logits_dimension for head in self._heads.values()], -1)
            logits = dict(zip(self._heads, parts, strict=True))
        logits = self._by_name("logits", logits)
        labels = {} if mode == ModeKeys.PREDICT else self._by_name("labels", labels)
        idle = {"train_op_fn": lambda loss: framework.no_op(), "update_ops": ()}
        specs = {
            name: head.create_estimator_spec(features, mode, logits[name], labels.get(name), **idle)
            for name, head in self._heads.items()
        }
        predictions = {(name, key): x for name, spec in specs.items() for key, x in spec.predictions.items()}
        if mode == ModeKeys.PREDICT:
            return EstimatorSpec(mode, predictions, export_outputs=_export_outputs(specs))
        terms = [spec.loss * weight for spec, weight in zip(specs.values(), self._weights, strict=True)]
        loss = math.add_n([*terms, *(regularization_losses or ())])
        if mode == ModeKeys.TRAIN:
            summary.scalar("loss", loss)
            step = training_step(loss, optimizer, train_op_fn, trainable_variables, update_ops)
            return EstimatorSpec(mode, predictions, loss, step)
        metrics = {key: pair for spec in specs.values() for key, pair in spec.eval_metric_ops.items()}
        metrics |= {f"loss/{name}": means.mean(spec.loss) for name, spec in specs.items()}
        if regularization_losses:
            metrics["regularization_loss"] = means.mean(math.add_n(list(regularization_losses)))
        return EstimatorSpec(mode, predictions, loss, None, metrics)


def _export_outputs(specs: Mapping[str, Any]) -> dict[str, Any]:
    outputs = {DEFAULT_SIGNATURE: next(iter(specs.values())).export_outputs[DEFAULT_SIGNATURE]}
    for name, spec in specs.items():
        outputs |= {name if key == DEFAULT_SIGNATURE else f"{name}/{key}": x for key, x in spec.export_outputs.items()}
    merged = {f"{name}/{key}": x for name, spec in specs.items() for key, x in spec.predictions.items()}
    return outputs | {"predict": PredictOutput(merged)}
