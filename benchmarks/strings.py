"""String ops on batches. Real TensorFlow runs this file too, so it suits Python 3.7.

stillflow run --tf 1.15 benchmarks/strings.py
tf115/bin/python benchmarks/strings.py
"""

import time

import numpy as np
import tensorflow as tf

WORDS = [f"word-{number}" for number in range(5000)]
OPS = {
    "hash buckets": lambda words, lines: tf.string_to_hash_bucket_fast(words, 1000),
    "vocabulary": lambda words, lines: tf.contrib.lookup.index_table_from_tensor(WORDS[::2]).lookup(words),
    "with buckets": lambda words, lines: tf.contrib.lookup.index_table_from_tensor(WORDS[::2], 9).lookup(words),
    "cross": lambda words, lines: tf.sparse.cross_hashed([words[:, None], lines[:, None]], 1000).values,
    "CSV": lambda words, lines: tf.decode_csv(lines, [[0], [""], [0.0]] * 5),
    "split": lambda words, lines: tf.string_split(lines, ","),
    "regex": lambda words, lines: tf.regex_replace(words, "[[:punct:]]", " "),
}


def microseconds(build, size):
    random = np.random.RandomState(0)
    rows = [[f"{random.randint(99)},{random.choice(WORDS)},{random.rand():.4f}" for _ in range(5)] for _ in range(size)]
    columns = random.choice(WORDS, size), map(",".join, rows)
    with tf.Graph().as_default(), tf.Session() as session:
        feeds = {tf.placeholder(tf.string, [None]): np.array([x.encode() for x in c], object) for c in columns}
        result, times = build(*feeds), []
        session.run(tf.tables_initializer())
        for _ in range(3):
            start = time.process_time()
            for _ in range(100):
                session.run(result, feeds)
            times.append(time.process_time() - start)
    return min(times) * 1e4


for name, build in OPS.items():
    print(f"{name}: " + ", ".join(f"{microseconds(build, size):.0f} us for {size}" for size in (40, 1000)))
