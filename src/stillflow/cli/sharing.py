"""What `--devices` asks for, and what the user must hear if that is not what happens."""

import atexit

from stillflow.launch.advice import give_up, say
from stillflow.runtime import placement


def begin(count: int) -> None:
    if not 1 <= count <= placement.MAX_DEVICES:
        give_up(f"--devices takes a number from 1 to {placement.MAX_DEVICES}, not {count}")
    placement.settings.devices = count
    if count > 1:
        atexit.register(_report, count)


def _report(count: int) -> None:
    if (place := placement.settings.shared) is None:
        say(f"no step was large enough, and ran often enough, to be shared between {count} devices")
    elif place.kind == "CPU" and placement.physical_gpus():
        say(f"the batches were shared between CPU devices, since fewer than {count} GPUs were available")
