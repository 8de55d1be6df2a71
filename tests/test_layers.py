"""What TensorFlow cannot be asked: it has no channels-first kernels on a CPU, and refuses nothing that we do."""

import copy
import pickle

import numpy as np
import pytest

import stillflow as tf
from stillflow.core.errors import UnsupportedError

WINDOWED = [
    *[(f"Conv{rank}D", rank, (2, 2)) for rank in (1, 2, 3)],
    *[(f"Conv{rank}DTranspose", rank, (2, 3, 2)) for rank in (2, 3)],
    *[(f"SeparableConv{rank}D", rank, (2, 2)) for rank in (1, 2)],
    ("DepthwiseConv2D", 2, (2,)),
    *[(f"{kind}Pooling{rank}D", rank, (2,)) for kind in ("Max", "Average") for rank in (1, 2, 3)],
]


@pytest.mark.parametrize(("name", "rank", "arguments"), WINDOWED)
def test_channels_first_is_channels_last_transposed(name, rank, arguments):
    make = getattr(tf.keras.layers, name)
    last, first = (make(*arguments, padding="same", data_format=f"channels_{side}") for side in ("last", "first"))
    random = np.random.default_rng(0)
    x = random.normal(size=(*(2, 5, 4, 2)[: rank + 1], 3)).astype(np.float32)
    ys = last(x), first(np.moveaxis(x, -1, 1))
    weights = [random.normal(size=weight.shape) for weight in last.get_weights()]
    for layer in last, first:
        layer.set_weights(weights)
    expected, found = tf.keras.backend.get_session().run(ys)
    np.testing.assert_allclose(np.moveaxis(found, 1, -1), expected, atol=1e-5)


@pytest.mark.parametrize("argument", [{"renorm": True}, {"virtual_batch_size": 2}, {"adjustment": abs}])
def test_batch_normalization_refuses_what_it_lacks(argument):
    with pytest.raises(UnsupportedError, match=next(iter(argument))):
        tf.layers.batch_normalization(tf.ones([2, 2]), **argument)


def test_a_replaced_attribute_is_no_longer_a_weight():
    layer = tf.keras.layers.Layer()
    layer.first = layer.alias = tf.Variable(1.0, name="first")
    layer.inner = tf.keras.layers.Dense(1, use_bias=False)
    layer.inner.build([None, 1])
    layer.first = tf.Variable(2.0, name="second")
    assert [weight.name for weight in layer.weights] == ["first:0", "second:0", "kernel:0"]
    del layer.alias, layer.inner
    assert [weight.name for weight in layer.weights] == ["second:0"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_unbuilt_layers_can_be_copied(duplicate):
    for layer in tf.keras.layers.Conv2D(2, 3, activation="relu"), tf.layers.Dense(2), tf.keras.layers.Add():
        assert duplicate(layer).get_config() == layer.get_config()
