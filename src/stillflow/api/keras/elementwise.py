"""Layers that keep the shape of their input: activations, activity penalties and masking."""

from typing import Any

from stillflow.api import arrays, math, nn
from stillflow.api.arguments import as_list
from stillflow.api.keras import activations, regularizers
from stillflow.api.keras.layer import BuiltIn
from stillflow.api.namespace import export, module
from stillflow.core.apply import apply
from stillflow.core.shapes import TensorShape


class _KeepsMask(BuiltIn):
    _is_pure = True
    supports_masking = True


@export("keras.layers.Activation")
class Activation(_KeepsMask):
    """Applies an activation function."""

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Any) -> Any:
        return self.activation(inputs)


@export("keras.layers.ReLU")
class ReLU(BuiltIn):
    """x above the threshold, up to `max_value`, and negative_slope * (x - threshold) below it."""

    _is_pure = True

    def __init__(
        self, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if min(max_value or 0, negative_slope) < 0:
            raise ValueError(f"max_value and negative_slope cannot be negative, but are {max_value}, {negative_slope}")
        self._keep(locals())

    def call(self, inputs: Any) -> Any:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


@export("keras.layers.LeakyReLU")
class LeakyReLU(_KeepsMask):
    """x where it is positive, and alpha * x elsewhere."""

    def __init__(self, alpha: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = float(alpha)

    def call(self, inputs: Any) -> Any:
        return activations.relu(inputs, self.alpha)


@export("keras.layers.PReLU")
class PReLU(_KeepsMask):
    """A leaky ReLU with a trained slope for each element of an example, except along `shared_axes`."""

    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        shared_axes = None if shared_axes is None else as_list(shared_axes)
        self._keep(locals())

    def build(self, input_shape: Any) -> None:
        _, *shape = TensorShape(input_shape).as_list()
        for axis in self.shared_axes or ():
            shape[axis - 1] = 1
        self.alpha = self._weight("alpha", shape)
        self.built = True

    def call(self, inputs: Any) -> Any:
        return nn.relu(inputs) + -self.alpha * nn.relu(-inputs)


@export("keras.layers.ELU")
class ELU(_KeepsMask):
    """x where it is positive, and alpha * (e ** x - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = float(alpha)

    def call(self, inputs: Any) -> Any:
        return activations.elu(inputs, self.alpha)


@export("keras.layers.ThresholdedReLU")
class ThresholdedReLU(_KeepsMask):
    """x where it is above `theta`, and 0 elsewhere."""

    def __init__(self, theta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.theta = float(theta)

    def call(self, inputs: Any) -> Any:
        return inputs * math.cast(inputs > self.theta, inputs.dtype)


@export("keras.layers.Softmax")
class Softmax(_KeepsMask):
    """e ** x, scaled to sum to 1 along an axis."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Any) -> Any:
        return module("compat.v1.nn").softmax(inputs, self.axis)


@export("keras.layers.ActivityRegularization")
class ActivityRegularization(_KeepsMask):
    """Passes its input on, and adds a penalty for it to the losses."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(activity_regularizer=regularizers.L1L2(l1, l2), **kwargs)
        self.l1, self.l2 = l1, l2

    def call(self, inputs: Any) -> Any:
        return inputs


@export("keras.layers.Masking")
class Masking(_KeepsMask):
    """Masks and zeroes the steps whose features all equal `mask_value`."""

    _is_pure = False

    def __init__(self, mask_value: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return apply("Any", math.not_equal(inputs, self.mask_value), -1, keep_dims=False)

    def call(self, inputs: Any) -> Any:
        mask = self.compute_mask(inputs)
        outputs = inputs * math.cast(arrays.expand_dims(mask, -1), inputs.dtype)
        outputs._keras_mask = mask
        return outputs
