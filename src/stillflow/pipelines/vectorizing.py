"""Running ops that were written for one element on all those of a chunk.

An op with a rule here takes whole columns. Any other is run element by element, and its results become columns again.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillflow.core.evaluate import compute
from stillflow.core.registry import OPS, as_list
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import philox
from stillflow.ops.resources import held
from stillflow.ops.tables import StaticTable
from stillflow.pipelines import chunks, sources
from stillflow.pipelines.chunks import Uneven

_PASSING = ("Identity", "StopGradient", "PlaceholderWithDefault")


def only_reads(op: Operation) -> bool:
    """Whether it looks something up in a table that never changes."""
    if op.type != "LookupTableFindV2":
        return False
    table = op.inputs[0]
    return table.op.type == "HashTableV2" or (table.op.type == "Const" and type(held(table.spec.value)) is StaticTable)


def can_go_ahead(op: Operation) -> bool:
    """Whether running it early, or twice, would make no difference."""
    definition = op.definition
    if any(tensor.is_handle for tensor in op.inputs) or (definition.lists and op.type.startswith("_")):
        return False
    if definition.kernel is None:
        return op.type in ("Const", "NoOp", *_PASSING)
    return not definition.effect or only_reads(op)


@dataclass
class Call:
    """An op with its inputs, of which those that are `stacked` have a row for each element."""

    op: Operation
    count: int
    arrays: list[Array]
    stacked: list[bool]
    outputs: list[Spec]
    """As they are for one element."""

    def run(self, *arrays: Array, op_type: str = "", **attrs: Any) -> list[Array]:
        result = compute(OPS[op_type or self.op.type], arrays, attrs if op_type else self.op.attrs | attrs)
        return result if isinstance(result, list) else [result]

    def rank(self, position: int = 0) -> int:
        return int(self.arrays[position].ndim - self.stacked[position])

    def column(self, position: int) -> Array:
        array = self.arrays[position]
        return array if self.stacked[position] else np.broadcast_to(array, (self.count, *array.shape))


Rule = Callable[[Call], list[Array] | None]
"""The op's results as columns, or None if these inputs do not suit the rule."""


def _later(axis: Any) -> Any:
    """An axis of an element as an axis of the column."""
    return axis + (axis >= 0)


def _aligned(call: Call) -> list[Array]:
    """The inputs, so that they broadcast as their elements do."""
    rank = max(map(call.rank, range(len(call.arrays))))
    return [
        x.reshape(call.count, *[1] * (rank + 1 - x.ndim), *x.shape[1:]) if stacked else x
        for x, stacked in zip(call.arrays, call.stacked, strict=True)
    ]


def _join_strings(call: Call) -> list[Array]:
    """The kernel broadcasts only scalars."""
    shape = call.count, *call.outputs[0].shape
    return call.run(*(np.broadcast_to(x, shape) if x.ndim and x.shape != shape else x for x in _aligned(call)))


def _select(call: Call) -> list[Array]:
    condition, first, second = map(call.column, range(3))
    if condition.ndim == 1 < first.ndim:
        result = second.copy()
        result[condition] = first[condition]
        return [result]
    return [np.where(condition.reshape(*condition.shape, *[1] * (first.ndim - condition.ndim)), first, second)]


def _concat(call: Call) -> list[Array]:
    return call.run(*map(call.column, range(len(call.arrays) - 1)), _later(call.arrays[-1]))


def _gather(call: Call) -> list[Array] | None:
    values, indices, axis = call.arrays
    if not call.stacked[1]:
        return call.run(values, indices, _later(axis))
    return call.run(*call.arrays) if not call.stacked[0] and axis == 0 else None


def _split(call: Call) -> list[Array]:
    return call.run(_later(call.arrays[0]), call.arrays[1])


def _assert(call: Call) -> list[Array] | None:
    return [] if call.arrays[0].all() else None


def _in_front(call: Call, position: int, value: Any) -> Array:
    array = call.arrays[position]
    return np.concatenate([np.full((1, *array.shape[1:]), value, array.dtype), array])


