import os
import subprocess
import sys
import textwrap

import stillflow as tf


def started(executor=None):
    """A session with its variables initialized."""
    previous = os.environ.get("STILLFLOW_EXECUTOR", "")
    os.environ["STILLFLOW_EXECUTOR"] = previous if executor is None else executor
    try:
        session = tf.Session()
    finally:
        os.environ["STILLFLOW_EXECUTOR"] = previous
    session.run(tf.global_variables_initializer())
    return session


def stillflow(*arguments, **options):
    command = [sys.executable, "-m", "stillflow", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def run_program(directory, source, *options):
    """What a program prints under `stillflow run`. It must succeed."""
    (directory / "program.py").write_text(textwrap.dedent(source))
    done = stillflow("run", *options, "program.py", cwd=directory)
    assert done.returncode == 0, done.stderr
    return done.stdout
