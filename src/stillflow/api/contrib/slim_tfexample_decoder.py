"""`slim.tfexample_decoder`: from the features of an Example to the items that a model wants."""

from collections.abc import Callable, Mapping
from typing import Any

from stillflow.api import arrays, control_flow, functional, math, namespace
from stillflow.api.arguments import as_list
from stillflow.api.namespace import export
from stillflow.api.sparse.conversion import to_dense
from stillflow.core import dtypes
from stillflow.core.sparse_tensor import SparseTensor

_tf = namespace.module("compat.v1")
Features = Mapping[str, Any]


def _dense(x: Any, default: Any = 0) -> Any:
    return to_dense(x, default) if isinstance(x, SparseTensor) else x


def _values(x: Any) -> Any:
    return x.values if isinstance(x, SparseTensor) else x


@export("contrib.slim.data_decoder.DataDecoder")
class DataDecoder:
    """Subclasses define `decode(data, items)` and `list_items()`."""


@export("contrib.slim.tfexample_decoder.ItemHandler")
class ItemHandler:
    """Makes one item from the features that have these keys."""

    def __init__(self, keys: Any) -> None:
        self._keys = self.keys = as_list(keys)

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        """The item."""
        raise NotImplementedError(f"{type(self).__name__} does not define tensors_to_item")


@export("contrib.slim.tfexample_decoder.ItemHandlerCallback")
class ItemHandlerCallback(ItemHandler):
    """What a function makes of the features."""

    def __init__(self, keys: Any, func: Callable[[Features], Any]) -> None:
        super().__init__(keys)
        self._func = func

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        return self._func(keys_to_tensors)


@export("contrib.slim.tfexample_decoder.BoundingBox")
class BoundingBox(ItemHandler):
    """A row for each box, from a feature for each of the four sides."""

    def __init__(self, keys: Any = None, prefix: str = "") -> None:
        super().__init__([prefix + key for key in (("ymin", "xmin", "ymax", "xmax") if keys is None else keys)])
        if len(self.keys) != 4:
            raise ValueError(f"a box needs four keys, not {keys}")

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        return arrays.stack([_values(keys_to_tensors[key]) for key in self.keys], 1)


@export("contrib.slim.tfexample_decoder.Tensor")
class Tensor(ItemHandler):
    """One feature as a dense tensor, in a shape that is given or that other features hold."""

    def __init__(self, tensor_key: str, shape_keys: Any = None, shape: Any = None, default_value: Any = 0) -> None:
        if shape_keys and shape is not None:
            raise ValueError("give shape_keys or shape, not both")
        super().__init__([tensor_key, *as_list(shape_keys or [])])
        self._shape, self._default_value = shape, default_value

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        x, *sizes = (keys_to_tensors[key] for key in self.keys)
        shape = arrays.reshape(arrays.stack(list(map(_dense, sizes))), [-1]) if sizes else self._shape
        x = _dense(x, self._default_value)
        return x if shape is None else arrays.reshape(x, shape)


@export("contrib.slim.tfexample_decoder.LookupTensor")
class LookupTensor(Tensor):
    """A `Tensor`, looked up in a table."""

    def __init__(
        self, tensor_key: str, table: Any, shape_keys: Any = None, shape: Any = None, default_value: Any = ""
    ) -> None:
        super().__init__(tensor_key, shape_keys, shape, default_value)
        self._table = table

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        return self._table.lookup(super().tensors_to_item(keys_to_tensors))


@export("contrib.slim.tfexample_decoder.BackupHandler")
class BackupHandler(ItemHandler):
    """One handler's item or, if that is empty, another's."""

    def __init__(self, handler: ItemHandler, backup: ItemHandler) -> None:
        super().__init__([*handler.keys, *backup.keys])
        self._handler, self._backup = handler, backup

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        item = self._handler.tensors_to_item(keys_to_tensors)
        is_empty = math.equal(arrays.size(item), 0)
        return control_flow.cond(is_empty, lambda: self._backup.tensors_to_item(keys_to_tensors), lambda: item)


@export("contrib.slim.tfexample_decoder.Image")
class Image(ItemHandler):
    """An encoded image. If the format is "raw" it is plain numbers, which need a shape."""

    def __init__(
        self,
        image_key: str | None = None,
        format_key: str | None = None,
        shape: Any = None,
        channels: int = 3,
        dtype: Any = dtypes.uint8,
        repeated: bool = False,
        dct_method: str = "",
    ) -> None:
        super().__init__([image_key or "image/encoded", format_key or "image/format"])
        self._shape, self._channels, self._dtype = shape, channels, dtype
        self._repeated, self._dct_method = repeated, dct_method

    def tensors_to_item(self, keys_to_tensors: Features) -> Any:
        data, kind = (keys_to_tensors[key] for key in self.keys)
        if self._repeated:
            return functional.map_fn(lambda one: self._decode(one, kind), data, self._dtype)
        return self._decode(data, kind)

    def _decode(self, data: Any, kind: Any) -> Any:
        def encoded() -> Any:
            # Like the other decoders, this one takes whichever format it finds.
            pixels = math.cast(_tf.image.decode_jpeg(data, self._channels, dct_method=self._dct_method), self._dtype)
            return pixels if self._shape is None else arrays.reshape(pixels, self._shape)

        if self._shape is None:
            return encoded()
        is_raw = math.equal(kind, "raw") | math.equal(kind, "RAW")
        return control_flow.cond(
            is_raw, lambda: arrays.reshape(_tf.decode_raw(data, self._dtype), self._shape), encoded
        )


@export("contrib.slim.tfexample_decoder.TFExampleDecoder")
class TFExampleDecoder(DataDecoder):
    """Parses an Example, and has a handler make each item."""

    def __init__(self, keys_to_features: Features, items_to_handlers: Mapping[str, ItemHandler]) -> None:
        self._keys_to_features, self._items_to_handlers = keys_to_features, items_to_handlers

    def list_items(self) -> list[str]:
        return list(self._items_to_handlers)

    def decode(self, serialized_example: Any, items: Any = None) -> list[Any]:
        """These items, or all."""
        features = _tf.parse_single_example(serialized_example, self._keys_to_features)
        handlers = [self._items_to_handlers[item] for item in items or self._items_to_handlers]
        return [handler.tensors_to_item({key: features[key] for key in handler.keys}) for handler in handlers]
