"""VGG (Simonyan and Zisserman, 2015) and AlexNet (Krizhevsky, 2014), with the variable names of slim's checkpoints."""

import functools
from collections.abc import Callable
from typing import Any

from stillflow.api.namespace import export, module, named, publish

tf, slim = module("compat.v1"), module("compat.v1.contrib.slim")


def _scope(weight_decay: float, biases: Any, pooling: str | None = None) -> Any:
    shared = {"activation_fn": tf.nn.relu, "weights_regularizer": slim.l2_regularizer(weight_decay)}
    with (
        slim.arg_scope([slim.conv2d, slim.fully_connected], biases_initializer=biases, **shared),
        slim.arg_scope([slim.conv2d], padding="SAME") as scope,
    ):
        if pooling is None:
            return scope
        with slim.arg_scope([slim.max_pool2d], padding=pooling) as scope:
            return scope


@export("contrib.slim.nets.vgg.vgg_arg_scope")
def vgg_arg_scope(weight_decay: float = 0.0005) -> Any:
    """The arguments that VGG was trained with."""
    return _scope(weight_decay, tf.zeros_initializer())


@export("contrib.slim.nets.alexnet.alexnet_v2_arg_scope")
def alexnet_v2_arg_scope(weight_decay: float = 0.0005) -> Any:
    """The arguments that AlexNet was trained with."""
    return _scope(weight_decay, tf.constant_initializer(0.1), "VALID")


def _vgg(depths: list[int], x: Any) -> Any:
    for block, (depth, width) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True), 1):
        x = slim.max_pool2d(slim.repeat(x, depth, slim.conv2d, width, 3, scope=f"conv{block}"), 2, scope=f"pool{block}")
    return x


def _alexnet(x: Any) -> Any:
    for number, (width, side) in enumerate([(64, 11), (192, 5), (384, 3), (384, 3), (256, 3)], 1):
        x = slim.conv2d(
            x, width, side, scope=f"conv{number}", **{"stride": 4, "padding": "VALID"} if number == 1 else {}
        )
        x = x if number in (3, 4) else slim.max_pool2d(x, 3, 2, scope=f"pool{number}")
    return x


def _declare(home: str, name: str, features: Callable[[Any], Any]) -> Any:
    def network(
        inputs: Any,
        num_classes: int = 1000,
        is_training: Any = True,
        dropout_keep_prob: float = 0.5,
        spatial_squeeze: bool = True,
        scope: Any = name,
    ) -> Any:
        side, hidden, last = 7, {}, {}
        if home == "alexnet":
            side, start = 5, {"weights_initializer": tf.truncated_normal_initializer(0.0, 0.005)}
            hidden, last = (
                start | {"biases_initializer": b} for b in (tf.constant_initializer(0.1), tf.zeros_initializer())
            )
        with tf.variable_scope(scope, name, [inputs]) as entered:
            collection = entered.original_name_scope + "_end_points"
            with slim.arg_scope([slim.conv2d, slim.fully_connected, slim.max_pool2d], outputs_collections=collection):
                x = slim.conv2d(features(inputs), 4096, side, padding="VALID", scope="fc6", **hidden)
                x = slim.dropout(x, dropout_keep_prob, is_training=is_training, scope="dropout6")
                x = slim.conv2d(x, 4096, 1, scope="fc7", **hidden)
                x = slim.dropout(x, dropout_keep_prob, is_training=is_training, scope="dropout7")
                x = slim.conv2d(x, num_classes, 1, activation_fn=None, normalizer_fn=None, scope="fc8", **last)
            ends = slim.utils.convert_collection_to_dict(collection)
            if spatial_squeeze:
                x = ends[f"{entered.name}/fc8"] = tf.squeeze(x, [1, 2], "fc8/squeezed")
        return x, ends

    vars(network)["default_image_size"] = 224
    return named(network, "The logits, and the output of each layer by name.", f"contrib.slim.nets.{home}.{name}")


_declare("alexnet", "alexnet_v2", _alexnet)
_declare("vgg", "vgg_a", functools.partial(_vgg, [1, 1, 2, 2, 2]))
publish(_declare("vgg", "vgg_16", functools.partial(_vgg, [2, 2, 3, 3, 3])), "contrib.slim.nets.vgg.vgg_d")
publish(_declare("vgg", "vgg_19", functools.partial(_vgg, [2, 2, 4, 4, 4])), "contrib.slim.nets.vgg.vgg_e")
