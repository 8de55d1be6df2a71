"""Ways to weigh the steps of a memory, given a query."""

import functools
from typing import Any

from stillflow.api import arrays, assertions, constants, framework, indexing, initializers, math, random, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.layers.standard import Dense
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import depth_of
from stillflow.api.rnn.recurrence import size_of, vector_of_lengths, widened
from stillflow.api.seq2seq.helpers import best_ids
from stillflow.api.seq2seq.monotonic import monotonic_attention
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.ops.common import only_where

PRIVATE = "contrib.seq2seq.python.ops.attention_wrapper."


def additive_scores(query: Any, keys: Any, v: Any) -> Any:
    """Bahdanau's score of each of the [batch, steps, depth] keys."""
    return reductions.reduce_sum(v * apply("Tanh", keys + query[:, None]), 2)


def product_scores(query: Any, keys: Any) -> Any:
    """Luong's score of each of the [batch, steps, depth] keys."""
    if query.spec.dims and query.spec.dims[-1] not in (None, depth_of(keys.shape)):
        raise ValueError(f"the query has the shape {query.shape} and the keys {keys.shape}; set num_units to its depth")
    return reductions.reduce_sum(keys * query[:, None], 2)


def weighted(alignments: Any, values: Any) -> Any:
    """The sum over the steps of a memory."""
    return reductions.reduce_sum(alignments[:, :, None] * values, 1)


@export(PRIVATE + "_bahdanau_score")
def _bahdanau_score(processed_query: Any, keys: Any, normalize: bool) -> Any:
    """`additive_scores`, with variables in the current scope."""
    depth, dtype = depth_of(keys.shape), keys.dtype
    v = get_variable("attention_v", [depth], dtype)
    if normalize:
        g = get_variable("attention_g", [], dtype, initializers.Constant(depth**-0.5))
        processed_query += get_variable("attention_b", [depth], dtype, initializers.Zeros())
        v = g * v * math.rsqrt(reductions.reduce_sum(math.square(v)))
    return additive_scores(processed_query, keys, v)


@export(PRIVATE + "_luong_score")
def _luong_score(query: Any, keys: Any, scale: bool) -> Any:
    """`product_scores`, perhaps times a variable of the current scope."""
    scores = product_scores(query, keys)
    return get_variable("attention_g", [], keys.dtype, initializers.Constant(1)) * scores if scale else scores


@export("contrib.seq2seq.hardmax")
def hardmax(logits: TensorLike, name: str | None = None) -> Any:
    """One at the first maximum of each row, and zero elsewhere."""
    with op_scope(name, "Hardmax", logits):
        logits = convert(logits)
        return indexing.one_hot(best_ids(logits), size_of(logits, -1), dtype=logits.dtype)


@export("contrib.seq2seq.AttentionMechanism")
class AttentionMechanism:
    """`mechanism(query, state)` gives the alignments and its next state."""


@export(PRIVATE + "_BaseAttentionMechanism")
class _Mechanism(AttentionMechanism):
    """Holds a memory of the shape [batch, steps, depth], with zeros past each length, and the keys made of it."""

    _keys: Any
    _values: Any

    def __init__(
        self,
        query_layer: Any,
        memory: Any,
        probability_fn: Any,
        memory_sequence_length: TensorLike = None,
        memory_layer: Any = None,
        check_inner_dims_defined: bool = True,
        score_mask_value: TensorLike = None,
        custom_key_value_fn: Any = None,
        name: str | None = None,
    ) -> None:
        if not callable(probability_fn):
            raise TypeError(f"probability_fn must be a function, not {probability_fn!r}")
        self._query_layer, self._memory_layer, self._name = query_layer, memory_layer, name
        with op_scope(name, "BaseAttentionMechanismInit", memory):
            values, mask = convert(memory, name="memory"), None
            self.dtype = values.dtype.base_dtype
            if check_inner_dims_defined and not values.shape[2:].is_fully_defined():
                raise ValueError(f"the depth of the memory must be known, but its shape is {values.shape}")
            if memory_sequence_length is not None:
                lengths = vector_of_lengths(memory_sequence_length)
                positive = assertions.assert_positive(lengths, message="each memory_sequence_length must be positive")
                with framework.control_dependencies([positive]):
                    mask = arrays.identity(indexing.sequence_mask(lengths, size_of(values, 1)))
                values = only_where(widened(mask, values), values)
            keys = memory_layer(values) if memory_layer else values
            self._keys, self._values = custom_key_value_fn(keys, values) if custom_key_value_fn else (keys, values)
            self._batch_size, self._alignments_size = size_of(self._keys, 0), size_of(self._keys, 1)
        masked = convert(float("-inf") if score_mask_value is None else score_mask_value, self.dtype)
        self._probability_fn: Any = lambda scores, previous: probability_fn(
            scores if mask is None else indexing.where_v2(mask, scores, masked), previous
        )

    memory_layer = property(lambda self: self._memory_layer)
    query_layer = property(lambda self: self._query_layer)
    values = property(lambda self: self._values)
    keys = property(lambda self: self._keys)
    batch_size = property(lambda self: self._batch_size)
    alignments_size = property(lambda self: self._alignments_size)
    state_size = property(lambda self: self._alignments_size)

    def initial_alignments(self, batch_size: Any, dtype: Any) -> Any:
        """What stands for the alignments before the first step."""
        return constants.zeros([batch_size, self._alignments_size], dtype)

    def initial_state(self, batch_size: Any, dtype: Any) -> Any:
        """The state of the first step."""
        return self.initial_alignments(batch_size, dtype)


