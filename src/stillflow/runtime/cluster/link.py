"""The connection between processes: the coordinator and the gloo collectives of `jax.distributed`.

They serve a client of our own. `jax.distributed.initialize` would make a program's own JAX span the job too.
"""

import contextlib
import ctypes
import functools
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stillflow.core.spec import Array
from stillflow.runtime import environment, words
from stillflow.runtime.cluster import meeting
from stillflow.runtime.cluster.membership import Membership
from stillflow.runtime.signal_safety import starting_deaf_threads
from stillflow.runtime.xla import backend

# isort: split
import jax
from jaxlib import _jax, xla_client

_AXIS = "ranks"
_NEVER = 20 * 24 * 3600
_OPTIONS: dict[str, Any] = {"xla_cpu_collective_timeout_seconds": _NEVER}
"""One rank may evaluate or export for hours while the others wait."""
_FRAMES_BYTES, _LEAST_FRAME_BYTES = 128 << 10, 1 << 10
"""Up to the former in all, a collective's time is its latency."""


@contextlib.contextmanager
def _starting_polite_threads() -> Iterator[None]:
    """Gloo's thread spins until a sender lets go of its lock. If it may preempt that sender, it does so for 4 ms."""
    if not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Gloo announces its connections on standard output, which is the program's."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)


def _sockets() -> set[tuple[int, int]]:
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                found.add((descriptor, status.st_ino))
    return found


def _let_go(sockets: set[tuple[int, int]]) -> None:
    """A forked child that held the job's sockets would hide its parent's death, and keep the port from a new job."""
    with open(os.devnull) as nothing:
        for descriptor, _ in sockets & _sockets():
            os.dup2(nothing.fileno(), descriptor)


class Link:
    """Each of its collectives must be called by all the processes, with arrays of one size and dtype."""

    def __init__(self, place: Membership) -> None:
        self._place, before = place, _sockets()
        with starting_deaf_threads():
            if not place.rank:
                meeting.check_port(place)
                self._service = _jax.get_distributed_runtime_service(
                    place.address, place.size, cluster_register_timeout=_NEVER
                )
        own_address = meeting.await_coordinator(place)
        # gRPC would send even loopback traffic to `http_proxy`.
        with starting_deaf_threads(), environment.setting(no_grpc_proxy="0.0.0.0/0"):
            self.store = _jax.get_distributed_runtime_client(place.address, place.rank, init_timeout=_NEVER)
        # Their destructors would wait for processes that may be gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        meeting.register(self.store, place)
        try:
            self.machines = meeting.introduce(self.store, place)
            with starting_deaf_threads():
                self._connect(own_address)
        finally:
            self.store.shutdown()
        self.watch = meeting.Watch(self.store, place)
        os.register_at_fork(after_in_child=functools.partial(_let_go, _sockets() - before))

    def _connect(self, own_address: str) -> None:
        with _starting_polite_threads():
            gloo = _jax.make_gloo_tcp_collectives(self.store, hostname=own_address)
        client: Any = xla_client.make_cpu_client(
            asynchronous=False,
            distributed_client=self.store,
            node_id=self._place.rank,
            num_nodes=self._place.size,
            collectives=gloo,
            num_devices=1,
        )
        backend.spare_in_forked_children(client)
        self._device = client.local_devices()[0]
        devices = sorted(client.devices(), key=lambda device: device.process_index)
        self._sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (_AXIS,)), jax.P(_AXIS))
        self._compiled = functools.lru_cache(256)(self._compile)
        self.frame = self.blank(max(_FRAMES_BYTES // len(devices), _LEAST_FRAME_BYTES), np.uint8)
        """What `gather_frames` sends."""
        self._shared_frame = self._shared(self.frame)
        assert self._shared_frame.addressable_data(0).unsafe_buffer_pointer() == self.frame.ctypes.data
        self._gather_frames = self._compile(True, self.frame.size, self.frame.dtype)
        # Gloo connects at its first use, and then waits only briefly for the others.
        self.store.key_value_set(f"ready/{self._place.rank}", "yes")
        for rank in range(len(devices)):
            self.store.blocking_key_value_get(f"ready/{rank}", self._place.timeout * 1000)
        with _printing_to_stderr():
            self.gather_frames()

    @staticmethod
    def blank(size: int, dtype: Any) -> Array:
        """Zeros to fill and send. There are at least `size`, rounded so that changing sizes seldom compile."""
        step = 1 << max(size.bit_length() - 5, 4)
        return words.buffer(-(-size // step) * step * np.dtype(dtype).itemsize // 4).view(dtype)

    def _shared(self, array: Array) -> Any:
        whole = (array.size * self._place.size,)
        with jax.enable_x64(True):
            return jax.make_array_from_single_device_arrays(whole, self._sharding, [backend.put(array, self._device)])

    def _compile(self, gathers: bool, size: int, dtype: Any) -> Callable[[Any], Any]:
        collective = functools.partial(jax.lax.all_gather if gathers else jax.lax.psum, axis_name=_AXIS)
        mesh, spec = self._sharding.mesh, self._sharding.spec
        with backend.our_settings(self._device):
            mapped = jax.shard_map(collective, mesh=mesh, in_specs=spec, out_specs=jax.P(), check_vma=False)
            whole = jax.ShapeDtypeStruct((size * self._place.size,), dtype, sharding=self._sharding)
            return jax.jit(mapped).lower(whole).compile(_OPTIONS)

    def _run(self, gathers: bool, array: Array) -> Array:
        with jax.enable_x64(True):
            return np.asarray(self._compiled(gathers, array.size, array.dtype)(self._shared(array)))

    def gather_frames(self) -> Array:
        """Every rank's frame, as rows."""
        return np.asarray(self._gather_frames(self._shared_frame))

    def gather(self, array: Array) -> Array:
        """Every rank's array, as rows."""
        return self._run(True, array)

    def add(self, array: Array) -> Array:
        """The sum of every rank's array."""
        return self._run(False, array)
