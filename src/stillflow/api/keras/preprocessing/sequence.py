"""Padding sequences, and cutting examples from them."""

import random
from typing import Any

import numpy as np

from stillflow.api.keras.options import choice
from stillflow.api.keras.sequence import Sequence
from stillflow.api.namespace import export
from stillflow.core.spec import Array

_HOME = "keras.preprocessing.sequence."


@export(_HOME + "pad_sequences")
def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Array:
    """An array of the sequences, each filled up or cut short at its start ("pre") or its end ("post")."""
    pads_start = choice(padding, "padding", "pre", "post") == "pre"
    cuts_start = choice(truncating, "truncating", "pre", "post") == "pre"
    if not hasattr(sequences, "__len__") or not all(hasattr(row, "__len__") for row in sequences):
        raise ValueError("sequences must be a list of lists or arrays")
    if isinstance(value, str) and np.dtype(dtype).kind not in "OSU":
        raise ValueError(f"a padding value that is text needs dtype=object, not {dtype!r}")
    maxlen = max(map(len, sequences)) if maxlen is None else maxlen
    inner = next((np.shape(row)[1:] for row in sequences if len(row)), ())
    padded = np.full((len(sequences), maxlen, *inner), value, dtype)
    for place, row in enumerate(sequences):
        if count := min(len(row), maxlen):
            kept = np.asarray(row[-count:] if cuts_start else row[:count], dtype)
            if kept.shape[1:] != inner:
                raise ValueError(f"the items of sequence {place} have the shape {kept.shape[1:]}, and others {inner}")
            padded[place, slice(-count, None) if pads_start else slice(count)] = kept
    return padded


@export(_HOME + "make_sampling_table")
def make_sampling_table(size: int, sampling_factor: float = 1e-05) -> Any:
    """For each rank, how likely `skipgrams` should be to keep the word, if frequencies follow Zipf's law."""
    ranks = np.maximum(np.arange(size), 1)
    rarity = ranks * (np.log(ranks) + 0.577) + 0.5 - 1 / (12 * ranks)
    return np.minimum(1.0, np.sqrt(sampling_factor * rarity))


@export(_HOME + "skipgrams")
def skipgrams(
    sequence: Any,
    vocabulary_size: int,
    window_size: int = 4,
    negative_samples: float = 1.0,
    shuffle: bool = True,
    categorical: bool = False,
    sampling_table: Any = None,
    seed: int | None = None,
) -> tuple[list[Any], list[Any]]:
    """Pairs of words, and labels: 1 for neighbours and 0 for random pairs. The number 0 is no word."""
    pairs = [
        [word, sequence[other]]
        for place, word in enumerate(sequence)
        if word and (sampling_table is None or sampling_table[word] >= random.random())
        for other in range(max(0, place - window_size), min(len(sequence), place + window_size + 1))
        if other != place and sequence[other]
    ]
    words = [word for word, _ in pairs]
    if negative_samples > 0:
        random.shuffle(words)
        count = int(len(words) * negative_samples)
        pairs += [[words[n % len(words)], random.randint(1, vocabulary_size - 1)] for n in range(count)]
    truths = [int(place < len(words)) for place in range(len(pairs))]
    labels: list[Any] = [[1 - truth, truth] if categorical else truth for truth in truths]
    if shuffle:
        seed = random.randint(0, 10**7) if seed is None else seed
        for items in pairs, labels:
            random.seed(seed)
            random.shuffle(items)
    return pairs, labels


@export(_HOME + "TimeseriesGenerator")
class TimeseriesGenerator(Sequence):
    """Batches of windows on a series, each with the target that follows it."""

    def __init__(
        self,
        data: Any,
        targets: Any,
        length: int,
        sampling_rate: int = 1,
        stride: int = 1,
        start_index: int = 0,
        end_index: int | None = None,
        shuffle: bool = False,
        reverse: bool = False,
        batch_size: int = 128,
    ) -> None:
        if len(data) != len(targets):
            raise ValueError(f"there are {len(data)} rows of data but {len(targets)} targets")
        self.data, self.targets, self.length, self.sampling_rate = data, targets, length, sampling_rate
        self.stride, self.shuffle, self.reverse, self.batch_size = stride, shuffle, reverse, batch_size
        self.start_index, self.end_index = start_index + length, len(data) - 1 if end_index is None else end_index
        if self.start_index > self.end_index:
            raise ValueError(f"no window of {length} rows and its target fit from {start_index} to {self.end_index}")

    def __len__(self) -> int:
        return len(range(self.start_index, self.end_index + 1, self.batch_size * self.stride))

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        ends: Any = range(self.start_index, self.end_index + 1, self.stride)[index * self.batch_size :][
            : self.batch_size
        ]
        if self.shuffle:
            ends = np.random.randint(self.start_index, self.end_index + 1, self.batch_size)
        windows = np.array([self.data[end - self.length : end : self.sampling_rate] for end in ends])
        return windows[:, ::-1] if self.reverse else windows, np.array([self.targets[end] for end in ends])
