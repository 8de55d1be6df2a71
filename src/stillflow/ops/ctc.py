"""Connectionist temporal classification. Logits are [steps, batch, classes], and the last class is the blank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.errors import InvalidArgumentError
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import scatter
from stillflow.ops.text import sparse_rows

_NEVER = -1e30
"""The logarithm of zero, but safe to subtract from itself."""


def _batch(logits: Spec, lengths: Spec) -> dims_.Dim:
    batch = dims_.with_rank(logits.dims, 3, "the logits")[1]
    return dims_.merge_dim(batch, *dims_.with_rank(lengths.dims, 1, "sequence_length"))


def _within(logits: Array, lengths: Array) -> Array:
    """A mask of the shape [steps, batch]."""
    if ((lengths < 0) | (lengths > len(logits))).any():
        raise InvalidArgumentError(
            None, None, f"each sequence_length must be between 0 and {len(logits)}, but they are {lengths}"
        )
    return np.arange(len(logits))[:, None] < lengths


def _log_softmax(logits: Array, normalize: bool = True) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)) if normalize else shifted


def _paths(rows: Array, labels: Array, batch: int, blank: int, collapse: bool) -> tuple[Array, Array]:
    """Each row's labels with blanks around them and as padding, and the number of labels."""
    if len(rows) and (rows[0] < 0 or rows[-1] >= batch or (np.diff(rows) < 0).any()):
        raise InvalidArgumentError(None, None, f"the labels' indices must be in order, and name rows below {batch}")
    same_row, kept = rows[1:] == rows[:-1], labels < blank
    if (labels < 0).any() or (same_row & kept[1:] & ~kept[:-1]).any():
        raise InvalidArgumentError(None, None, f"labels must be in [0, {blank}), since the last class is the blank")
    if collapse:
        kept[1:] &= ~(same_row & (labels[1:] == labels[:-1]))
    counts = np.bincount(rows[kept], minlength=batch)
    paths = np.full((batch, 2 * counts.max(initial=0) + 1), blank)
    paths[:, 1::2][np.arange(paths.shape[1] // 2) < counts[:, None]] = labels[kept]
    return paths, counts


def _arrivals(emitted: Array, paths: Array, blank: int, merges: bool) -> Array:
    """The log-probability of coming to each place of the paths at each step, before that step emits."""
    is_label = paths != blank
    stay = np.where(merges | ~is_label, 0, _NEVER).astype(emitted.dtype)
    skip = np.where(is_label & ~(merges & (paths == np.roll(paths, 2, 1))), 0, _NEVER).astype(emitted.dtype)
    arrivals = np.full_like(emitted, _NEVER)
    arrivals[:1, :, :2] = 0
    last = np.full((len(paths), paths.shape[1] + 2), _NEVER, emitted.dtype)
    ways = np.empty((3, *paths.shape), emitted.dtype)
    for time in range(1, len(emitted)):
        np.add(arrivals[time - 1], emitted[time - 1], last[:, 2:])
        ways[0], ways[1], ways[2] = last[:, 2:] + stay, last[:, 1:-1], last[:, :-2] + skip
        top = ways.max(0)
        # Clipping keeps exp away from its slow, denormal results.
        arrivals[time] = top + np.log(np.exp(np.maximum(ways - top, -60)).sum(0))
    return arrivals


def _loss(xp: ArrayModule, logits: Array, indices: Array, labels: Array, lengths: Array, **attrs: bool) -> list[Array]:
    (steps, batch, classes), within = logits.shape, _within(logits, lengths)
    paths, counts = _paths(indices[:, 0], labels, batch, classes - 1, attrs["preprocess_collapse_repeated"])
    if (short := counts > lengths).any() and not attrs["ignore_longer_outputs_than_inputs"]:
        row = short.argmax()
        raise InvalidArgumentError(
            None,
            None,
            f"sequence {row} has {counts[row]} labels but only {lengths[row]} steps; "
            "ignore_longer_outputs_than_inputs=True would skip it",
        )
    scored, rows, times, places = ~short & (lengths > 0), np.arange(batch), np.arange(steps), np.arange(paths.shape[1])
    if not scored.any():
        return [np.zeros(batch, logits.dtype), np.zeros_like(logits)]
    log_probs = np.maximum(_log_softmax(np.where(within[:, :, None], logits, 0)), _NEVER)
    cells = (times[:, None, None] * batch + rows[:, None]) * classes + paths
    real = places <= 2 * counts[:, None]
    emitted = np.where(real, log_probs.take(cells), log_probs.dtype.type(_NEVER))
    # The backward pass is the forward one on mirrored sequences, so both run as one batch.
    back = np.where(real, 2 * counts[:, None] - places, places)
    mirror = (np.where(within, lengths - 1 - times[:, None], times[:, None]) * batch + rows)[:, :, None] * len(places)
    mirror = mirror + back
    both = np.concatenate([emitted, emitted.take(mirror)], 1), np.concatenate([paths, paths[rows[:, None], back]])
    arrivals = _arrivals(*both, classes - 1, attrs["ctc_merge_repeated"])
    through = arrivals[:, :batch] + emitted + arrivals[:, batch:].take(mirror)
    total = np.logaddexp.reduce(through[0], 1)
    possible = ~(total < _NEVER / 2)
    shares = np.exp(np.clip(through - total[:, None], -60, 0)) * possible[:, None]
    expected = scatter(np, np.zeros(logits.size, logits.dtype), cells.ravel(), shares.ravel(), "add")
    gradient = (np.exp(log_probs) - expected.reshape(logits.shape)) * (within & scored)[:, :, None]
    return [np.where(scored, np.where(possible, -total, np.inf), 0).astype(logits.dtype), gradient]


def _loss_shape(logits: Spec, indices: Spec, labels: Spec, lengths: Spec, **_: Any) -> list[Spec]:
    dims_.merge(indices.dims, (*dims_.with_rank(labels.dims, 1, "the labels' values"), 2))
    return [Spec(logits.dtype, (_batch(logits, lengths),)), Spec(logits.dtype, logits.dims)]


def _loss_gradient(op: Operation, grad: Tensor | None, second: Tensor | None) -> list[Tensor | None]:
    if second is not None:
        raise LookupError("ctc_loss has no second derivative")
    return [apply("Reshape", grad, [-1, 1]) * op.outputs[1], None, None, None]


OpDef(
    "CTCLoss",
    "inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32",
    _loss_shape,
    _loss,
    _loss_gradient,
    types=frozenset({dtypes.float32, dtypes.float64}),
    compiles=False,
)


def _sparse(sequences: Sequence[Array]) -> list[Array]:
    sizes = np.array([len(sequence) for sequence in sequences], np.int64)
    return sparse_rows(np.concatenate([[], *sequences]).astype(np.int64), sizes)


def _merged(labels: Array) -> Array:
    return labels[np.diff(labels, prepend=-1) != 0]


def _greedy(xp: ArrayModule, logits: Array, lengths: Array, *, merge_repeated: bool) -> list[Array]:
    costs = -np.where(_within(logits, lengths), logits.max(2), 0).sum(0)
    best = [row[:length] for row, length in zip(logits.argmax(2).T, lengths, strict=True)]
    best = list(map(_merged, best)) if merge_repeated else best
    return [*_sparse([row[row != logits.shape[2] - 1] for row in best]), costs[:, None]]


def _search(log_probs: Array, width: int) -> tuple[list[tuple[int, ...]], Array]:
    """The likeliest prefixes, best first, each with the sum over its alignments."""
    prefixes: list[tuple[int, ...]] = [()]
    at_blank, at_label, labels = np.zeros(1), np.full(1, -np.inf), log_probs.shape[1] - 1
    for row in log_probs:
        totals, count = np.logaddexp(at_blank, at_label), len(prefixes)
        last = np.array([prefix[-1] if prefix else labels for prefix in prefixes])
        grown = totals[:, None] + row
        grown[np.arange(count), last] = at_blank + row[last]
        grown[:, labels] = -np.inf
        # An extension that is in the beam already adds to that entry.
        places = {prefix: place for place, prefix in enumerate(prefixes)}
        parents = np.array([places.get(prefix[:-1], -1) if prefix else -1 for prefix in prefixes])
        joined = parents[parents >= 0], last[parents >= 0]
        at_label = at_label + row[last]
        at_label[parents >= 0] = np.logaddexp(at_label[parents >= 0], grown[joined])
        grown[joined], at_blank = -np.inf, totals + row[labels]
        scores = np.concatenate([np.logaddexp(at_blank, at_label), grown.ravel()])
        best = np.argpartition(-scores, min(width, len(scores)) - 1)[:width]
        best = best[np.argsort(-scores[best], kind="stable")]
        best = best[: max((scores[best] > -np.inf).sum(), 1)]
        is_old, (parent, label) = best < count, np.divmod(best - count, labels + 1)
        steps = zip(best.tolist(), parent.tolist(), label.tolist(), strict=True)
        prefixes = [prefixes[i] if i < count else (*prefixes[p], new) for i, p, new in steps]
        at_blank = np.where(is_old, at_blank[best % count], -np.inf)
        at_label = np.where(is_old, at_label[best % count], scores[best])
    return prefixes, np.logaddexp(at_blank, at_label)


def _beams(
    xp: ArrayModule, logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> Any:
    _within(logits, lengths)
    normalize = not releases.CTC_BEAMS_ARE_UNNORMALIZED
    found = [_search(_log_softmax(logits[:n, row], normalize), beam_width) for row, n in enumerate(lengths)]
    if any(len(prefixes) < top_paths for prefixes, _ in found):
        raise InvalidArgumentError(None, None, f"top_paths is {top_paths}, but the search ended with fewer paths")
    read = _merged if merge_repeated else np.asarray
    ranks = [_sparse([read(np.array(prefixes[rank], int)) for prefixes, _ in found]) for rank in range(top_paths)]
    scores = np.array([scores[:top_paths] for _, scores in found], logits.dtype).reshape(-1, top_paths)
    return [*(part for parts in zip(*ranks, strict=True) for part in parts), scores]


def _decoded_shape(logits: Spec, lengths: Spec, top_paths: int = 1, beam_width: int = 1, **_: Any) -> list[Spec]:
    if min(top_paths, beam_width) < 1:
        raise ValueError(f"beam_width and top_paths must be positive, but are {beam_width} and {top_paths}")
    parts = [Spec(dtypes.int64, dims) for dims in ((None, 2), (None,), (2,)) for _ in range(top_paths)]
    return [*parts, Spec(logits.dtype, (_batch(logits, lengths), top_paths))]


for _name, _kernel in ("CTCGreedyDecoder", _greedy), ("CTCBeamSearchDecoder", _beams):
    OpDef(_name, "inputs: T, sequence_length: int32", _decoded_shape, _kernel, types=dtypes.FLOAT, compiles=False)
