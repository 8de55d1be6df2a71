"""Shows how building a graph scales with its size, and how memory moves over a million steps.

stillflow run benchmarks/scaling.py
"""

import time

import tensorflow as tf
import workloads


def chain(nodes):
    with tf.Graph().as_default():
        start = time.perf_counter()
        y = x = tf.placeholder(tf.float32, [None, 4])
        weights = tf.Variable(tf.ones([4]))
        for _ in range(nodes // 4):
            y = tf.tanh(y * weights) + tf.sin(x)
        built = time.perf_counter()
        gradients = tf.gradients(y, weights)
        differentiated = time.perf_counter()
        session = tf.Session()
        session.run(weights.initializer)
        session.run(gradients, {x: [[0.1] * 4]})
        spans = built - start, differentiated - built, time.perf_counter() - differentiated
    print(f"| {nodes:,} | " + " | ".join(f"{span / nodes * 1e6:.0f}" for span in spans) + " |")


def soak(fetches_loss):
    loss, train, feeds = workloads.shallow()
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    peaks = []
    for _ in range(10):
        for step in range(100_000):
            session.run([train, loss] if fetches_loss else train, feeds[step % len(feeds)])
        peaks.append(f"{workloads.peak_megabytes():.1f}")
    print(f"peak MB after each 100,000 steps{', loss fetched' * fetches_loss}:", *peaks)


soak(False)
soak(True)
print("\nMicroseconds per node:\n\n| nodes | build | differentiate | first run |\n|---|---|---|---|")
for size in 1000, 10_000, 100_000:
    chain(size)
