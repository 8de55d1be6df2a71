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


def pixels(random):
    return {"label": ("int64_list", [random.randint(10)]), "pixels": ("float_list", random.rand(784).tolist())}


def census(random):
    words = {f"word{n}": ("bytes_list", [b"category-%d" % random.randint(40)]) for n in range(8)}
    return dict(words, **{f"number{n}": ("float_list", [random.rand()]) for n in range(6)})


def sentence(random):
    return {
        "label": ("int64_list", [1]),
        "ids": ("int64_list", random.randint(30000, size=random.randint(5, 99)).tolist()),
    }


def time_parsing(make, spec):
    random, dtypes = (
        np.random.RandomState(0),
        {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string},
    )
    rows = [make(random) for _ in range(BATCH)]
    messages = [
        {key: tf.train.Feature(**{kind: {"value": values}}) for key, (kind, values) in row.items()} for row in rows
    ]
    batch = np.array(
        [tf.train.Example(features=tf.train.Features(feature=m)).SerializeToString() for m in messages], object
    )
    serialized = tf.placeholder(tf.string, [None])
    parsed = tf.parse_example(serialized, {key: spec(len(x), dtypes[kind]) for key, (kind, x) in rows[0].items()})
    with tf.Session() as session:
        seconds = best(lambda: [session.run(parsed, {serialized: batch}) for _ in range(200)])
    print(f"parse_example of {BATCH} examples, {make.__name__}: {seconds / 200 * 1e3:.2f} ms")


for file in FILES:
    time_file(*file)
time_parsing(pixels, lambda size, dtype: tf.FixedLenFeature([size], dtype))
time_parsing(census, lambda size, dtype: tf.FixedLenFeature([size], dtype))
time_parsing(sentence, lambda size, dtype: tf.VarLenFeature(dtype))
