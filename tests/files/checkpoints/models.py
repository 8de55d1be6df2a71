"""The models behind the checkpoints here. Real TensorFlow and stillflow both run this, so it suits Python 3.6."""

import numpy as np

INPUTS = np.sin(np.arange(24, dtype=np.float32)).reshape(4, 3, 2)
LABELS = np.cos(np.arange(4, dtype=np.float32)).reshape(4, 1)
NUMBERS = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "complex64", "bool"]
VALUES = {
    **{name: (np.arange(6).reshape(2, 3) - 2 * (name != "uint8")).astype(name) for name in NUMBERS},
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros([0, 2], np.float32),
    "text": np.array([b"", b"\xff\0", b"long" * 40], object),
}
TABLE = np.arange(140 * 3, dtype=np.float32).reshape(140, 3)


class Classic:
    """Recurrent cells and batch normalization in a graph, trained by Adam. It runs on every release."""

    def __init__(self, tf):
        cells = tf.nn.rnn_cell if hasattr(tf.nn, "rnn_cell") else tf.contrib.rnn
        tf.set_random_seed(1)
        stack = cells.MultiRNNCell([cells.LSTMCell(3, use_peepholes=True, num_proj=2), cells.GRUCell(2)])
        both, _ = tf.nn.bidirectional_dynamic_rnn(
            stack, cells.BasicLSTMCell(2), tf.constant(INPUTS), [3] * 4, dtype=tf.float32
        )
        last = (both[0] + both[1])[:, -1]
        mean, variance = tf.nn.moments(last, [0])
        averages = [tf.Variable([1.0, 1.0], trainable=False, name=name) for name in ("mean", "variance")]
        scale, kernel = tf.Variable([1.0, 2.0], name="scale"), tf.Variable([[0.5], [-1.0]], name="kernel")

        def output(*moments):
            return tf.matmul(tf.nn.batch_normalization(last, *moments, None, scale, 0.001), kernel)

        self.output = output(*averages)
        self.loss = tf.reduce_mean(tf.square(output(mean, variance) - LABELS))
        updates = [old.assign_sub(0.5 * (old - new)) for old, new in zip(averages, (mean, variance))]
        self.step = tf.group(tf.train.AdamOptimizer(0.05).minimize(self.loss), *updates)

    def go_on(self, session):
        """The outputs now, and the losses of some more steps."""
        outputs = session.run(self.output).ravel().tolist()
        return outputs + [float(session.run([self.loss, self.step])[0]) for _ in range(3)]


class Objects:
    """Keras layers in a module, trained eagerly by both kinds of optimizer. No weight exists before the first call."""

    def __init__(self, tf):
        layers = tf.keras.layers

        class Network(tf.Module):
            def __init__(self):
                super().__init__()
                self.stack = [layers.Bidirectional(layers.LSTM(2)), layers.BatchNormalization(momentum=0.5)]
                self.extras = {}

            def __call__(self, training):
                if not self.extras:
                    self.stack.append(layers.Dense(1))
                    self.extras["a/shift"] = tf.Variable(0.0)
                first, norm, last = self.stack
                return last(norm(first(tf.constant(INPUTS)), training=training)) + self.extras["a/shift"]

        self.tf, self.network = tf, Network()
        self.optimizers = [tf.keras.optimizers.Nadam(0.05), tf.compat.v1.train.AdamOptimizer(0.05)]
        self.checkpoint = tf.train.Checkpoint(network=self.network, new=self.optimizers[0], old=self.optimizers[1])

    def step(self):
        with self.tf.GradientTape() as tape:
            loss = self.tf.reduce_mean(self.tf.square(self.network(True) - LABELS))
        first, norm, last = self.network.stack
        groups = [first.trainable_variables, [norm.gamma, last.kernel, self.network.extras["a/shift"]]]
        for optimizer, grads, group in zip(self.optimizers, tape.gradient(loss, groups), groups):
            optimizer.apply_gradients(zip(grads, group))
        return float(loss)

    def go_on(self):
        """The outputs now, and the losses of some more steps."""
        return self.network(False).numpy().ravel().tolist() + [self.step() for _ in range(3)]
