"""Where a functional model begins."""

from typing import Any

from stillflow.api import constants
from stillflow.api.keras import backend, nodes
from stillflow.api.keras.layer import Layer
from stillflow.api.namespace import export
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.errors import UnsupportedError
from stillflow.core.shapes import as_dims
from stillflow.core.tensor import Tensor


@export("keras.layers.InputLayer")
class InputLayer(Layer):
    """The layer behind an `Input`. It makes a placeholder, unless it is given a tensor."""

    def __init__(
        self,
        input_shape: Any = None,
        batch_size: int | None = None,
        dtype: Any = None,
        input_tensor: Any = None,
        sparse: bool = False,
        name: str | None = None,
        ragged: bool = False,
        **kwargs: Any,
    ) -> None:
        if sparse or ragged:
            raise UnsupportedError("stillflow has no sparse or ragged Input; a dense one takes SciPy's sparse matrices")
        if (shape := kwargs.pop("batch_input_shape", None)) is not None and input_shape is not None:
            raise ValueError("give the shape of an input with the batch or without it, not both")
        if input_shape is not None:
            shape = batch_size, *([input_shape] if isinstance(input_shape, int) else input_shape)
        if kwargs:
            raise ValueError(f"an input does not take the argument {next(iter(kwargs))!r}")
        if input_tensor is not None and (type(input_tensor) is EagerTensor or not isinstance(input_tensor, Tensor)):
            raise ValueError(f"an input can wrap only a tensor of a graph, not {input_tensor!r}")
        dtype = dtype or (backend.floatx() if input_tensor is None else input_tensor.dtype)
        super().__init__(name=name or f"input_{backend.get_uid('input')}", dtype=dtype)
        self.built, self.sparse, self.batch_size, self.supports_masking = True, sparse, batch_size, True
        self.is_placeholder = input_tensor is None
        if input_tensor is None:
            with nodes.symbolic_graph().as_default():
                input_tensor = constants.placeholder(self.dtype, as_dims(shape), self.name)
        self._batch_input_shape = input_tensor.spec.dims
        node = nodes.Node(self, [], [input_tensor])
        node.claim_outputs()
        node.input_tensors = [input_tensor]

    input = output = property(lambda self: self._inbound_nodes[0].results[0])

    def get_config(self) -> dict[str, Any]:
        return {"batch_input_shape": self._batch_input_shape, "dtype": self.dtype, "sparse": False, "name": self.name}


@export("keras.Input", "keras.layers.Input")
def Input(
    shape: Any = None,
    batch_size: int | None = None,
    name: str | None = None,
    dtype: Any = None,
    sparse: bool = False,
    tensor: Any = None,
    ragged: bool = False,
    **kwargs: Any,
) -> Any:
    """A symbolic tensor to call layers on. `shape` leaves out the batch, and `batch_shape` includes it."""
    if (whole := kwargs.pop("batch_shape", None)) is not None:
        kwargs["batch_input_shape"] = whole
    if shape is None and tensor is None and kwargs.get("batch_input_shape") is None:
        raise ValueError("an Input needs a shape, which leaves out the batch, or else a tensor")
    return InputLayer(shape, batch_size, dtype, tensor, sparse, name, ragged, **kwargs).output
