"""Inception V3 (Szegedy et al., 2015)."""

from typing import Any

from stillflow.api.keras import applications
from stillflow.api.namespace import module

layers = module("keras.layers")


def _path(x: Any, steps: str) -> Any:
    """A step is a pooling, or "filters:rows,columns". After it, "v" means no padding and "s" a stride of 2 too."""
    for step in steps.split():
        if step in ("max", "mean"):
            x = (layers.MaxPooling2D(3, 2) if step == "max" else layers.AveragePooling2D(3, 1, "same"))(x)
            continue
        filters, _, sides = step.rstrip("vs").partition(":")
        window = [int(side) for side in (sides or "1,1").split(",")]
        options = {"strides": 2 if "s" in step else 1, "padding": "valid" if step[-1] in "vs" else "same"}
        x = layers.Conv2D(int(filters), window, use_bias=False, **options)(x)
        x = layers.Activation("relu")(layers.BatchNormalization(applications.channel_axis(), scale=False)(x))
    return x


def _joined(parts: list[Any], name: str | None = None) -> Any:
    return layers.concatenate(parts, applications.channel_axis(), name=name)


def _body(x: Any) -> Any:
    x = _path(x, "32:3,3s 32:3,3v 64:3,3 max 80v 192:3,3v max")
    blocks = [f"64 | 48 64:5,5 | 64 96:3,3 96:3,3 | mean {n}" for n in (32, 64, 64)]
    blocks.append("384:3,3s | 64 96:3,3 96:3,3s | max")
    blocks += [
        f"192 | {n} {n}:1,7 192:7,1 | {n} {n}:7,1 {n}:1,7 {n}:7,1 192:1,7 | mean 192" for n in (128, 160, 160, 192)
    ]
    blocks.append("192 320:3,3s | 192 192:1,7 192:7,1 192:3,3s | max")
    for number, block in enumerate(blocks):
        x = _joined([_path(x, steps) for steps in block.split("|")], f"mixed{number}")
    for number in range(2):
        parts = [_path(x, "320")]
        for steps, name in ("384", f"mixed9_{number}"), ("448 384:3,3", None):
            stem = _path(x, steps)
            parts.append(_joined([_path(stem, "384:1,3"), _path(stem, "384:3,1")], name))
        x = _joined([*parts, _path(x, "mean 192")], f"mixed{9 + number}")
    return x


_STORED = applications.released(
    "v0.5",
    "inception_v3",
    "9a0d58056eeedaa3f26cb7ebd46da564",
    "bcbd6486424b2319ff4ef7d526e38f63",
)
_NETWORK = applications.Architecture(
    "inception_v3", 299, _body, applications.pooled_top("avg_pool", "predictions"), _STORED
)
applications.declare("InceptionV3", lambda: _NETWORK, "inception_v3")
