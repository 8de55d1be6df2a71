"""The ops that parse examples. The four for serialized ones are each a way to spell one request."""

import dataclasses
import functools
import itertools
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats.example_batches import JoinedBatch
from stillflow.formats.examples import KINDS, Column, Example, SequenceExample, padded
from stillflow.ops.text import each_gives, host_op, items_of, positions, shaped_like

_FEWEST_JOINED = 8


@dataclasses.dataclass
class _Wanted:
    """Features of one part of the message. Keys and defaults are specs for a shape rule, and arrays for a kernel."""

    sparse_keys: Sequence[Any] = ()
    sparse_types: Sequence[DType] = ()
    dense_keys: Sequence[Any] = ()
    dense_types: Sequence[DType] = ()
    dense_shapes: Sequence[Any] = ()
    defaults: Sequence[Any] = ()

    def specs(self, leading: tuple[int | None, ...]) -> list[Spec]:
        if len(self.sparse_keys) != len(self.sparse_types) or len(self.dense_keys) != len(self.dense_types):
            raise ValueError("each key needs one dtype")
        if other := {*self.sparse_types, *self.dense_types} - KINDS.keys():
            raise TypeError(f"a feature is float32, int64 or string, not {other.pop().name}")
        if any(shape is None or None in shape[1:] for shape in self.dense_shapes):
            raise ValueError("of a dense feature's shape, only the first size may be unknown")
        for default, dtype, shape in zip(self.defaults, self.dense_types, self.dense_shapes, strict=False):
            if default.dtype is not dtype:
                raise TypeError(f"a default is {default.dtype.name} where {dtype.name} is needed")
            if default.size not in ((None, 1) if None in shape else (None, 0, dims_.size(shape))):
                raise ValueError(f"a default of {default.size} values does not suit the shape {dims_.show(shape)}")
        rank = len(leading) + 1
        return [
            *(Spec(dtypes.int64, (None, rank)) for _ in self.sparse_types),
            *(Spec(dtype, (None,)) for dtype in self.sparse_types),
            *(Spec(dtypes.int64, (rank,)) for _ in self.sparse_types),
            *(
                Spec(dtype, (*leading, *shape))
                for dtype, shape in zip(self.dense_types, self.dense_shapes, strict=True)
            ),
        ]


@dataclasses.dataclass
class _Request:
    serialized: Any
    names: Any
    context: _Wanted
    lists: _Wanted | None = None
    optional_lists: Any = ()


def _text(key: Any) -> str:
    key = key.item() if isinstance(key, np.ndarray) else key
    return key if isinstance(key, str) else str(key, errors="replace")


class _Batch:
    """A request's messages, parsed."""

    def __init__(self, request: _Request) -> None:
        serialized = np.ravel(request.serialized).tolist()
        self._names = [] if request.names is None else np.ravel(request.names).tolist()
        if len(self._names) not in (0, len(serialized)):
            raise ValueError(f"there are {len(self._names)} names for {len(serialized)} examples")
        self._optional = set(map(_text, request.optional_lists))
        self._serialized, self._has_lists = serialized, bool(request.lists)
        self._joined = JoinedBatch(serialized) if len(serialized) >= _FEWEST_JOINED and not request.lists else None
        if not (self._joined and self._joined.is_sound):
            self._joined, _ = None, self._messages

    @functools.cached_property
    def _messages(self) -> list[Any]:
        messages, parse = [], (SequenceExample if self._has_lists else Example).FromString
        try:
            for data in self._serialized:
                messages.append(parse(data))
        except DecodeError:
            raise ValueError(f"could not parse {self._example(len(messages))}: {reprlib.repr(data)}") from None
        return messages

    @functools.cached_property
    def _features(self) -> list[Any]:
        return [(message.context if self._has_lists else message.features).feature for message in self._messages]

    def _example(self, index: int) -> str:
        return f"example {index}" + (f" ({_text(self._names[index])!r})" if any(self._names) else "")

    def _column(self, key: str, dtype: DType) -> Column:
        def place(row: int) -> str:
            return f"feature {key!r} of {self._example(row)}"

        if self._joined and (found := self._joined.column(key, dtype)):
            return Column(*found, place)
        return Column.of([features.get(key) for features in self._features], dtype, place)

    def _steps(self, key: str, dtype: DType, is_required: bool) -> tuple[Column, Array]:
        """All the steps of one feature list, and how many each example has."""
        lists = [message.feature_lists.feature_list.get(key) for message in self._messages]
        if is_required and None in lists:
            missing = f"feature list {key!r} of {self._example(lists.index(None))}"
            raise ValueError(f"{missing} is required but could not be found; see allow_missing")
        steps = [() if found is None else found.feature for found in lists]
        lengths = np.array(list(map(len, steps)), np.int64)

        def place(row: int) -> str:
            index, step = positions(lengths)[row]
            return f"step {step} of feature list {key!r} of {self._example(index)}"

        return Column.of(list(itertools.chain.from_iterable(steps)), dtype, place), lengths

    def context(self, wanted: _Wanted) -> tuple[list[list[Array]], list[Array]]:
        sparse = [
            self._column(_text(k), t).sparse() for k, t in zip(wanted.sparse_keys, wanted.sparse_types, strict=True)
        ]
        dense = []
        parts = wanted.dense_keys, wanted.dense_types, wanted.dense_shapes, wanted.defaults
        for key, dtype, shape, default in zip(*parts, strict=True):
            column, default = self._column(_text(key), dtype), np.asarray(default)
            dense.append(column.ragged(shape[1:], default) if None in shape else column.fixed(shape, default))
        return sparse, dense

    def lists(self, wanted: _Wanted) -> tuple[list[list[Array]], list[Array], list[Array]]:
        sparse, dense, all_lengths = [], [], []
        for key, dtype in zip(map(_text, wanted.sparse_keys), wanted.sparse_types, strict=True):
            column, lengths = self._steps(key, dtype, is_required=False)
            indices, values, (_, width) = column.sparse()
            indices = np.column_stack([positions(lengths)[indices[:, 0]], indices[:, 1]])
            sparse.append([indices, values, np.array([len(lengths), lengths.max(initial=0), width], np.int64)])
        for key, dtype, shape in zip(
            map(_text, wanted.dense_keys), wanted.dense_types, wanted.dense_shapes, strict=True
        ):
            column, lengths = self._steps(key, dtype, key not in self._optional)
            dense.append(
                padded(column.fixed(shape), lengths, np.array(b"" if dtype is dtypes.string else 0, dtype.numpy))
            )
            all_lengths.append(lengths)
        return sparse, dense, all_lengths


