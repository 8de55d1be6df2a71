"""Plain TensorFlow 1 workloads. `python workloads.py NAME` runs one and prints its figures as JSON.

Real TensorFlow runs this file too, so it suits Python 3.7. All initial values and data come from NumPy,
so that every release trains the same model.
"""

import numpy as np
import tensorflow as tf
import timing

random = np.random.RandomState(0)


def dense(x, sizes, activation):
    for number, (inputs, outputs) in enumerate(zip(sizes, sizes[1:])):
        weights = tf.Variable(random.randn(inputs, outputs) / np.sqrt(inputs), dtype=tf.float32)
        x = tf.matmul(activation(x) if number else x, weights) + tf.Variable(tf.zeros([outputs]))
    return x


def regression(sizes, batch, activation, optimizer):
    x, y = tf.placeholder(tf.float32, [None, sizes[0]]), tf.placeholder(tf.float32, [None, 1])
    loss = tf.reduce_mean(tf.square(tf.sigmoid(dense(x, sizes, activation)) - y))
    inputs = random.rand(64, batch, sizes[0]).astype(np.float32)
    targets = (np.sin(6 * inputs.mean(axis=2, keepdims=True)) / 3 + 0.3 + 0.3 * random.rand(64, batch, 1)).astype(
        np.float32
    )
    return loss, optimizer.minimize(loss), [{x: a, y: b} for a, b in zip(inputs, targets)]


def classification(sizes, batch, activation, optimizer, batches):
    x, y = tf.placeholder(tf.float32, [None, sizes[0]]), tf.placeholder(tf.int32, [None])
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(logits=dense(x, sizes, activation), labels=y))
    feeds = [
        {x: random.rand(batch, sizes[0]).astype(np.float32), y: random.randint(sizes[-1], size=batch)}
        for _ in range(batches)
    ]
    return loss, optimizer.minimize(loss), feeds


def embedding():
    table = tf.Variable(random.standard_normal((200_000, 64)).astype(np.float32) * 0.1)
    ids, y = tf.placeholder(tf.int32, [None, 8]), tf.placeholder(tf.float32, [None, 1])
    loss = tf.reduce_mean(tf.square(dense(tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1), [64, 1], None) - y))
    feeds = [{ids: random.randint(200_000, size=(64, 8)), y: random.rand(64, 1)} for _ in range(512)]
    return loss, tf.train.AdagradOptimizer(0.01).minimize(loss), feeds


def kernel(*shape):
    return tf.Variable(random.randn(*shape) / np.sqrt(np.prod(shape[:-1])), dtype=tf.float32)


def conv_relu(x, size, outputs):
    convolved = tf.nn.conv2d(x, kernel(size, size, int(x.shape[-1]), outputs), [1, 1, 1, 1], "SAME")
    return tf.nn.relu(convolved + tf.Variable(tf.zeros([outputs])))


def norm_relu(x):
    scale, offset = tf.Variable(tf.ones(x.shape[-1:])), tf.Variable(tf.zeros(x.shape[-1:]))
    return tf.nn.relu(tf.nn.fused_batch_norm(x, scale, offset)[0])


def images(network, batch, *shape):
    x, y = tf.placeholder(tf.float32, [None, *shape]), tf.placeholder(tf.int32, [None])
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(logits=network(x), labels=y))
    feeds = [{x: random.rand(batch, *shape).astype(np.float32), y: random.randint(10, size=batch)} for _ in range(16)]
    return loss, tf.train.AdamOptimizer(1e-5).minimize(loss), feeds


