"""Ops that TensorFlow lacks, or has in a narrower form, composed from those that it has."""

import functools
import math
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.graph import get_default_graph
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing import convolutions, updates
from stillflow.formats.writing.scratch import Rule, theirs
from stillflow.ops.common import cast, join, shape_of, total
from stillflow.ops.elementwise import conj
from stillflow.ops.embedding import first_occurrences
from stillflow.ops.fourier import resized
from stillflow.ops.printing import GAP
from stillflow.ops.sparse import SHARE_POWERS, strides


def rule_for(op: Operation) -> Rule | None:
    """How to write the op, unless it can be written as it is."""
    match op.type:
        case "ConcatV2" if len(op.inputs) == 2:
            return lambda x, axis: apply("Identity", x)
        case "Fill" if op.inputs[0].spec.dims == ():
            return lambda size, value: apply("Fill", size[None], value)
        case kind if "ScatterNd" in kind and op.definition.refs and op.inputs[1].spec.rank == 1:
            return functools.partial(_scatter_at_one_place, kind)
        case "SqrtGrad" if op.inputs[0].dtype.is_complex:
            # TensorFlow's kernel conjugates, and ours does not.
            return lambda y, grad: apply("SqrtGrad", conj(y), grad)
        case "RFFT" | "RFFT2D" | "RFFT3D" | "IRFFT" | "IRFFT2D" | "IRFFT3D" as kind:
            return functools.partial(_real_transform, kind)
    return _RULES.get(op.type) or updates.rule_for(op) or convolutions.rule_for(op)


def _scatter_at_one_place(op_type: str, variable: Tensor, place: Tensor, value: Tensor) -> None:
    apply(op_type, variable, place[None], value[None])


