"""Batches shared between CPU devices, and what a GPU would do, with CPU devices standing in for it."""

import gc
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import stillflow as tf
from stillflow.api import device_lists
from stillflow.runtime import memory, offloading, partition, placement
from stillflow.runtime.xla import backend, cache, gpu, mesh
from tests.conftest import eager_mode
from tests.files.distribute.cases import batches, network, wave


@pytest.fixture
def compiled(monkeypatch):
    """Forces XLA, and lists what it compiles for other devices: the numbers of those, and the code of each."""
    found, compile_once = [], cache.compile_once

    def spy(lowered, options, device):
        executable = compile_once(lowered, options, device)
        if device.platform == "mesh":
            ids = [member.id for member in device.members]
            found.append(SimpleNamespace(ids=ids, text=executable.as_text(), inputs=executable.input_shardings[0]))
        return executable

    monkeypatch.setattr(cache, "compile_once", spy)
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "xla")
    return found


@pytest.fixture
def gpus(monkeypatch, compiled):
    """Three CPU devices in the place of GPUs, to which everything is large enough to go."""
    stand_ins = backend.cpu_devices(3, True)
    monkeypatch.setattr(placement, "has_gpu_plugin", lambda: True)
    monkeypatch.setattr(offloading, "LEAVING_MICROSECONDS", 0)
    monkeypatch.setattr(gpu, "devices", lambda: stand_ins)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    mesh._open.cache_clear()
    yield stand_ins
    mesh._open.cache_clear()


def shared_and_alone(program, count, monkeypatch):
    placement.settings.devices = count
    with tf.Graph().as_default():
        shared = program()
    placement.settings.devices = 1
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "numpy")
    with tf.Graph().as_default():
        alone = program()
    for ours, expected in zip(tf.nest.flatten(shared), tf.nest.flatten(alone), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=2e-4, atol=2e-5)


def rows_of_products(text, width):
    return {int(rows) for rows in re.findall(rf"f32\[(\d+),{width}\]\S* (?:dot|fusion|custom-call)\(", text)}


def started(config=None):
    session = tf.Session(config=config)
    for variable in tf.global_variables():
        variable.load(np.asarray(variable.initial_value.op.get_attr("value")), session)
    return session