def _outputs(sparse: list[list[Array]], dense: list[Array], is_single: bool) -> list[Array]:
    if is_single:
        sparse = [[indices[:, 1:], values, shape[1:]] for indices, values, shape in sparse]
        dense = [array[0, ...] for array in dense]
    return [*itertools.chain(*zip(*sparse, strict=True)), *dense]


def _parser(name: str, read: Callable[..., _Request]) -> None:
    is_single = "Single" in name

    def shape(*inputs: Spec, **attrs: Any) -> list[Spec]:
        request = read(*inputs, **attrs)
        if request.serialized.dtype is not dtypes.string:
            raise TypeError(f"serialized examples are strings, not {request.serialized.dtype.name}")
        leading = dims_.with_rank(request.serialized.dims, 0 if is_single else 1, "serialized")
        specs = request.context.specs(leading)
        if request.lists:
            if not all(map(dims_.is_known, (*request.context.dense_shapes, *request.lists.dense_shapes))):
                raise ValueError("the shapes of a sequence example's features must be fully known")
            specs += request.lists.specs((*leading, None))
            specs += [Spec(dtypes.int64, leading) for _ in request.lists.dense_types if not is_single]
        return specs

    def kernel(xp: ArrayModule, *inputs: Array, **attrs: Any) -> list[Array]:
        batch = _Batch(request := read(*inputs, **attrs))
        outputs = _outputs(*batch.context(request.context), is_single)
        if request.lists:
            sparse, dense, lengths = batch.lists(request.lists)
            outputs += _outputs(sparse, dense, is_single) + ([] if is_single else lengths)
        return outputs

    # With `lists` the host stands ready for a refusal even where it knows every shape.
    OpDef(name, "*inputs: any", shape, kernel, compiles=False, lists=True, calls=100)


def _dealt(inputs: Sequence[Any], *counts: int) -> list[Sequence[Any]]:
    if len(inputs) != sum(counts):
        raise ValueError(f"the attributes call for {sum(counts)} keys and defaults, but there are {len(inputs)}")
    return [inputs[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(counts)])]


def _example(
    serialized: Any, names: Any, *rest: Any, sparse_types: Any, Tdense: Any, dense_shapes: Any, **_: Any
) -> _Request:
    sparse_keys, dense_keys, defaults = _dealt(rest, len(sparse_types), len(Tdense), len(Tdense))
    return _Request(serialized, names, _Wanted(sparse_keys, sparse_types, dense_keys, Tdense, dense_shapes, defaults))


def _single_example(serialized: Any, *defaults: Any, **attrs: Any) -> _Request:
    parts = (attrs[name] for name in ("sparse_keys", "sparse_types", "dense_keys", "Tdense", "dense_shapes"))
    wanted = _Wanted(*parts)
    wanted.defaults = _dealt(defaults, len(wanted.dense_keys))[0]
    return _Request(serialized, None, wanted)


def _both_parts(attrs: dict[str, Any]) -> tuple[_Wanted, _Wanted]:
    attrs = attrs | {"context_dense_types": attrs.get("Tcontext_dense", ())}
    fields = [field.name for field in dataclasses.fields(_Wanted)]
    context, lists = (_Wanted(*(attrs.get(f"{part}_{f}", ()) for f in fields)) for part in ("context", "feature_list"))
    return context, lists


def _sequence_example(serialized: Any, names: Any, *defaults: Any, **attrs: Any) -> _Request:
    context, lists = _both_parts(attrs)
    context.defaults = _dealt(defaults, len(context.dense_keys))[0]
    return _Request(serialized, names, context, lists, attrs.get("feature_list_dense_missing_assumed_empty", ()))


def _single_sequence_example(serialized: Any, optional: Any, *rest: Any, **attrs: Any) -> _Request:
    context, lists = _both_parts(attrs)
    types = context.sparse_types, context.dense_types, lists.sparse_types, lists.dense_types, context.dense_types
    *dealt, (name,) = _dealt(rest, *map(len, types), 1)
    context.sparse_keys, context.dense_keys, lists.sparse_keys, lists.dense_keys, context.defaults = dealt
    return _Request(serialized, name, context, lists, optional)


_parser("ParseExample", _example)
_parser("ParseSingleExample", _single_example)
_parser("ParseSequenceExample", _sequence_example)
_parser("ParseSingleSequenceExample", _single_sequence_example)


def _from_json(xp: ArrayModule, texts: Array) -> Array:
    from google.protobuf import json_format

    try:
        messages = [json_format.Parse(text, Example()) for text in items_of(texts)]
    except json_format.ParseError as error:
        raise ValueError(f"the text is not an Example in JSON: {error}") from None
    return shaped_like(texts, (message.SerializeToString() for message in messages))


host_op("DecodeJSONExample", "json_examples: string", each_gives(dtypes.string), _from_json)
