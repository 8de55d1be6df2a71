"""Distributions of numbers other than the normal, the uniform and the Bernoulli."""

from math import log, pi
from typing import Any

import numpy as np

from stillflow.api import constants, indexing, math, random
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.bernoulli_categorical import Bernoulli, softplus
from stillflow.api.distributions.distribution import (
    NOT_REPARAMETERIZED,
    Scalar,
    old_names,
    paths,
)
from stillflow.api.distributions.divergence import RegisterKL
from stillflow.api.distributions.family import (
    Family,
    digamma,
    dirichlet_divergence,
    dirichlet_entropy,
    lgamma,
    positive_uniform,
)
from stillflow.api.math_special import lbeta
from stillflow.api.namespace import export
from stillflow.api.random import derived_seed
from stillflow.api.random_others import random_gamma, random_poisson
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


@export(*paths("Gamma"))
@old_names(alpha="concentration", beta="rate")
class Gamma(Family, Scalar):
    """The density x ** (concentration - 1) * exp(-rate * x), normalized."""

    concentration: Any
    rate: Any

    def __init__(
        self,
        concentration: TensorLike,
        rate: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Gamma",
    ) -> None:
        self.concentration, self.rate = self._take(
            locals(), "concentration rate", concentration=concentration, rate=rate
        )

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return random_gamma([n], self.concentration, self.rate, self.dtype, seed)

    def _log_prob(self, x: Tensor) -> Any:
        a, x = self.concentration, self._within(x, 0)
        return math.xlogy(a - 1, x) - self.rate * x + a * math.log(self.rate) - lgamma(a)

    def _cdf(self, x: Tensor) -> Any:
        return apply("Igamma", self.concentration, self.rate * self._within(x, 0))

    def _mean(self) -> Any:
        return self.concentration / self.rate

    def _variance(self) -> Any:
        return self._mean() / self.rate

    def _mode(self) -> Any:
        return self._where_defined(self.concentration > 1, (self.concentration - 1) / self.rate)

    def _entropy(self) -> Any:
        a = self.concentration
        return a - math.log(self.rate) + lgamma(a) + (1 - a) * digamma(a)


@RegisterKL(Gamma, Gamma)
def _between_gammas(p: Gamma, q: Gamma, name: str | None = None) -> Any:
    with op_scope(name, "kl_gamma_gamma", p.rate, q.rate):
        a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
        return (a - b) * digamma(a) + lgamma(b) - lgamma(a) - b * math.log(ratio) + a * (ratio - 1)


@export(*paths("Exponential"))
@old_names(lam="rate")
class Exponential(Gamma):
    """The time until the next of events that come at this rate."""

    def __init__(
        self, rate: TensorLike, validate_args: bool = False, allow_nan_stats: bool = True, name: str = "Exponential"
    ) -> None:
        (self.rate,) = self._take(locals(), "rate", rate=rate)
        self.concentration = constants.ones([], self.dtype)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return -math.log(positive_uniform(self._draws_shape(n, 4), self.dtype, seed)) / self.rate

    def _log_survival_function(self, x: Tensor) -> Any:
        return -self.rate * self._within(x, 0)


