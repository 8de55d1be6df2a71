"""What exported graphs use for tensor arrays: the `TensorList` ops.

Each list is a loose one, unless `declare_alike` has marked its nodes.
"""

from collections import Counter
from typing import Any

from tensorboard.compat.proto.types_pb2 import DT_VARIANT

from stillflow.api import constants
from stillflow.api.graph_import.converters import CONVERTERS, Converter, checked
from stillflow.api.graph_import.library import Library
from stillflow.api.graph_import.nodes import Node
from stillflow.core import dtypes
from stillflow.core.tensor import Tensor
from stillflow.ops import lists

_ALIKE = "_elements_are_alike"
_PLAIN_USES = {"Reserve", "FromTensor", "GetItem", "SetItem", "Stack", "Length"}


class _ForLists(Converter):
    """Its function's `**types` are the node's type attributes, with None for that of a list."""

    def read(self, node: Node) -> dict[str, Any]:
        names = [name for name, attr in node.message.attr.items() if attr.type]
        types = {name: None if node.message.attr[name].type == DT_VARIANT else node.attr(name) for name in names}
        return types | {"loose": False} if _ALIKE in node.message.attr else types


def declare_alike(graph_def: Any) -> None:
    """Marks each list as having elements of one shape, if all that are written are stacked and none is resized."""
    nodes = [node for _, node in Library(graph_def).messages() if node.op.startswith("TensorList")]
    uses = Counter(node.op.removeprefix("TensorList") for node in nodes)
    if uses.keys() <= _PLAIN_USES and uses["Stack"] >= uses["SetItem"]:
        for node in nodes:
            node.attr[_ALIKE].b = True


def _rule(op_type: str, build: Any, composed: bool = True) -> None:
    CONVERTERS[op_type] = _ForLists(build, ["element_dtype"], composed)


def is_list(op_type: str, dtype: int) -> bool:
    """Whether it is the type of a list, on an op that can take one."""
    return dtype == DT_VARIANT and (op_type in ("AddN", "StopGradient") or isinstance(CONVERTERS[op_type], _ForLists))


def _reserve(shape: Tensor, size: Tensor, loose: bool = True, **types: Any) -> Any:
    if (dtype := types.get("element_dtype") or types.get("_innermost_dtype")) is None:
        raise ValueError("it does not say what its lists hold")
    if shape.spec.rank == 1 and shape.spec.value is not None and shape.spec.value.min(initial=0) >= 0:
        return _from_tensor(constants.zeros([size, *shape.spec.value.tolist()], dtype), shape, loose)
    return checked("_NewList", size, dtype=dtype, loose=loose)


def _from_tensor(x: Tensor, shape: Tensor, loose: bool = True, **_: Any) -> Any:
    return lists.as_loose(x) if loose else checked("_AsList", x)


def _get_item(items: Tensor, index: Tensor, shape: Tensor, loose: bool = True, **_: Any) -> Any:
    """With a whole shape, an element that was never written is zero."""
    if not loose or shape.spec.rank == 0 or (shape.spec.value is not None and shape.spec.value.min(initial=0) < 0):
        return checked("_Item", items, index, loose=loose)
    return checked("_ItemLike", items, index, constants.zeros(shape, items.spec.dtype))


def _concat(items: Tensor, shape: Tensor, leading: Tensor, **_: Any) -> Any:
    joined, lengths = checked("_ConcatList", items, loose=True)
    return joined, checked("Cast", lengths, DstT=dtypes.int64)


def _zeros_like(x: Tensor, *, name: str, **types: Any) -> Any:
    return checked("ZerosLike" if types.get("T", True) else "_ZeroList", x, name=name)


_rule("TensorListReserve", _reserve)
_rule("TensorListGetItem", _get_item)
_rule("TensorListSetItem", lambda *inputs, loose=True, **_: checked("_SetItem", *inputs, loose=loose, grows=False))
_rule("TensorListLength", lambda items: checked("_ListLength", items))
_rule("TensorListResize", lambda items, size: checked("_ResizeList", items, size))
_rule("TensorListStack", lambda items, shape, loose=True, **_: checked("_StackList", items, loose=loose))
_rule("TensorListFromTensor", _from_tensor)
_rule("TensorListSplit", lambda x, shape, lengths, **_: checked("_CutList", x, lengths, squeeze=False))
_rule("TensorListConcatV2", _concat)
_rule("ZerosLike", _zeros_like, composed=False)
