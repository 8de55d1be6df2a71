"""`keras.applications`: the VGG networks, and the conventions of ImageNet."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from stillflow.api.keras import backend, nodes, spatial
from stillflow.api.keras.utils_get_file import get_file
from stillflow.api.namespace import export, module, named
from stillflow.core.operand import Symbolic

WEIGHTS_URL = "https://github.com/fchollet/deep-learning-models/releases/download/v0.1/"
CLASSES_URL = "https://storage.googleapis.com/download.tensorflow.org/data/imagenet_class_index.json"
CLASSES_HASH = "c2c37ea517e94d9795004a39431a14cb"
HASHES = {
    ("vgg16", True): "64373286793e3c8b2b4e3219cbf3544b",
    ("vgg16", False): "6d6bbae143d832006294945121d1f1fc",
    ("vgg19", True): "cbe5617147190e668d6c5d5026f83318",
    ("vgg19", False): "253f8cb515780f3b799900260a226db6",
}
_MEANS_AND_SCALES = {
    "caffe": ([103.939, 116.779, 123.68], [1.0] * 3),
    "tf": ([127.5] * 3, [127.5] * 3),
    "torch": (np.multiply([0.485, 0.456, 0.406], 255), np.multiply([0.229, 0.224, 0.225], 255)),
}


def _paths(name: str) -> list[str]:
    return [f"keras.applications.{home}.{name}" for home in ("vgg16", "vgg19", "imagenet_utils")]


@export(*_paths("preprocess_input"))
def preprocess_input(x: Any, data_format: str | None = None, mode: str = "caffe") -> Any:
    """RGB values up to 255 as a network takes them. For "caffe" that is BGR, less the means of ImageNet."""
    last = (slice(None),) * 2 * (spatial.data_format(data_format) == "channels_first")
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


@export(*_paths("decode_predictions"))
def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[str, str, Any]]]:
    """For each row of scores, the id, name and score of the best classes."""
    if (preds := np.asarray(preds)).shape[1:] != (1000,):
        raise ValueError(f"expected a batch of scores for 1000 classes, but got the shape {preds.shape}")
    path = get_file("imagenet_class_index.json", CLASSES_URL, cache_subdir="models", file_hash=CLASSES_HASH)
    classes = json.loads(Path(path).read_bytes())
    return [[(*classes[str(best)], row[best]) for best in row.argsort()[::-1][:top]] for row in preds]


def _vgg(name: str, depths: list[int]) -> None:
    def build(
        include_top: bool = True,
        weights: Any = "imagenet",
        input_tensor: Any = None,
        input_shape: Any = None,
        pooling: str | None = None,
        classes: int = 1000,
    ) -> Any:
        keras, layers = module("keras"), module("keras.layers")
        if weights not in (None, "imagenet") and not os.path.exists(weights):
            raise ValueError(f"weights must be None, 'imagenet' or the path of a file, not {weights!r}")
        if backend.image_data_format() == "channels_first" and include_top and weights == "imagenet":
            raise ValueError("the ImageNet weights of the top need the data format channels_last")
        side = 224 if include_top else None
        usual = (side, side, 3) if backend.image_data_format() == "channels_last" else (3, side, side)
        if weights == "imagenet" and include_top and (classes != 1000 or tuple(input_shape or usual) != usual):
            raise ValueError(f"the ImageNet weights of the top need 1000 classes and inputs of the shape {usual}")
        if not nodes.history_of(x := input_tensor):
            x = keras.Input(input_shape or usual, tensor=input_tensor)
        inputs = keras.utils.get_source_inputs(x)
        for block, (depth, width) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True), 1):
            for number in range(1, depth + 1):
                x = layers.Conv2D(width, 3, padding="same", activation="relu", name=f"block{block}_conv{number}")(x)
            x = layers.MaxPooling2D(name=f"block{block}_pool")(x)
        if include_top:
            x = layers.Flatten(name="flatten")(x)
            for label in "fc1", "fc2":
                x = layers.Dense(4096, "relu", name=label)(x)
            x = layers.Dense(classes, "softmax", name="predictions")(x)
        elif pooling in ("avg", "max"):
            x = (layers.GlobalAveragePooling2D if pooling == "avg" else layers.GlobalMaxPooling2D)()(x)
        model = keras.Model(inputs, x, name=name)
        if weights == "imagenet":
            file = f"{name}_weights_tf_dim_ordering_tf_kernels{'' if include_top else '_notop'}.h5"
            weights = get_file(
                file, WEIGHTS_URL + file, cache_subdir="models", file_hash=HASHES[name, bool(include_top)]
            )
        if weights is not None:
            model.load_weights(weights)
        return model

    paths = f"keras.applications.{name.upper()}", f"keras.applications.{name}.{name.upper()}"
    named(build, f"The network {name.upper()}. Its ImageNet weights are downloaded to `~/.keras/models` once.", *paths)


_vgg("vgg16", [2, 2, 3, 3, 3])
_vgg("vgg19", [2, 2, 4, 4, 4])
