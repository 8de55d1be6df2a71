import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stillflow as tf
from tests.helpers import run_program


def all_batches(batch):
    seen = []
    with tf.train.MonitoredSession() as session:
        while True:
            seen.append(session.run(batch))
    return seen


def lines_of(path, **options):
    return tf.TextLineReader().read(tf.train.string_input_producer([str(path)], **options))[1]


def test_a_wait_that_nothing_can_end_says_so_and_ctrl_c_ends_any_other(tmp_path):
    program = """
        import signal, threading, tensorflow as tf
        batch, queue, session = tf.train.batch([tf.constant(1)], 2), tf.FIFOQueue(1, tf.int32, ()), tf.Session()
        for op in batch, queue.dequeue(), queue.enqueue_many([[1, 2]]):
            try:
                session.run(op)
            except tf.errors.FailedPreconditionError as error:
                print(error.message)
        tf.train.start_queue_runners(session)
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        try:
            session.run(queue.dequeue_many(2))
        except KeyboardInterrupt:
            print(session.run(queue.dequeue()), session.run(batch))
    """
    unstarted, empty, full, interrupted = run_program(tmp_path, program).splitlines()
    assert "'batch/fifo_queue'" in unstarted and "tf.train.start_queue_runners" in unstarted
    assert "no other thread can add" in empty and "is full" in full
    assert interrupted == "1 [1 1]"


def test_with_other_threads_about_an_unstarted_runner_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setattr("stillflow.ops.queue_kinds._SECONDS_BEFORE_A_HINT", 0)
    batch, session = tf.train.batch([tf.constant(1)], 2), tf.Session()
    with ThreadPoolExecutor() as pool, session:
        result = pool.submit(session.run, batch)
        while not caplog.messages:
            time.sleep(0.01)
        tf.train.start_queue_runners(session)
        assert result.result().tolist() == [1, 1]
    assert "start_queue_runners" in caplog.text


def test_threads_lose_and_repeat_nothing():
    queue, fed = tf.FIFOQueue(4, tf.int32, ()), tf.placeholder(tf.int32, [3])
    put, take, close, session = queue.enqueue_many([fed]), queue.dequeue_up_to(7), queue.close(), tf.Session()

    def consume(_):
        seen = []
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                seen += session.run(take).tolist()
        return seen

    with ThreadPoolExecutor(6) as pool:
        consumers = pool.map(consume, range(2))
        list(pool.map(lambda row: session.run(put, {fed: row}), np.arange(600).reshape(-1, 3)))
        session.run(close)
        assert sorted(number for seen in consumers for number in seen) == list(range(600))


def test_closing_a_session_cancels_its_waiters_and_ends_its_runners():
    empty, full, session = tf.FIFOQueue(1, tf.int32), tf.FIFOQueue(1, tf.int32), tf.Session()
    tf.train.batch([tf.constant(1)], 2, num_threads=2)
    threads = tf.train.start_queue_runners(session, coord := tf.train.Coordinator())
    with ThreadPoolExecutor() as pool:
        waiters = [pool.submit(session.run, op) for op in (empty.dequeue(), full.enqueue_many([[1, 2]]))]
        while not all(session._engine.store.held(queue.queue_ref.op)._waiters for queue in (empty, full)):
            time.sleep(0.01)
        session.close()
        assert [type(waiter.exception()) for waiter in waiters] == [tf.errors.CancelledError] * 2
    coord.join(threads)


def test_runners_fill_a_queue_that_nobody_reads():
    queue = tf.train.range_input_producer(3, capacity=5)
    size = queue.size()
    with tf.train.MonitoredSession() as session:
        while session.run(size) < 5:
            time.sleep(0.01)
        assert session.run(size) == 5


def test_a_loop_can_read_a_queue_that_a_runner_fills():
    queue = tf.train.range_input_producer(50, shuffle=False, capacity=4)
    _, total = tf.while_loop(lambda i, _: i < 30, lambda i, total: (i + 1, total + queue.dequeue()), [0, 0])
    with tf.train.MonitoredSession() as session:
        assert session.run(total) == sum(range(30))


def test_examples_made_in_bulk_are_those_of_single_runs():
    def example():
        index = tf.train.range_input_producer(100, 2, seed=1).dequeue()
        return [tf.range(index % 4), tf.as_string(index), tf.random_uniform([2], seed=2) + tf.to_float(index)]

    singles = all_batches(example())
    tf.reset_default_graph()
    batches = all_batches(tf.train.batch(example(), 1, dynamic_pad=True))
    assert len(singles) == 200
    np.testing.assert_equal([[part[0] for part in batch] for batch in batches], singles)


def test_a_bad_line_fails_only_a_program_that_comes_near_it(tmp_path):
    (path := tmp_path / "rows.csv").write_text("\ufeff" + "1\r\n" * 200 + "oops\r\n", "utf-8", newline="")
    batch = tf.train.batch(tf.decode_csv(lines_of(path), [[0]]), 4, capacity=8)
    with tf.train.MonitoredSession() as session:
        assert sum(session.run(batch).sum() for _ in range(40)) == 160
    with pytest.raises(tf.errors.InvalidArgumentError, match="oops"):
        all_batches(batch)


def test_the_end_of_a_queue_names_the_failure_behind_it(tmp_path):
    batch, session = tf.train.batch([lines_of(tmp_path / "absent")], 2), tf.Session()
    threads = tf.train.start_queue_runners(session, coord := tf.train.Coordinator())
    with pytest.raises(tf.errors.OutOfRangeError, match=r"NotFoundError.*absent"):
        session.run(batch)
    with pytest.raises(tf.errors.NotFoundError):
        coord.join(threads)


def test_a_failed_runner_without_a_coordinator_hangs_nothing(tmp_path):
    batch = tf.train.batch([lines_of(tmp_path / "any", num_epochs=1)], 2)
    with tf.Session() as session, pytest.raises(tf.errors.OpError, match="limit_epochs/epochs"):
        tf.train.start_queue_runners(session)
        session.run(batch)


def test_a_pipeline_runs_again_from_its_meta_graph(tmp_path):
    (path := tmp_path / "rows.csv").write_text("1\n2\n3\n")
    name = tf.train.batch(tf.decode_csv(lines_of(path, num_epochs=2), [[0]]), 4).name
    message = tf.train.export_meta_graph()
    tf.reset_default_graph()
    tf.train.import_meta_graph(message)
    assert [batch.tolist() for batch in all_batches(name)] == [[1, 2, 3, 1]]
