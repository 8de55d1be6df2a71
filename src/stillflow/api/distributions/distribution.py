"""The base class of distributions."""

import abc
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar

from stillflow.api import arrays, framework, math, reductions
from stillflow.api.arguments import TensorLike, counting, fixed_value
from stillflow.api.distributions.divergence import kl_divergence
from stillflow.api.namespace import export, publish
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join

_T = TypeVar("_T")


def paths(name: str) -> tuple[str, str]:
    return f"distributions.{name}", f"contrib.distributions.{name}"


def counting_either(ops: int, first_ops: int) -> contextlib.AbstractContextManager[None]:
    """`counting`, with a second number for the first distributions."""
    return counting(first_ops if releases.FIRST_DISTRIBUTIONS else ops)


@export(*paths("ReparameterizationType"))
class ReparameterizationType(NamedTuple):
    """Whether gradients flow from samples to the parameters."""

    rep_type: str

    def __repr__(self) -> str:
        return f"<Reparameteriation Type: {self.rep_type}>"


FULLY_REPARAMETERIZED = publish(ReparameterizationType("FULLY_REPARAMETERIZED"), *paths("FULLY_REPARAMETERIZED"))
NOT_REPARAMETERIZED = publish(ReparameterizationType("NOT_REPARAMETERIZED"), *paths("NOT_REPARAMETERIZED"))


class _Shape(TensorShape):
    """A static shape. Calling it gives a tensor, as the method of the same name did before 1.1."""

    def __init__(self, dims: Any, as_tensor: Callable[..., Tensor]) -> None:
        super().__init__(dims)
        self._as_tensor = as_tensor

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._as_tensor(*args, **kwargs)


def _statistic(method: str, doc: str) -> Callable[..., Any]:
    def function(self: "Distribution", name: str = method) -> Any:
        with self._name_scope(name):
            return self._evaluate(method)

    function.__name__, function.__doc__ = method, doc
    return function


def _function_of_value(method: str, doc: str) -> Callable[..., Any]:
    def function(self: "Distribution", value: TensorLike, name: str = method, **conditions: Any) -> Any:
        with self._name_scope(name, [value]):
            preferred = self.dtype if self.dtype and self.dtype.is_floating else None
            return self._evaluate(method, framework.convert_to_tensor(value, None, "value", preferred), **conditions)

    function.__name__, function.__doc__ = method, doc
    return function


def _by_kind(method: str, continuous: bool) -> Callable[..., Any]:
    def function(self: "Distribution", *args: Any, **kwargs: Any) -> Any:
        if self.is_continuous != continuous:
            raise TypeError(f"{self.name} has {'a mass' if continuous else 'a density'} function; use {method}")
        return getattr(self, method)(*args, **kwargs)

    function.__doc__ = (
        f"The name before 1.1 of `{method}`, for a {'continuous' if continuous else 'discrete'} variable."
    )
    return function


# What a subclass leaves out is worked out from another of its methods.
_DERIVED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "prob": ("log_prob", math.exp),
    "log_prob": ("prob", math.log),
    "cdf": ("log_cdf", math.exp),
    "log_cdf": ("cdf", math.log),
    "survival_function": ("cdf", lambda cdf: 1.0 - cdf),
    "log_survival_function": ("cdf", lambda cdf: math.log1p(-cdf)),
    "stddev": ("variance", math.sqrt),
    "variance": ("stddev", math.square),
}


def _unimplemented(method: str) -> Callable[..., Any]:
    def hook(self: "Distribution", *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} does not implement {method}")

    return hook


