"""Turning documents into rows of word ids."""

import collections
import io
import itertools
import os
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from stillflow.api.namespace import export
from stillflow.core.spec import Array
from stillflow.formats import atomic
from stillflow.formats.os_errors import reporting
from stillflow.ops.text import as_bytes

# An acronym, a capitalized word that runs into the next, or any other word.
_WORD = re.compile("|".join([r"[A-Z]{2,}(?![a-z])", r"[A-Z][a-z]+(?=[A-Z])", r"[-'\w]+"]))


def _names(module: str, name: str) -> list[str]:
    packages = "contrib.learn.preprocessing", "contrib.learn.python.learn.preprocessing"
    return [f"{package}.{path}" for package in packages for path in (name, f"{module}.{name}")]


@export(*_names("text", "tokenizer"))
def tokenizer(iterator: Iterable[str]) -> Iterator[list[str]]:
    """The words of each document."""
    return (_WORD.findall(document) for document in iterator)


@export(*_names("categorical_vocabulary", "CategoricalVocabulary"))
class CategoricalVocabulary:
    """Numbers categories as they appear, until it is frozen. Unknown ones are 0."""

    # Programs read the private attributes, and saved files hold them, so they have TensorFlow's names.
    def __init__(self, unknown_token: Any = "<UNK>", support_reverse: bool = True) -> None:
        self._unknown_token, self._support_reverse, self._freeze = unknown_token, support_reverse, False
        self._freq: dict[Any, int] = collections.defaultdict(int)
        self._number([])

    def _number(self, categories: list[Any]) -> None:
        self._reverse_mapping = [self._unknown_token, *categories]
        self._mapping = {category: number for number, category in enumerate(self._reverse_mapping)}

    def __len__(self) -> int:
        return len(self._mapping)

    def freeze(self, freeze: bool = True) -> None:
        """Stops the numbering of new categories, or resumes it."""
        self._freeze = freeze

    def get(self, category: Any) -> int:
        """The id of a category."""
        if not self._freeze and category not in self._mapping:
            self._mapping[category] = len(self._mapping)
            if self._support_reverse:
                self._reverse_mapping.append(category)
        return self._mapping.get(category, 0)

    def add(self, category: Any, count: int = 1) -> None:
        """Counts occurrences of a category."""
        if self.get(category):
            self._freq[category] = self._freq.get(category, 0) + count

    def trim(self, min_frequency: int, max_frequency: int = -1) -> None:
        """Keeps the categories whose counts lie strictly between the bounds, and numbers them from the commonest."""
        ranked = sorted(self._freq.items(), key=lambda item: (-item[1], isinstance(item[0], str), item[0]))
        self._freq = {name: count for name, count in ranked if count > min_frequency and not 0 < max_frequency <= count}
        self._number(list(self._freq))

    def reverse(self, class_id: int) -> Any:
        """The category with this id."""
        if not self._support_reverse:
            raise ValueError("this vocabulary was made with support_reverse=False")
        return self._reverse_mapping[class_id]


@export(*_names("text", "ByteProcessor"))
class ByteProcessor:
    """Turns each document into `max_document_length` bytes of UTF-8, cut short or padded with zeros."""

    def __init__(self, max_document_length: int) -> None:
        self.max_document_length = max_document_length

    def fit(self, x: Any) -> None:
        """There is nothing to learn."""

    def transform(self, x: Iterable[str | bytes]) -> Iterator[Array]:
        """The bytes of each document."""
        size = self.max_document_length
        return (np.frombuffer(bytearray(as_bytes(document)[:size].ljust(size, b"\0")), np.uint8) for document in x)

    fit_transform = transform

    def reverse(self, x: Iterable[Array]) -> Iterator[str]:
        """The text of each row. A character that was cut becomes the replacement character."""
        return (bytes(np.asarray(row, np.uint8)).rstrip(b"\0").decode(errors="replace") for row in x)


@export(*_names("text", "VocabularyProcessor"))
class VocabularyProcessor:
    """Turns each document into `max_document_length` word ids, cut short or padded with zeros."""

    def __init__(
        self,
        max_document_length: int,
        min_frequency: int = 0,
        vocabulary: CategoricalVocabulary | None = None,
        tokenizer_fn: Callable[[Iterable[Any]], Iterable[Iterable[Any]]] | None = None,
    ) -> None:
        self.max_document_length, self.min_frequency = max_document_length, min_frequency
        self.vocabulary_ = vocabulary or CategoricalVocabulary()
        self._tokenizer = tokenizer_fn or tokenizer

    def fit(self, raw_documents: Iterable[Any], unused_y: Any = None) -> Self:
        """Learns the vocabulary of the documents, and freezes it."""
        for word, count in collections.Counter(itertools.chain.from_iterable(self._tokenizer(raw_documents))).items():
            self.vocabulary_.add(word, count)
        if self.min_frequency > 0:
            self.vocabulary_.trim(self.min_frequency)
        self.vocabulary_.freeze()
        return self

    def fit_transform(self, raw_documents: Iterable[Any], unused_y: Any = None) -> Iterator[Array]:
        """`fit` and `transform` on the same documents."""
        documents = list(raw_documents) if isinstance(raw_documents, Iterator) else raw_documents
        return self.fit(documents).transform(documents)

    def transform(self, raw_documents: Iterable[Any]) -> Iterator[Array]:
        """The ids of each document."""
        for words in self._tokenizer(raw_documents):
            ids = list(map(self.vocabulary_.get, itertools.islice(words, self.max_document_length)))
            row = np.zeros(self.max_document_length, np.int64)
            row[: len(ids)] = ids
            yield row

    def reverse(self, documents: Iterable[Iterable[int]]) -> Iterator[str]:
        """The words for each row of ids, joined by spaces."""
        return (" ".join(map(self.vocabulary_.reverse, ids)) for ids in documents)

    def save(self, filename: Any) -> None:
        """Pickles the processor, with its tokenizer's name."""
        atomic.write(os.fsdecode(filename), pickle.dumps(self))

    @classmethod
    def restore(cls, filename: Any) -> Any:
        """The processor that stillflow or TensorFlow saved. The file is a pickle, so you must trust its source."""
        with reporting(path := os.fsdecode(filename)):
            stored = Path(path).read_bytes()
        try:
            return _Unpickler(io.BytesIO(stored), encoding="utf-8").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{path} is not a saved VocabularyProcessor: {error}") from None


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        theirs = module.startswith("tensorflow.contrib.learn.python.learn.preprocessing")
        return super().find_class(__name__ if theirs else module, name)
