import contextlib
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stillflow as tf
from stillflow.api.horovod import basics, callbacks, keras_training, tensors, training
from stillflow.launch import checking
from stillflow.runtime.cluster import job, meeting
from stillflow.runtime.cluster.membership import Membership, membership

FILES = Path(__file__).parent / "files" / "cluster"
several = pytest.mark.skipif(sys.platform == "win32", reason="JAX has no gloo there")


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "OMPI_", "PMI"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(job, "_job", None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def started(folder, *arguments, size=2, ranks=None, **variables):
    command = [sys.executable, "-m", "stillflow", "run", "--tf", *map(str, arguments)]
    shared = os.environ | {"STILLFLOW_SIZE": str(size), "STILLFLOW_COORDINATOR": f":{free_port()}"} | variables
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in ranks or range(size):
            process = subprocess.Popen(command, env=shared | {"STILLFLOW_RANK": str(rank)}, **options)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def ending(process):
    output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors


def outputs(folder, *arguments, **options):
    with started(folder, *arguments, **options) as processes:
        endings = list(map(ending, processes))
    assert not any(status for status, _, _ in endings), "\n".join(errors for _, _, errors in endings)
    return [output for _, output, _ in endings]


@several
def test_two_processes_train_as_one_does_and_their_collectives_hold(tmp_path):
    outputs(tmp_path, "2.0", FILES / "training.py", size=1)
    proxy = f"http://127.0.0.1:{free_port()}"
    assert outputs(tmp_path, "2.0", FILES / "training.py", http_proxy=proxy, no_proxy="") == ["done\n"] * 2
    (alone, imports_jax), (first, _), (second, _) = (
        pickle.loads((tmp_path / f"trained-{name}").read_bytes()) for name in ("0-of-1", "0-of-2", "1-of-2")
    )
    assert not imports_jax
    for way, expected in alone.items():
        for one, ours, theirs in zip(expected, first[way], second[way], strict=True):
            np.testing.assert_array_equal(ours, theirs, way)
            np.testing.assert_allclose(ours, one, atol=2e-3 if way == "compressed" else 2e-5, err_msg=way)
    assert not np.array_equal(first["compressed"][1], first["session"][1])


@several
def test_a_death_ends_the_job_which_resumes_from_its_checkpoint(tmp_path):
    (whole,) = outputs(tmp_path, "1.15", FILES / "resuming.py", "whole", size=1)
    with started(tmp_path, "1.15", FILES / "resuming.py", "broken", 1, "SIGKILL") as (survivor, _):
        status, output, errors = ending(survivor)
    assert (status, output) == (1, "") and "rank 0 has lost another process of its job" in errors
    assert outputs(tmp_path, "1.15", FILES / "resuming.py", "broken") == [f"4 {whole.split()[1]}\n"] * 2


@several
def test_a_silent_coordinator_ends_the_job(tmp_path):
    (tmp_path / "stops.py").write_text(
        "import os, signal, horovod.tensorflow as hvd\nfrom stillflow.runtime.cluster import job\nhvd.init()\n"
        "(watch := job.current()._link.watch).stop(False)\nhvd.allgather_object(0)\n"
        "hvd.rank() or os.kill(os.getpid(), signal.SIGSTOP)\n"
        "type(watch)(watch._store, watch._place._replace(timeout=1))\nhvd.allgather_object(0)"
    )
    with started(tmp_path, "1.15", "stops.py") as (_, survivor):
        status, _, errors = ending(survivor)
    assert status == 1 and "rank 1 ends, because rank 0 has been silent for 1 s" in errors


@several
def test_a_process_that_never_starts_is_named(tmp_path):
    with started(tmp_path, "1.15", FILES / "resuming.py", "x", ranks=[0], STILLFLOW_TIMEOUT="1") as (first,):
        status, _, errors = ending(first)
    assert status == 1 and "TimeoutError: rank 0 of 2 waited 1 s" in errors and "rank 1 did not call" in errors
    with pytest.raises(TimeoutError, match="rank 0 did not call"):
        meeting.await_coordinator(Membership(1, 2, port=free_port(), timeout=0.05))


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(OSError, match="a port of its own"):
        meeting.check_port(Membership(0, 2, port=server.getsockname()[1]))


SRUN = "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID=7"
MPIRUN = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, "127.0.0.1")),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", (0, 1, "127.0.0.1")),
        (f"{SRUN} SLURM_STEP_NUM_NODES=1", (1, 3, "127.0.0.1")),
        (f"{SRUN} SLURM_STEP_NUM_NODES=2 STILLFLOW_COORDINATOR=192.0.2.1:9", (1, 3, "192.0.2.1")),
        (f"{SRUN} {MPIRUN}", (2, 4, "127.0.0.1")),
        (f"{SRUN} SLURM_STEP_NUM_NODES=2 {MPIRUN} OMPI_COMM_WORLD_LOCAL_SIZE=4", (2, 4, "127.0.0.1")),
        ("PMI_RANK=1 PMI_SIZE=2", (1, 2, "127.0.0.1")),
        (f"{SRUN} SLURM_STEP_NUM_NODES=2", "spans machines, and STILLFLOW_COORDINATOR names none"),
        (f"{MPIRUN} OMPI_COMM_WORLD_LOCAL_SIZE=2 STILLFLOW_COORDINATOR=127.0.1.1", "means 127.0.1.1 here"),
        (f"{MPIRUN} STILLFLOW_COORDINATOR=0.0.0.0", "means 0.0.0.0 here"),
        (f"{MPIRUN} STILLFLOW_COORDINATOR=::1", "HOST or HOST:PORT"),
        (f"{MPIRUN} STILLFLOW_TIMEOUT=soon", "STILLFLOW_TIMEOUT must be a whole number"),
        ("STILLFLOW_RANK=1", "STILLFLOW_SIZE must be .* not set"),
        ("STILLFLOW_RANK=2 STILLFLOW_SIZE=2", "ranks count from 0"),
    ],
)
def test_launchers_variables(monkeypatch, variables, expected):
    for setting in variables.split():
        monkeypatch.setenv(*setting.split("="))
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            membership()
    else:
        assert membership()[:3] == expected


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"hvd\.init"):
        basics.rank()
    basics.init()
    optimizer = tf.train.AdamOptimizer()
    for call, kind, message in [
        (lambda: tensors.broadcast(1.0, 1), ValueError, "root_rank"),
        (lambda: tensors.allreduce(1.0, average=True, op=tensors.Sum), ValueError, "not both"),
        (lambda: training.DistributedOptimizer("adam"), ValueError, "expected an optimizer"),
        (lambda: training.DistributedOptimizer(optimizer, backward_passes_per_step=2), NotImplementedError, "passes"),
        (lambda: callbacks.LearningRateWarmupCallback(0.01), TypeError, "initial_lr"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_rates_warm_up_and_follow_their_schedule(monkeypatch):
    basics.init()
    monkeypatch.setattr(callbacks, "size", lambda: 4)
    model, seen = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[1])]), []
    model.compile(optimizer := keras_training.DistributedOptimizer(tf.keras.optimizers.SGD(0.8, 0.5)), "mse")
    note = tf.keras.callbacks.LambdaCallback(
        on_batch_begin=lambda *_: seen.append(tf.keras.backend.batch_get_value([optimizer.lr, optimizer.momentum]))
    )
    schedule = [callbacks.LearningRateWarmupCallback(1), callbacks.LearningRateScheduleCallback(0.1, 1), note]
    history = model.fit(np.zeros(2), np.zeros(2), 1, 2, 0, schedule).history
    np.testing.assert_allclose(seen, [[0.5, 0.5 * 5 / 8], [0.8, 0.5 * 8 / 5], [0.08, 0.05], [0.08, 0.5]], 1e-6)
    np.testing.assert_allclose(history["lr"], [0.8, 0.08], 1e-6)


