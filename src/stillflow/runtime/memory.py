"""Running out of memory: one error for NumPy's and XLA's, and no loss of state."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from typing import Any

from stillflow.core.errors import ResourceExhaustedError

_XLA_SAYS = "RESOURCE_EXHAUSTED", "INTERNAL: YNNPACK operation failed"
_malloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


def host_has_room(size: int) -> bool:
    """Whether the allocator would give so many bytes. None of them is touched."""
    _free(block := _malloc(size))
    return block is not None


def checking_room(
    call: Callable[..., Any],
    usage: Any,
    donated: Collection[int],
    steps: Sequence[Any],
    has_room: Callable[[int], bool],
) -> Callable[..., Any]:
    """XLA gives up donated state before it allocates, so a call that may not get its memory must not be given that."""
    if usage is None:  # Not every backend tells.
        return call
    needed = usage.temp_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
    # Libraries allocate operands and intermediates of their own, which XLA's figures leave out.
    hidden = max((x.nbytes for step in steps for x in (*step.inputs, *step.outputs)), default=0)

    def checked(*arguments: Any) -> Any:
        if has_room(needed + hidden):
            return call(*arguments)
        if not has_room(needed):
            raise MemoryError(f"the step needs {needed / 2**20:,.0f} MB more")
        spared = donated if has_room(needed + usage.alias_size_in_bytes) else ()
        return call(*(value.copy() if position in spared else value for position, value in enumerate(arguments)))

    return checked


def ran_out(error: Exception) -> bool:
    """XLA's error is a `RuntimeError` on the first call of a function, and a `ValueError` on later ones."""
    return isinstance(error, MemoryError) or str(error).startswith(_XLA_SAYS)


def exhaustion(error: Exception, lost: Collection[str]) -> ResourceExhaustedError:
    """TensorFlow's error, which names the variables that went with the step."""
    names = ", ".join(sorted(lost))
    outcome = (
        f"These variables went with the step, and must be restored: {names}" if lost else "No variable has changed"
    )
    reason = str(error).removeprefix("RESOURCE_EXHAUSTED: ").rstrip(".")
    return ResourceExhaustedError(None, None, f"out of memory: {reason}. {outcome}")
