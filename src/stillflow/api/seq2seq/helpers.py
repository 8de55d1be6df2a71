"""What chooses a decoder's samples and its next inputs."""

from typing import Any

from stillflow.api import arrays, constants, indexing, math, nest, nn, random, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.control_flow import cond
from stillflow.api.namespace import export
from stillflow.api.rnn.recurrence import carry, size_of, transpose_batch_time, vector_of_lengths
from stillflow.api.tensor_array import TensorArray
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape


def best_ids(logits: Any) -> Any:
    """The likeliest class of each row."""
    return apply("ArgMax", logits, -1, output_type=dtypes.int32)


def embedder(embedding: Any) -> Any:
    """A function from ids to vectors, for a table or such a function."""
    return embedding if callable(embedding) else lambda ids: nn.embedding_lookup(embedding, ids)


def tokens(start_tokens: TensorLike, end_token: TensorLike) -> tuple[Any, Any]:
    """A first id for each sequence, and the id that ends any."""
    start, end = convert(start_tokens, dtypes.int32, "start_tokens"), convert(end_token, dtypes.int32, "end_token")
    dims_.with_rank(start.spec.dims, 1, "start_tokens")
    dims_.with_rank(end.spec.dims, 0, "end_token")
    return start, end


def _drawn_ids(logits: Any, seed: int | None) -> Any:
    return random.multinomial(logits, 1, seed, output_dtype=dtypes.int32)[:, 0]


@export("contrib.seq2seq.python.ops.helper._unstack_ta")
def unstacked(x: Any) -> TensorArray:
    """An array of the rows."""
    return TensorArray(x.dtype, arrays.shape(x)[0], element_shape=x.shape[1:]).unstack(x)


@export("contrib.seq2seq.Helper")
class Helper:
    """Subclasses define `batch_size`, `initialize`, `sample` and `next_inputs`. Samples are int32 ids by default."""

    _batch_size: Any
    _sample_ids_shape: Any = ()
    _sample_ids_dtype: Any = dtypes.int32

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def sample_ids_shape(self) -> TensorShape:
        return TensorShape(self._sample_ids_shape)

    @property
    def sample_ids_dtype(self) -> Any:
        return self._sample_ids_dtype

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        """Which sequences are finished from the start, and the first inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        """What is chosen from one step's outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define sample")

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None) -> Any:
        """Which sequences are finished, the next inputs, and the next state."""
        raise NotImplementedError(f"{type(self).__name__} must define next_inputs")


@export("contrib.seq2seq.CustomHelper")
class CustomHelper(Helper):
    """A helper made of three functions."""

    def __init__(
        self,
        initialize_fn: Any,
        sample_fn: Any,
        next_inputs_fn: Any,
        sample_ids_shape: Any = None,
        sample_ids_dtype: Any = None,
    ) -> None:
        self._initialize_fn, self._sample_fn, self._next_inputs_fn = initialize_fn, sample_fn, next_inputs_fn
        self._sample_ids_shape, self._sample_ids_dtype = sample_ids_shape or (), sample_ids_dtype or dtypes.int32

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        finished, inputs = self._initialize_fn()
        self._batch_size = arrays.size(finished)
        return finished, inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return self._sample_fn(time=time, outputs=outputs, state=state)

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None) -> Any:
        return self._next_inputs_fn(time=time, outputs=outputs, state=state, sample_ids=sample_ids)


@export("contrib.seq2seq.TrainingHelper")
class TrainingHelper(Helper):
    """Reads the true inputs, and samples the likeliest ids."""

    def __init__(self, inputs: Any, sequence_length: TensorLike, time_major: bool = False, name: Any = None) -> None:
        with op_scope(name, "TrainingHelper", *nest.flatten(inputs), sequence_length):
            self._inputs = convert(inputs) if isinstance(inputs, list) else nest.map_structure(convert, inputs)
            self._steps = self._inputs if time_major else nest.map_structure(transpose_batch_time, self._inputs)
            self._input_tas = nest.map_structure(unstacked, self._steps)
            self._zero_inputs = nest.map_structure(lambda x: constants.zeros_like(x[0]), self._steps)
            self._sequence_length = vector_of_lengths(sequence_length)
            self._batch_size = arrays.size(self._sequence_length)

    @property
    def inputs(self) -> Any:
        return self._inputs

    @property
    def sequence_length(self) -> Any:
        return self._sequence_length

    def _read(self, time: Any, finished: Any) -> Any:
        return cond(
            reductions.reduce_all(finished),
            lambda: self._zero_inputs,
            lambda: nest.map_structure(lambda array: array.read(time), self._input_tas),
            strict=True,
        )

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        finished = math.equal(self._sequence_length, 0)
        return finished, self._read(0, finished)

    def sample(self, time: Any, outputs: Any, state: Any = None, name: str | None = None) -> Any:
        return best_ids(outputs)

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: Any = None) -> Any:
        finished = time + 1 >= self._sequence_length
        return finished, self._read(time + 1, finished), state


class _Scheduled(TrainingHelper):
    def _schedule(self, probability: TensorLike, seed: int | None) -> None:
        self._sampling_probability, self._scheduling_seed = convert(probability, name="sampling_probability"), seed
        if (self._sampling_probability.spec.rank or 0) > 1:
            raise ValueError(f"sampling_probability must be a scalar or a vector, not {self._sampling_probability}")

    def _chosen(self) -> Any:
        """The sequences that read their own output at this step."""
        share = self._sampling_probability
        return random.random_uniform([self.batch_size], dtype=share.dtype, seed=self._scheduling_seed) < share


