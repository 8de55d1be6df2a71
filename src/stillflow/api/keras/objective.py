"""What `compile` settles: the loss and the metrics of each output, their totals, and the step down the gradient."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from stillflow.api import arrays, constants, framework, math
from stillflow.api.arguments import as_list
from stillflow.api.gradients import gradients
from stillflow.api.keras import backend, losses, metrics, nodes
from stillflow.api.keras.closures import following_the_model
from stillflow.api.keras.metrics import Mean, MeanMetricWrapper, Metric
from stillflow.api.keras.optimizer import Optimizer
from stillflow.api.keras.weights import is_conditional
from stillflow.api.reductions import reduce_mean
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert

_BY_OUTPUT = {
    "acc": (metrics.binary_accuracy, metrics.sparse_categorical_accuracy, metrics.categorical_accuracy),
    "ce": (losses.binary_crossentropy, losses.sparse_categorical_crossentropy, losses.categorical_crossentropy),
}
_SHORT = {"accuracy": "acc", "acc": "acc", "crossentropy": "ce", "ce": "ce"}


def per_output(given: Any, names: list[str], what: str) -> list[Any]:
    """One entry for each output, from a dictionary by their names, a list, or one entry for all."""
    if isinstance(given, dict):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"{what} has an entry for {unknown[0]!r}, but the model's outputs are {names}")
        return [given.get(name) for name in names]
    if not isinstance(given, list | tuple):
        return [given] * len(names)
    if len(given) != len(names):
        raise ValueError(f"{what} has {len(given)} entries, but the model has {len(names)} outputs")
    return list(given)


class _FunctionLoss(losses.Loss):
    def __init__(self, fn: Any) -> None:
        super().__init__(name="loss")
        self.fn = fn

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.fn(*(losses.of_one_rank(y_true, y_pred) if releases.VERSION_2 else (y_true, y_pred)))


def _as_loss(identifier: Any) -> Any:
    loss = losses.get(identifier)
    if isinstance(loss, type):
        raise ValueError(f"the loss is the class {loss.__name__}; call it, to make an object")
    return loss if loss is None or isinstance(loss, losses.Loss) else _FunctionLoss(loss)


def _mean_of_replicas(each: Any, replicas: int) -> Any:
    """The mean of the replicas' means. They take equal runs of rows in turn, so the last may get fewer, or none."""
    if not each.spec.rank:
        return reduce_mean(each)
    rows = arrays.shape(each)[0]
    most = (rows + replicas - 1) // replicas
    taken = math.minimum(most, rows - constants.range_(rows) // most * most)
    return reduce_mean(losses.weighted(each, convert(math.cast(rows / (replicas * taken), each.dtype))))


def _weighted_loss(loss: Any, y_true: Any, y_pred: Any, weights: Any, replicas: int) -> Any:
    is_function = isinstance(loss, _FunctionLoss) and loss.fn is not losses.mean_squared_error
    dividing = releases.KERAS_DIVIDES_LOSSES_BY_WEIGHTS if is_function else releases.KERAS_TRAINS_IN_ITS_FIRST_FORM
    if weights is not None and backend.does(dividing):
        counted = math.cast(math.not_equal(weights, 0), weights.dtype)
        weights = math.div_no_nan(
            weights, reduce_mean(counted if backend.does(releases.KERAS_COUNTS_NONZERO_WEIGHTS) else weights)
        )
    if replicas == 1 or loss.reduction in (losses.Reduction.NONE, losses.Reduction.SUM):
        return loss(y_true, y_pred, weights)
    unreduced = copy.copy(loss)
    unreduced.reduction = losses.Reduction.NONE
    return _mean_of_replicas(convert(unreduced(y_true, y_pred, weights)), replicas)


def as_scalar(loss: Any) -> Any:
    return loss if loss.spec.rank == 0 else reduce_mean(loss)


def relevant(model: Any, items: list[Any]) -> list[Any]:
    """In a graph, shared layers also hold the losses and updates of their calls in other models."""
    if backend.runs_at_once():
        return items
    kept = {id(item) for item in nodes.depending_on(model.inputs, items)}
    kept |= {id(item) for item in nodes.depending_on(None, items) if not is_conditional(item)}
    return list({id(item): item for item in items if id(item) in kept}.values())


class Objective:
    """A model's losses and metrics, once its outputs are known."""

    def __init__(self, model: Any) -> None:
        self.model, names = model, model.output_names
        self.losses = list(map(_as_loss, per_output(model.loss or None, names, "loss")))
        self.factors = per_output(model.loss_weights, names, "loss_weights")
        self.trained = [place for place, loss in enumerate(self.losses) if loss is not None]
        if not self.trained and not model.losses:
            raise ValueError("the model has no loss: give one to compile, or use add_loss")
        for place, loss in enumerate(self.losses):
            if isinstance(loss, _FunctionLoss):
                loss.fn = following_the_model(loss.fn, model, place)
        self.loss_names = ["loss", *(f"{names[place]}_loss" for place in self.trained if len(names) > 1)]
        self.metrics: dict[str, Metric] = {}
        self._scoring: list[tuple[int, bool, Metric]] = []
        self._given_names: dict[Metric, str] = {}
        plain, weighted = map(self._listed, (model._compile_metrics, model._compile_weighted_metrics))
        for place in self.trained:
            for is_weighted, listed in (False, plain[place]), (True, weighted[place]):
                for identifier in listed:
                    self._scoring.append((place, is_weighted, self._metric(identifier, place, is_weighted)))
        for name, value in self._added():
            self._added_metric(name, value)
        self._sums = Metric("losses", dtypes.float64)
        self._losses, self._counts = self._sums._totals("losses", "counts", shape=[2])
        """Over samples, and over batches."""
        self._last, *self._parts = self._sums._totals("last", *["part"] * (len(self.loss_names) - 1))

    def _listed(self, given: Any) -> list[list[Any]]:
        if not isinstance(given := given or [], list | tuple | dict):
            raise TypeError(f"metrics must be a list or a dictionary, not {given!r}")
        if not isinstance(given, dict) and not any(isinstance(item, list) for item in given):
            return [list(given)] * len(self.losses)
        return [as_list([] if item is None else item) for item in per_output(given, self.model.output_names, "metrics")]

    def takes_classes(self, place: int) -> bool:
        return getattr(self.losses[place], "fn", None) is losses.sparse_categorical_crossentropy

    def _metric(self, identifier: Any, place: int, is_weighted: bool) -> Metric:
        if isinstance(identifier, str) and identifier in _SHORT:
            name, function = _SHORT[identifier], getattr(self.losses[place], "fn", None)
            binary = self.model.outputs[place].shape.as_list()[-1:] == [1] or function is losses.binary_crossentropy
            found: Any = _BY_OUTPUT[name][0 if binary else 1 if self.takes_classes(place) else 2]
        else:
            found = metrics.get(identifier)
            name = getattr(found, "name", None) or getattr(found, "__name__", type(found).__name__)
            if isinstance(found, Metric):  # It is renamed below, and may serve other outputs too.
                name = self._given_names.setdefault(found, name)
        if releases.VERSION_2 and isinstance(identifier, str):
            name = identifier
        elif is_weighted and not releases.VERSION_2:
            name = f"weighted_{name}"
        if len(self.losses) > 1:
            name = f"{self.model.output_names[place]}_{name}"
        unique = next(
            x for n in range(len(self.metrics) + 1) if (x := f"{name}_{n}" if n else name) not in self.metrics
        )
        if not isinstance(found, Metric):
            found = MeanMetricWrapper(following_the_model(found, self.model, place), unique)
        elif any(found is other for other in self.metrics.values()):
            found = type(found).from_config(found.get_config())
        found._name, self.metrics[unique] = unique, found
        return self.metrics[unique]

    def _added(self) -> list[tuple[str, Any]]:
        pairs = [pair for layer in self.model._with_inner_layers() for pair in layer._added_metrics]
        kept = set(map(id, relevant(self.model, [value for _, value in pairs])))
        return [(name, value) for name, value in pairs if id(value) in kept]

    def _added_metric(self, name: str, value: Any) -> Metric:
        if name not in self.metrics:
            self.metrics[name] = getattr(value, "_metric_obj", None) or Mean(name)
        return self.metrics[name]

    @property
    def names(self) -> list[str]:
        return [*self.loss_names, *self.metrics]

    def measure(self, outputs: list[Any], targets: list[Any], weights: list[Any]) -> tuple[Any, list[Any]]:
        """A batch's loss, and the ops that add the batch to the totals. Targets are those of the trained outputs.

        If a term has axes, so has the loss. A step then descends its sum, as in TensorFlow. The totals get its mean.
        """
        each, updates = [], []
        size = math.cast(arrays.shape(outputs[0])[0] if outputs[0].spec.rank != 0 else 1, dtypes.float64)
        for place, target, weight in zip(self.trained, targets, weights, strict=True):
            output, mask = outputs[place], getattr(outputs[place], "_keras_mask", None)
            if mask is not None:
                mask = convert(math.cast(mask, dtypes.float32))
                weight = mask if weight is None else losses.weighted(mask, weight)
            each.append(_weighted_loss(self.losses[place], target, output, weight, self.model._replicas))
            target = math.cast(target, output.dtype)
            if mask is None and backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM):
                # A batch's single score counts by its size.
                mask = constants.ones(arrays.shape(output)[:1])
            for _, is_weighted, metric in (entry for entry in self._scoring if entry[0] == place):
                given = weight if is_weighted and weight is not None else mask
                updates.append(metric.update_state(target, output, **{} if given is None else {"sample_weight": given}))
        for name, value in self._added():
            metric = self._added_metric(name, value)
            updates.append(value if hasattr(value, "_metric_obj") else metric.update_state(value))
        terms = [
            x if self.factors[place] is None else self.factors[place] * x
            for place, x in zip(self.trained, each, strict=True)
        ]
        terms += map(convert, relevant(self.model, self.model.losses))
        loss = sum((math.cast(term, terms[0].dtype) for term in terms[1:]), terms[0])
        wide, *parts = (math.cast(as_scalar(x), dtypes.float64) for x in [loss, *each[: len(self.loss_names) - 1]])
        share = size if backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM) else constants.constant(1, dtypes.float64)
        counts = convert([size, share])
        added = [(self._losses, wide * counts), (self._counts, counts)]
        added += [(total, part * share) for total, part in zip(self._parts, parts, strict=True)]
        updates += [total.assign_add(amount, read_value=False) for total, amount in added]
        updates.append(self._last.assign(wide, read_value=False))
        return loss, [update for update in updates if update is not None]

    def results(self) -> list[Any]:
        """The last batch's loss, the mean loss over samples and over batches, and then all the rest of `names`."""
        parts = [math.div_no_nan(part, self._counts[1]) for part in self._parts]
        found = [convert(self._last), math.div_no_nan(self._losses, self._counts)]
        found += [math.cast(part, backend.floatx()) for part in parts]
        return found + [convert(metric.result()) for metric in self.metrics.values()]

    def zeroed(self, after: list[Any]) -> list[Any]:
        """The ops that set the totals to zero, but for those of the metrics that have their own way."""
        usual = [x for x in (self._sums, *self.metrics.values()) if type(x).reset_states is Metric.reset_states]
        with framework.control_dependencies(after):
            return [v.assign(constants.zeros(v.shape, v.dtype), read_value=False) for x in usual for v in x.variables]

    def reset_unusual(self) -> None:
        for metric in self.metrics.values():
            if type(metric).reset_states is not Metric.reset_states:
                metric.reset_states()