def _strided_slice(call: Call) -> list[Array]:
    masks = {name: mask << 1 for name, mask in call.op.attrs.items() if name.endswith("_mask")}
    limits = _in_front(call, 1, 0), _in_front(call, 2, call.count), _in_front(call, 3, 1)
    return call.run(call.arrays[0], *limits, **masks)


def _parse_single_example(call: Call) -> list[Array] | None:
    attrs, (serialized, *defaults) = call.op.attrs, call.arrays
    if any(None in shape for shape in attrs["dense_shapes"]):
        return None
    keys = [np.array(key, object) for key in (*attrs["sparse_keys"], *attrs["dense_keys"])]
    found = call.run(serialized, np.empty(0, object), *keys, *defaults, op_type="ParseExample", **attrs)
    count = len(attrs["sparse_keys"])
    for i in range(count):
        found[i : 3 * count : count] = _sparse_vectors(*found[i : 3 * count : count])
    return found


def _sparse_vectors(indices: Array, values: Array, shape: Array) -> list[Array]:
    """The rows of a sparse matrix that are each as long as their entries."""
    return [*sources.split_sparse(indices, values, shape)[:2], np.bincount(indices[:, 0], minlength=shape[0])[:, None]]


def _split_strings(call: Call) -> list[Array] | None:
    if call.arrays[0].shape[1:] != (1,):
        return None
    indices, values, shape = call.run(call.arrays[0].ravel(), *call.arrays[1:])
    lengths = np.bincount(indices[:, 0], minlength=call.count)
    own = sources.split_sparse(np.insert(indices, 1, 0, axis=1), values, shape)[:2]
    return [*own, np.column_stack([np.ones_like(lengths), lengths])]


def _windows(call: Call) -> list[Array] | None:
    """Slices of one size from different places, as random crops are."""
    x, begin, size = call.column(0), *call.arrays[1:]
    if call.stacked[2] or (size < 0).any() or (begin < 0).any() or (begin + size > x.shape[1:]).any():
        return None
    windows = np.lib.stride_tricks.sliding_window_view(x, size.tolist(), tuple(range(1, x.ndim)))
    return [windows[(np.arange(call.count), *begin.T)]]


def _adjust(call: Call) -> list[Array]:
    return call.run(call.column(0), call.column(1).reshape(-1, *[1] * call.rank()))


def _resize(call: Call) -> list[Array]:
    (resized,) = call.run(call.arrays[0].reshape(-1, *call.arrays[0].shape[2:]), *call.arrays[1:])
    return [resized.reshape(call.count, *call.outputs[0].shape)]


def _project(call: Call) -> list[Array]:
    images = call.column(0)
    transforms = np.broadcast_to(call.column(1), (*images.shape[:2], 8)).reshape(-1, 8)
    (moved,) = call.run(images.reshape(-1, *images.shape[2:]), transforms, call.arrays[2])
    return [moved.reshape(call.count, *call.outputs[0].shape)]


def _with_axis(position: int) -> Rule:
    return lambda call: call.run(*(_later(x) if i == position else x for i, x in enumerate(call.arrays)))


