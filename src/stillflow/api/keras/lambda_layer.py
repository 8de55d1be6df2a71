"""The layer that applies a function of the program's own."""

import collections
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

from stillflow.api.keras import backend, serialization, stored_functions
from stillflow.api.keras.layer import BuiltIn, map_shapes
from stillflow.api.keras.weights import current
from stillflow.api.namespace import export
from stillflow.core import releases
from stillflow.core.shapes import TensorShape, as_dims


@export("keras.layers.Lambda")
class Lambda(BuiltIn):
    """Applies a function, with `arguments` as keywords. It is given `mask` and `training` if it has such parameters.

    From 1.14, the weights of layers that are first called in the function are this layer's.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.function, self._output_shape, self.mask, self.arguments = function, output_shape, mask, arguments or {}
        self.supports_masking = mask is not None
        self._wanted = {"mask", "training"}.intersection(inspect.signature(function).parameters)
        vars(self)["_made"] = collections.defaultdict(list)

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        offered = {"mask": mask, "training": training}
        options = {**self.arguments, **{name: offered[name] for name in self._wanted}}
        if backend.is_standalone() or not releases.LAMBDA_LAYERS_KEEP_VARIABLES:
            return self.function(inputs, **options)
        outer, current.keeper = current.keeper, functools.partial(self._kept, [])
        try:
            if backend.runs_at_once():
                return self.function(inputs, **options)
            with backend.new_variables() as variables:
                outputs = self.function(inputs, **options)
        finally:
            current.keeper = outer
        for variable in variables:
            self._adopt(variable, variable.trainable)
        return outputs

    def _kept(self, asked: list[Any], description: Any, make: Callable[[], Any]) -> Any:
        """A layer that the function makes anew in each call gets the weights of the one before."""
        known, place = self._made[description], asked.count(description)
        asked.append(description)
        if place == len(known):
            known.append(variable := make())
            self._adopt(variable, variable.trainable)
        return known[place]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    def _declares_shapes(self) -> bool:
        return self._output_shape is not None and backend.is_standalone()

    def compute_output_shape(self, input_shape: Any) -> Any:
        if self._output_shape is None:
            twin = copy.copy(self)  # Any weights of the trial are none of this layer's.
            vars(twin)["_made"] = collections.defaultdict(list)
            return BuiltIn.compute_output_shape(twin, input_shape)
        shapes = map_shapes(as_dims, input_shape)
        if callable(self._output_shape):
            return map_shapes(TensorShape, self._output_shape(shapes))
        batch = (shapes[0] if isinstance(shapes, list) else shapes)[:1]
        return map_shapes(TensorShape(batch).concatenate, self._output_shape)

    def get_config(self) -> dict[str, Any]:
        """The functions are in it as they are, and not as bytecode."""
        return super().get_config() | {"output_shape": self._output_shape}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        with serialization.custom_object_scope(custom_objects or {}):
            return cls(**stored_functions.revive(config))
