"""Moving matrix products out of a loop, where one tall product does the work of many short ones.

That covers what a recurrent network does with its inputs, and the gradients of its weights and inputs.
"""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation
from stillflow.runtime.emitter import Emitter
from stillflow.runtime.program import Step
from stillflow.runtime.regions import Link, stack_of, variable_like
from stillflow.runtime.rewrites import repeated_element

if TYPE_CHECKING:
    from stillflow.runtime.looping import Looping


def add_loop(emitter: Emitter, loop: "Looping", op: Operation) -> dict[Spec, Spec]:
    """Adds the loop and the steps around it. Returns the outputs that those steps now make in its place."""
    if loop.conditional or not loop.items or loop.passes == 0:
        emitter.steps.append(loop.step(op))
        return {}
    return _Motion(emitter, loop).finish(op)


class _Motion:
    def __init__(self, outer: Emitter, loop: "Looping") -> None:
        self.outer, self.loop = outer, loop
        self.sequences = {link.inner: link.outer for link in loop.items}
        self.invariants = {link.inner: link.outer for link in loop.captures}
        self.stacks = {link.inner: link.outer for link in loop.stacks}
        self.uses = loop.body.uses()
        self.makers: dict[Spec, Step] = {}
        self.inner = Emitter(outer.prepare)
        self.renamed: dict[Spec, Spec] = {}
        for step in loop.steps:
            self.outer.op = self.inner.op = step.op
            self._add(step)

    def _add(self, step: Step) -> None:
        inputs = [self.renamed.get(spec, spec) for spec in step.inputs]
        start = len(self.inner.steps)
        if outputs := self._hoisted(step, inputs) or self._separated(step, inputs):
            for old, new in zip(step.outputs, outputs, strict=True):
                self.renamed[old], self.uses[new] = new, self.uses[old]
        elif step.region and any(spec in self.renamed for spec in step.inputs):
            made = step.attrs["region"].add_to(self.inner, lambda spec: self.renamed.get(spec, spec))
            self.renamed.update(zip(step.outputs, made, strict=True))
        else:
            self.inner.steps.append(replace(step, inputs=inputs))
        self.makers.update((spec, added) for added in self.inner.steps[start:] for spec in added.outputs)

    def _made_by(self, spec: Spec, op_type: str) -> Step | None:
        step = self.makers.get(spec)
        return step if step and step.definition.name == op_type else None

    def _weights(self, product: Step | None, right: Spec) -> Spec | None:
        """For `x @ weights`, with weights that no pass changes: those, as seen from outside."""
        if product is None or product.definition.name != "MatMul" or product.attrs["transpose_a"] or not right.size:
            return None
        if right.dtype.is_complex:  # A batched product cannot transpose without conjugating.
            return None
        return right if right.value is not None else self.invariants.get(right)

    def _part(self, weights: Spec, rows: bool, start: int, end: int) -> Spec:
        return self.outer.emit(
            "_Index", weights, index=(slice(start, end),) if rows else (slice(None), slice(start, end))
        )

    def _times(self, x: Spec, weights: Spec, flipped: bool) -> Spec:
        """`x @ weights` as a value inside the loop. For an item it is worked out ahead, for all passes."""
        if x in self.sequences:
            products = self.outer.emit("BatchMatMulV2", self.sequences[x], weights, adj_x=False, adj_y=flipped)
            item = Spec(x.dtype, products.dims and products.dims[1:])
            self.sequences[item] = products
            return item
        inner = variable_like(weights)
        self.invariants[inner] = weights
        return self.inner.emit("MatMul", x, inner, transpose_a=False, transpose_b=flipped)

    def _hoisted(self, step: Step, inputs: list[Spec]) -> list[Spec] | None:
        """item @ w, and concat([item, state]) @ w = item @ w[:n] + state @ w[n:]"""
        if len(inputs) != 2 or (weights := self._weights(step, inputs[1])) is None or not inputs[0].size:
            return None
        x, flipped = inputs[0], step.attrs["transpose_b"]
        if x in self.sequences:
            return [self._times(x, weights, flipped)]
        concat = self._made_by(x, "ConcatV2")
        if concat is None or concat.inputs[-1].value not in (1, -1):
            return None
        pieces = concat.inputs[:-1]
        widths = [piece.dims[1] if piece.dims and piece.rank == 2 else None for piece in pieces]
        if len(pieces) != 2 or not all(widths) or sum(piece in self.sequences for piece in pieces) != 1:
            return None
        terms = [
            self._times(p, self._part(weights, not flipped, *span), flipped)
            for p, span in zip(pieces, _spans(widths), strict=True)
        ]
        return [self.inner.emit("AddN", *terms)]

    def _separated(self, step: Step, inputs: list[Spec]) -> list[Spec] | None:
        """split(x @ w) as one product a piece, if the next pass does not wait for all of them."""
        if step.definition.name != "SplitV" or inputs[2].value not in (1, -1) or self.uses[inputs[0]] != 1:
            return None
        product = self._made_by(inputs[0], "MatMul")
        if product is None or (weights := self._weights(product, product.inputs[1])) is None:
            return None
        widths = [piece.dims[1] if piece.dims else None for piece in step.outputs]
        if (
            not inputs[0].size
            or not all(widths)
            or all(self.uses[piece] > (piece in self.stacks) for piece in step.outputs)
        ):
            return None
        x, flipped = product.inputs[0], product.attrs["transpose_b"]
        return [self._times(x, self._part(weights, flipped, *span), flipped) for span in _spans(widths)]

    def _all_passes(self, row: Spec, stacks: dict[Spec, Spec]) -> Spec:
        if row in self.sequences:
            return self.sequences[row]
        return stacks.setdefault(row, stack_of(row, self.loop.rows))

    def _term(self, inner: Spec, update: Spec) -> Step | None:
        """For a carried value that only sums a term of each pass: the step that makes the term."""
        total = self._made_by(update, "AddN")
        if total is None or len(total.inputs) != 2 or total.inputs[0] is not inner:
            return None
        term = total.inputs[1]
        return self.makers.get(term) if self.uses[inner] == self.uses[update] == self.uses[term] == 1 else None

    def finish(self, op: Operation) -> dict[Spec, Spec]:
        loop, outer = self.loop, self.outer
        carries = [c._replace(update=self.renamed.get(c.update, c.update)) for c in loop.carries]
        given = [Link(link.outer, self.renamed.get(link.inner, link.inner)) for link in loop.stacks]
        products = {
            link: (step, weights)
            for link in given
            if (step := self._made_by(link.inner, "MatMul")) and self.uses[link.inner] == 1 and link.inner.size
            if (weights := self._weights(step, step.inputs[1])) is not None
        }
        kept = [link for link in given if link not in products]
        stacks = {link.inner: link.outer for link in kept}
        rows = {link: self._all_passes(step.inputs[0], stacks) for link, (step, _) in products.items()}
        terms = {carry: step for carry in carries if (step := self._term(carry.inner, carry.update))}
        sums = {
            carry: [self._all_passes(x, stacks) for x in step.inputs]
            for carry, step in terms.items()
            if step.definition.name == "MatMul" and step.attrs == _OUTER_PRODUCT and all(map(_is_steady, step.inputs))
        }
        # A bias's gradient follows only if its terms are stacked anyway.
        sums |= {
            carry: [stacks[step.inputs[0]]]
            for carry, step in terms.items()
            if step.definition.name == "Sum" and step.inputs[0] in stacks and _sums_rows(step)
        }
        moved = replace(
            loop,
            carries=[carry for carry in carries if carry not in sums],
            items=[Link(sequence, item) for item, sequence in self.sequences.items()],
            captures=[Link(value, inner) for inner, value in self.invariants.items()],
            stacks=[
                *kept,
                *(link for link in map(Link, stacks.values(), stacks) if link not in kept and link.outer.value is None),
            ],
            steps=self.inner.steps,
        )
        outer.op = op
        outer.steps.append(moved.narrowed(set(moved.outputs)).step(op))
        made = {
            link.outer: outer.emit("BatchMatMulV2", rows[link], weights, adj_x=False, adj_y=step.attrs["transpose_b"])
            for link, (step, weights) in products.items()
        }
        for carry, operands in sums.items():
            flat = [outer.emit("_ConcatList", x, loose=False) for x in operands]
            total = (
                outer.emit("MatMul", *flat, **_OUTER_PRODUCT)
                if len(flat) == 2
                else outer.emit("Sum", *flat, [0], keep_dims=False)
            )
            start = repeated_element(carry.initial)
            made[carry.final] = total if start is not None and start == 0 else outer.emit("AddN", carry.initial, total)
        return made


_OUTER_PRODUCT = {"transpose_a": True, "transpose_b": False}


def _spans(widths: list[int | None]) -> list[tuple[int, int]]:
    return list(itertools.pairwise([0, *itertools.accumulate(filter(None, widths))]))


def _is_steady(matrix: Spec) -> bool:
    """Whether its rows can be stacked into one matrix."""
    return matrix.dims is not None and len(matrix.dims) == 2 and bool(matrix.dims[1])


def _sums_rows(step: Step) -> bool:
    x, axes = step.inputs
    return (
        _is_steady(x)
        and not step.attrs["keep_dims"]
        and axes.value is not None
        and np.ravel(axes.value).tolist() == [0]
    )
