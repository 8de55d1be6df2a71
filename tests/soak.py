"""Long and rough runs, outside the test suite: `python tests/soak.py [TRIAL ...]`. It needs Linux.

Each trial has a process and a compile cache of its own, and fails if it hangs, warns or loses count of its steps.
"""

import contextlib
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import stillflow as tf

PATIENCE_SECONDS = 900
FLAT_MEGABYTES = 5
BATCH = np.ones((4, 8), np.float32)


class Model:
    """A small network that counts its steps in two variables, of which one may be large enough to be donated."""

    def __init__(self, rows=1):
        self.x = tf.placeholder(tf.float32, [None, 8])
        self.loss = tf.reduce_mean(tf.square(tf.layers.dense(tf.layers.dense(self.x, 16, tf.tanh), 1) - 1))
        self.count, self.tally = tf.Variable(0, trainable=False), tf.Variable(tf.zeros([rows]), trainable=False)
        self.train = tf.group(
            tf.train.AdamOptimizer().minimize(self.loss, self.count), self.tally.assign(self.tally + 1)
        )
        self.session = tf.Session()
        self.session.run(tf.global_variables_initializer())

    def step(self, fetching=False):
        return self.session.run([self.train, self.loss] if fetching else self.train, {self.x: BATCH})

    def steps(self):
        count, tally = self.session.run([self.count, self.tally])
        assert (tally == count).all(), "a step was split"
        return count


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def growth(work, times, allowed=FLAT_MEGABYTES):
    """How much memory grows over all but the first fifth of the work."""
    for number in range(times):
        if number == times // 5:
            before = megabytes()
        work(number)
    grown = megabytes() - before
    assert grown < allowed, f"memory grew by {grown:.0f} MB"
    return f"memory grew by {grown:.1f} MB"


def steps():
    model = Model()
    report = growth(lambda number: model.step(fetching=number % 1000 < 300), 1_000_000)
    assert model.steps() == 1_000_000
    return report


def eager_steps():
    tf.enable_eager_execution()
    weights, optimizer = tf.Variable(tf.zeros([8, 1])), tf.keras.optimizers.Adam()

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.matmul(x, weights) - 1))
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
        return loss

    traced, x = tf.function(step), tf.constant(BATCH)
    report = growth(lambda number: (step if number % 1000 < 100 else traced)(x), 1_000_000)
    assert optimizer.iterations.numpy() == 1_000_000
    return report


def _short_life(_):
    """Its session is dropped without being closed."""
    with tf.Graph().as_default():
        model = Model()
    model.step()
    assert model.steps() == 1


def graphs():
    return growth(_short_life, 10_000)


def compiled_graphs():
    os.environ["STILLFLOW_EXECUTOR"] = "xla"
    return growth(_short_life, 200, allowed=4 * FLAT_MEGABYTES)


def threads():
    model = Model()

    def work(fetching):
        for _ in range(10_000):
            model.step(fetching)

    workers = [threading.Thread(target=work, args=[number % 2]) for number in range(32)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert model.steps() == 320_000
    assert "jax" in sys.modules


def _in_a_worker(count):
    with tf.Graph().as_default():
        model = Model()
    for _ in range(count):
        model.step()
    return model.steps()


def workers():
    """Pools of each kind, before the parent has started XLA and after."""
    model, counts = Model(), [10, 30_000, 10]
    for own in 10, 100_000:
        for _ in range(own):
            model.step()
        for method in multiprocessing.get_all_start_methods():
            with multiprocessing.get_context(method).Pool(2) as pool:
                assert pool.map(_in_a_worker, counts) == counts
    assert model.steps() == 100_010


def _interrupted(seed, rows):
    """From the first step on, so that some interruptions fall in the import of JAX and in the compiler."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    model, draw, done, compiled = Model(rows), random.Random(seed), 0, 0
    while compiled < 20:
        timer = threading.Timer(draw.choice([0.002, 0.05, 2]) * draw.random(), os.kill, [os.getpid(), signal.SIGINT])
        with contextlib.suppress(KeyboardInterrupt):
            timer.start()
            for _ in range(10**9):
                model.step(fetching=seed % 2)
                done += 1
        timer.join()
        count = model.steps()
        assert count in (done, done + 1), "a step was lost or run twice"
        done, compiled = count, compiled + model.session._engine.has_compiled


def interruptions():
    for seed in range(8):
        _apart(f"_interrupted({seed}, {300_000 if seed % 4 > 1 else 1})", tempfile.mkdtemp(dir="."))


def _compiled_loss():
    os.environ["STILLFLOW_EXECUTOR"] = "xla"
    tf.set_random_seed(0)
    return Model().step(fetching=True)[1]


def cache():
    """Damaged, unwritable, open to others and overfull."""
    root = Path(tempfile.mkdtemp(dir=".")).absolute()
    folder, expected = root / "xla", _apart("_compiled_loss()", root)
    assert folder.stat().st_mode & 0o077 == 0
    for damage in (lambda data: data[: len(data) // 2]), (lambda data: data[:-1] + b"?"), (lambda data: b""):
        for entry in folder.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert _apart("_compiled_loss()", root) == expected
    assert _apart("_compiled_loss()", "/proc/self") == expected
    [entry.unlink() for entry in folder.iterdir()]
    folder.chmod(0o777)
    assert _apart("_compiled_loss()", root) == expected
    assert not any(folder.iterdir())
    folder.chmod(0o700)
    for number in range(5):
        with open(folder / f"{number}.xla", "wb") as file:
            file.truncate(100 << 20)
    assert _apart("_compiled_loss()", root) == expected
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 256 << 20


def _apart(call, cache_folder):
    """What a call of one of these functions returns, as text, in a process of its own."""
    command = [sys.executable, "-W", "error::UserWarning", "-c", f"import soak; print(soak.{call} or '')"]
    paths = os.pathsep.join([str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"STILLFLOW_CACHE_DIR": str(cache_folder), "PYTHONPATH": paths}
    return subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE_SECONDS).strip()


TRIALS = steps, eager_steps, graphs, compiled_graphs, threads, workers, interruptions, cache

if __name__ == "__main__":
    for name in sys.argv[1:] or [trial.__name__ for trial in TRIALS]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            start = time.monotonic()
            print(f"{name}: {_apart(f'{name}()', scratch) or 'ok'}, in {time.monotonic() - start:.0f} s", flush=True)
