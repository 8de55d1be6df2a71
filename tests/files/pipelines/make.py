"""Writes a graph with datasets and a dataset's cache into this folder: `python make.py`, with TensorFlow 1.15."""

import os

import tensorflow as tf

os.chdir(os.path.dirname(os.path.abspath(__file__)))
rows = tf.data.Dataset.from_tensor_slices(([[1.0, 2.0], [3.0, 4.0]], ["a", "b"]))
batches = rows.map(lambda x, name: (x + 1, name)).shuffle(2).repeat().batch(2)
handle = tf.placeholder(tf.string, [], "handle")
fed = tf.data.Iterator.from_string_handle(handle, batches.output_types, batches.output_shapes)
iterators = batches.make_one_shot_iterator(), batches.make_initializable_iterator(), fed
tf.add_n([iterator.get_next()[0] for iterator in iterators], "total")
tf.train.export_meta_graph("graph.meta")

with tf.Session() as session:
    session.run(rows.cache("cache").reduce(0, lambda count, _: count + 1))
