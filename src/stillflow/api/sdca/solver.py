"""Dual coordinate ascent on `sum(weight * loss(x @ w, label)) + l1 * |w| + l2 / 2 * |w|^2`.

Each example has a dual coefficient. The sum of the examples times their coefficients is the unshrunk weight vector,
and soft thresholding by `l1 / l2` gives `w`. A coordinate step is a few scalar operations: the examples go in blocks,
whose Gram matrix says what one step does to the others' margins.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.core.spec import Array

_BLOCK = 64

Step = Callable[[float, float, float, float, float], float]
"""`(coefficient, margin, label, weight / l2, squared norm) -> the best coefficient`"""


def _hinge(dual: float, margin: float, label: float, cost: float, norm: float) -> float:
    share = label * (dual + (label - margin) / norm)
    return 0.0 if share < 0 else label * (cost if share > cost else share)


def _squared(dual: float, margin: float, label: float, cost: float, norm: float) -> float:
    return cost * (label - margin + dual * norm) / (1 + cost * norm)


def _logistic(dual: float, margin: float, label: float, cost: float, norm: float) -> float:
    """Newton's method on the logit of the coefficient's share. From the point of inflection it cannot overshoot."""
    rest, curvature, logit, share = label * (margin - dual * norm), cost * norm, 0.0, 0.5
    for _ in range(60):
        step = (logit + rest + curvature * share) / (1 + curvature * share * (1 - share))
        logit -= step
        share = 0.5 + 0.5 * math.tanh(0.5 * logit)
        if -1e-3 < step < 1e-3:
            break
    return label * cost * share


LOSSES: dict[str, Step] = {"hinge_loss": _hinge, "squared_loss": _squared, "logistic_loss": _logistic}


def shrink(unshrunk: Array, threshold: float) -> Array:
    """Moves each element towards zero by the threshold, and no further."""
    return unshrunk - unshrunk.clip(-threshold, threshold) if threshold else unshrunk


class Ascent:
    """One batch's problem, which changes `duals` and `unshrunk` in place.

    `x` is a CSR matrix without repeated entries, `costs` are the weights over l2, and class labels are -1 and 1.
    """

    def __init__(
        self, loss: str, x: Any, labels: Array, costs: Array, duals: Array, unshrunk: Array, threshold: float
    ) -> None:
        self.step, self.x, self.labels, self.costs = LOSSES[loss], x, labels, costs
        self.duals, self.unshrunk, self.threshold = duals, unshrunk, threshold

    def run(self, order: Array, damping: float = 1) -> None:
        """One pass over the examples in this order.

        Most hinge coefficients come to rest at a bound. The pass skips those, and returns to the few in between.
        """
        if self.step is not _hinge:
            return self._visit(order, damping)
        budget = len(order) // 4
        slack = (1 - self.labels * (self.x @ shrink(self.unshrunk, self.threshold)))[order]
        shares = (self.duals * self.labels)[order]
        at_zero, at_cost = shares <= 0, shares >= self.costs[order]
        # How far each is from wanting to move. The worst violation says how far the margins may yet swing.
        ease = np.where(at_zero, -slack, np.where(at_cost, slack, -abs(slack)))
        order = order[(ease < -ease.min(initial=0, where=~(at_zero & at_cost))) & ~(at_zero & at_cost)]
        while len(order):
            self._visit(order, damping)
            shares = (self.duals * self.labels)[order]
            order = order[(shares > 0) & (shares < self.costs[order])]
            budget -= max(len(order), _BLOCK)
            if budget < 0:
                break
        return None

    def _visit(self, order: Array, damping: float) -> None:
        from scipy.linalg.blas import daxpy

        x, step, slots = self.x[order], self.step, np.empty(self.x.shape[1], np.intp)
        rows = np.repeat(np.arange(len(order)) % _BLOCK, np.diff(x.indptr))
        for start in range(0, len(order), _BLOCK):
            examples = order[start : start + _BLOCK]
            entries = slice(x.indptr[start], x.indptr[start + len(examples)])
            # The block is made dense over the columns that it uses.
            columns = x.indices[entries]
            slots[columns] = positions = np.arange(len(columns))
            used = columns[slots[columns] == positions]
            slots[used] = positions[: len(used)]
            block = np.zeros((len(examples), len(used)))
            block[rows[entries], slots[columns]] = x.data[entries]
            gram, margins = block @ block.T * damping, block @ shrink(self.unshrunk[used], self.threshold)
            before = self.duals[examples]
            after, margin = before.tolist(), margins.data
            facts = self.labels[examples].tolist(), self.costs[examples].tolist(), (gram.diagonal() + 1e-30).tolist()
            for i, (dual, label, cost, norm) in enumerate(zip(after, *facts, strict=True)):
                after[i] = best = step(dual, margin[i], label, cost, norm)
                if best != dual:
                    daxpy(gram[i], margins, len(after), best - dual)
            self.duals[examples] = after
            self.unshrunk[used] += (self.duals[examples] - before) @ block
