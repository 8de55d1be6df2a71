"""Saves and restores a checkpoint of 1 GB. Real TensorFlow runs this file too, so it suits Python 3.7.

Usage: `files.py STAGE FOLDER [VARIABLES]`, where the stage is save, then restore or reload, each in a process of its
own. `reload` restores over initialized variables. Memory is the peak of the process, less what it held without data.
"""

import json
import os
import sys
import time

import tensorflow as tf
from timing import peak_megabytes

ELEMENTS = 1 << 28


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return round(time.perf_counter() - start, 2)


def main(stage, folder, count=64):
    shape, path = [ELEMENTS // int(count) // 1024, 1024], os.path.join(folder, "model")
    value = tf.placeholder(tf.float32, [])  # Fed, so that no runtime folds a gigabyte of constants.
    variables = [tf.Variable(tf.fill(shape, value + number)) for number in range(int(count))]
    last, saver = variables[-1][-1, -1], tf.train.Saver()
    with tf.Session() as session:
        baseline = peak_megabytes()
        for variable in variables if stage != "restore" else ():
            session.run(variable.initializer, {value: 1 if stage == "save" else 0})
        if stage == "save":
            figures = {name: seconds(saver.save, session, path) for name in ("save", "save over it")}
        else:
            figures = {stage: seconds(saver.restore, session, path)}
        figures["memory (MB)"] = round(peak_megabytes() - baseline)
        assert session.run(last) == len(variables)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
