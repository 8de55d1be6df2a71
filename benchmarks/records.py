"""Writing, reading and parsing TFRecord files. Real TensorFlow runs this file too, so it suits Python 3.7.

stillflow run --tf 1.15 benchmarks/records.py
tf115/bin/python benchmarks/records.py
"""

import os
import tempfile
import time

import numpy as np
import tensorflow as tf

REPEATS = 3
BATCH = 128
FILES = [(1000000, 100, ""), (1000000, 100, "GZIP"), (5000, 100000, "")]


def best(function, *arguments):
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def write(path, options, samples, count):
    with tf.python_io.TFRecordWriter(path, options) as writer:
        for number in range(count):
            writer.write(samples[number % len(samples)])


def read(path, options, count):
    assert sum(1 for _ in tf.python_io.tf_record_iterator(path, options)) == count


def time_file(count, size, compression):
    random = np.random.RandomState(0)
    samples = [random.randint(16, size=size + n % 41 - 20, dtype=np.uint8).tobytes() for n in range(410)]
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "records")
        writing, reading = best(write, path, compression, samples, count), best(read, path, compression, count)
    print(f"{count} records of about {size} bytes {compression}: write {writing:.2f} s, read {reading:.2f} s")


def time_parsing():
    example = tf.train.Example()
    example.features.feature["label"].int64_list.value.append(7)
    example.features.feature["pixels"].float_list.value.extend([0.5] * 784)
    features = {"label": tf.FixedLenFeature([], tf.int64), "pixels": tf.FixedLenFeature([784], tf.float32)}
    serialized, batch = tf.placeholder(tf.string, [None]), [example.SerializeToString()] * BATCH
    parsed = tf.parse_example(serialized, features)
    with tf.Session() as session:
        seconds = best(lambda: [session.run(parsed, {serialized: batch}) for _ in range(200)])
    print(f"parse_example of {BATCH} examples with 784 floats: {seconds / 200 * 1e3:.2f} ms")


for file in FILES:
    time_file(*file)
time_parsing()
