"""What the launcher's environment variables say of this process's place in its job."""

import os
import socket
import zlib
from typing import NamedTuple

COORDINATOR_VARIABLE, TIMEOUT_VARIABLE = "STILLFLOW_COORDINATOR", "STILLFLOW_TIMEOUT"
_PORT, _PORTS = 21000, 8000
"""Below those that the system hands out."""
_TIMEOUT = 120

# The variables of the rank, the size, the processes on this machine, and the job's name. An inner launcher
# comes first. A Slurm batch script has a rank too, but only `srun` gives it the size of a step.
_LAUNCHERS = (
    ("STILLFLOW_RANK", "STILLFLOW_SIZE", "", ()),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", ("PMIX_NAMESPACE",)),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)


class Membership(NamedTuple):
    rank: int = 0
    size: int = 1
    host: str = "127.0.0.1"
    """The IPv4 address of rank 0, which coordinates."""
    port: int = _PORT
    timeout: int = _TIMEOUT
    """The seconds that a process may take to start, or be silent."""
    job: str = ""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def _number(variable: str, least: int, default: int | None = None) -> int:
    if not (text := os.environ.get(variable, "").strip()) and default is not None:
        return default
    if not text.isdecimal() or int(text) < least:
        raise ValueError(
            f"{variable} must be a whole number from {least} up, but is {repr(text) if text else 'not set'}"
        )
    return int(text)


def _coordinator(default_port: int, spans_machines: bool) -> tuple[str, int]:
    given = os.environ.get(COORDINATOR_VARIABLE, "").strip()
    name, _, port = given.partition(":")
    if port and not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError(f"{COORDINATOR_VARIABLE} must be HOST or HOST:PORT, with a name or IPv4 address: {given!r}")
    try:
        host = socket.gethostbyname(name or "127.0.0.1")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{COORDINATOR_VARIABLE} names the machine {name!r}, which is unknown: {error}") from None
    if host == "0.0.0.0" or (spans_machines and host.startswith("127.")):
        raise ValueError(
            f"{'the job spans machines, and ' * spans_machines}{COORDINATOR_VARIABLE} "
            f"{f'means {host} here' if name else 'names none'}; set it to the network address of rank 0's machine"
        )
    return host, int(port or default_port)


def membership() -> Membership:
    """Without a launcher, the process is a job of one."""
    for rank_variable, size_variable, local_variable, names in _LAUNCHERS:
        if not (os.environ.get(size_variable) or (not names and os.environ.get(rank_variable))):
            continue
        rank, size = _number(rank_variable, 0), _number(size_variable, 1)
        if rank >= size:
            raise ValueError(f"ranks count from 0, but {rank_variable} is {rank} and {size_variable} is {size}")
        if size == 1:
            break
        nodes = _number("SLURM_STEP_NUM_NODES", 1, 1) if names else 1
        spans_machines = _number(local_variable, 1, size if nodes == 1 else 1) < size
        job = ".".join(filter(None, map(os.environ.get, names)))
        host, port = _coordinator(_PORT + zlib.crc32(job.encode()) % _PORTS, spans_machines)
        return Membership(rank, size, host, port, _number(TIMEOUT_VARIABLE, 1, _TIMEOUT), job)
    return Membership()