@export(*paths("Beta"))
@old_names(a="concentration1", b="concentration0")
class Beta(Family, Scalar):
    """The density x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1) on [0, 1], normalized."""

    concentration1: Any
    concentration0: Any
    total_concentration = property(lambda self: self.concentration1 + self.concentration0)

    def __init__(
        self,
        concentration1: TensorLike = None,
        concentration0: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Beta",
    ) -> None:
        self.concentration1, self.concentration0 = self._take(
            locals(), "concentration1 concentration0", concentration1=concentration1, concentration0=concentration0
        )

    def _pairs(self) -> Any:
        return apply("Pack", *map(self._stretched, self._graph_parents), axis=-1)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        first = random_gamma([n], self._stretched(self.concentration1), None, self.dtype, seed)
        second = random_gamma([n], self._stretched(self.concentration0), None, self.dtype, derived_seed(seed, "beta"))
        return first / (first + second)

    def _log_prob(self, x: Tensor) -> Any:
        x = self._within(x, 0, 1)
        return (
            math.xlogy(self.concentration1 - 1, x) + (self.concentration0 - 1) * math.log1p(-x) - lbeta(self._pairs())
        )

    def _cdf(self, x: Tensor) -> Any:
        return apply("Betainc", self.concentration1, self.concentration0, self._within(x, 0, 1))

    def _mean(self) -> Any:
        return self.concentration1 / self.total_concentration

    def _variance(self) -> Any:
        return self._mean() * (1 - self._mean()) / (1 + self.total_concentration)

    def _mode(self) -> Any:
        peaks = (self.concentration1 > 1) & (self.concentration0 > 1)
        return self._where_defined(peaks, (self.concentration1 - 1) / (self.total_concentration - 2))

    def _entropy(self) -> Any:
        return dirichlet_entropy(self._pairs())


@RegisterKL(Beta, Beta)
def _between_betas(a: Beta, b: Beta, name: str | None = None) -> Any:
    with op_scope(name, "kl_beta_beta", a.concentration1, b.concentration1):
        return dirichlet_divergence(a._pairs(), b._pairs())


class _Located(Family, Scalar):
    """A shape that is symmetric about `loc`, and stretched by `scale`."""

    loc: Any
    scale: Any

    def _z(self, x: Tensor) -> Any:
        return (x - self.loc) / self.scale

    def _mode(self) -> Any:
        return self._stretched(self.loc)

    _mean = _mode


@export(*paths("Laplace"))
class Laplace(_Located):
    """The density exp(-|x - loc| / scale), normalized."""

    def __init__(
        self,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Laplace",
    ) -> None:
        self.loc, self.scale = self._take(locals(), "scale", loc=loc, scale=scale)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        u = random.random_uniform(self._draws_shape(n, 4), np.finfo(self.dtype.numpy).epsneg - 1, 1, self.dtype, seed)
        return self.loc - self.scale * apply("Sign", u) * math.log1p(-abs(u))

    def _log_prob(self, x: Tensor) -> Any:
        return -abs(self._z(x)) - math.log(2 * self.scale)

    def _log_tail(self, z: Any) -> Any:
        return indexing.where_v2(z < 0, z - log(2), math.log1p(-0.5 * math.exp(-math.maximum(z, 0))))

    def _log_cdf(self, x: Tensor) -> Any:
        return self._log_tail(self._z(x))

    def _log_survival_function(self, x: Tensor) -> Any:
        return self._log_tail(-self._z(x))

    def _stddev(self) -> Any:
        return self._stretched(self.scale * 2**0.5)

    def _entropy(self) -> Any:
        return self._stretched(1 + math.log(2 * self.scale))


@export("contrib.distributions.Logistic")
class Logistic(_Located):
    """The distribution whose cdf is sigmoid((x - loc) / scale)."""

    def __init__(
        self,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Logistic",
    ) -> None:
        self.loc, self.scale = self._take(locals(), "scale", loc=loc, scale=scale)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        u = positive_uniform(self._draws_shape(n, 4), self.dtype, seed)
        return self.loc + self.scale * (math.log(u) - math.log1p(-u))

    def _log_prob(self, x: Tensor) -> Any:
        return self._log_cdf(x) + self._log_survival_function(x) - math.log(self.scale)

    def _log_cdf(self, x: Tensor) -> Any:
        return -softplus(-self._z(x))

    def _log_survival_function(self, x: Tensor) -> Any:
        return -softplus(self._z(x))

    def _stddev(self) -> Any:
        return self._stretched(self.scale * (pi / 3**0.5))

    def _entropy(self) -> Any:
        return self._stretched(2 + math.log(self.scale))


