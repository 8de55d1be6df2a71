"""Sums of products in Einstein's notation, composed from transposes and matrix products."""

import re
from collections import Counter
from typing import Any

from stillflow.api import arrays, linalg, math
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.reductions import reduce_prod, reduce_sum
from stillflow.core.apply import convert, first_dtype
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")
_FIRST_SPARE_LABEL = 0x100


@export("einsum", "linalg.einsum")
def einsum(equation: str, *inputs: TensorLike, name: str | None = None) -> Any:
    """Multiplies the inputs, and sums over the labels that the output lacks: `einsum("ij,jk->ik", a, b)`."""
    with op_scope(name, "einsum", *inputs):
        tensors = [convert(x, first_dtype(inputs)) for x in inputs]
        terms, output = _parse(equation, tensors)
        x, labels = _without_repeats(tensors[0], terms[0])
        for position in range(1, len(terms)):
            needed = output + "".join(terms[position + 1 :])
            x, labels = _contract(x, labels, *_without_repeats(tensors[position], terms[position]), needed)
        return _arrange(x, labels, output)


def _parse(equation: str, tensors: list[Tensor]) -> tuple[list[str], str]:
    """The labels of each input and of the output, with ellipses spelled out."""
    if not (match := _EQUATION.fullmatch(equation.replace(" ", ""))):
        raise ValueError(f"cannot read the equation {equation!r}; one looks like 'ij,jk->ik'")
    terms, output = match[1].split(","), match[2]
    if len(terms) != len(tensors):
        raise ValueError(f"the equation {equation!r} needs {len(terms)} inputs, but got {len(tensors)}")
    if output is None:
        output = "..." + "".join(sorted(c for c, count in Counter(match[1]).items() if c.isalpha() and count == 1))
    spans = [len(x.shape) - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, tensors, strict=True)]
    spare = "".join(chr(_FIRST_SPARE_LABEL + i) for i in range(max(spans)))
    terms = [term.replace("...", spare[len(spare) - span :]) for term, span in zip(terms, spans, strict=True)]
    output = output.replace("...", spare)
    for term, x in zip(terms, tensors, strict=True):
        x.shape.assert_has_rank(len(term))
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise ValueError(f"in {equation!r}, the output's labels must be distinct and occur in the inputs")
    return terms, output


def _arrange(x: Tensor, labels: str, wanted: str) -> Any:
    """Sums over the labels that are not wanted, and orders the rest."""
    if summed := [axis for axis, label in enumerate(labels) if label not in wanted]:
        x = reduce_sum(x, summed)
    kept = [label for label in labels if label in wanted]
    return x if kept == list(wanted) else arrays.transpose(x, [kept.index(label) for label in wanted])


def _without_repeats(x: Tensor, labels: str) -> tuple[Tensor, str]:
    """A label that occurs twice in one term picks the diagonal."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        x.shape[pair[0]].assert_is_compatible_with(x.shape[pair[1]])
        x = linalg.matrix_diag_part(arrays.transpose(x, others + pair))
        labels = "".join(labels[axis] for axis in others + pair[:1])
    return x, labels


def _contract(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    batch = "".join(label for label in left if label in right and label in needed)
    inner = "".join(label for label in left if label in right and label not in needed)
    rows, columns = ("".join(c for c in term if c in needed and c not in batch) for term in (left, right))
    a, row_sizes = _as_matrices(a, left, batch, rows, inner)
    b, column_sizes = _as_matrices(b, right, batch, columns, inner)
    product = linalg.matmul(a, b, transpose_b=True) if inner else math.multiply(a, linalg.matrix_transpose(b))
    shape = arrays.concat([arrays.shape(product)[:-2], row_sizes, column_sizes], 0)
    return arrays.reshape(product, shape), batch + rows + columns


def _as_matrices(x: Tensor, labels: str, batch: str, free: str, inner: str) -> tuple[Tensor, Tensor]:
    """`x` with the free axes merged into rows and the inner ones into columns, and the sizes of the free axes."""
    x = _arrange(x, labels, batch + free + inner)
    shape, end = arrays.shape(x), len(batch + free)
    sizes = shape[len(batch) : end]
    merged = arrays.concat([shape[: len(batch)], [reduce_prod(sizes), reduce_prod(shape[end:])]], 0)
    return arrays.reshape(x, merged), sizes