@export(*paths("Distribution"))
class Distribution(abc.ABC):  # noqa: B024
    """A batch of distributions over events of one shape.

    A subclass defines what it can of `_sample_n`, `_log_prob`, `_mean`, `_batch_shape` and their like.
    """

    _OLD_NAMES: ClassVar[dict[str, str]] = {}
    """The parameters' names before 1.1, and what they became."""

    def __init__(self, dtype: Any, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], bool):
            kwargs.update(zip(("is_continuous", "is_reparameterized"), args, strict=False))
            args = (None, *args[2:])
        self._dtype = None if dtype is None else dtypes.as_dtype(dtype)
        self._describe(*args, **kwargs)

    def _describe(
        self,
        reparameterization_type: ReparameterizationType | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        parameters: dict[str, Any] | None = None,
        graph_parents: Any = None,
        name: str | None = None,
        *,
        is_continuous: bool | None = None,
        is_reparameterized: bool = False,
    ) -> None:
        self._graph_parents = list(graph_parents or ())
        if not all(map(framework.is_tensor, self._graph_parents)):
            raise ValueError(f"graph_parents must be tensors, but are {graph_parents!r}")
        implied = FULLY_REPARAMETERIZED if is_reparameterized else NOT_REPARAMETERIZED
        self._reparameterization_type = reparameterization_type or implied
        self._is_continuous = bool(self._dtype and self._dtype.is_floating) if is_continuous is None else is_continuous
        self._validate_args, self._allow_nan_stats, self._parameters = validate_args, allow_nan_stats, parameters or {}
        with op_scope(name or type(self).__name__, None) as self._name:
            pass

    dtype = property(lambda self: self._dtype)
    name = property(lambda self: self._name)
    validate_args = property(lambda self: self._validate_args)
    allow_nan_stats = property(lambda self: self._allow_nan_stats)
    reparameterization_type = property(lambda self: self._reparameterization_type)
    is_reparameterized = property(lambda self: self.reparameterization_type == FULLY_REPARAMETERIZED)
    is_continuous = property(lambda self: self._is_continuous)

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments that it was made from."""
        return self._as_spelled({k: v for k, v in self._parameters.items() if k != "self" and not k.startswith("__")})

    @classmethod
    def _as_spelled(cls, named: dict[str, Any]) -> dict[str, Any]:
        spelling = {new: old for old, new in cls._OLD_NAMES.items() if releases.FIRST_DISTRIBUTIONS}
        return {spelling.get(key, key): value for key, value in named.items()}

    @classmethod
    def _modernized(cls, named: dict[str, Any]) -> dict[str, Any]:
        modern = {cls._OLD_NAMES.get(key, key): value for key, value in named.items()}
        if len(modern) < len(named):
            raise ValueError(f"{', '.join(named)} name a parameter twice, once by its older spelling")
        return modern

    def copy(self, **override_parameters_kwargs: Any) -> Self:
        """A distribution made from the same arguments, except for these."""
        changes = self._as_spelled(self._modernized(override_parameters_kwargs))
        return type(self)(**self.parameters | changes)

    @classmethod
    def param_shapes(cls, sample_shape: TensorLike, name: str = "DistributionParamShapes") -> dict[str, Any]:
        """The shapes of the parameters for which one sample has this shape."""
        with op_scope(name, None, sample_shape):
            return cls._as_spelled(cls._param_shapes(index_tensor(sample_shape)))

    @classmethod
    def param_static_shapes(cls, sample_shape: Any) -> dict[str, TensorShape]:
        """`param_shapes`, for a shape that is fully known."""
        shapes = cls.param_shapes(TensorShape(sample_shape).as_list())
        return {name: TensorShape(convert(shape).spec.sizes(name)) for name, shape in shapes.items()}

    @staticmethod
    def _param_shapes(sample_shape: Tensor) -> dict[str, Any]:
        raise NotImplementedError("the distribution does not implement param_shapes")

    @contextlib.contextmanager
    def _name_scope(self, name: str | None = None, values: Any = None) -> Iterator[str]:
        with op_scope(self.name, None, *self._graph_parents, *(values or ())), op_scope(name, None) as scope:
            yield scope

    def _shape(self, kind: str) -> TensorShape:
        # Before 1.1, `_get_batch_shape` was the static shape and `_batch_shape` the tensor.
        shape = getattr(self, f"_get_{kind}_shape", getattr(self, f"_{kind}_shape"))()
        return TensorShape(shape.spec.sizes("the shape") if isinstance(shape, Tensor) else shape)

    def _shape_tensor(self, kind: str, name: str) -> Tensor:
        with self._name_scope(name):
            if (known := self._shape(kind)).is_fully_defined():
                return convert(known.as_list(), dtypes.int32, f"{kind}_shape")
            tensor = getattr(self, f"_{kind}_shape_tensor", getattr(self, f"_{kind}_shape"))()
            if isinstance(tensor, TensorShape):
                raise NotImplementedError(f"{type(self).__name__} does not implement {kind}_shape_tensor")
            return convert(tensor)

    def _batch_shape(self) -> Any:
        return TensorShape(None)

    def _event_shape(self) -> Any:
        return TensorShape(None)

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        """The shape of the batch of independent distributions, as a vector."""
        return self._shape_tensor("batch", name)

    def event_shape_tensor(self, name: str = "event_shape_tensor") -> Tensor:
        """The shape of one draw from one distribution, as a vector."""
        return self._shape_tensor("event", name)

    def get_batch_shape(self) -> TensorShape:
        """The name before 1.1 of `batch_shape`."""
        return self.batch_shape  # type: ignore[no-any-return]

    def get_event_shape(self) -> TensorShape:
        """The name before 1.1 of `event_shape`."""
        return self.event_shape  # type: ignore[no-any-return]

    batch_shape = property(lambda self: _Shape(self._shape("batch"), self.batch_shape_tensor))
    event_shape = property(lambda self: _Shape(self._shape("event"), self.event_shape_tensor))

    def is_scalar_batch(self, name: str = "is_scalar_batch") -> Tensor:
        """Whether the batch has no axes."""
        return math.equal(arrays.size(self.batch_shape_tensor()), 0, name)

    def is_scalar_event(self, name: str = "is_scalar_event") -> Tensor:
        """Whether an event has no axes."""
        return math.equal(arrays.size(self.event_shape_tensor()), 0, name)

    def sample(self, sample_shape: TensorLike = (), seed: int | None = None, name: str = "sample", **given: Any) -> Any:
        """Independent draws, whose shape is `sample_shape`, then that of the batch, then that of an event."""
        with self._name_scope(name, [sample_shape]):
            shape = math.cast(index_tensor(sample_shape, "sample_shape"), dtypes.int32)
            scalar = shape.spec.dims == ()
            if len(shape.spec.dims or ()) > 1:
                raise ValueError(f"sample_shape must be a scalar or a vector, but has shape {shape.shape}")
            with counting_either(scalar, 1 - scalar):
                shape = arrays.reshape(shape, [-1])
                count = reductions.reduce_prod(shape)
            if count.spec.value is not None and not releases.FIRST_DISTRIBUTIONS:
                count = fixed_value(count).item()
            samples = convert(self._sample_n(count, seed, **given))
            with counting_either(8, 0 if scalar else 7):
                samples = arrays.reshape(samples, join(shape, arrays.shape(samples)[1:]))
            samples.set_shape(TensorShape(shape.spec.sizes("sample_shape")) + self.batch_shape + self.event_shape)
            return samples

    def sample_n(self, n: TensorLike, seed: int | None = None, name: str = "sample_n", **given: Any) -> Any:
        """The name before 1.0 of `sample` with a number."""
        return self.sample(n, seed, name, **given)

    def _evaluate(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self, f"_{method}")(*args, **kwargs)
        except NotImplementedError as missing:
            if method not in _DERIVED:
                raise
            source, derive = _DERIVED[method]
            try:
                if method.endswith("survival_function"):
                    return derive(self._evaluate(source, *args, **kwargs))
                return derive(getattr(self, f"_{source}")(*args, **kwargs))
            except NotImplementedError:
                raise missing from None

    prob = _function_of_value("prob", "The density or mass at the value.")
    log_prob = _function_of_value("log_prob", "The logarithm of `prob`.")
    cdf = _function_of_value("cdf", "The probability of a draw up to the value.")
    log_cdf = _function_of_value("log_cdf", "The logarithm of `cdf`.")
    survival_function = _function_of_value("survival_function", "1 - `cdf`.")
    log_survival_function = _function_of_value("log_survival_function", "The logarithm of `survival_function`.")
    quantile = _function_of_value("quantile", "The inverse of `cdf`.")
    pdf, log_pdf = _by_kind("prob", continuous=True), _by_kind("log_prob", continuous=True)
    pmf, log_pmf = _by_kind("prob", continuous=False), _by_kind("log_prob", continuous=False)
    mean = _statistic("mean", "The expected value.")
    mode = _statistic("mode", "The most likely value.")
    variance = _statistic("variance", "The variance.")
    std = stddev = _statistic("stddev", "The standard deviation.")
    covariance = _statistic("covariance", "The covariance matrix of an event's elements.")
    entropy = _statistic("entropy", "The entropy, in nats.")

    _sample_n, _prob, _log_prob, _quantile = map(_unimplemented, ("sample", "prob", "log_prob", "quantile"))
    _cdf, _log_cdf, _mean, _mode = map(_unimplemented, ("cdf", "log_cdf", "mean", "mode"))
    _survival_function, _log_survival_function = map(_unimplemented, ("survival_function", "log_survival_function"))
    _variance, _std, _covariance, _entropy = map(_unimplemented, ("variance", "stddev", "covariance", "entropy"))

    def _stddev(self) -> Any:
        return self._std()

    def kl_divergence(self, other: "Distribution", name: str = "kl_divergence") -> Any:
        """The Kullback-Leibler divergence of this distribution from the other."""
        with self._name_scope(name):
            return self._kl_divergence(other)

    def _kl_divergence(self, other: "Distribution") -> Any:
        return kl_divergence(self, other, self.allow_nan_stats)

    def cross_entropy(self, other: "Distribution", name: str = "cross_entropy") -> Any:
        """The mean of -log(other's probability) under this distribution."""
        with self._name_scope(name):
            return self._cross_entropy(other)

    def _cross_entropy(self, other: "Distribution") -> Any:
        return self.entropy() + self.kl_divergence(other)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape} event_shape={self.event_shape}"
        return (
            f"<tfp.distributions.{type(self).__name__} {self.name!r} {shapes} dtype={self.dtype and self.dtype.name}>"
        )


