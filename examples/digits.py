"""Trains a small network on scikit-learn's 1,797 handwritten digits, as one would have in TensorFlow 1.

stillflow run examples/digits.py [LOG_DIRECTORY]
"""

import sys

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

tf.set_random_seed(1)
shuffler = np.random.RandomState(1)

digits = load_digits()
order = shuffler.permutation(len(digits.target))
pixels, labels = digits.data[order] / 16, digits.target[order]
train, test = slice(400, None), slice(400)


def layer(x, width, name):
    with tf.variable_scope(name):
        weights = tf.get_variable("weights", [x.shape[1], width])
        tf.summary.histogram("spread", weights)
        return tf.matmul(x, weights) + tf.get_variable("biases", [width], initializer=tf.zeros_initializer())


images = tf.placeholder(tf.float32, [None, 64], name="images")
answers = tf.placeholder(tf.int64, [None], name="answers")
keep = tf.placeholder_with_default(1.0, [], name="keep")
logits = layer(tf.nn.dropout(tf.nn.relu(layer(images, 64, "hidden")), keep), 10, "output")

with tf.name_scope("scores"):
    loss = tf.losses.sparse_softmax_cross_entropy(answers, logits)
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), answers), tf.float32))
    tf.summary.scalar("loss", loss)
    tf.summary.scalar("accuracy", accuracy)
with tf.name_scope("training"):
    step = tf.train.AdamOptimizer(0.005).minimize(loss)
summaries = tf.summary.merge_all()

with tf.Session() as session:
    writer = tf.summary.FileWriter(sys.argv[1] if sys.argv[1:] else "logs/digits", session.graph)
    session.run(tf.global_variables_initializer())
    for epoch in range(1, 31):
        for batch in np.array_split(shuffler.permutation(len(labels[train])), 44):
            session.run(step, {images: pixels[train][batch], answers: labels[train][batch], keep: 0.8})
        *scores, summary = session.run([loss, accuracy, summaries], {images: pixels[test], answers: labels[test]})
        writer.add_summary(summary, epoch)
        if epoch % 5 == 0:
            print("epoch {:2}: test loss {:.4f}, accuracy {:.3f}".format(epoch, *scores))
