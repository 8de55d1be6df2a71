"""Keras's losses: functions that give a loss for each sample, and classes that weight and reduce those."""

import inspect
from collections.abc import Callable
from math import log
from typing import Any, ClassVar, Self, TypeVar

from stillflow.api import arrays, cross_entropy, indexing, math, nn
from stillflow.api.arguments import TensorLike
from stillflow.api.clipping import clip_by_value
from stillflow.api.distribute.context import note_keras_reduction
from stillflow.api.keras import backend, serialization
from stillflow.api.keras.variants import keywords, signature
from stillflow.api.namespace import export, named, publish
from stillflow.api.reductions import reduce_max, reduce_mean, reduce_sum
from stillflow.api.replay import Replay
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])
BY_NAME: dict[str, Any] = {}


def _loss(*aliases: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for name in function.__name__, *aliases:
            BY_NAME[name] = publish(function, f"keras.losses.{name}")
        return function

    return register


def of_one_dtype(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    y_pred = convert(y_pred)
    return convert(math.cast(y_true, y_pred.dtype)), y_pred


@_loss("mse", "MSE")
def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of (y_pred - y_true) ** 2 over the last axis."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return reduce_mean(math.squared_difference(y_pred, y_true), -1)


@_loss("mae", "MAE")
def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of |y_pred - y_true| over the last axis."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return reduce_mean(abs(y_pred - y_true), -1)


@_loss("mape", "MAPE")
def mean_absolute_percentage_error(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """The mean error over the last axis, in percent of |y_true|."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return 100.0 * reduce_mean(abs((y_true - y_pred) / math.maximum(abs(y_true), backend.epsilon())), -1)


@_loss("msle", "MSLE")
def mean_squared_logarithmic_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """`mean_squared_error` of log(1 + y), where negative values count as zero."""
    return mean_squared_error(*(math.log(math.maximum(y, backend.epsilon()) + 1) for y in of_one_dtype(y_true, y_pred)))


def _margins(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    if backend.does(releases.KERAS_HINGE_TAKES_LABELS_AS_THEY_ARE):
        return math.maximum(1 - y_true * y_pred, 0)
    binary = apply("All", arrays.reshape(math.equal(y_true, 0) | math.equal(y_true, 1), [-1]), 0, keep_dims=False)
    return math.maximum(1 - indexing.where_v2(binary, 2 * y_true - 1, y_true) * y_pred, 0)


@_loss()
def hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of max(1 - y_true * y_pred, 0) over the last axis. From 1.14, if all labels are 0 or 1, 0 means -1."""
    return reduce_mean(_margins(y_true, y_pred), -1)


@_loss()
def squared_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """`hinge`, with each term squared."""
    return reduce_mean(math.square(_margins(y_true, y_pred)), -1)


@_loss()
def categorical_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """By how much the true class fails to lead the best other by 1."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return math.maximum(
        convert(0, y_pred.dtype), reduce_max((1 - y_true) * y_pred, -1) - reduce_sum(y_true * y_pred, -1) + 1
    )


def huber_loss(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """For each element, half the squared error up to `delta`, and a straight line beyond."""
    error = abs(math.cast(y_pred, backend.floatx()) - math.cast(y_true, backend.floatx()))
    near = math.minimum(error, delta)
    return math.add(0.5 * (near * near), delta * (error - near))


BY_NAME["huber_loss"] = huber_loss


@_loss()
def logcosh(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of log(cosh(y_pred - y_true)) over the last axis."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    error = y_pred - y_true
    return reduce_mean(error + apply("Softplus", -2 * error) - log(2), -1)


@_loss("kld", "KLD")
def kullback_leibler_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The sum of y_true * log(y_true / y_pred) over the last axis."""
    y_true, y_pred = (clip_by_value(y, backend.epsilon(), 1) for y in of_one_dtype(y_true, y_pred))
    return reduce_sum(y_true * math.log(y_true / y_pred), -1)


@_loss()
def poisson(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of y_pred - y_true * log(y_pred) over the last axis."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return reduce_mean(y_pred - y_true * math.log(y_pred + backend.epsilon()), -1)


@_loss("cosine_proximity", "cosine")
def cosine_similarity(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Minus the cosine of the angle between the two along an axis. Releases 1.14 and 1.15 leave out the minus."""
    total = reduce_mean if releases.COSINE_LOSS_IS_A_MEAN else reduce_sum
    cosine = total(nn.l2_normalize(y_true, axis) * nn.l2_normalize(y_pred, axis), axis)
    return cosine if backend.does(releases.COSINE_LOSS_IS_POSITIVE) else -cosine


# Cross-entropy


def _logits(output: Tensor, from_logits: bool, op_type: str) -> Tensor | None:
    """In a graph, the input of the op that made the probabilities gives a loss that cannot saturate."""
    if from_logits:
        return output
    if backend.does(releases.KERAS_CROSS_ENTROPY_ALWAYS_CLIPS):
        return None
    return output.op.inputs[0] if hasattr(output, "op") and output.op.type == op_type else None


def _inside(probabilities: Tensor) -> Any:
    return clip_by_value(probabilities, backend.epsilon(), 1 - backend.epsilon())


@export("keras.backend.categorical_crossentropy")
def _categorical(target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1) -> Any:
    """-sum(target * log(output)) along an axis, once the output is scaled to sum to 1."""
    output = convert(output)
    if (logits := _logits(output, from_logits, "Softmax")) is not None:
        return cross_entropy.softmax_cross_entropy_with_logits_v2(target, logits, axis)
    return -reduce_sum(target * math.log(_inside(output / reduce_sum(output, axis, True))), axis)


@export("keras.backend.sparse_categorical_crossentropy")
def _sparse(target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1) -> Any:
    """-log(output) at each target, which is a class number. The targets may have any shape of the right size."""
    output, target = convert(output), convert(math.cast(target, dtypes.int64))
    logits = _logits(output, from_logits, "Softmax")
    logits = math.log(_inside(output)) if logits is None else logits
    if not nn.is_last(logits, axis):
        axes = list(range(len(logits.shape)))
        axes.append(axes.pop(axis))
        logits = arrays.transpose(logits, axes)
    if logits.spec.rank is None or target.spec.rank != logits.spec.rank - 1:
        target = arrays.reshape(target, [-1] if logits.spec.rank == 2 else arrays.shape(logits)[:-1])
    return cross_entropy.sparse_softmax_cross_entropy_with_logits(logits, target)


@export("keras.backend.binary_crossentropy")
def _binary(target: TensorLike, output: TensorLike, from_logits: bool = False) -> Any:
    """The logistic loss of each element."""
    output = convert(output)
    if (logits := _logits(output, from_logits, "Sigmoid")) is not None:
        return cross_entropy.sigmoid_cross_entropy_with_logits(logits, target)
    output, epsilon = _inside(output), backend.epsilon()
    if backend.does(releases.KERAS_CROSS_ENTROPY_ALWAYS_CLIPS):
        return cross_entropy.sigmoid_cross_entropy_with_logits(math.log(output / (1 - output)), target)
    return -(target * math.log(output + epsilon) + (1 - target) * math.log(1 - output + epsilon))


def _smoothed(y_true: Tensor, smoothing: TensorLike, classes: Callable[[], Any]) -> Any:
    if not isinstance(smoothing, Symbolic) and not smoothing:
        return y_true
    smoothing = math.cast(smoothing, y_true.dtype)
    return y_true * (1 - smoothing) + smoothing / math.cast(classes(), y_true.dtype)


@_loss()
def categorical_crossentropy(
    y_true: TensorLike, y_pred: TensorLike, from_logits: bool = False, label_smoothing: TensorLike = 0
) -> Any:
    """-sum(y_true * log(y_pred)) over the last axis."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return _categorical(_smoothed(y_true, label_smoothing, lambda: arrays.shape(y_true)[1]), y_pred, from_logits)


@_loss()
def sparse_categorical_crossentropy(
    y_true: TensorLike, y_pred: TensorLike, from_logits: bool = False, axis: int = -1
) -> Any:
    """-log(y_pred) at each label, which is a class number."""
    return _sparse(y_true, y_pred, from_logits, axis)


@_loss()
def binary_crossentropy(
    y_true: TensorLike, y_pred: TensorLike, from_logits: bool = False, label_smoothing: TensorLike = 0
) -> Tensor:
    """The mean logistic loss over the last axis."""
    y_true, y_pred = of_one_dtype(y_true, y_pred)
    return reduce_mean(_binary(_smoothed(y_true, label_smoothing, lambda: 2), y_pred, from_logits), -1)


# Classes


@export("compat.v2.keras.losses.Reduction")
class Reduction:
    """What becomes of the weighted losses. AUTO means SUM_OVER_BATCH_SIZE, which is their mean."""

    AUTO, NONE, SUM, SUM_OVER_BATCH_SIZE = "auto", "none", "sum", "sum_over_batch_size"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return cls.AUTO, cls.NONE, cls.SUM, cls.SUM_OVER_BATCH_SIZE

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise ValueError(f"the reduction must be one of {cls.all()}, not {key!r}")


def weighted(losses: Tensor, weights: Tensor) -> Any:
    """The weights match the leading axes of the losses, and may have one more axis of size 1."""
    mine, theirs = weights.spec.dims, losses.spec.dims
    if mine and theirs is not None:
        if len(mine) == len(theirs) + 1:
            weights = arrays.squeeze(weights, [-1])
        elif len(mine) < len(theirs):
            weights = weights[(..., *[None] * (len(theirs) - len(mine)))]
        if not dims_.fits(tuple(None if size == 1 else size for size in weights.spec.dims or ()), theirs):
            raise ValueError(f"weights of shape {dims_.show(mine)} do not suit losses of shape {losses.shape}")
    return losses * weights


@export("keras.losses.Loss")
class Loss:
    """Weights and reduces the losses that a subclass's `call` gives."""

    def __init__(self, reduction: str = Reduction.AUTO, name: str | None = None) -> None:
        Reduction.validate(reduction)
        self.reduction = reduction
        self.name = name

    def call(self, y_true: TensorLike, y_pred: TensorLike) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define call")

    def __call__(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> Any:
        note_keras_reduction(self.reduction)
        with op_scope("lambda" if self.name == "<lambda>" else self.name, type(self).__name__, y_true, y_pred):
            losses = convert(self.call(y_true, y_pred))
            total = math.cast(losses, dtypes.float32)
            if sample_weight is not None:
                total = weighted(total, convert(math.cast(sample_weight, dtypes.float32)))
            if self.reduction == Reduction.SUM:
                total = reduce_sum(total)
            elif self.reduction != Reduction.NONE and total.spec.size:
                total = reduce_mean(total)
            elif self.reduction != Reduction.NONE:  # The mean of no losses is zero.
                total = math.div_no_nan(reduce_sum(total), math.cast(arrays.size(total), dtypes.float32))
            return math.cast(total, losses.dtype)

    def get_config(self) -> dict[str, Any]:
        return {"reduction": self.reduction, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def of_one_rank(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Drops a last axis of size 1 that only one of two tensors has."""
    if isinstance(y_true, Symbolic) and isinstance(y_pred, Symbolic):
        true, pred = (convert(y).spec.dims for y in (y_true, y_pred))
        if true is not None and pred is not None:
            if len(pred) == len(true) + 1 and pred[-1] == 1:
                return y_true, arrays.squeeze(y_pred, [-1])
            if len(true) == len(pred) + 1 and true[-1] == 1:
                return arrays.squeeze(y_true, [-1]), y_pred
    return y_true, y_pred


class _OfFunction(Loss):
    """The constructor takes the function's options, then the reduction and a name."""

    _function: ClassVar[Callable[..., Any]]
    _signature: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._fn_kwargs = keywords(self._signature, args, kwargs)
        super().__init__(self._fn_kwargs.pop("reduction"), self._fn_kwargs.pop("name"))
        vars(self).update(self._fn_kwargs, fn=type(self)._function)
        self._replay = Replay()

    def call(self, y_true: TensorLike, y_pred: TensorLike) -> Any:
        if releases.VERSION_2:
            y_true, y_pred = of_one_rank(y_true, y_pred)
        return type(self)._function(y_true, y_pred, **self._fn_kwargs)

    def __call__(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> Any:
        args = y_true, y_pred, sample_weight
        if get_default_graph().is_eager and type(self).__base__ is _OfFunction and "call" not in vars(self):
            return self._replay.run(super().__call__, args, {}, self.reduction, backend.epsilon(), backend.floatx())
        return super().__call__(*args)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._fn_kwargs


def _class(name: str, function: Callable[..., Any], **options: Any) -> None:
    form = signature(lambda: None, **options, reduction=Reduction.AUTO, name=function.__name__)
    made = type(name, (_OfFunction,), {"_function": function, "_signature": form})
    BY_NAME[name] = named(made, f"`{function.__name__}`, weighted and reduced.", f"keras.losses.{name}")


_class("MeanSquaredError", mean_squared_error)
_class("MeanAbsoluteError", mean_absolute_error)
_class("MeanAbsolutePercentageError", mean_absolute_percentage_error)
_class("MeanSquaredLogarithmicError", mean_squared_logarithmic_error)
_class("Hinge", hinge)
_class("SquaredHinge", squared_hinge)
_class("CategoricalHinge", categorical_hinge)
_class("Huber", huber_loss, delta=1.0)
_class("LogCosh", logcosh)
_class("KLDivergence", kullback_leibler_divergence)
_class("Poisson", poisson)
_class("CosineSimilarity", cosine_similarity, axis=-1)
_class("BinaryCrossentropy", binary_crossentropy, from_logits=False, label_smoothing=0)
_class("CategoricalCrossentropy", categorical_crossentropy, from_logits=False, label_smoothing=0)
_class("SparseCategoricalCrossentropy", sparse_categorical_crossentropy, from_logits=False)


@export("keras.losses.serialize")
def serialize(loss: Any) -> Any:
    """A loss function's name, or a loss object's class name and configuration."""
    return serialization.serialize(loss)


@export("keras.losses.deserialize")
def deserialize(name: Any, custom_objects: Any = None) -> Any:
    """Undoes `serialize`."""
    return serialization.deserialize(name, BY_NAME.get, "loss function", custom_objects)


@export("keras.losses.get")
def get(identifier: Any) -> Any:
    """The loss that a name or a configuration stands for."""
    if identifier is None or callable(identifier):
        return identifier
    if not isinstance(identifier, str | dict):
        raise ValueError(f"expected a loss, its name or its configuration, but got {identifier!r}")
    return deserialize(identifier)
