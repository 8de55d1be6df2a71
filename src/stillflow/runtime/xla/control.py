"""Branches and loops as XLA's own. A guard that fails inside is carried out as a flag."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from stillflow.core.spec import Array
from stillflow.runtime.branching import Branching
from stillflow.runtime.looping import Looping
from stillflow.runtime.program import Program, Region

Traced = tuple[list[Array], Array]
"""Values, and whether every guard held."""
Call = Callable[[Program, Sequence[Array]], Traced]


def trace(region: Region, inputs: list[Array], call: Call) -> Traced:
    first, *rest = inputs
    if isinstance(region, Branching):
        chosen: Traced = lax.cond(first.reshape(()), *(lambda side=side: call(side, rest) for side in region.sides))
        return chosen
    assert isinstance(region, Looping)
    width, rows = len(region.carries), len(region.items)
    initial, sequences, captures = rest[:width], rest[width : width + rows], rest[width + rows :]

    def advance(state: Traced, items: Sequence[Array]) -> tuple[Traced, list[Array]]:
        results, ok = call(region.body, [*state[0], *items, *captures])
        return (results[:width], state[1] & ok), results[width:]

    start = initial, jnp.array(True)
    if region.passes is not None:
        (finals, ok), stacks = lax.scan(advance, start, sequences, region.passes, region.reverse)
        return [jnp.int32(region.passes), *finals, *stacks], ok

    def goes_on(state: Any) -> Array:
        count, (carried, ok), _ = state
        return (count < first) & ok & (carried[0] if region.conditional else True)

    def one_pass(state: Any) -> Any:
        count, carried, stacks = state
        row = first - 1 - count if region.reverse else count
        at = {"index": row, "axis": 0, "allow_negative_indices": False}
        carried, new = advance(carried, [lax.dynamic_index_in_dim(x, keepdims=False, **at) for x in sequences])
        return (
            count + 1,
            carried,
            [lax.dynamic_update_index_in_dim(*pair, **at) for pair in zip(stacks, new, strict=True)],
        )

    blanks = [jnp.zeros(link.outer.dims, link.outer.dtype.numpy) for link in region.stacks]
    count, (finals, ok), stacks = lax.while_loop(goes_on, one_pass, (np.int32(0), start, blanks))
    return [count, *finals, *stacks], ok
