"""`keras.applications`: what its networks share, and the conventions of ImageNet."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

import numpy as np

from stillflow.api.keras import backend, nodes
from stillflow.api.keras.options import checked_format
from stillflow.api.keras.utils_get_file import get_file
from stillflow.api.namespace import export, module, named
from stillflow.core.operand import Symbolic

WEIGHTS_URL = "https://github.com/fchollet/deep-learning-models/releases/download/"
CLASSES_URL = "https://storage.googleapis.com/download.tensorflow.org/data/imagenet_class_index.json"
CLASSES_HASH = "c2c37ea517e94d9795004a39431a14cb"
_MEANS_AND_SCALES = {
    "caffe": ([103.939, 116.779, 123.68], [1.0] * 3),
    "tf": ([127.5] * 3, [127.5] * 3),
    "torch": (np.multiply([0.485, 0.456, 0.406], 255), np.multiply([0.229, 0.224, 0.225], 255)),
}


def _paths(name: str, *more: str) -> list[str]:
    return [
        f"keras.applications.{home}.{name}"
        for home in ("vgg16", "vgg19", "resnet", "resnet50", "imagenet_utils", *more)
    ]


@export(*_paths("preprocess_input"))
def preprocess_input(x: Any, data_format: str | None = None, mode: str = "caffe") -> Any:
    """RGB values up to 255 as a network takes them. For "caffe" that is BGR, less the means of ImageNet."""
    last = (slice(None),) * 2 * (checked_format(data_format) == "channels_first")
    means, scales = (np.reshape(v, [3] + [1] * len(last)) for v in _MEANS_AND_SCALES[mode])
    if mode == "caffe":
        x = x[(..., slice(None, None, -1), *last)]
    if isinstance(x, Symbolic):
        x = x if x.dtype.is_floating else module("compat.v1").cast(x, backend.floatx())
        return (x - means.tolist()) / scales.tolist()
    # Keras changes an array of floats in place, and some programs count on that.
    x = x if x.dtype.kind == "f" else x.astype(backend.floatx())
    x -= means.astype(x.dtype)
    x /= scales.astype(x.dtype)
    return x


@export(*_paths("decode_predictions", "inception_v3", "mobilenet_v2"))
def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[str, str, Any]]]:
    """For each row of scores, the id, name and score of the best classes."""
    if (preds := np.asarray(preds)).shape[1:] != (1000,):
        raise ValueError(f"expected a batch of scores for 1000 classes, but got the shape {preds.shape}")
    path = get_file("imagenet_class_index.json", CLASSES_URL, cache_subdir="models", file_hash=CLASSES_HASH)
    classes = json.loads(Path(path).read_bytes())
    return [[(*classes[str(best)], row[best]) for best in row.argsort()[::-1][:top]] for row in preds]


@export("keras.applications.inception_v3.preprocess_input", "keras.applications.mobilenet_v2.preprocess_input")
def centered(x: Any, data_format: str | None = None) -> Any:
    """RGB values up to 255 as values between -1 and 1."""
    return preprocess_input(x, data_format, "tf")


def channel_axis() -> int:
    return 1 if backend.image_data_format() == "channels_first" else 3


class Architecture(NamedTuple):
    name: str
    side: int
    """Of the images that it was trained on."""
    body: Callable[[Any], Any]
    top: Callable[[Any, int], Any]
    stored: Callable[[bool], tuple[str, str | None]]
    """The URL, from `WEIGHTS_URL`, and the hash of the ImageNet weights, with the top or without."""


def pooled_top(pool: str | None, dense: str) -> Callable[[Any, int], Any]:
    layers = module("keras.layers")
    return lambda x, classes: layers.Dense(classes, "softmax", name=dense)(layers.GlobalAveragePooling2D(name=pool)(x))


def build(
    network: Architecture,
    include_top: bool,
    weights: Any,
    input_tensor: Any,
    input_shape: Any,
    pooling: Any,
    classes: int,
) -> Any:
    keras, layers = module("keras"), module("keras.layers")
    if weights not in (None, "imagenet") and not os.path.exists(weights):
        raise ValueError(f"weights must be None, 'imagenet' or the path of a file, not {weights!r}")
    if channel_axis() == 1 and include_top and weights == "imagenet" and network.name.startswith("vgg"):
        raise ValueError("the ImageNet weights of the top need the data format channels_last")
    side = network.side if include_top else None
    usual = (side, side, 3) if channel_axis() == 3 else (3, side, side)
    if weights == "imagenet" and include_top and (classes != 1000 or tuple(input_shape or usual) != usual):
        raise ValueError(f"the ImageNet weights of the top need 1000 classes and inputs of the shape {usual}")
    if not nodes.history_of(x := input_tensor):
        x = keras.Input(input_shape or usual, tensor=input_tensor)
    inputs, x = keras.utils.get_source_inputs(x), network.body(x)
    if include_top:
        x = network.top(x, classes)
    elif pooling in ("avg", "max"):
        x = (layers.GlobalAveragePooling2D if pooling == "avg" else layers.GlobalMaxPooling2D)()(x)
    model = keras.Model(inputs, x, name=network.name)
    if weights == "imagenet":
        url, digest = network.stored(bool(include_top))
        weights = get_file(url.rpartition("/")[2], urljoin(WEIGHTS_URL, url), cache_subdir="models", file_hash=digest)
    if weights is not None:
        model.load_weights(weights)
    return model


def released(folder: str, name: str, whole: str, topless: str) -> Callable[[bool], tuple[str, str]]:
    """Weights under Keras's usual file names, with these hashes."""
    start = f"{folder}/{name}_weights_tf_dim_ordering_tf_kernels"
    return lambda top: (start + ".h5", whole) if top else (start + "_notop.h5", topless)


def declare(title: str, network: Callable[[], Architecture], *homes: str) -> None:
    def make(
        include_top: bool = True,
        weights: Any = "imagenet",
        input_tensor: Any = None,
        input_shape: Any = None,
        pooling: str | None = None,
        classes: int = 1000,
    ) -> Any:
        return build(network(), include_top, weights, input_tensor, input_shape, pooling, classes)

    paths = [f"keras.applications.{title}", *(f"keras.applications.{home}.{title}" for home in homes)]
    named(make, f"The network {title}. Its ImageNet weights are downloaded to `~/.keras/models` once.", *paths)