def _rules(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_ITEM_BY_ITEM = """Neg Abs Sign Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Sin Cos Tan Floor Ceil Rint Round
    LogicalNot IsNan IsInf IsFinite Sigmoid Tanh Relu Relu6 Softplus Cast ZerosLike CheckNumerics AsString
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringLength StringStrip StringLower StringUpper
    EncodeBase64 DecodeBase64
    RegexReplace StaticRegexReplace RegexFullMatch StaticRegexFullMatch DecodeCSV StringToNumber Bucketize"""
_BROADCASTING = """Add AddV2 Sub Mul RealDiv Div TruncateDiv FloorDiv FloorMod TruncateMod Mod Pow DivNoNan Atan2 Less
    SquaredDifference Maximum Minimum LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd LogicalOr SelectV2"""
_ITEM_OPS, _BINARY_OPS = frozenset(_ITEM_BY_ITEM.split()), frozenset(_BROADCASTING.split())

_FOR_ANY_INPUTS: dict[str, Rule] = {
    **_rules(_BROADCASTING, lambda call: call.run(*_aligned(call))),
    **_rules("AdjustContrastv2 AdjustHue AdjustSaturation", _adjust),
    "ImageProjectiveTransformV2": _project,
    "_Require": lambda call: [call.column(0)] if call.arrays[1].all() else None,
    "Select": _select,
    "StringJoin": _join_strings,
    "Substr": lambda call: None if any(call.stacked[1:]) or call.rank(1) else call.run(*call.arrays),
    "Pack": lambda call: call.run(*map(call.column, range(len(call.arrays))), axis=_later(call.op.attrs["axis"])),
    "ConcatV2": _concat,
    "GatherV2": _gather,
    "Split": _split,
    "Assert": _assert,
    "LookupTableFindV2": lambda call: None if call.stacked[2] else call.run(*call.arrays),
}
_FOR_THE_FIRST_INPUT: dict[str, Rule] = {
    **_rules(f"{_ITEM_BY_ITEM} DecodeRaw DecodePaddedRaw Softmax LogSoftmax", lambda call: call.run(*call.arrays)),
    **_rules(
        "Reshape ExpandDims Squeeze EnsureShape",
        lambda call: [call.arrays[0].reshape(call.count, *call.outputs[0].shape)],
    ),
    **_rules("Sum Mean Prod Max Min All Any ArgMax ArgMin Cumsum ReverseV2", _with_axis(1)),
    **_rules("Pad PadV2 MirrorPad", lambda call: call.run(call.arrays[0], _in_front(call, 1, 0), *call.arrays[2:])),
    **_rules("StringSplit StringSplitV2", _split_strings),
    **_rules("Identity StopGradient RGBToHSV HSVToRGB", lambda call: call.run(*call.arrays)),
    **_rules("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ScaleAndTranslate", _resize),
    "SplitV": _with_axis(2),
    "OneHot": lambda call: call.run(*call.arrays, axis=_later(call.op.attrs["axis"])),
    "Unpack": lambda call: call.run(*call.arrays, axis=_later(call.op.attrs["axis"])),
    "Transpose": lambda call: call.run(call.arrays[0], np.array([0, *_later(call.arrays[1])])),
    "Tile": lambda call: call.run(call.arrays[0], _in_front(call, 1, 1)),
    "Slice": lambda call: call.run(call.arrays[0], _in_front(call, 1, 0), _in_front(call, 2, call.count)),
    "StridedSlice": _strided_slice,
    "ParseSingleExample": _parse_single_example,
}


def _random(call: Call, stream: Array) -> tuple[Array, Array]:
    """What so many runs of the op would draw, and its stream after them."""
    (output,), kind = call.outputs, call.op.type
    size, dtype = math.prod(output.shape), output.dtype.numpy
    words = (size + size % 2 * (kind == "RandomStandardNormal")) * philox.words_per_value(dtype)
    reserved = size * philox.BLOCKS_PER_VALUE
    offsets = np.arange(call.count)[:, None] * reserved + np.arange(-(-words // 4))
    bits = philox.blocks(np, stream, offsets.astype(np.uint64)).reshape(call.count, -1)[:, :words]
    if kind == "RandomUniformInt":
        values = philox.integers(bits, *call.arrays[1:])
    else:
        values = philox.uniform(bits, dtype) if kind == "RandomUniform" else philox.normal(np, bits, dtype)[:, :size]
    return values.astype(dtype).reshape(call.count, *output.shape), philox.advance(stream, call.count * reserved)


class Batch:
    """The values of a function's tensors for the elements of one chunk."""

    def __init__(self, count: int, streams: dict[Operation, Array]) -> None:
        self.count, self.streams = count, streams
        self.columns: dict[Tensor, Array] = {}
        self.shared: dict[Tensor, Array] = {}
        """Those that are the same for all."""

    def column(self, tensor: Tensor) -> Array:
        if tensor in self.columns:
            return self.columns[tensor]
        return np.broadcast_to(self.shared[tensor], (self.count, *self.shared[tensor].shape))

    @np.errstate(all="ignore")
    def run(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            stacked = [tensor in self.columns for tensor in op.inputs]
            arrays = [(self.columns if flag else self.shared)[x] for x, flag in zip(op.inputs, stacked, strict=True)]
            are_stacked = any(stacked) or op.definition.random
            if op.definition.kernel is None:
                results = [op.attrs["value"]] if op.type == "Const" else arrays
            elif not are_stacked:
                results = _once(op, arrays)
            elif op.type in ("Shape", "Size", "Rank") and type(arrays[0]) is not Uneven:
                results, are_stacked = _once(op, [arrays[0][0, ...]]), False
            elif (found := self._at_once(op, arrays, stacked)) is not None:
                results = found
            else:
                results = self._one_by_one(op, arrays, stacked)
            (self.columns if are_stacked else self.shared).update(zip(op.outputs, results, strict=True))

    def _at_once(self, op: Operation, arrays: list[Array], stacked: list[bool]) -> list[Array] | None:
        if Uneven in map(type, arrays):
            return _end_to_end(op, arrays, stacked)
        if op.type == "Slice" and stacked[1]:
            return _windows(Call(op, self.count, arrays, stacked, []))
        parameters = op.definition.parameters_for(len(arrays))
        if any(parameter.static and flag for parameter, flag in zip(parameters, stacked, strict=True)):
            return None
        specs = [
            Spec(t.spec.dtype, x.shape[1:]) if flag else Spec.of(x)
            for t, x, flag in zip(op.inputs, arrays, stacked, strict=True)
        ]
        call = Call(op, self.count, arrays, stacked, as_list(op.definition.shape(*specs, **op.attrs)))
        if op.type in ("RandomUniform", "RandomStandardNormal", "RandomUniformInt") and not any(stacked):
            if op.type == "RandomUniformInt" and arrays[1] >= arrays[2]:
                return None  # Its guard has its say.
            values, self.streams[op] = _random(call, self.streams[op])
            return [values]
        rule = _FOR_ANY_INPUTS.get(op.type) or (None if any(stacked[1:]) else _FOR_THE_FIRST_INPUT.get(op.type))
        return rule(call) if rule else None

    def _one_by_one(self, op: Operation, arrays: list[Array], stacked: list[bool]) -> list[Array]:
        columns = [chunks.rows(x) if flag else [x] * self.count for x, flag in zip(arrays, stacked, strict=True)]
        results, checked = [], set()
        for row in zip(*columns, strict=True):
            shapes = tuple([array.shape for array in row])
            if op.definition.random:
                values, self.streams[op] = _once(op, [*row, self.streams[op]])
                results.append([values])
            else:
                results.append(_once(op, row, checks=op.definition.has_static or shapes not in checked))
                checked.add(shapes)
        return list(map(chunks.column_of, zip(*results, strict=True)))


def _once(op: Operation, arrays: Sequence[Array], checks: bool = True) -> list[Array]:
    if checks:
        op.definition.shape(*map(Spec.of, arrays), **op.attrs)
    result = compute(op.definition, arrays, op.attrs)
    return list(map(np.asarray, result)) if isinstance(result, list) else [np.asarray(result)] * bool(op.outputs)


def _end_to_end(op: Operation, arrays: list[Array], stacked: list[bool]) -> list[Array] | None:
    """Vectors of different lengths are taken as one, by an op that treats each item alone."""
    position = stacked.index(True)
    is_by_item = op.type in _BINARY_OPS or (op.type in _ITEM_OPS and not position) or only_reads(op)
    if not is_by_item or sum(stacked) > 1 or any(x.ndim for i, x in enumerate(arrays) if i != position):
        return None
    vectors = arrays[position].tolist()
    if any(vector.ndim != 1 for vector in vectors):
        return None
    results = _once(op, [np.concatenate(vectors) if i == position else x for i, x in enumerate(arrays)])
    return chunks.cut(results, np.cumsum([0, *map(len, vectors)]))
