"""`exchange.py write FOLDER` makes record files, and `exchange.py check FOLDER` parses them.

The files beside it were written by TensorFlow 1.15, and the tests check them. For the other direction, write with
`stillflow run` and check with real TensorFlow.
"""

import os
import sys

import tensorflow as tf

KINDS = {"plain": "", "gzip": "GZIP", "zlib": "ZLIB"}
COLUMNS = {"label": [-1, 2**40], "weight": [0.5, -3.0], "name": [b"\xff\0", b""]}
TYPES = {"label": (tf.int64, "int64_list"), "weight": (tf.float32, "float_list"), "name": (tf.string, "bytes_list")}


def write(path, compression):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for row in range(2):
            features = {key: {TYPES[key][1]: {"value": [values[row]]}} for key, values in COLUMNS.items()}
            features = {key: tf.train.Feature(**lists) for key, lists in features.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True))
            writer.flush()


def check(path, compression):
    features = {key: tf.FixedLenFeature([], dtype) for key, (dtype, _) in TYPES.items()}
    found = tf.Session().run(tf.parse_example(list(tf.io.tf_record_iterator(path, compression)), features))
    assert {key: values.tolist() for key, values in found.items()} == COLUMNS
    print(os.path.basename(path), "is right")


for name, kind in KINDS.items():
    {"write": write, "check": check}[sys.argv[1]](os.path.join(sys.argv[2], name + ".tfrecords"), kind)