def descend(optimizer: Any, loss: Any, weights: list[Any], tape: Any = None, clips: bool = False) -> list[Any]:
    """The ops of one step of a Keras or `tf.train` optimizer. In a graph the former always clips."""
    if not weights:
        return []
    in_graph = not backend.runs_at_once()
    if isinstance(optimizer, Optimizer) and (in_graph or type(optimizer).get_updates is not Optimizer.get_updates):
        return as_list(optimizer.get_updates(loss=loss, params=weights))
    if tape is None and not isinstance(optimizer, Optimizer):
        grads = [grad for grad, _ in optimizer.compute_gradients(loss, weights)]
    else:
        grads = gradients(loss, weights) if tape is None else tape.gradient(loss, weights)
    if clips and isinstance(optimizer, Optimizer):
        grads = optimizer._clipped(grads)
    update = optimizer.apply_gradients(list(zip(grads, weights, strict=True)))
    for variable in optimizer.variables() if in_graph else ():
        backend.track(variable)
    return [update]


@contextlib.contextmanager
def trainable_as(flags: dict[Any, bool]) -> Iterator[None]:
    """Gives layers these `trainable` flags for a block."""
    before = {layer: layer._trainable for layer in flags}
    try:
        for layer, flag in flags.items():
            vars(layer)["_trainable"] = flag
        yield
    finally:
        for layer, flag in before.items():
            vars(layer)["_trainable"] = flag
