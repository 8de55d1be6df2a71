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
        count, (carried, ok) = state
        return (count < first) & ok & (carried[0] if region.conditional else True)

    count, (finals, ok) = lax.while_loop(goes_on, lambda s: (s[0] + 1, advance(s[1], ())[0]), (np.int32(0), start))
    return [count, *finals], ok
