"""Where the batches of an epoch come from: arrays, generators, sequences, datasets and a graph's tensors."""

import collections.abc
import itertools
import math
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stillflow.api import nest
from stillflow.api.keras import backend, feeding
from stillflow.api.keras.feeding import Batch
from stillflow.api.keras.sequence import Sequence
from stillflow.api.namespace import module
from stillflow.api.random import random_shuffle
from stillflow.core import releases
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.errors import OutOfRangeError
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Tensor

_CHUNK_BYTES = 1 << 19
"""Samples are gathered and cast in chunks of whole batches that stay in the processor's cache."""


class Source:
    samples: int | None = None
    batch_size: int | None = None
    steps: int | None = None
    shuffle: Any = False
    is_generator = False
    last_size = 0
    """Of the batch that a stream gave last."""

    def epoch(self) -> Iterator[Batch]:
        raise NotImplementedError


class Arrays(Source):
    def __init__(self, whole: Batch, batch_size: int, shuffle: Any, steps: int | None = None) -> None:
        self.form, self.arrays = whole
        self.samples = self.arrays[0].shape[0]
        if not self.samples:
            raise ValueError("the arrays have no samples")
        self.batch_size, self.shuffle, self._order = batch_size, shuffle, np.arange(self.samples)
        self._batches = -(-self.samples // batch_size)
        self.steps = min(steps or self.samples, self._batches)
        self._rest: Iterator[Batch] | None = None

    def resuming(self) -> None:
        """Has an epoch of fewer steps than there are batches begin where the one before ended."""
        if self.steps != self._batches:
            self._rest = itertools.chain.from_iterable(self._pass(self._batches) for _ in itertools.count())

    def like(self, generator: Source) -> Source:
        """The samples in order, in batches of the size that a generator last gave."""
        again = Arrays((self.form, self.arrays), generator.last_size, False)
        return Stream(again.epoch, lambda batch: batch, again.steps, True)

    def _shuffled(self) -> Any:
        assert self.samples and self.batch_size
        if backend.does(releases.KERAS_SHUFFLES_AFRESH):
            self._order = np.arange(self.samples)
        if self.shuffle == "batch":
            whole = self._order[: self.samples - self.samples % self.batch_size]
            np.random.shuffle(whole.reshape(-1, self.batch_size))
        elif releases.VERSION_2 and get_default_graph().is_eager:
            return random_shuffle(self._order).numpy()
        else:
            np.random.shuffle(self._order)
        return self._order

    def epoch(self) -> Iterator[Batch]:
        assert self.steps
        return self._pass(self.steps) if self._rest is None else itertools.islice(self._rest, self.steps)

    def _pass(self, steps: int) -> Iterator[Batch]:
        form, size = self.form, self.batch_size
        assert size and self.samples
        order, end = self._shuffled() if self.shuffle else None, min(self.samples, steps * size)
        row_bytes = 4 * sum(math.prod(array.shape[1:]) for array in self.arrays)
        stride = size * max(1, _CHUNK_BYTES // max(1, size * row_bytes))
        for start in range(0, end, stride):
            stop = min(start + stride, end)
            rows = slice(start, stop) if order is None else order[start:stop]
            _, chunk = feeding.ready((form, [_rows(array, rows) for array in self.arrays]))
            for first in range(0, stop - start, size):
                yield form, [array[first : first + size] for array in chunk]


def _rows(array: Any, rows: Any) -> Any:
    """`take` is several times quicker than indexing, but would copy a whole array that is not contiguous."""
    takes = type(array) is np.ndarray and type(rows) is np.ndarray and array.flags.c_contiguous
    return array.take(rows, 0) if takes else array[rows]


class Stream(Source):
    """Batches that come one by one. Without a given number of steps, each epoch starts again and goes to the end."""

    meets_the_end = False
    """It asks for a batch after the last, on which the order of a seeded dataset's next pass depends."""

    def __init__(
        self, start: Callable[[], Iterator[Any]], match: Callable[[Any], Batch], steps: int | None, restarts: bool
    ) -> None:
        self._start, self._match, self.steps, self._restarts = start, match, steps, restarts
        self._elements: Iterator[Any] | None = None

    def epoch(self) -> Iterator[Batch]:
        if self._elements is None or self._restarts:
            self._elements = self._start()
        for element in itertools.islice(self._elements, None if self.meets_the_end else self.steps):
            form, arrays = feeding.ready(self._match(element))
            self.last_size = len(arrays[0]) if arrays else 1
            yield form, arrays


def _items(sequence: Any, shuffle: Any) -> Iterator[Any]:
    """The sequence's batches, round after round."""
    while len(sequence):
        order = list(range(len(sequence)))
        if shuffle:
            random.shuffle(order)
        for count, index in enumerate(order, 1):
            item = sequence[index]
            if count == len(order):
                item = nest.map_structure(lambda x: x.copy() if isinstance(x, np.ndarray) else x, item)
                sequence.on_epoch_end()
            yield item


def _fetched(tensors: Any, initializer: Any = None) -> Iterator[Any]:
    leaves = nest.flatten(tensors)
    wanted = [x for x in leaves if isinstance(x, Tensor)]
    session = backend.get_session(wanted)
    if initializer is not None:
        session.run(initializer)
    try:
        while len(wanted) == len(leaves):
            yield session.run(tensors)
        while True:
            values = iter(session.run(wanted))
            yield nest.pack_sequence_as(tensors, [next(values) if isinstance(x, Tensor) else x for x in leaves])
    except OutOfRangeError:
        return


def _dataset(dataset: Any) -> tuple[Callable[[], Iterator[Any]], int | None]:
    """How to start reading it, and its length if that is known."""
    data = module("compat.v1.data")
    if isinstance(dataset._variant_tensor, EagerTensor):
        return lambda: iter(dataset), int(data.experimental.cardinality(dataset))
    with dataset._variant_tensor.graph.as_default():
        iterator, length = data.make_initializable_iterator(dataset), data.experimental.cardinality(dataset)
        element = iterator.get_next()
    return lambda: _fetched(element, iterator.initializer), int(backend.get_session([length]).run(length))


def is_symbolic(x: Any) -> bool:
    if type(x) is np.ndarray:
        return False
    leaves = x.values() if isinstance(x, dict) else x[:8] if isinstance(x, list | tuple) else [x]
    return any(type(leaf) is Tensor for leaf in leaves)


def is_stream(x: Any) -> bool:
    return type(x) is not np.ndarray and (
        isinstance(x, Sequence | collections.abc.Iterator) or hasattr(x, "element_spec")
    )


def in_steps(generator: Any, steps: int | None, samples: int | None) -> tuple[Any, int | None]:
    """The generator again, and the number of steps that give so many samples if all batches are like its first."""
    if samples is None:
        return generator, steps
    if isinstance(generator, Sequence):
        first = generator[0]
    else:
        generator = itertools.chain([first := next(generator)], generator)
    return generator, -(-samples // len(nest.flatten(first)[0]))


def _batch_size(model: Any, given: int | None, samples: int, steps: int | None) -> int:
    first = model.inputs[0].spec.dims if model._is_graph_network else None
    if given is not None and (not isinstance(given, int | np.integer) or given < 1):
        raise ValueError(f"batch_size must be a positive integer, not {given!r}")
    if not first or (fixed := first[0]) is None:
        return int(given or (-(-samples // steps) if steps else 32))
    if given not in (None, fixed) or samples % fixed:
        raise ValueError(
            f"the model takes batches of exactly {fixed}, but got {samples} samples in batches of {given or fixed}"
        )
    return int(fixed)


def sources(
    model: Any,
    mode: str,
    data: tuple[Any, ...],
    batch_size: int | None,
    steps: int | None,
    shuffle: Any = False,
    class_weight: Any = None,
    split: float = 0.0,
    split_steps: int | None = None,
) -> list[Source]:
    """The source for inputs, targets and weights. With a `split`, a second one has the samples at the end."""
    x, y, weights = data
    steps = None if steps is None else int(np.ceil(steps))

    def match(element: Any) -> Batch:
        parts = (
            tuple(element)
            if isinstance(element, tuple) or (isinstance(element, list) and mode != "predict")
            else (element,)
        )
        if not 1 <= len(parts) <= 3:
            raise ValueError(f"a batch must be (inputs, targets) or (inputs, targets, weights), not {len(parts)} items")
        x, y, weights, *_ = *parts, None, None
        return feeding.matched(model, mode, x, y, weights, class_weight)

    if not is_stream(x) and not is_symbolic(x):
        form, arrays = feeding.matched(model, mode, x, y, weights, class_weight)
        if not arrays or (steps and not releases.VERSION_2):  # Each step then takes all the samples.
            if not steps:
                raise ValueError("the model's data comes from tensors, so the number of steps must be given")
            return [Stream(lambda: itertools.repeat((form, arrays)), lambda batch: batch, steps, False)]
        cut = int(arrays[0].shape[0] * (1.0 - split))
        pieces = [[a[:cut] for a in arrays], [a[cut:] for a in arrays]] if 0 < split < 1 else [arrays]
        return [
            Arrays((form, piece), _batch_size(model, batch_size, piece[0].shape[0], steps), *how)
            for piece, how in zip(pieces, [(shuffle, steps), (False, split_steps)], strict=False)
        ]
    if split or (is_stream(x) and (y is not None or weights is not None)):
        raise ValueError(
            "y, sample_weight and validation_split are for arrays; a dataset or generator gives whole batches"
        )
    if hasattr(x, "_variant_tensor"):
        start, length = _dataset(x)
        if steps is None and length == -1:
            raise ValueError("the dataset repeats for ever, so the number of steps must be given")
        known = length if length and length > 0 else None
        stream = Stream(start, match, steps or known, steps is None or mode != "train")
        stream.meets_the_end = steps is None and bool(releases.VERSION_2)
        return [stream]
    if isinstance(x, Sequence):
        stream = Stream(lambda: _items(x, shuffle), match, steps or len(x), mode != "train")
    elif isinstance(x, collections.abc.Iterator):
        if steps is None and not releases.VERSION_2 and not hasattr(x, "element_spec"):
            raise ValueError("a generator has no length, so the number of steps must be given")
        stream = Stream(lambda: x, match, steps, False)
    else:
        if steps is None and not is_stream(x):
            raise ValueError("the data comes from tensors, so the number of steps must be given")
        tensors = x.get_next() if is_stream(x) else data
        return [Stream(lambda: _fetched(tensors), match, steps, False)]
    stream.is_generator = True
    return [stream]


def for_fitting(
    model: Any,
    data: tuple[Any, Any, Any],
    validation: Any,
    split: float | None,
    batch_size: int | None,
    steps: tuple[int | None, int | None],
    shuffle: Any,
    class_weight: Any,
    is_new_loop: bool,
) -> tuple[Source, Source | None]:
    """The sources to train and to validate on, each with its `steps`. The loop that 2.0 brought has ways of its own."""
    validation_weight = class_weight if is_new_loop and not is_stream(validation) else None
    is_in_a_graph = hasattr(data[0], "element_spec") and not get_default_graph().is_eager
    if class_weight and is_stream(data[0]) and (is_new_loop or is_in_a_graph):
        advice = "give each batch its sample weights as a third item"
        warnings.warn(f"class_weight has no effect on such data, as in TensorFlow; {advice}", stacklevel=3)
        class_weight = None
    split, array_steps = 0.0 if validation is not None else split or 0.0, steps[1] if is_new_loop else None
    source, *held_out = sources(model, "train", data, batch_size, steps[0], shuffle, class_weight, split, array_steps)
    if is_new_loop and isinstance(source, Arrays):
        source.resuming()
    if validation is not None and (is_stream(validation) or len(validation)):
        given = (validation,) if is_stream(validation) else validation
        if not isinstance(given, list | tuple) or len(given) > 3:
            raise ValueError("validation_data must be (x, y), (x, y, sample_weight), a dataset or a generator")
        count = steps[1] if is_stream(given[0]) or is_symbolic(given[0]) else array_steps
        size = batch_size or source.batch_size
        held_out = sources(model, "test", (*given, None, None)[:3], size, count, class_weight=validation_weight)
    return source, next(iter(held_out), None)
