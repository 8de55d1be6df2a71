"""The VGG networks (Simonyan and Zisserman, 2015)."""

from typing import Any

from stillflow.api.keras import applications
from stillflow.api.namespace import module

layers = module("keras.layers")


def _top(x: Any, classes: int) -> Any:
    x = layers.Flatten(name="flatten")(x)
    for label in "fc1", "fc2":
        x = layers.Dense(4096, "relu", name=label)(x)
    return layers.Dense(classes, "softmax", name="predictions")(x)


def _vgg(name: str, depths: list[int], *hashes: str) -> None:
    def body(x: Any) -> Any:
        for block, (depth, width) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True), 1):
            for number in range(1, depth + 1):
                x = layers.Conv2D(width, 3, padding="same", activation="relu", name=f"block{block}_conv{number}")(x)
            x = layers.MaxPooling2D(name=f"block{block}_pool")(x)
        return x

    stored = applications.released("v0.1", name, *hashes)
    applications.declare(name.upper(), lambda: applications.Architecture(name, 224, body, _top, stored), name)


_vgg("vgg16", [2, 2, 3, 3, 3], "64373286793e3c8b2b4e3219cbf3544b", "6d6bbae143d832006294945121d1f1fc")
_vgg("vgg19", [2, 2, 4, 4, 4], "cbe5617147190e668d6c5d5026f83318", "253f8cb515780f3b799900260a226db6")
