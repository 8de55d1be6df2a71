import logging
import os

import numpy as np
import pytest

import stillflow as tf


def falling(good_steps):
    """A loss and a step. The step after the good ones has a finite loss, and leaves the weight NaN."""
    counter, weight = tf.train.get_or_create_global_step(), tf.Variable(1.0, name="weight")
    loss, change = tf.square(weight), tf.where(counter < good_steps, 0.5, np.nan)
    return loss, tf.group(weight.assign_add(change), counter.assign_add(1))


def train(step, hooks):
    with tf.train.MonitoredSession(hooks=hooks) as session:
        while not session.should_stop():
            session.run(step)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fails", [True, False])
def test_a_nan_loss_leaves_the_last_good_checkpoint(tmp_path, order, fails):
    loss, step = falling(3)
    saving = tf.train.CheckpointSaverHook(tmp_path, save_steps=1, saver=tf.train.Saver(max_to_keep=1))
    hooks = [saving, tf.train.NanTensorHook(loss, fails)][::order]
    if fails:
        with pytest.raises(tf.train.NanLossDuringTrainingError):
            train(step, hooks)
    else:
        train(step, hooks)
    assert tf.train.latest_checkpoint(tmp_path).endswith("-3")
    assert tf.train.load_variable(tmp_path, "weight") == 2.5


def test_a_nan_that_the_loss_does_not_feel_is_saved(tmp_path):
    step = tf.train.get_or_create_global_step().assign_add(1)
    weights = tf.Variable([1.0, np.nan], name="weights")
    train(
        step,
        [tf.train.CheckpointSaverHook(tmp_path, 600), tf.train.NanTensorHook(weights[0]), tf.train.StopAtStepHook(9)],
    )
    assert tf.train.latest_checkpoint(tmp_path).endswith("-9")


def test_weights_that_the_last_step_spoils_displace_nothing_then_or_on_resuming(tmp_path):
    loss, step = falling(3)
    scaffold = tf.train.Scaffold(saver=tf.train.Saver(max_to_keep=1))

    def resume():
        hooks = [tf.train.NanTensorHook(loss), tf.train.StopAtStepHook(4)]
        with tf.train.MonitoredTrainingSession("", True, tmp_path, scaffold, hooks, save_checkpoint_steps=1) as session:
            while not session.should_stop():
                session.run(step)

    resume()
    with pytest.raises(tf.train.NanLossDuringTrainingError):
        resume()
    assert tf.train.load_variable(tmp_path / "model.ckpt-3", "weight") == 2.5


@pytest.mark.parametrize("stride", [1, 3])
def test_hooks_do_the_same_whether_or_not_they_are_called_for_every_run(tmp_path, caplog, stride):
    counter = tf.train.get_or_create_global_step()
    step, summary = counter.assign_add(stride), tf.summary.scalar("step", counter + 0)
    watcher = tf.train.FeedFnHook(dict)

    def record(folder, *others):
        caplog.clear()
        hooks = [
            tf.train.NanTensorHook(tf.cast(counter, tf.float32)),
            tf.train.LoggingTensorHook({"step": counter + 0}, 11, formatter=lambda values: f"at {values['step']}"),
            tf.train.StepCounterHook(13, output_dir=folder),
            tf.train.SummarySaverHook(17, output_dir=folder, summary_op=summary),
            tf.train.CheckpointSaverHook(folder, save_steps=29),
            tf.train.StopAtStepHook(70),
        ]
        with caplog.at_level(logging.INFO, "tensorflow"):
            train(step, [*hooks, *others])
        (path,) = folder.glob("events*")
        events = [
            (e.step, e.WhichOneof("what"), [v.tag for v in e.summary.value]) for e in tf.train.summary_iterator(path)
        ]
        return events, [line for line in caplog.messages if line.startswith("at ")]

    events, lines = record(tmp_path / "resting")
    assert (events, lines) == record(tmp_path / "called", watcher)
    assert lines == [f"at {step}" for step in range(0, 70, 11 * stride)]


def test_a_step_is_one_run_of_the_session(tmp_path, monkeypatch):
    loss, step = falling(100)
    with tf.train.MonitoredTrainingSession(checkpoint_dir=tmp_path, hooks=[tf.train.NanTensorHook(loss)]) as session:
        session.run(step)
        runs, run = [], tf.Session.run
        monkeypatch.setattr(tf.Session, "run", lambda *given: runs.append(1) or run(*given))
        assert [session.run([loss, step])[0] for _ in range(20)][-1] == 11**2
        assert len(runs) == 20


def test_a_graph_that_cannot_be_written_ends_no_training(tmp_path, monkeypatch):
    _, step = falling(9)
    monkeypatch.setattr(tf.Graph, "as_graph_def", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="graph"):
        train(step, [tf.train.CheckpointSaverHook(tmp_path, 600), tf.train.StopAtStepHook(2)])
    assert tf.train.load_variable(tmp_path, "weight") == 2
    assert "graph.pbtxt" not in os.listdir(tmp_path)


def test_logging_counts_the_calls_of_each_line(caplog):
    for number in range(5):
        tf.logging.log_every_n(tf.logging.WARN, "every %d", 3, number)
        tf.logging.log_first_n(tf.logging.WARN, "first %d", 1, number)
    assert caplog.messages == ["every 0", "first 0", "every 3"]
    assert caplog.records[0].pathname == __file__


def test_workers_in_threads_share_the_variables_of_a_cluster():
    from concurrent.futures import ThreadPoolExecutor

    workers, _ = tf.test.create_local_cluster(2, 1)

    def work(index):
        with tf.Graph().as_default(), tf.device(tf.train.replica_device_setter(1)):
            step = tf.train.get_or_create_global_step().assign_add(1)
            hooks = [tf.train.GlobalStepWaiterHook(3 * index)]
            with tf.train.MonitoredTrainingSession(workers[index].target, not index, hooks=hooks) as session:
                return [session.run(step) for _ in range(3)]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(work, [1, 0])) == [[4, 5, 6], [1, 2, 3]]


def test_a_cluster_with_tasks_in_other_processes_is_refused(monkeypatch):
    monkeypatch.setattr("stillflow.api.served_state._SECONDS_FOR_OTHER_THREADS", 0)
    server = tf.train.Server({"ps": ["localhost:2221"], "worker": ["localhost:2222"]}, "ps")
    for use in server.join, lambda: tf.Session(server.target):
        with pytest.raises(NotImplementedError, match=r"within one process.*/job:worker/task:0"):
            use()


def test_a_step_that_is_only_a_tensor_is_counted_or_refused():
    with tf.Graph().as_default() as source:
        tf.Variable(0, name="step")
    with tf.Graph().as_default(), tf.Session() as session:
        (step,) = tf.import_graph_def(source.as_graph_def(), return_elements=["step:0"])
        optimizer, weight = tf.train.GradientDescentOptimizer(0.1), tf.Variable(1.0)
        session.run([weight.initializer, "import/step/Assign"])
        session.run(optimizer.minimize(weight**2, step))
        assert session.run(step) == 1
        with pytest.raises(TypeError, match="global_step must be a variable"):
            optimizer.minimize(weight**2, step + 0)
