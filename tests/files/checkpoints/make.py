"""Writes checkpoints, or checks that they restore. It suits Python 3.6, and runs under stillflow too.

make.py write FOLDER    real TensorFlow made the folders here so, each named after its release
make.py check FOLDER    on real TensorFlow, after `stillflow run make.py write FOLDER` as the same release
"""

import json
import os
import sys

import models
import numpy as np
import tensorflow as tf

RELEASE = tuple(map(int, tf.__version__.split(".")[:2]))
FORMS = {"v2": (2, False), "v1": (1, False), "v2-sharded": (2, True), "v1-sharded": (1, True)}


def session():
    return tf.Session(config=tf.ConfigProto(device_count={"CPU": 2}))


def start_eager_mode():
    """TensorFlow allows this as long as the global graph is unused."""
    tf.compat.v1.enable_eager_execution()


def graphs():
    """Each graph's name and forms, while it is the default, with its model if it has one."""
    with tf.Graph().as_default():
        yield "classic", ["v2", "v1"], models.Classic(tf)
    if RELEASE == (1, 15):
        with tf.Graph().as_default():
            for number, (name, value) in enumerate(sorted(models.VALUES.items())):
                with tf.device(f"/cpu:{number % 2}"):
                    tf.Variable(value, name=name, dtype=tf.string if name == "text" else None, use_resource=True)
            yield "values", FORMS, None


def write_slices():
    """A table in slices of rows and another in slices of columns. A start of 70 takes two bytes in a key."""
    names, table = ["rows", "rows", "columns", "columns"], models.TABLE
    slices = ["140 3 " + text for text in ("0,70:-", "70,70:-", "0,140:0,2", "0,140:2,1")]
    parts = [table[:70], table[70:], table[:, :2], table[:, 2:]]
    for path, op_type in ("./slices-v2", "SaveV2"), ("./slices-v1", "SaveSlices"):
        with tf.Graph().as_default(), session() as running:
            if "stillflow" in sys.modules:
                from stillflow.core.apply import apply

                running.run(apply(op_type, path, names, slices, *parts))
            else:
                from tensorflow.python.ops import gen_io_ops

                make = gen_io_ops.save_v2 if op_type == "SaveV2" else gen_io_ops.save_slices
                running.run(make(path, names, slices, parts))


def save(running, name, form):
    version, sharded = FORMS[form]
    saver = tf.train.Saver(write_version=version, sharded=sharded)
    return saver.save(running, f"./{name}-{form}", write_meta_graph=False, write_state=False)


def write():
    expected = {}
    for name, forms, model in graphs() if RELEASE < (2, 0) else ():
        with session() as running:
            running.run(tf.global_variables_initializer())
            if model:
                model.go_on(running)
            paths = [save(running, name, form) for form in forms]
            expected[name] = {"paths": paths, "next": model and model.go_on(running)}
    if RELEASE == (1, 15):
        write_slices()
    if RELEASE >= (1, 15):
        start_eager_mode()
        model = models.Objects(tf)
        model.go_on()
        expected["objects"] = {"paths": [model.checkpoint.save("objects")], "next": model.go_on()}
    with open("expected.json", "w") as file:
        json.dump(expected, file, indent=1, sort_keys=True)


def check():
    with open("expected.json") as file:
        expected = json.load(file)
    for name, _, model in graphs() if RELEASE < (2, 0) else ():
        for path in expected[name]["paths"]:
            with session() as running:
                tf.train.Saver().restore(running, path)
                if model:
                    np.testing.assert_allclose(model.go_on(running), expected[name]["next"], 1e-3, 1e-5)
                for variable in () if model else tf.global_variables():
                    np.testing.assert_array_equal(running.run(variable), models.VALUES[variable.op.name])
            print("restored", path)
    if RELEASE == (1, 15):
        for path in "slices-v2", "slices-v1":
            with tf.Graph().as_default(), session() as running:
                tables = {name: tf.Variable(tf.zeros([140, 3])) for name in ("rows", "columns")}
                tf.train.Saver(tables).restore(running, f"./{path}")
                np.testing.assert_array_equal(running.run(list(tables.values())), [models.TABLE] * 2)
            print("read", path)
    if RELEASE >= (1, 15):
        start_eager_mode()
        model = models.Objects(tf)
        status = model.checkpoint.restore(tf.train.latest_checkpoint("."))
        np.testing.assert_allclose(model.go_on(), expected["objects"]["next"], 1e-3, 1e-5)
        status.assert_consumed()
        print("restored objects")


if __name__ == "__main__":
    os.makedirs(sys.argv[2], exist_ok=True)
    os.chdir(sys.argv[2])
    {"write": write, "check": check}[sys.argv[1]]()