@export(*paths("StudentT"))
@old_names(mu="loc", sigma="scale")
class StudentT(_Located):
    """Student's t with `df` degrees of freedom."""

    def __init__(
        self,
        df: TensorLike,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "StudentT",
    ) -> None:
        self.df, self.loc, self.scale = self._take(locals(), "df", df=df, loc=loc, scale=scale)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        normal = random.random_normal(self._draws_shape(n, 4), dtype=self.dtype, seed=seed)
        squares = random_gamma([n], self._stretched(self.df / 2), 0.5, self.dtype, derived_seed(seed, "student_t"))
        return self.loc + self.scale * normal * math.rsqrt(squares / self.df)

    def _log_normalization(self) -> Any:
        return math.log(abs(self.scale) * math.sqrt(pi * self.df)) + lgamma(self.df / 2) - lgamma((self.df + 1) / 2)

    def _log_prob(self, x: Tensor) -> Any:
        return -(self.df + 1) / 2 * math.log1p(math.square(self._z(x)) / self.df) - self._log_normalization()

    def _cdf(self, x: Tensor) -> Any:
        share = self.df / (math.square(self._z(x)) + self.df)
        tail = apply("Betainc", self.df / 2, 0.5, share) / 2
        return indexing.where_v2(x < self.loc, tail, 1 - tail)

    def _mean(self) -> Any:
        return self._where_defined(self.df > 1, self._stretched(self.loc))

    def _mode(self) -> Any:
        return self.loc

    def _variance(self) -> Any:
        ratio = indexing.where_v2(self.df > 2, self.df / math.maximum(self.df - 2, 1e-30), convert(np.inf, self.dtype))
        return self._where_defined(self.df > 1, self._stretched(math.square(self.scale) * ratio))

    def _entropy(self) -> Any:
        half = (self.df + 1) / 2
        return self._stretched(self._log_normalization() + half * (digamma(half) - digamma(self.df / 2)))


@export("contrib.distributions.Poisson")
@old_names(lam="rate")
class Poisson(Family, Scalar):
    """The number of events that come at this rate."""

    _REPARAMETERIZATION = NOT_REPARAMETERIZED
    rate: Any
    is_continuous = property(lambda self: False)

    def __init__(
        self,
        rate: TensorLike = None,
        log_rate: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Poisson",
    ) -> None:
        if (rate is None) == (log_rate is None):
            raise ValueError("give either rate or log_rate")
        (self.rate,) = self._take(locals(), "rate", rate=math.exp(log_rate) if rate is None else rate)
        self.log_rate = math.log(self.rate) if log_rate is None else convert(log_rate)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return random_poisson(self.rate, [n], self.dtype, seed)

    def _log_prob(self, x: Tensor) -> Any:
        return self._within(x, 0) * self.log_rate - self.rate - lgamma(1 + x)

    def _cdf(self, x: Tensor) -> Any:
        return apply("Igammac", 1 + self._within(x, 0), self.rate)

    def _mean(self) -> Any:
        return self.rate

    _variance = _mean

    def _mode(self) -> Any:
        return math.floor(self.rate)


@export("contrib.distributions.RelaxedBernoulli")
class RelaxedBernoulli(Family, Scalar):
    """A number in (0, 1) that becomes a Bernoulli draw as the temperature falls."""

    def __init__(
        self,
        temperature: TensorLike,
        logits: TensorLike = None,
        probs: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "RelaxedBernoulli",
    ) -> None:
        arguments, coin = dict(locals()), Bernoulli(logits, probs, validate_args=validate_args)
        self.temperature, self.logits = self._take(
            arguments, "temperature", temperature=temperature, logits=coin.logits
        )
        self.probs, self.distribution = coin.probs, Logistic(self.logits / self.temperature, 1 / self.temperature)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return math.sigmoid(self.distribution._sample_n(n, seed))

    def _log_prob(self, x: Tensor) -> Any:
        up, down = math.log(self._within(x, 0, 1)), math.log1p(-x)
        return self.distribution.log_prob(up - down) - up - down

    def _cdf(self, x: Tensor) -> Any:
        return self.distribution.cdf(math.log(x) - math.log1p(-x))