@pytest.mark.parametrize(("count", "size"), [(2, 24), (3, 26)])
def test_dropout_and_batch_norm_are_those_of_the_whole_batch(count, size, compiled, monkeypatch):
    def program():
        tf.set_random_seed(1)
        x = tf.placeholder(tf.float32, [None, 400])
        w, v = tf.Variable(wave(400, 37) / 9), tf.Variable(wave(37, 1))
        y = tf.nn.dropout(tf.layers.batch_normalization(tf.matmul(x, w), training=True), 0.7)
        loss = tf.reduce_mean(tf.square(tf.matmul(y, v)))
        step = [tf.train.GradientDescentOptimizer(0.01).minimize(loss), tf.get_collection("update_ops")]
        session = tf.Session()
        session.run(tf.global_variables_initializer())
        losses = [session.run([loss, step], {x: wave(size, 400) ** n})[0] for n in (1, 2, 3)]
        return losses, session.run(tf.global_variables())

    shared_and_alone(program, count, monkeypatch)
    (step,) = compiled
    rows = rows_of_products(step.text, 37)
    assert len(step.ids) == count and -(-size // count) in rows and size not in rows and "all-reduce" in step.text
    assert step.inputs[-1].shard_shape((size, 400)) == (size if size % count else size // count, 400)


def test_convolutions_and_loops_are_shared(compiled, monkeypatch):
    def program():
        x = tf.data.Dataset.from_tensors(wave(10, 4, 4, 1)).repeat().make_one_shot_iterator().get_next()
        filters, w = tf.Variable(wave(2, 2, 1, 3)), tf.Variable(wave(12, 12) / 3)
        rows = tf.transpose(tf.reshape(tf.nn.conv2d(x, filters, [1] * 4, "SAME"), [10, 4, 12]), [1, 0, 2])
        loss = tf.reduce_mean(tf.scan(lambda state, row: tf.tanh(tf.matmul(state, w) + row), rows) ** 2)
        step, session = tf.train.GradientDescentOptimizer(0.5).minimize(loss), started()
        for _ in range(3):
            session.run(step)
        return session.run([filters, w])

    shared_and_alone(program, 2, monkeypatch)
    (step,) = compiled
    assert 5 in rows_of_products(step.text, 12) and re.search(r"f32\[5,4,4,3\]", step.text)


def test_functions_and_keras_are_shared(compiled, monkeypatch):
    def program():
        tf.keras.backend.clear_session()
        model = network(tf)
        model.compile(tf.keras.optimizers.SGD(0.1), "mse")
        history = model.fit(batches(tf, 44, 22), epochs=2, verbose=0).history
        return history, model.get_weights(), tf.function(model)(wave(22, 3)).numpy()

    results = []
    for placement.settings.devices, executor in (2, "xla"), (1, "numpy"):
        monkeypatch.setenv("STILLFLOW_EXECUTOR", executor)
        with eager_mode():
            results.append(tf.nest.flatten(program()))
    for ours, expected in zip(*results, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-6)
    assert sum(11 in rows_of_products(step.text, 4) for step in compiled) >= 2


def test_a_failed_guard_on_one_device_changes_no_state(compiled):
    placement.settings.devices = 2
    table, ids = tf.Variable(wave(600, 500)), tf.placeholder(tf.int32, [4])
    loss = tf.reduce_sum(tf.matmul(tf.gather(table * 1, ids), table, transpose_b=True))
    step, session = [loss, tf.train.GradientDescentOptimizer(0.1).minimize(loss)], started()
    with pytest.raises(tf.errors.InvalidArgumentError, match="600"):
        session.run(step, {ids: [0, 1, 2, 600]})
    assert compiled and np.array_equal(session.run(table), wave(600, 500))


def test_the_command_shares_a_large_step_and_leaves_jax_as_it_was(tmp_path):
    (script := tmp_path / "main.py").write_text(
        "import numpy as np, tensorflow as tf\n"
        "x, w = tf.placeholder(tf.float32, [None, 512]), tf.Variable(tf.ones([512, 512]))\n"
        "session = tf.Session(config=tf.ConfigProto(log_device_placement=True))\n"
        "session.run(w.initializer)\n"
        "print(session.run(tf.reduce_mean(tf.matmul(x, w)), {x: np.ones([256, 512])}))\n"
        "import jax\n"
        "print(jax.devices('cpu'), jax.numpy.ones(1).dtype)\n"
    )

    def run(count, *more, **options):
        command = [sys.executable, "-m", "stillflow", "run", "--devices", count, *more]
        return subprocess.run(command, capture_output=True, text=True, **options)

    done = run("2", script, env={**os.environ, "STILLFLOW_EXECUTOR": "xla"})
    assert re.search(r"^MatMul: \(MatMul\): \S+CPU:0, \S+CPU:1$", done.stdout, re.MULTILINE), done.stderr
    assert done.stdout.endswith("512.0\n[CpuDevice(id=0)] float32\n") and "shared" not in done.stderr
    script.write_text("")
    assert "no step was large enough" in run("2", script).stderr
    assert (done := run("0", script)).returncode == 2 and "from 1 to 64" in done.stderr


def training(device=None, size=100):
    with tf.device(device):
        x, w, count = tf.placeholder(tf.float32, [6, size]), tf.Variable(wave(size, size)), tf.Variable(0)
        loss = tf.reduce_mean(tf.matmul(x, w) ** 2)
        return x, w, loss, tf.train.GradientDescentOptimizer(0.1).minimize(loss, count)


@pytest.mark.parametrize(
    ("device", "config", "ids"),
    [
        (None, {}, [0]),
        ("/gpu:2", {}, [2]),
        ("/gpu:7", {}, [0]),
        ("/cpu:0", {}, None),
        ("/gpu:0", {"device_count": {"GPU": 0}}, None),
        ("/gpu:1", {"gpu_options": {"visible_device_list": "2,0"}}, [0]),
    ],
)
def test_labels_and_options_choose_the_gpu(device, config, ids, gpus, compiled):
    x, w, loss, step = training(device)
    session = started(tf.ConfigProto(**config))
    compiled.clear()
    session.run([loss, step], {x: wave(6, 100)})
    assert [each.ids for each in compiled] == [ids] * bool(ids)
    assert not ids or session._engine.store.variable(w.op).value.devices() == {gpus[ids[0]]}


def test_an_eager_scope_keeps_a_step_on_the_cpu(gpus, compiled, eager):
    for device, size, count in ("/cpu:0", 2, 0), ("/gpu:1", 3, 1):
        with tf.device(device):
            assert tf.matmul(tf.ones([size, size]), tf.ones([size, size]))[0, 0].numpy() == size
        assert [each.ids for each in compiled] == [[1]] * count


def test_towers_share_the_gpus_that_they_name(gpus, compiled):
    x, towers = tf.placeholder(tf.float32, [4, 4]), []
    for number in 1, 2:
        with tf.device(f"/gpu:{number}"):
            towers.append(tf.matmul(x, x * number))
    assert np.allclose(tf.Session().run(tf.add_n(towers), {x: np.eye(4)}), 3 * np.eye(4))
    assert [each.ids for each in compiled] == [[1, 2]]


def test_a_gpu_is_chosen_for_what_it_gains(gpus, monkeypatch, compiled):
    monkeypatch.setattr(offloading, "LEAVING_MICROSECONDS", 500)
    monkeypatch.delenv("STILLFLOW_EXECUTOR")
    session, x = tf.Session(), tf.placeholder(tf.float32)
    product = tf.matmul(x, x)
    for fetch, size, count in (product, 20, 0), (tf.tanh(x), 2000, 0), (product, 500, 1):
        with session._engine.expecting(3000):
            session.run(fetch, {x: np.ones([size, size], "float32")})
        assert len(compiled) == count


def test_feeds_go_out_while_the_step_before_runs(gpus, monkeypatch):
    monkeypatch.setattr(partition, "_QUEUED_BYTES", 1)
    x, w, _, step = training(size=600)
    session, feed, expected, events = started(), wave(6, 600), wave(600, 600), []
    slot, send = session._engine.store.variable(w.op), mesh.Mesh.send

    def spy(*arguments):
        events.append(getattr(slot.value, "is_deleted", bool)())
        return send(*arguments)

    monkeypatch.setattr(mesh.Mesh, "send", spy)
    for _ in range(3):
        session.run(step, {x: feed})
        expected -= 0.2 * feed.T @ (feed @ expected) / 3600
        feed[:] = feed[::-1] * 0.9
    assert events == [False, True, True]  # The weights were with a step that had not been awaited.
    found, count = session.run(tf.global_variables())
    assert count == 3 and np.allclose(found, expected, atol=1e-4)


def test_results_of_a_running_function_wait_for_it(gpus, monkeypatch, eager):
    monkeypatch.setattr(partition, "_QUEUED_BYTES", 1)
    v = tf.Variable(np.ones(10_000))
    step = tf.function(lambda x: tf.reduce_mean(v.assign_add(x * v)))
    assert [float(mean) for mean in [step(tf.constant(np.float64(n))) for n in (1, 2, 3)]] == [2, 6, 24]


def test_the_lists_follow_the_choices(gpus):
    settings = tf.config.experimental
    first, second, third = settings.list_physical_devices("GPU")
    assert tf.test.is_gpu_available() and not tf.test.is_gpu_available(cuda_only=True)
    settings.set_visible_devices([first, third], "GPU")
    settings.set_virtual_device_configuration(third, [settings.VirtualDeviceConfiguration(memory_limit=1)] * 2)
    assert settings.get_visible_devices("GPU") == [first, third] and len(settings.list_logical_devices("GPU")) == 3
    assert [each.physical_device_desc[:9] for each in device_lists.list_local_devices()[1:]] == [
        f"device: {number}" for number in (0, 2, 2)
    ]
    assert gpu.has_room(2, 2 << 20) and not gpu.has_room(2, 3 << 20)
    session = tf.Session(config=tf.ConfigProto(device_count={"CPU": 2, "GPU": 1}))
    assert [each.name[-5:] for each in session.list_devices()] == ["CPU:0", "CPU:1", "GPU:0"]
    with pytest.raises(ValueError, match="memory_limit"):
        settings.set_virtual_device_configuration(second, [settings.VirtualDeviceConfiguration()])
    with pytest.raises(tf.errors.InvalidArgumentError, match="there are 3 GPUs"):
        tf.Session(config=tf.ConfigProto(gpu_options={"visible_device_list": "3"}))
    settings.set_visible_devices([], "GPU")
    assert (tf.test.gpu_device_name(), tf.test.is_gpu_available()) == ("", False)


def test_the_options_reach_jax_only_while_it_opens(monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options as options

    def opening(backend):
        seen.append(options())
        raise RuntimeError

    seen, before = [], options()
    monkeypatch.setattr(jax, "local_devices", opening)
    tf.Session(config=tf.ConfigProto(gpu_options=tf.GPUOptions(per_process_gpu_memory_fraction=0.25)))
    assert gpu.devices.__wrapped__() == []
    assert (seen[0]["preallocate"], seen[0]["memory_fraction"]) == (False, 0.25) and options() == before


def too_large(reduce=tf.reduce_sum):
    """A step that rewrites 2 MB of state, and on the way needs more memory than can be addressed."""
    v = tf.Variable(np.ones(1 << 19, "float32"), name="v")
    cube = v[:1024, None, None] * v[:, None] * v
    return v, v.assign_add(reduce(tf.matmul(cube, cube), [0, 1]))


@pytest.mark.parametrize(("count", "reduce"), [(1, tf.reduce_sum), (1, tf.reduce_prod), (2, tf.reduce_sum)])
def test_running_out_of_memory_loses_nothing(count, reduce, compiled):
    placement.settings.devices = count
    (v, step), session = too_large(reduce), started()
    session.run(v.assign_add(v))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="No variable has changed"):
        session.run(step)
    assert session.run(v).min() == 2


def test_state_that_xla_took_with_it_is_named(compiled, monkeypatch):
    monkeypatch.setattr(memory, "host_has_room", lambda size: True)
    (v, step), session = too_large(), started()
    session.run(v.assign_add(v))
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"must be restored: v$"):
        session.run(step)
    with pytest.raises(tf.errors.FailedPreconditionError):
        session.run(v)
    v.load(np.full(1 << 19, 3), session)
    assert session.run(v).min() == 3


def test_eager_mode_runs_out_of_memory_alike(eager):
    def outer(x):
        return x[:, None] * x

    for function in outer, tf.function(outer):
        with pytest.raises(tf.errors.ResourceExhaustedError):
            function(tf.ones([1 << 23]))


def out_of_memory(*_):
    raise ValueError("RESOURCE_EXHAUSTED: Out of memory allocating 144000000 bytes.")  # As XLA's later calls do.


def test_memory_may_run_out_in_a_step_that_has_run_before(gpus, monkeypatch, eager):
    monkeypatch.setattr(backend, "compile_function", lambda *_: out_of_memory)
    v = tf.Variable(tf.ones([2, 2]))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="No variable has changed"):
        tf.matmul(v, v)
    tf.function(lambda: v.assign_add(v))()
    with pytest.raises(tf.errors.ResourceExhaustedError, match="No variable has changed"):
        v.numpy()
    tf.Graph.eager().engine.queue = None


