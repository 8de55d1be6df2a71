"""Keeping signals off the stacks of XLA's matrix products.

In JAX 0.10 a long product on x86 runs with its stack pointer in a heap buffer, and a handled signal such as Ctrl-C
would write its frame over whatever lies below that.
"""

import contextlib
import faulthandler
import signal
from collections.abc import Iterator

_FAULTS = "SIGSEGV SIGBUS SIGFPE SIGILL SIGABRT SIGTRAP SIGSYS"


def use_a_stack_for_signals() -> None:
    """Python's handlers run on a thread's alternate stack if it has one, and `faulthandler` leaves one behind."""
    if not faulthandler.is_enabled():
        faulthandler.enable(file=2)
        faulthandler.disable()


@contextlib.contextmanager
def starting_deaf_threads() -> Iterator[None]:
    """Threads that start meanwhile receive no signal but for their own faults."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    faults = {getattr(signal, name) for name in _FAULTS.split()}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
