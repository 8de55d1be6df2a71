"""Input queues and monitored sessions. Real TensorFlow runs this file too, so it suits Python 3.7.

Prints, for each workload, the microseconds of a step on the clock and on all processors.
"""

import json
import os
import sys
import tempfile
import time

import numpy as np
import tensorflow as tf

ROWS = 4000


def training(x, y):
    loss = tf.losses.mean_squared_error(y, tf.layers.dense(tf.layers.dense(x, 32, tf.nn.relu), 1))
    return loss, tf.train.GradientDescentOptimizer(0.001).minimize(loss, tf.train.get_or_create_global_step())


def table(columns):
    return np.random.RandomState(0).rand(ROWS, columns).astype(np.float32)


def csv_batch(folder):
    np.savetxt(os.path.join(folder, "rows.csv"), table(4), "%.3f", ",")
    _, line = tf.TextLineReader().read(tf.train.string_input_producer([os.path.join(folder, "rows.csv")]))
    fields = tf.decode_csv(line, [[0.0]] * 4)
    return training(*tf.train.batch([fields[:-1], fields[-1:]], 10))


def slices_shuffle_batch(folder):
    rows = tf.train.slice_input_producer([table(100), table(1)])
    return training(*tf.train.shuffle_batch(rows, 64, capacity=1000, min_after_dequeue=200, num_threads=4))


def records_shuffle_batch(folder):
    with tf.python_io.TFRecordWriter(os.path.join(folder, "rows")) as writer:
        for row in (table(784) * 255).astype(np.uint8):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(row.tobytes())
            example.features.feature["label"].float_list.value.append(row[0] / 255)
            writer.write(example.SerializeToString())
    _, record = tf.TFRecordReader().read(tf.train.string_input_producer([os.path.join(folder, "rows")]))
    kinds = {"image": tf.FixedLenFeature([], tf.string), "label": tf.FixedLenFeature([1], tf.float32)}
    parsed = tf.parse_single_example(record, kinds)
    image = tf.cast(tf.reshape(tf.decode_raw(parsed["image"], tf.uint8), [784]), tf.float32) / 255
    return training(*tf.train.shuffle_batch([image, parsed["label"]], 64, 1200, 1000, num_threads=2))


def python_source(folder):
    """A thread has to run this one, element by element."""
    row = tf.py_func(lambda: np.ones(5, np.float32), [], tf.float32)
    row.set_shape([5])
    return training(*tf.train.batch([row[:-1], row[-1:]], 16, num_threads=2))


def plain_session(folder):
    return training(tf.constant(table(8)[:16]), tf.constant(table(1)[:16]))


def five_hooks(loss, folder):
    """Those that an estimator trains with."""
    return [
        tf.train.NanTensorHook(loss),
        tf.train.LoggingTensorHook({"loss": loss}, 100),
        tf.train.StepCounterHook(output_dir=folder),
        tf.train.SummarySaverHook(100, output_dir=folder, summary_op=tf.summary.scalar("loss", loss)),
        tf.train.CheckpointSaverHook(folder, 600),
    ]


def measure(build, has_hooks, steps):
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default():
        fetches = list(build(folder))
        with tf.train.SingularMonitoredSession(five_hooks(fetches[0], folder) if has_hooks else []) as monitored:
            run = (monitored if has_hooks else monitored.raw_session()).run
            for _ in range(20):
                run(fetches)
            starts = time.perf_counter(), time.process_time()
            for _ in range(steps):
                run(fetches)
            ends = time.perf_counter(), time.process_time()
        tf.summary.FileWriterCache.clear()
    return {clock: round((ends[i] - starts[i]) / steps * 1e6) for i, clock in enumerate(["wall", "cpu"])}


WORKLOADS = {
    "csv, batch of 10": (csv_batch, False, 1500),
    "slices, shuffled batch of 64": (slices_shuffle_batch, False, 500),
    "records, shuffled batch of 64": (records_shuffle_batch, False, 300),
    "py_func, batch of 16": (python_source, False, 500),
    "plain session": (plain_session, False, 5000),
    "five hooks": (plain_session, True, 5000),
}

if __name__ == "__main__":
    for name, workload in WORKLOADS.items():
        if sys.argv[1:] == [] or any(word in name for word in sys.argv[1:]):
            print(name, json.dumps(measure(*workload)), flush=True)
