"""How the processes of a job find each other, and notice that one is gone, through the coordinator's key-value store.

They resign from it once they are connected, and keep only the store. JAX's own watch would abort at any failure.
"""

import contextlib
import json
import os
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future, wait
from typing import Any, NoReturn

from stillflow.runtime.cluster.membership import COORDINATOR_VARIABLE, TIMEOUT_VARIABLE, Membership
from stillflow.runtime.signal_safety import starting_deaf_threads

_POLL = 0.02
_BEAT = 0.5
_GRACE = 4
"""The beats for which the program may still meet the failure itself, and report where it was."""
_FAILED = "failed"
_OWN_PORT = f"give each job a port of its own, as in {COORDINATOR_VARIABLE}=127.0.0.1:PORT"


def _late(place: Membership, who: str) -> TimeoutError:
    return TimeoutError(
        f"rank {place.rank} of {place.size} waited {place.timeout} s at {place.address}, and {who} "
        f"did not call hvd.init(); start every process, or raise {TIMEOUT_VARIABLE}"
    )


def check_port(place: Membership) -> None:
    """gRPC would share a port with another job's coordinator, and crash on any other obstacle."""
    try:
        socket.create_server((place.host, place.port)).close()
    except OSError as error:
        advice = f"it must be an address of this machine, and free; {_OWN_PORT}"
        raise OSError(f"rank 0 cannot listen on {place.address} ({os.strerror(error.errno or 0)}): {advice}") from None


def await_coordinator(place: Membership) -> str:
    """Returns the address by which this machine reaches it, which is the only one to listen on."""
    deadline = time.monotonic() + place.timeout
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection((place.host, place.port), left) as probe:
            return str(probe.getsockname()[0])
        time.sleep(_POLL)
    raise _late(place, "rank 0")


def register(store: Any, place: Membership) -> None:
    """Waits for all the processes."""
    registered: Future[None] = Future()

    def connect() -> None:
        try:
            with starting_deaf_threads():
                store.connect()
            registered.set_result(None)
        except RuntimeError as error:
            registered.set_exception(ConnectionError(f"rank {place.rank} cannot join {place.address}: {error}"))

    # Ctrl-C does not reach `connect`, and its own timeout aborts.
    threading.Thread(target=connect, name="stillflow registration", daemon=True).start()
    if not wait([registered], place.timeout).done:
        raise _late(place, f"rank {1 - place.rank}" if place.size == 2 else "some other rank")
    registered.result()


def introduce(store: Any, place: Membership) -> list[str]:
    """Checks that the processes belong together, and returns the name of each one's machine."""
    store.key_value_set(f"members/{place.rank}", json.dumps([socket.gethostname(), place.job, place.size]))
    machines = []
    for rank in range(place.size):
        machine, job, size = json.loads(store.blocking_key_value_get(f"members/{rank}", place.timeout * 1000))
        if size != place.size:
            raise ValueError(f"the job's size is {place.size} for rank {place.rank}, but {size} for rank {rank}")
        if job != place.job:
            raise ValueError(f"the rank {rank} at {place.address} belongs to another job; {_OWN_PORT}")
        machines.append(machine)
    return machines


class Watch:
    """Ends this process when another has failed or is silent. A machine that stops closes no connection."""

    def __init__(self, store: Any, place: Membership) -> None:
        self._store, self._place = store, place
        self._beats: dict[int, str] = {}
        self._stopped, self._has_failed = threading.Event(), False
        # A call to a coordinator that has stopped never returns, so another thread judges.
        self._beating = threading.Thread(target=self._beat, name="stillflow heartbeat", daemon=True)
        self._beating.start()
        threading.Thread(target=self._judge, name="stillflow watch", daemon=True).start()

    def stop(self, has_failed: bool) -> None:
        self._has_failed = has_failed
        self._stopped.set()
        self._beating.join(_BEAT)

    def _beat(self) -> None:
        key = f"beats/{self._place.rank}"
        try:
            while not self._stopped.wait(_BEAT):
                self._store.key_value_set(key, str(time.monotonic()), allow_overwrite=True)
                beats = self._store.key_value_dir_get("beats")
                self._beats = {int(name.rpartition("/")[2]): beat for name, beat in beats}
            if self._has_failed:
                self._store.key_value_set(key, _FAILED, allow_overwrite=True)
        except RuntimeError:
            self._beats = {0: _FAILED}

    def _judge(self) -> None:
        """It counts its own turns and not the clock's, so a job that is suspended as a whole goes on afterwards."""
        place, before, silent = self._place, self._beats, Counter[int]()
        while not self._stopped.wait(_BEAT):
            beats = self._beats
            for rank in range(place.size):
                silent[rank] = silent[rank] + 1 if beats.get(rank) == before.get(rank) else 0
                if beats.get(rank) == _FAILED and silent[rank] >= _GRACE:
                    self._end(f"rank {rank} has died")
                if silent[rank] * _BEAT > place.timeout and rank != place.rank:
                    self._end(f"rank {rank} has been silent for {place.timeout} s, which is {TIMEOUT_VARIABLE}")
            before = beats

    def _end(self, reason: str) -> NoReturn:
        # The main thread may be inside a collective, which nothing interrupts.
        with contextlib.suppress(OSError, ValueError):
            print(f"stillflow: rank {self._place.rank} ends, because {reason}", file=sys.stderr, flush=True)
            sys.stdout.flush()
        os._exit(1)
