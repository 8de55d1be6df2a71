"""The reverse pass: from gradients of some tensors to gradients of those they were computed from."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import axes_below, cast, join, pass_through, shape_of

Gradient = Tensor | IndexedSlices


def backpropagate(
    seeds: Sequence[tuple[Tensor, Gradient]], sources: Sequence[Tensor], stops: Collection[Tensor] = ()
) -> list[Gradient | None]:
    """The gradient of each source, given that of each seed tensor. None means that no path joins them."""
    ops, active = _between([tensor for tensor, _ in seeds], sources, {tensor.op for tensor in stops})
    terms: defaultdict[Tensor, list[Gradient]] = defaultdict(list)
    for tensor, grad in seeds:
        terms[tensor].append(grad)
    for op in reversed(ops):
        grads = [_total(terms[output]) for output in op.outputs]
        if any(grad is not None for grad in grads):
            wanted = [tensor in active for tensor in op.inputs]
            with op.graph.name_scope(f"{op.name}_grad"), op.graph.scopes.override(origin=op.origin):
                for tensor, grad_in in zip(op.inputs, _differentiate(op, grads, wanted), strict=True):
                    if grad_in is not None and tensor in active:
                        terms[tensor].append(_shaped_like(tensor, grad_in))
    return [_total(terms[source]) for source in sources]


def _between(
    targets: Sequence[Tensor], sources: Sequence[Tensor], stops: set[Operation]
) -> tuple[list[Operation], set[Tensor]]:
    """The ops on differentiable paths from sources to targets, in order, and the tensors that sources reach."""
    earliest = min((source.op.index for source in sources), default=0)
    ancestors: set[Operation] = set()
    pending = [target.op for target in targets]
    while pending:
        op = pending.pop()
        if op not in ancestors and op.index > earliest and op.definition.gradient and op not in stops:
            ancestors.add(op)
            pending.extend(tensor.op for tensor in op.inputs)
    active = {source for source in sources if source.spec.dtype in dtypes.INEXACT}
    ops = []
    for op in sorted(ancestors, key=lambda op: op.index):
        if not active.isdisjoint(op.inputs):
            ops.append(op)
            active.update(output for output in op.outputs if output.spec.dtype in dtypes.INEXACT)
    return ops, active


def _differentiate(op: Operation, grads: list[Gradient | None], wanted: list[bool]) -> Sequence[Any]:
    rules = op.definition.gradient
    assert rules is not None
    if rules != (pass_through,) and not op.definition.keeps_sparse:
        grads = [None if grad is None else grad._as_tensor() for grad in grads]
    if callable(rules):
        result: Sequence[Any] = rules(op, *grads)
        return result
    return [rule(op, *grads) if rule and needed else None for rule, needed in zip(rules, wanted, strict=True)]


def _shaped_like(tensor: Tensor, grad: Gradient) -> Gradient:
    if isinstance(grad, Tensor):
        grad.spec.dims = dims_.merge(grad.spec.dims, tensor.spec.dims)
    return grad


def _as_slices(term: Gradient) -> IndexedSlices:
    if isinstance(term, IndexedSlices):
        return term
    shape = shape_of(term)
    return IndexedSlices(term, axes_below(shape[0]), shape)


def _total(terms: list[Gradient]) -> Gradient | None:
    """Sums the terms, once. Whether a dense term makes a sparse sum dense depends on the release."""
    if len(terms) > 1:
        stays_sparse = any if releases.MIXED_GRADIENTS_STAY_SPARSE else all
        if stays_sparse(isinstance(term, IndexedSlices) for term in terms):
            sparse = [_as_slices(term) for term in terms]
            wide = any(term.indices.spec.dtype is dtypes.int64 for term in sparse)
            indices = join(*(cast(term.indices, dtypes.int64 if wide else dtypes.int32) for term in sparse))
            terms[:] = [IndexedSlices(join(*(term.values for term in sparse)), indices, sparse[0].dense_shape)]
        else:
            terms[:] = [apply("AddN", *terms)]
    return terms[0] if terms else None
