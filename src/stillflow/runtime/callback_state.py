"""Steps that reach a variable in the middle of a run, for a `tf.function` that calls back into Python.

That Python may use the same variables, so writes are stored before it runs, and values are loaded anew after it.
"""

from stillflow.core.registry import OpDef
from stillflow.core.spec import Spec

LOAD = OpDef(
    "_Load",
    "",
    lambda *, slot: Spec(slot.spec.dtype, slot.spec.dims),
    lambda xp, *, slot: slot.snapshot(),
    effect=True,
    compiles=False,
)
STORE = OpDef(
    "_Store",
    "value: any",
    lambda value, *, slot: [],
    lambda xp, value, *, slot: slot.set(value) or (),
    effect=True,
    compiles=False,
)
