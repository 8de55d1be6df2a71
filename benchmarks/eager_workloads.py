"""Training with tapes, eagerly and in `tf.function`. Real TensorFlow runs this file too, so it suits Python 3.7."""

import numpy as np
import tensorflow
import timing

tf = tensorflow.compat.v1
tf.enable_v2_behavior()
random = np.random.RandomState(0)


def weights(*shape):
    return tf.Variable((random.randn(*shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32))


def perceptron(sizes):
    layers = [(weights(m, n), tf.Variable(tf.zeros([n]))) for m, n in zip(sizes, sizes[1:])]

    def model(x):
        for number, (kernel, bias) in enumerate(layers):
            x = tf.matmul(tf.tanh(x) if number else x, kernel) + bias
        return x

    return model, [variable for layer in layers for variable in layer]


def small(optimizer):
    return (*perceptron([2, 20, 2]), (4, 2), optimizer)


def with_sgd():
    return small(tf.keras.optimizers.SGD(0.01))


def with_adam():
    return (*perceptron([8, 16, 16, 2]), (16, 8), tf.keras.optimizers.Adam(1e-4))


def with_layers():
    layers = [
        tf.keras.layers.Dense(n, f, kernel_initializer="zeros") for n, f in ((16, "tanh"), (16, "tanh"), (2, None))
    ]

    def model(x):
        for layer in layers:
            x = layer(x)
        return x

    model(tf.zeros([1, 8]))
    for layer in layers:
        layer.kernel.assign(weights(*layer.kernel.shape))
    return model, [v for layer in layers for v in layer.weights], (16, 8), tf.train.AdamOptimizer(1e-4)


def convolutional():
    first, second, top = weights(5, 5, 1, 32), weights(5, 5, 32, 64), weights(3136, 2)

    def model(x):
        for kernel in first, second:
            x = tf.nn.max_pool(tf.nn.relu(tf.nn.conv2d(x, kernel, [1] * 4, "SAME")), [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
        return tf.matmul(tf.reshape(x, [-1, 3136]), top)

    return model, [first, second, top], (64, 28, 28, 1), tf.keras.optimizers.SGD(1e-4)


# The model, the number of steps, whether a step is a `tf.function`, and whether its loss is read at once.
WORKLOADS = {
    "eager 2-20-2 SGD": (with_sgd, 6000, False),
    "eager 8-16-16-2 Adam": (with_adam, 6000, False),
    "eager Keras layers, tf.train Adam": (with_layers, 6000, False),
    "eager CNN": (convolutional, 120, False),
    "tf.function 2-20-2 SGD": (with_sgd, 120_000, True),
    "tf.function 8-16-16-2 Adam": (with_adam, 80_000, True),
    "tf.function 8-16-16-2 Adam, loss read": (with_adam, 80_000, True, True),
}


def measure(build, steps, traced, reads_loss=False):
    model, variables, shape, optimizer = build()
    batches = [[tf.constant(random.rand(*dims), tf.float32) for dims in (shape, (shape[0], 2))] for _ in range(16)]

    def train(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - y))
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        return loss

    function = tf.function(train) if traced else train
    step = (lambda x, y: function(x, y).numpy()) if reads_loss else function
    return timing.time_steps(lambda n: step(*batches[n % 16]), variables[-1].numpy, lambda: step(*batches[0]), steps)


if __name__ == "__main__":
    timing.main(WORKLOADS, measure)
