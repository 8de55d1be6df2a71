"""Texts as words, numbers and matrices."""

import collections
import functools
import hashlib
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from stillflow.api.keras.options import choice
from stillflow.api.namespace import export
from stillflow.core.spec import Array

_HOME = "keras.preprocessing.text."
_FILTERS = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_OPTIONS = "num_words", "filters", "lower", "split", "char_level", "oov_token", "document_count"
_TABLES = "word_counts", "word_docs", "index_docs", "index_word", "word_index"


@functools.lru_cache(16)
def _translation(filters: str, split: str) -> dict[int, str]:
    return dict.fromkeys(map(ord, filters), split)


@export(_HOME + "text_to_word_sequence")
def text_to_word_sequence(text: str, filters: Any = _FILTERS, lower: bool = True, split: str = " ") -> list[str]:
    """The words of a text. The characters of `filters` also part them."""
    text = text.lower() if lower else text
    return list(filter(None, text.translate(_translation("".join(filters), split)).split(split)))


@export(_HOME + "hashing_trick")
def hashing_trick(
    text: str, n: int, hash_function: Any = None, filters: Any = _FILTERS, lower: bool = True, split: str = " "
) -> list[int]:
    """A number from 1 to n - 1 for each word, by Python's `hash`, by "md5" or by a function."""

    def md5(word: str) -> int:
        return int.from_bytes(hashlib.md5(word.encode(), usedforsecurity=False).digest())

    function = md5 if hash_function == "md5" else hash_function or hash
    return [function(word) % (n - 1) + 1 for word in text_to_word_sequence(text, filters, lower, split)]


@export(_HOME + "one_hot")
def one_hot(text: str, n: int, filters: Any = _FILTERS, lower: bool = True, split: str = " ") -> list[int]:
    """`hashing_trick` by Python's `hash`, which differs from run to run."""
    return hashing_trick(text, n, None, filters, lower, split)


@export(_HOME + "Tokenizer")
class Tokenizer:
    """Numbers the words of texts from 1, the most frequent first, and uses those below `num_words`."""

    def __init__(
        self,
        num_words: int | None = None,
        filters: Any = _FILTERS,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: Any = None,
        document_count: int = 0,
        **kwargs: Any,
    ) -> None:
        self.num_words = kwargs.pop("nb_words", num_words)
        if kwargs:
            raise TypeError(f"Tokenizer does not take the argument {next(iter(kwargs))!r}")
        self.filters, self.lower, self.split, self.char_level = filters, lower, split, char_level
        self.oov_token, self.document_count = oov_token, document_count
        self.word_counts: dict[Any, int] = collections.OrderedDict()
        self.word_docs: dict[Any, int] = collections.defaultdict(int)
        self.index_docs: dict[int, int] = collections.defaultdict(int)
        self.word_index: dict[Any, int] = {}
        self.index_word: dict[int, Any] = {}

    def _words(self, text: Any) -> Any:
        if isinstance(text, list):
            return [word.lower() for word in text] if self.lower else text
        if self.char_level:
            return text.lower() if self.lower else text
        return text_to_word_sequence(text, self.filters, self.lower, self.split)

    def fit_on_texts(self, texts: Any) -> None:
        """Counts the words of more texts, or of lists of words, and numbers all words again."""
        counts, documents = collections.Counter(self.word_counts), collections.Counter(self.word_docs)
        for words in map(self._words, texts):
            self.document_count += 1
            counts.update(words)
            documents.update(set(words))
        self.word_counts.update(counts)
        self.word_docs.update(documents)
        ranked = [self.oov_token] * (self.oov_token is not None) + [word for word, _ in counts.most_common()]
        self.word_index = {word: number for number, word in enumerate(ranked, 1)}
        self.index_word = {number: word for word, number in self.word_index.items()}
        self.index_docs.update({self.word_index[word]: count for word, count in documents.items()})

    def fit_on_sequences(self, sequences: Any) -> None:
        """Counts in how many of the sequences each number occurs."""
        for sequence in sequences:
            self.document_count += 1
            for number in set(sequence):
                self.index_docs[number] = self.index_docs.get(number, 0) + 1

    def texts_to_sequences_generator(self, texts: Any) -> Iterator[list[int]]:
        limit, other = self.num_words or math.inf, self.word_index.get(self.oov_token)
        for text in texts:
            numbers = (n if n is not None and n < limit else other for n in map(self.word_index.get, self._words(text)))
            yield [number for number in numbers if number is not None]

    def texts_to_sequences(self, texts: Any) -> list[list[int]]:
        """The numbers of each text's words. Unknown and rare ones are left out, unless there is an `oov_token`."""
        return list(self.texts_to_sequences_generator(texts))

    def sequences_to_texts_generator(self, sequences: Any) -> Iterator[str]:
        limit, other = self.num_words or math.inf, self.oov_token
        for sequence in sequences:
            words = (self.index_word.get(number, other) if number < limit else other for number in sequence)
            yield " ".join(word for word in words if word is not None)

    def sequences_to_texts(self, sequences: Any) -> list[str]:
        """The words of each sequence, with spaces between them."""
        return list(self.sequences_to_texts_generator(sequences))

    def texts_to_matrix(self, texts: Any, mode: str = "binary") -> Array:
        """`sequences_to_matrix` of the texts' numbers."""
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(self, sequences: Any, mode: str = "binary") -> Array:
        """A row for each sequence and a column for each word, with "binary", "count", "freq" or "tfidf" values."""
        mode = choice(mode, "mode", "binary", "count", "freq", "tfidf")
        if not (self.num_words or self.word_index) or (mode == "tfidf" and not self.document_count):
            raise ValueError("the tokenizer must be fitted first")
        matrix = np.zeros((len(sequences), self.num_words or len(self.word_index) + 1))
        for row, sequence in zip(matrix, sequences, strict=True):
            numbers = np.asarray(sequence, int)
            numbers, counts = np.unique(numbers[numbers < len(row)], return_counts=True)
            if mode == "tfidf":
                documents = np.array([self.index_docs.get(number, 0) for number in numbers.tolist()])
                row[numbers] = (1 + np.log(counts)) * np.log(1 + self.document_count / (1 + documents))
            else:
                row[numbers] = 1 if mode == "binary" else counts if mode == "count" else counts / max(len(sequence), 1)
        return matrix

    def get_config(self) -> dict[str, Any]:
        """The options, and the tables as JSON texts."""
        return {key: getattr(self, key) for key in _OPTIONS} | {key: json.dumps(getattr(self, key)) for key in _TABLES}

    def to_json(self, **kwargs: Any) -> str:
        """What `tokenizer_from_json` reads."""
        return json.dumps({"class_name": type(self).__name__, "config": self.get_config()}, **kwargs)


@export(_HOME + "tokenizer_from_json", "python.keras.preprocessing.text.tokenizer_from_json")
def tokenizer_from_json(json_string: str) -> Tokenizer:
    """Undoes `Tokenizer.to_json`."""
    config = json.loads(json_string)["config"]
    tokenizer = Tokenizer(**{key: value for key, value in config.items() if key not in _TABLES})
    for name in _TABLES:
        table = json.loads(config[name])
        getattr(tokenizer, name).update({int(key) if name.startswith("index") else key: x for key, x in table.items()})
    return tokenizer