def _real_transform(op_type: str, x: Tensor, lengths: Tensor) -> None:
    """TensorFlow's kernels do not pad a short input."""
    rank = int(op_type[-2]) if op_type.endswith("D") else 1
    needed = lengths if op_type.startswith("R") else join(lengths[:-1], lengths[-1:] // 2 + 1)
    apply(op_type, resized(x, join(shape_of(x)[:-rank], needed)), lengths)


def _band_part(x: Tensor, lower: Tensor, upper: Tensor) -> None:
    sizes = shape_of(x, dtypes.int64)
    bounds = (apply("Minimum", cast(bound, dtypes.int64), sizes[axis]) for bound, axis in ((lower, -2), (upper, -1)))
    apply("MatrixBandPart", x, *bounds)


def _everywhere(holds: Tensor) -> Any:
    return apply("All", apply("Reshape", holds, [-1]), 0, keep_dims=False)


def _checked(x: Tensor, holds: Tensor, *complaint: Any) -> Any:
    with get_default_graph().control_dependencies([theirs("Assert", _everywhere(holds), *complaint)]):
        return apply("Identity", x)


def _assert(condition: Tensor, *data: Tensor, template: str, summarize: int) -> None:
    """TensorFlow puts brackets around each item."""
    first, *pieces = (piece.strip().removeprefix("[").removesuffix("]") for piece in template.split(GAP))
    items = [first, *(item for pair in zip(data, pieces, strict=True) for item in pair)]
    theirs("Assert", condition, *([x for x in items if isinstance(x, Tensor) or x] or [""]), summarize=summarize)


def _print(*data: Tensor, template: str, verbatim: bool, summarize: int, output_stream: str, end: str) -> None:
    form: dict[str, Any] = {"template": template, "placeholder": GAP, "summarize": summarize}
    text = data[0] if verbatim else theirs("StringFormat", *data, outputs=[Spec(dtypes.string, ())], **form)
    theirs("PrintV2", text, output_stream=output_stream, end=end)


def _custom_gradient(*inputs: Tensor, count: int, gradient: Any) -> None:
    """No file holds the gradient's Python code. Naming it makes a reader refuse, and not take another gradient."""
    outputs = [x.spec for x in inputs[:count]]
    theirs("IdentityN", *inputs[:count], outputs=outputs, _gradient_op_type="CustomGradient")


def _row_keys(rows: Tensor) -> Any:
    """One number for each row, in the order of the rows."""
    rows = cast(rows, dtypes.int64)
    rows -= apply("Minimum", apply("Min", rows, 0, keep_dims=False), 0)
    return total(rows * strides(apply("Maximum", apply("Max", rows, 0, keep_dims=False), 0) + 1), 1)


def _order(keys: Tensor) -> Any:
    return apply("TopKV2", -keys, apply("Size", keys, out_type=dtypes.int32), sorted=True)[1]


def _row_ranks(rows: Tensor) -> None:
    order = _order(keys := _row_keys(rows))
    _, ranks = apply("Unique", apply("GatherV2", keys, order, 0), out_idx=dtypes.int64)
    apply("GatherV2", ranks, apply("InvertPermutation", order), 0)


def _checked_indices(indices: Tensor, shape: Tensor, *, ordered: bool) -> None:
    holds = _everywhere((indices >= 0) & (indices < shape))
    if ordered:
        keys = _row_keys(indices)
        holds &= _everywhere(keys[1:] > keys[:-1])
    _checked(indices, holds, "the indices are out of bounds" + ", repeated or out of order" * ordered, indices)


def _sparse_product(rows: Tensor, columns: Tensor, values: Tensor, height: Tensor, b: Tensor) -> None:
    taken = apply("GatherV2", b, columns, 0)
    factors = apply("Reshape", values, join([-1], apply("ZerosLike", shape_of(taken)[1:]) + 1))
    apply("UnsortedSegmentSum", factors * taken, rows, height)


def _bags(indices: Tensor, *, combiner: str, dtype: dtypes.DType) -> None:
    rows = _RULES["_SortedIds"](indices[:, 0])
    count = apply("Max", join(np.array([-1], np.int64), rows), 0, keep_dims=False) + 1
    sizes = apply("UnsortedSegmentSum", cast(apply("ZerosLike", rows), dtype) + 1, rows, count)
    apply("IdentityN", rows, apply("GatherV2", sizes, rows, 0) ** SHARE_POWERS[combiner], count)


def _embed(table: Tensor, ids: Tensor, *, complete: bool) -> None:
    rows = updates.read(table, ids if complete else apply("Maximum", ids, 0))
    if not complete:
        apply("Select", ids >= 0, rows, apply("ZerosLike", rows))


def _add_patches(shape: Tensor, patches: Tensor, **attrs: Any) -> None:
    """Patches of the cells' numbers say where each value goes. Padding gets -1, which is dropped."""
    size = cast(apply("Prod", shape, 0, keep_dims=False), dtypes.int32)
    numbers = apply("Reshape", apply("Range", 1, size + 1, 1, Tidx=dtypes.int32), shape)
    places = apply("ExtractImagePatches", numbers, **attrs) - 1
    apply("Reshape", apply("UnsortedSegmentSum", patches, places, size), shape)


def _ndtri(p: Tensor) -> None:
    """Newton's method on the logarithm of the nearer tail, from a start that lies beyond the root."""
    tail = apply("Minimum", q := cast(p, dtypes.float64), 1 - q)
    x = apply("Sqrt", -2 * (target := apply("Log", tail)))
    for _ in range(6):
        mass = apply("Erfc", x / math.sqrt(2)) / 2
        x += (apply("Log", mass) - target) * mass * math.sqrt(2 * math.pi) * apply("Exp", x * x / 2)
    x = apply("SelectV2", apply("Equal", tail, 0), np.float64(np.inf), x)
    apply("Cast", x * apply("Sign", q - 0.5), DstT=p.spec.dtype)


def _dense_table(*, _gaps: list[Any], **attrs: Any) -> None:
    """Early releases had no deleted key, so such a table gets one that no data will have."""
    unlikely = b"\0deleted" if attrs["key_dtype"] is dtypes.string else np.iinfo(attrs["key_dtype"].numpy).min + 2
    gaps = (np.array(gap, attrs["key_dtype"].numpy) for gap in [*_gaps, unlikely][:2])
    theirs("MutableDenseHashTableV2", *gaps, outputs=[Spec(dtypes.string, ())], **attrs)


def _below_limit(count: Tensor, *, limit: int) -> None:
    """Only CountUpTo raises the right error, and it needs a variable, so it gets one for the run."""
    kind = count.spec.dtype
    copy = theirs("TemporaryVariable", outputs=[Spec(kind, ())], shape=(), dtype=kind)
    copy = theirs("Assign", copy, count, outputs=[Spec(kind, ())])
    theirs("CountUpTo", copy, outputs=[Spec(kind, ())], limit=limit)


def _sample_crop(size: Tensor, *inputs: Tensor, **attrs: Any) -> None:
    outputs = [Spec(size.spec.dtype, (3,)), Spec(size.spec.dtype, (3,)), Spec(dtypes.float32, (1, 1, 4))]
    begin = theirs("SampleDistortedBoundingBoxV2", size, *inputs, outputs=outputs, **attrs)
    apply("Pack", *begin.op.outputs[:2], axis=0)


def _candidates(true: Tensor, *counts: Tensor, _law: Any = None, **attrs: Any) -> None:
    op_type = "LearnedUnigramCandidateSampler" if counts else _law.op_type
    weights = {"unigrams": _law.weights.tolist()} if hasattr(_law, "weights") else {}
    outputs = [Spec(dtypes.int64, (None,)), Spec(dtypes.float32, (None, None)), Spec(dtypes.float32, (None,))]
    parts = theirs(op_type, true, outputs=outputs, **weights, **attrs).op.outputs
    join(*(cast(apply("Reshape", part, [-1]), dtypes.float64) for part in parts))


_RULES: dict[str, Rule] = {
    **dict.fromkeys(["_Candidates", "_UnigramCandidates", "_LearnedCandidates"], _candidates),
    "_BelowLimit": _below_limit,
    "Assert": _assert,
    "PrintV2": _print,
    "MatrixBandPart": _band_part,
    "MutableDenseHashTableV2": _dense_table,
    "Ndtri": _ndtri,
    "_AddPatches": _add_patches,
    "_Bags": _bags,
    "_CheckedIndices": _checked_indices,
    "_CustomGradient": _custom_gradient,
    "_IfTaken": lambda value, predicate, *, branch, source: _checked(
        value, predicate if branch else ~predicate, f"{source} has no value: its branch was not taken"
    ),
    "_Embed": _embed,
    "_IdsInRange": lambda ids, rows, *, column, limit: _checked(
        ids, (ids >= 0) & (ids < limit), f"the column {column!r} has an id that is not in [0, {limit})", ids
    ),
    "_MergeRepeats": lambda rows, ids: apply("UnsortedSegmentSum", rows, first_occurrences(ids), shape_of(ids)[0]),
    "_KnownLabels": lambda ids, labels, *, classes: _checked(
        ids, (ids >= 0) & (ids <= classes - 1), f"a label is not one of the {classes} classes:", labels
    ),
    "_Require": lambda x, holds, first, second, *, complaint: _checked(x, holds, complaint, first, second),
    "_RowOrder": lambda rows: cast(_order(_row_keys(rows)), dtypes.int64),
    "_RowRanks": _row_ranks,
    "_SampleCrop": _sample_crop,
    "_SortedIds": lambda ids: _checked(
        ids, ids >= join(np.zeros(1, ids.spec.dtype.numpy), ids)[:-1], "segment ids must be sorted and not negative"
    ),
    "_SparseProduct": _sparse_product,
}
