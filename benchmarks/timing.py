"""How a workload is timed. Real TensorFlow runs this file too, so it suits Python 3.7."""

import json
import sys
import time

import numpy as np

CHUNKS = 40


def peak_megabytes():
    try:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    except OSError:
        return float("nan")


def time_steps(step, settle, loss, steps):
    """`settle` ends each chunk by reading a variable, so that no queued step escapes the clock."""
    size, times = steps // CHUNKS, []
    for chunk in range(CHUNKS):
        start = time.perf_counter()
        for number in range(chunk * size, (chunk + 1) * size):
            step(number)
        settle()
        times.append((time.perf_counter() - start) / size * 1e6)
    return {
        "early": float(np.median(times[1:4])),
        "step": float(np.median(times[-CHUNKS // 4 :])),
        "loss": float(loss()),
        "memory": peak_megabytes(),
    }


def main(workloads, measure):
    """Runs the workload that the command line names and prints its figures, or else lists them all."""
    print(json.dumps(measure(*workloads[sys.argv[1]]) if sys.argv[1:] else list(workloads)))