class _Standard(_Mechanism):
    """Its state is its last alignments."""

    _scope_name: str
    _normalize = _scale = False

    def __init__(self, num_units: int, memory: Any, lengths: Any, weigh: Any, dtype: Any, **options: Any) -> None:
        dense = functools.partial(Dense, num_units, use_bias=False, dtype=dtype or dtypes.float32)
        query_layer = dense(name="query_layer") if "bahdanau" in self._scope_name else None
        super().__init__(query_layer, memory, weigh, lengths, dense(name="memory_layer"), **options)
        self._num_units = num_units

    def _scores(self, query: Any) -> Any:
        if self._query_layer is None:
            return _luong_score(query, self._keys, self._scale)
        return _bahdanau_score(self._query_layer(query), self._keys, self._normalize)

    def __call__(self, query: Any, state: Any = None, previous_alignments: Any = None) -> Any:
        with variable_scope(None, self._scope_name, [query]):
            scores = self._scores(convert(query))
        alignments = self._probability_fn(scores, previous_alignments if state is None else state)
        return alignments if releases.ATTENTION_HAS_NO_STATE else (alignments, alignments)


def _memoryless(probability_fn: Any) -> Any:
    return lambda scores, _: apply("Softmax", scores) if probability_fn is None else probability_fn(scores)


@export("contrib.seq2seq.LuongAttention")
class LuongAttention(_Standard):
    """Scores are products of the query with the keys."""

    _scope_name = "luong_attention"

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: TensorLike = None,
        scale: bool = False,
        probability_fn: Any = None,
        score_mask_value: TensorLike = None,
        dtype: Any = None,
        custom_key_value_fn: Any = None,
        name: str = "LuongAttention",
    ) -> None:
        options = {"score_mask_value": score_mask_value, "custom_key_value_fn": custom_key_value_fn, "name": name}
        super().__init__(num_units, memory, memory_sequence_length, _memoryless(probability_fn), dtype, **options)
        self._scale = scale


@export("contrib.seq2seq.BahdanauAttention")
class BahdanauAttention(_Standard):
    """Scores come from a hidden layer over the query and each key."""

    _scope_name = "bahdanau_attention"

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: TensorLike = None,
        normalize: bool = False,
        probability_fn: Any = None,
        score_mask_value: TensorLike = None,
        dtype: Any = None,
        custom_key_value_fn: Any = None,
        name: str = "BahdanauAttention",
    ) -> None:
        options = {"score_mask_value": score_mask_value, "custom_key_value_fn": custom_key_value_fn, "name": name}
        super().__init__(num_units, memory, memory_sequence_length, _memoryless(probability_fn), dtype, **options)
        self._normalize = normalize


class _Monotonic(_Standard):
    """Attention that starts at the first step of the memory, and never moves back."""

    _score_bias_init: float

    def initial_alignments(self, batch_size: Any, dtype: Any) -> Any:
        return indexing.one_hot(constants.zeros([batch_size], dtypes.int32), self._alignments_size, dtype=dtype)

    def _scores(self, query: Any) -> Any:
        scores = super()._scores(query)
        start = initializers.Constant(self._score_bias_init)
        return scores + get_variable("attention_score_bias", [], scores.dtype, start)


def _advancing(noise: float, seed: int | None, mode: str) -> Any:
    def weigh(scores: Any, previous: Any) -> Any:
        if noise > 0:
            scores += noise * random.random_normal(arrays.shape(scores), dtype=scores.dtype, seed=seed)
        stops = math.cast(scores > 0, scores.dtype) if mode == "hard" else math.sigmoid(scores)
        return monotonic_attention(stops, previous, mode)

    return weigh


@export("contrib.seq2seq.BahdanauMonotonicAttention")
class BahdanauMonotonicAttention(_Monotonic):
    """Monotonic attention with Bahdanau's scores."""

    _scope_name = "bahdanau_monotonic_attention"

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: TensorLike = None,
        normalize: bool = False,
        score_mask_value: TensorLike = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: float = 0.0,
        mode: str = "parallel",
        dtype: Any = None,
        name: str = "BahdanauMonotonicAttention",
    ) -> None:
        weigh = _advancing(sigmoid_noise, sigmoid_noise_seed, mode)
        super().__init__(
            num_units, memory, memory_sequence_length, weigh, dtype, score_mask_value=score_mask_value, name=name
        )
        self._normalize, self._score_bias_init = normalize, score_bias_init


@export("contrib.seq2seq.LuongMonotonicAttention")
class LuongMonotonicAttention(_Monotonic):
    """Monotonic attention with Luong's scores."""

    _scope_name = "luong_monotonic_attention"

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: TensorLike = None,
        scale: bool = False,
        score_mask_value: TensorLike = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: float = 0.0,
        mode: str = "parallel",
        dtype: Any = None,
        name: str = "LuongMonotonicAttention",
    ) -> None:
        weigh = _advancing(sigmoid_noise, sigmoid_noise_seed, mode)
        super().__init__(
            num_units, memory, memory_sequence_length, weigh, dtype, score_mask_value=score_mask_value, name=name
        )
        self._scale, self._score_bias_init = scale, score_bias_init
