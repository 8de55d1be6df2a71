"""ResNet-50 (He et al., 2015). Its layers were renamed in 1.15, and its weights put in another file."""

import functools
from typing import Any

from stillflow.api.keras import applications, backend
from stillflow.api.namespace import module
from stillflow.core import releases

layers = module("keras.layers")
_FIRST = applications.released(
    "v0.2",
    "resnet50",
    "a7b3fe01876f51b976af0dea6bc144eb",
    "a268eb855778b3df3c7506639542a6af",
)
_LATER = applications.released(
    "https://github.com/keras-team/keras-applications/releases/download/resnet",
    "resnet50",
    "2cb95161c43110f7111970584f804107",
    "4d473c1dd8becc155b73f8504c6f6626",
)


def _body(is_first: bool, x: Any) -> Any:
    def convolved(x: Any, first: tuple[str, str], later: str, *sizes: int, padding: str = "valid") -> Any:
        names = first if is_first else (f"{later}_conv", f"{later}_bn")
        start = "he_normal" if is_first else "glorot_uniform"
        x = layers.Conv2D(
            sizes[0], sizes[1], strides=sizes[2], padding=padding, kernel_initializer=start, name=names[0]
        )(x)
        return layers.BatchNormalization(
            applications.channel_axis(), epsilon=1e-3 if is_first else 1.001e-5, name=names[1]
        )(x)

    def relu(x: Any, later: str) -> Any:
        return layers.Activation("relu", name=None if is_first else later)(x)

    def unit(x: Any, stage: int, number: int) -> Any:
        width, stride = 16 << stage, 2 if stage > 2 and not number else 1
        later = f"conv{stage}_block{number + 1}"

        def part(y: Any, branch: str, place: int, *sizes: int, **options: str) -> Any:
            first = f"{stage}{'abcdef'[number]}_branch{branch}"
            return convolved(y, (f"res{first}", f"bn{first}"), f"{later}_{place}", *sizes, **options)

        y = relu(part(x, "2a", 1, width, 1, stride), f"{later}_1_relu")
        y = relu(part(y, "2b", 2, width, 3, 1, padding="same"), f"{later}_2_relu")
        both = [part(y, "2c", 3, 4 * width, 1, 1), x if number else part(x, "1", 0, 4 * width, 1, stride)]
        return relu(layers.add(both) if is_first else layers.add(both[::-1], name=f"{later}_add"), f"{later}_out")

    x = relu(
        convolved(layers.ZeroPadding2D(3, name="conv1_pad")(x), ("conv1", "bn_conv1"), "conv1", 64, 7, 2), "conv1_relu"
    )
    x = layers.MaxPooling2D(3, 2, name=None if is_first else "pool1_pool")(layers.ZeroPadding2D(1, name="pool1_pad")(x))
    for stage, count in enumerate((3, 4, 6, 3), 2):
        for number in range(count):
            x = unit(x, stage, number)
    return x


def _network() -> applications.Architecture:
    is_first = backend.is_standalone() or bool(releases.RESNET_HAS_ITS_FIRST_NAMES)
    top = applications.pooled_top("avg_pool", "fc1000" if is_first else "probs")
    return applications.Architecture(
        "resnet50", 224, functools.partial(_body, is_first), top, _FIRST if is_first else _LATER
    )


applications.declare("ResNet50", _network, "resnet50", "resnet")