def test_a_running_step_keeps_its_state_when_the_next_feeds_find_no_room(gpus, monkeypatch):
    monkeypatch.setattr(partition, "_QUEUED_BYTES", 1)
    x, _, _, step = training(size=600)
    session = started()
    session.run(step, {x: wave(6, 600)})
    with monkeypatch.context() as patch, pytest.raises(tf.errors.ResourceExhaustedError, match="No variable has"):
        patch.setattr(mesh, "_copied", out_of_memory)
        session.run(step, {x: wave(6, 600)})
    assert session.run(tf.global_variables())[1] == 1


def test_a_running_step_does_not_store_over_a_new_random_stream(gpus, monkeypatch, eager):
    monkeypatch.setattr(partition, "_QUEUED_BYTES", 1)
    a, between, b = tf.Variable(0.0), tf.Variable(np.zeros(3)), tf.Variable(0.0)
    step = tf.function(lambda x: [a.assign_add(x), b.assign_add(x)])
    first, second = (tf.function(lambda: tf.random.uniform([], seed=1)).get_concrete_function() for _ in range(2))
    expected = float(first())
    del between
    gc.collect()
    step(tf.constant(1.0))
    assert float(second()) == expected


def test_an_eager_variable_that_xla_took_with_it_cannot_be_read(compiled, monkeypatch, eager):
    monkeypatch.setattr(tf.Graph.eager().engine, "forced", "xla")
    monkeypatch.setattr(memory, "host_has_room", lambda size: True)
    v = tf.Variable(np.ones(1 << 19, "float32"), name="v")

    @tf.function
    def step():
        cube = v[:1024, None, None] * v[:, None] * v
        return v.assign_add(tf.reduce_sum(tf.matmul(cube, cube), [0, 1]))

    tf.function(lambda: v.assign_add(v))()
    with pytest.raises(tf.errors.ResourceExhaustedError, match="must be restored: v"):
        step()
    with pytest.raises(tf.errors.FailedPreconditionError, match="must be restored"):
        v.numpy()
    v.assign(np.full(1 << 19, 3, "float32"))
    assert v.numpy().min() == 3


def test_the_products_of_the_cpu_are_tuned_before_a_gpu_starts_xla(monkeypatch):
    def opening(backend):
        events.append("opened")
        raise RuntimeError

    events = []
    monkeypatch.setattr(gpu.one_kernel, "tiles_products", lambda: events.append("tuned"))
    monkeypatch.setattr(jax, "local_devices", opening)
    assert gpu.devices.__wrapped__() == [] and events == ["tuned", "opened"]
