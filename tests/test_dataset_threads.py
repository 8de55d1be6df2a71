"""Pipelines that work ahead in threads. Sleeps only make Python count as slow; events show what overlaps."""

import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stillflow as tf
from stillflow.formats import images
from stillflow.pipelines import chunks, functions

Dataset = tf.data.Dataset


def slowly(number):
    time.sleep(0.001)
    return number


def reader(dataset):
    session, element = tf.Session(), dataset.make_one_shot_iterator().get_next()
    return session, lambda: session.run(element)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "tf.data"]


def test_prefetch_works_ahead_as_far_as_its_buffer_and_ends_with_its_session():
    made, is_full, is_closed = [], threading.Event(), threading.Event()

    def numbers():
        try:
            for number in itertools.count():
                made.append(slowly(number))
                if number == 12:
                    is_full.set()
                yield number
        finally:
            is_closed.set()

    session, read = reader(Dataset.from_generator(numbers, tf.int64).prefetch(3))
    assert [read() for _ in range(10)] == list(range(10))
    assert is_full.wait(30)
    session.close()
    assert made[-1] == 12 and is_closed.is_set() and not workers()


def test_parallel_calls_overlap_and_keep_elements_and_errors_in_order():
    together = threading.Barrier(3, timeout=30)

    def call(number):
        if number in (8, 9, 10):
            together.wait()
        return slowly(number) if number != 11 else int("bad")

    _, read = reader(Dataset.range(14).map(lambda n: tf.py_func(call, [n], tf.int64), 3).prefetch(2))
    assert [read() for _ in range(11)] == list(range(11))
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad"):
        read()
    assert [read(), read()] == [12, 13]
    with pytest.raises(tf.errors.OutOfRangeError):
        read()
    assert not workers()


def test_a_generator_may_wait_for_the_result_of_its_last_element():
    asked = threading.Semaphore(0)
    source = Dataset.from_generator(lambda: (n for n in range(9) if asked.acquire(timeout=30)), tf.int64)
    _, read = reader(source.map(lambda n: tf.py_func(slowly, [n], tf.int64), 4).prefetch(4))
    assert [asked.release() or read() for _ in range(9)] == list(range(9))


def test_a_loop_reads_from_a_thread_that_needs_its_session():
    step = tf.Variable(2, dtype=tf.int64, use_resource=True)
    dataset = Dataset.range(12).map(lambda n: tf.py_func(slowly, [n * step], tf.int64)).prefetch(2)
    iterator = dataset.make_initializable_iterator()
    _, total = tf.while_loop(
        lambda i, _: i < 10, lambda i, x: (i + 1, x + tf.reshape(iterator.get_next(), [])), [0, step * 0]
    )
    with tf.Session() as session:
        session.run(step.initializer)
        for _ in range(2):
            session.run(iterator.initializer)
            assert session.run(total) == 90


def test_several_threads_share_an_iterator():
    session, read = reader(Dataset.from_generator(lambda: map(slowly, range(40)), tf.int64).prefetch(2))
    with session, ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: read(), range(40))) == list(range(40))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_goes_on_or_says_why_not_and_a_blocked_generator_lets_the_program_end():
    program = """if True:
        import os, threading, time, stillflow as tf
        from stillflow.pipelines import threads
        threads._GRACE, reached = 0.01, threading.Semaphore(0)
        def numbers():
            for n in range(12):
                time.sleep(0.001)
                if n == 9: reached.release(), threading.Event().wait()
                yield n
        def in_a_child():
            if not os.fork():
                try: print(*(session.run(element) for _ in range(3)), flush=True)
                except tf.errors.AbortedError: print("aborted", flush=True)
                os._exit(0)
            os.wait()
        element = tf.data.Dataset.from_generator(numbers, tf.int64).prefetch(1).make_one_shot_iterator().get_next()
        session = tf.Session()
        for _ in range(4): session.run(element)
        in_a_child()
        for _ in range(5): session.run(element)
        reached.acquire()
        in_a_child()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout == "4 5 6\naborted\n"


@pytest.mark.parametrize("decoder", ["decode_png", "decode_image"])
def test_images_are_decoded_side_by_side_and_keep_their_order_and_errors(decoder, monkeypatch):
    files = [images.png(np.full((2, number + 1, 1), number, np.uint8), -1) for number in range(60)]
    files[50], names, frames = files[50][:40], set(), images.frames

    def noting(*args, **kwargs):
        names.add(threading.current_thread().name)
        return slowly(frames(*args, **kwargs))

    monkeypatch.setattr(images, "frames", noting)
    monkeypatch.setattr(functions, "_CORES", 2)
    monkeypatch.setattr(chunks, "MOST_ROWS", 1)
    session, read = reader(Dataset.from_tensor_slices(files).map(getattr(tf.image, decoder)))
    with session:
        for number in range(60):
            if number == 50:
                with pytest.raises(tf.errors.InvalidArgumentError):
                    read()
            else:
                assert read().tolist() == [[[number]] * (number + 1)] * 2
    assert "tf.data" in names


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a way to confine a process")
def test_interleave_takes_a_dataset_for_each_core_that_it_may_use():
    """The order is that of TensorFlow 1.15 under `taskset -c 0`."""
    allowed = os.sched_getaffinity(0)
    pairs = Dataset.range(3).interleave(lambda x: Dataset.from_tensors(x).repeat(2)).batch(6)
    session = tf.Session()
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert session.run(pairs.make_one_shot_iterator().get_next()).tolist() == [0, 0, 1, 1, 2, 2]
    finally:
        os.sched_setaffinity(0, allowed)
