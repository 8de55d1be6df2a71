"""Runs the workloads under stillflow and under each peer, checks that the losses agree, and prints the ratios."""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import platformdirs

SCRIPTS = sorted(Path(__file__).parent.glob("*workloads.py"), reverse=True)
STILLFLOW = [sys.executable, "-m", "stillflow", "run", "--tf", "1.15"]
LOSS_TOLERANCE = 0.01
COLUMNS = {"step": "step (µs)", "early": "early step (µs)", "process": "process (s)", "memory": "memory (MB)"}


def run(command: list[str], script: Path, *arguments: str) -> tuple[object, float]:
    """The JSON that the workloads print, and the seconds that the process took with an empty compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        environment = os.environ | {"STILLFLOW_CACHE_DIR": cache}
        done = subprocess.run([*command, script, *arguments], env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed on {arguments}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1]), seconds


def measure(command: list[str], script: Path, workload: str) -> dict[str, float]:
    figures, seconds = run(command, script, workload)
    return {**figures, "process": seconds}


def installed_peers() -> dict[str, list[str]]:
    launchers = Path(os.environ.get("PEERS") or platformdirs.user_cache_dir("stillflow-peers")) / "bin"
    return {path.name: [str(path)] for path in sorted(launchers.glob("*"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the workloads whose names hold one of these")
    parser.add_argument(
        "--peer",
        action="append",
        metavar="NAME=COMMAND",
        help="a command that runs TensorFlow 1 scripts (default: each one in $PEERS/bin or the stillflow-peers cache)",
    )
    options = parser.parse_args()
    given = (peer.partition("=") for peer in options.peer or ())
    peers = {name: shlex.split(command) for name, _, command in given} or installed_peers()
    workloads = [(script, name) for script in SCRIPTS for name in run(STILLFLOW, script)[0]]
    workloads = [pair for pair in workloads if not options.words or any(word in pair[1] for word in options.words)]

    print("A ratio is the peer's figure over stillflow's: above 1, stillflow is faster or smaller.\n")
    print(f"| workload | runtime | {' | '.join(COLUMNS.values())} | loss |\n|{'---|' * (len(COLUMNS) + 3)}")
    agreed = True
    for script, name in workloads:
        ours = measure(STILLFLOW, script, name)
        print(
            f"| {name} | stillflow | {' | '.join(f'{ours[key]:,.1f}' for key in COLUMNS)} | {ours['loss']:.5g} |",
            flush=True,
        )
        for peer, command in peers.items():
            theirs = measure(command, script, name)
            agrees = math.isclose(ours["loss"], theirs["loss"], rel_tol=LOSS_TOLERANCE)
            agreed &= agrees
            cells = " | ".join(f"{theirs[key]:,.1f} ({theirs[key] / ours[key]:.1f}x)" for key in COLUMNS)
            print(f"| | {peer} | {cells} | {theirs['loss']:.5g}{'' if agrees else ' DIFFERS'} |", flush=True)
    sys.exit(0 if agreed else "the losses disagree")


if __name__ == "__main__":
    main()