def old_names(**renamed: str) -> Callable[[_T], _T]:
    """Lets a class take its parameters, and show them, under their names before 1.1 too."""

    def decorate(cls: Any) -> Any:
        initialize = cls.__init__

        @functools.wraps(initialize)
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            initialize(self, *args, **cls._modernized(kwargs))

        cls.__init__, cls._OLD_NAMES = __init__, renamed
        for old, new in renamed.items():
            if not hasattr(cls, old):
                setattr(cls, old, property(operator.attrgetter(new)))
        return cls

    return decorate


class Scalar(Distribution):
    """A distribution of numbers, with one for each element of its parameters once they are broadcast."""

    def _batch_shape(self) -> Any:
        return TensorShape(functools.reduce(dims_.broadcast, [x.spec.dims for x in self._graph_parents]))

    def _batch_shape_tensor(self) -> Any:
        return arrays.shape(functools.reduce(math.add, self._graph_parents))

    def _event_shape(self) -> Any:
        return TensorShape([])

    def _stretched(self, x: Tensor) -> Any:
        """One element for each distribution of the batch."""
        result = arrays.broadcast_to(x, self.batch_shape_tensor())
        result.set_shape(self.batch_shape)
        return result

    def _draws_shape(self, n: TensorLike, first_ops: int) -> Tensor:
        """The shape of `n` samples."""
        ops = 4 if self.batch_shape.is_fully_defined() else 2 + 2 * len(self._graph_parents)
        with counting_either(ops, first_ops):
            return join([n], self.batch_shape_tensor())


def checked(x: TensorLike, *checks: Any, name: str | None = None) -> Any:
    """The value, once the assertions have passed."""
    with framework.control_dependencies([check for check in checks if check is not None]):
        return arrays.identity(x, name)