def test_check_knows_horovod(tmp_path):
    (path := tmp_path / "program.py").write_text(
        "import tensorflow as tf, horovod.tensorflow.keras as hvd\nfrom horovod.tensorflow import allreduce, alltoall\n"
        "hvd.init(), hvd.Compression.fp16, hvd.callbacks.MetricAverageCallback(), hvd.elastic.run\n"
        "tf.train.SyncReplicasOptimizer()"
    )
    findings = checking.check(str(path), "1.15", None).findings
    assert [(found.line, found.name) for found in findings] == [
        (2, "horovod.tensorflow.alltoall"),
        (3, "horovod.tensorflow.keras.elastic"),
        (4, "tf.train.SyncReplicasOptimizer"),
    ]


def test_parameter_servers_in_other_processes_are_told_of_horovod(monkeypatch):
    monkeypatch.setattr("stillflow.api.served_state._SECONDS_FOR_OTHER_THREADS", 0)
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"chief": ["localhost:1"], "ps": ["localhost:2"]}}')
    server = tf.train.Server({"ps": ["localhost:70001"], "worker": ["localhost:70002"]}, "ps", 0)
    sessions = [lambda: tf.Session(server.target), lambda: tf.Session("grpc://localhost:70003")]
    for call in *sessions, server.join, tf.estimator.RunConfig, tf.train.SyncReplicasOptimizer:
        with pytest.raises(NotImplementedError, match=r"hvd\.DistributedOptimizer"):
            call()