def mnist_cnn():
    def network(x):
        for outputs in 32, 64:
            x = tf.nn.max_pool(conv_relu(x, 5, outputs), [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
        return dense(tf.reshape(x, [-1, 3136]), [3136, 1024, 10], tf.nn.relu)

    return images(network, 100, 28, 28, 1)


def batch_norm_cnn():
    def network(x):
        for inputs, outputs in (3, 32), (32, 64), (64, 64):
            x = norm_relu(tf.nn.conv2d(x, kernel(3, 3, inputs, outputs), [1, 1, 1, 1], "SAME"))
            x = tf.nn.max_pool(x, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")
        return dense(tf.reshape(x, [-1, 1024]), [1024, 10], None)

    return images(network, 64, 32, 32, 3)


def separable_cnn():
    def network(x):
        x = conv_relu(x, 3, 32)
        for inputs, outputs, stride in (32, 64, 2), (64, 64, 1), (64, 128, 2):
            filters = kernel(3, 3, inputs, 1), kernel(1, 1, inputs, outputs)
            x = norm_relu(tf.nn.separable_conv2d(x, *filters, [1, stride, stride, 1], "SAME"))
        return dense(tf.reshape(tf.nn.avg_pool(x, [1, 8, 8, 1], [1, 1, 1, 1], "VALID"), [-1, 128]), [128, 10], None)

    return images(network, 32, 32, 32, 3)


def autoencoder():
    x = code = tf.placeholder(tf.float32, [64, 28, 28, 1])
    for inputs, outputs in (1, 32), (32, 64):
        code = tf.nn.relu(tf.nn.conv2d(code, kernel(4, 4, inputs, outputs), [1, 2, 2, 1], "SAME"))
    wider = tf.nn.relu(tf.nn.conv2d_transpose(code, kernel(4, 4, 32, 64), [64, 14, 14, 32], [1, 2, 2, 1]))
    loss = tf.reduce_mean(tf.square(tf.nn.conv2d_transpose(wider, kernel(4, 4, 1, 32), x.shape, [1, 2, 2, 1]) - x))
    feeds = [{x: random.rand(64, 28, 28, 1).astype(np.float32)} for _ in range(16)]
    return loss, tf.train.AdamOptimizer(1e-4).minimize(loss), feeds


def sparse_matrix(rows, columns, count):
    places = np.unique(random.randint(rows * columns, size=count))
    indices = np.stack([places // columns, places % columns], 1)
    return tf.SparseTensorValue(indices, random.rand(len(places)).astype(np.float32) / 4, (rows, columns))


def graph_convolution():
    edges, words = tf.sparse_placeholder(tf.float32), tf.sparse_placeholder(tf.float32)
    hidden = tf.sparse_tensor_dense_matmul(words, kernel(1433, 16))
    logits = dense(tf.nn.relu(tf.sparse_tensor_dense_matmul(edges, hidden)), [16, 7], None)
    logits, labels = tf.sparse_tensor_dense_matmul(edges, logits), random.randint(7, size=2708)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=labels))
    feed = {edges: sparse_matrix(2708, 2708, 13_000), words: sparse_matrix(2708, 1433, 49_000)}
    return loss, tf.train.AdamOptimizer(1e-4).minimize(loss), [feed]


def bags_of_words():
    table, ids = tf.Variable(random.randn(100_000, 32).astype(np.float32)), tf.sparse_placeholder(tf.int64)
    loss = tf.reduce_mean(tf.square(dense(tf.nn.embedding_lookup_sparse(table, ids, None), [32, 1], None)))
    places = [np.argwhere(random.rand(64, 20) < np.linspace(1, 0, 20)) for _ in range(256)]
    feeds = [{ids: (p, random.randint(100_000, size=len(p)), (64, 20))} for p in places]
    return loss, tf.train.AdagradOptimizer(0.001).minimize(loss), feeds


def shallow():
    return regression([2, 20, 1], 5, tf.nn.relu, tf.train.GradientDescentOptimizer(0.01))


def deep():
    return regression([2, 60, 50, 40, 30, 20, 1], 14, tf.sigmoid, tf.train.GradientDescentOptimizer(0.01))


def classifier():
    return classification([8, 16, 16, 3], 16, tf.tanh, tf.train.AdamOptimizer(1e-5), 512)


def mnist():
    return classification([784, 625, 10], 128, tf.sigmoid, tf.train.GradientDescentOptimizer(0.05), 400)


def wide():
    return classification([1024, 2048, 2048, 10], 512, tf.nn.relu, tf.train.MomentumOptimizer(1e-4, 0.9), 40)


# The model, the number of steps, and whether each step fetches the loss too.
WORKLOADS = {
    "2-20-1": (shallow, 80_000, False),
    "2-20-1, loss fetched": (shallow, 80_000, True),
    "8-16-16-3 Adam": (classifier, 40_000, False),
    "8-16-16-3 Adam, loss fetched": (classifier, 60_000, True),
    "six layers": (deep, 40_000, False),
    "six layers, loss fetched": (deep, 60_000, True),
    "200,000-row embedding": (embedding, 20_000, False),
    "graph convolution": (graph_convolution, 3000, True),
    "bags of words": (bags_of_words, 6000, True),
    "MNIST 784-625-10": (mnist, 4000, False),
    "1024-2048-2048-10": (wide, 80, False),
    "MNIST CNN": (mnist_cnn, 160, False),
    "batch-norm CNN": (batch_norm_cnn, 160, False),
    "separable CNN": (separable_cnn, 240, False),
    "transposed CNN": (autoencoder, 400, False),
}


def measure(build, steps, fetches_loss):
    loss, train, feeds = build()
    fetches = [train, loss] if fetches_loss else train
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    witness = tf.reduce_sum(tf.trainable_variables()[-1])
    return timing.time_steps(
        lambda number: session.run(fetches, feeds[number % len(feeds)]),
        lambda: session.run(witness),
        lambda: np.mean([session.run(loss, feed) for feed in feeds[:16]]),
        steps,
    )


if __name__ == "__main__":
    timing.main(WORKLOADS, measure)