@export("contrib.seq2seq.ScheduledEmbeddingTrainingHelper")
class ScheduledEmbeddingTrainingHelper(_Scheduled):
    """Sometimes reads the embedding of a drawn id in place of the true input. Otherwise the sample is -1."""

    def __init__(
        self,
        inputs: Any,
        sequence_length: TensorLike,
        embedding: Any,
        sampling_probability: TensorLike,
        time_major: bool = False,
        seed: int | None = None,
        scheduling_seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(inputs, sequence_length, time_major, name)
        self._embedding_fn, self._seed = embedder(embedding), seed
        self._schedule(sampling_probability, scheduling_seed)

    def sample(self, time: Any, outputs: Any, state: Any = None, name: str | None = None) -> Any:
        return indexing.where_v2(self._chosen(), _drawn_ids(outputs, self._seed), -1)

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: Any = None) -> Any:
        finished, true, state = super().next_inputs(time, outputs, state)
        return finished, carry(sample_ids >= 0, self._embedding_fn(math.maximum(sample_ids, 0)), true), state


@export("contrib.seq2seq.ScheduledOutputTrainingHelper")
class ScheduledOutputTrainingHelper(_Scheduled):
    """Sometimes reads the last output in place of the true input. The sample is then 1, and otherwise 0."""

    def __init__(
        self,
        inputs: Any,
        sequence_length: TensorLike,
        sampling_probability: TensorLike,
        time_major: bool = False,
        seed: int | None = None,
        next_inputs_fn: Any = None,
        auxiliary_inputs: Any = None,
        name: str | None = None,
    ) -> None:
        self._has_auxiliary, self._next_inputs_fn = auxiliary_inputs is not None, next_inputs_fn
        if self._has_auxiliary:
            inputs = arrays.concat([inputs, auxiliary_inputs], -1)
            self._auxiliary_depth = size_of(convert(auxiliary_inputs), -1)
        super().__init__(inputs, sequence_length, time_major, name)
        self._schedule(sampling_probability, seed)

    def sample(self, time: Any, outputs: Any, state: Any = None, name: str | None = None) -> Any:
        return math.cast(self._chosen(), dtypes.int32)

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: Any = None) -> Any:
        finished, true, state = super().next_inputs(time, outputs, state)
        own = outputs if self._next_inputs_fn is None else self._next_inputs_fn(outputs)
        if self._has_auxiliary:
            own = arrays.concat([own, true[..., -self._auxiliary_depth :]], -1)
        return finished, carry(math.cast(sample_ids, dtypes.bool_), own, true), state


@export("contrib.seq2seq.GreedyEmbeddingHelper")
class GreedyEmbeddingHelper(Helper):
    """Reads the embedding of the likeliest id, until that is the end token."""

    def __init__(self, embedding: Any, start_tokens: TensorLike, end_token: TensorLike) -> None:
        self._embedding_fn = embedder(embedding)
        self._start_tokens, self._end_token = tokens(start_tokens, end_token)
        self._batch_size, self._start_inputs = arrays.size(self._start_tokens), self._embedding_fn(self._start_tokens)

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        return constants.fill([self._batch_size], False), self._start_inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return best_ids(outputs)

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None) -> Any:
        finished = math.equal(sample_ids, self._end_token)
        # The table need not have a row for the end token, if all sequences reach it at once.
        ids = indexing.where_v2(reductions.reduce_all(finished), self._start_tokens, sample_ids)
        return finished, self._embedding_fn(ids), state


@export("contrib.seq2seq.SampleEmbeddingHelper")
class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Draws each id from the softmax of the outputs."""

    def __init__(
        self,
        embedding: Any,
        start_tokens: TensorLike,
        end_token: TensorLike,
        softmax_temperature: TensorLike = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding, start_tokens, end_token)
        self._softmax_temperature, self._seed = softmax_temperature, seed

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        temperature = self._softmax_temperature
        return _drawn_ids(outputs if temperature is None else outputs / temperature, self._seed)


@export("contrib.seq2seq.InferenceHelper")
class InferenceHelper(Helper):
    """Reads its own samples, or a function of them, until `end_fn` holds for them."""

    def __init__(
        self,
        sample_fn: Any,
        sample_shape: Any,
        sample_dtype: Any,
        start_inputs: TensorLike,
        end_fn: Any,
        next_inputs_fn: Any = None,
    ) -> None:
        self._sample_fn, self._end_fn, self._next_inputs_fn = sample_fn, end_fn, next_inputs_fn
        self._sample_ids_shape, self._sample_ids_dtype = sample_shape, sample_dtype
        self._start_inputs = convert(start_inputs, name="start_inputs")
        self._batch_size = arrays.shape(self._start_inputs)[0]

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        return constants.fill([self._batch_size], False), self._start_inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return self._sample_fn(outputs)

    def next_inputs(self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None) -> Any:
        inputs = sample_ids if self._next_inputs_fn is None else self._next_inputs_fn(sample_ids)
        return self._end_fn(sample_ids), inputs, state
