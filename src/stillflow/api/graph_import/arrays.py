"""The ops on tensor arrays, of all three versions, and on their gradients."""

from typing import TYPE_CHECKING, Any

from stillflow.api import arrays, constants
from stillflow.api.graph_import.flows import WRITES, Flow
from stillflow.api.graph_import.nodes import Edge, Node
from stillflow.api.tensor_array import TensorArray, padded
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.tensor import Tensor
from stillflow.ops import lists
from stillflow.ops.common import axes_below

if TYPE_CHECKING:
    from stillflow.api.graph_import.builder import Builder


def bare(tensor: Tensor) -> Tensor:
    """Without the Identity ops that merely pass it on inside a branch or loop."""
    while (op := tensor.op).type in ("Identity", "IdentityN") and op.block and not op.control_inputs:
        if op.inputs[tensor.value_index].is_handle:
            break
        tensor = op.inputs[tensor.value_index]
    return tensor


def _counts_up_to(indices: Tensor) -> Tensor | None:
    """For `range(n)`, n."""
    op = bare(indices).op
    if op.type != "Range":
        return None
    start, step = (x.spec.value.tolist() if x.op.type == "Const" else None for x in op.inputs[::2])
    return op.inputs[1] if (start, step) == (0, 1) else None


class Arrays:
    def __init__(self, builder: "Builder") -> None:
        self.builder, self.flows = builder, builder.flows
        self._new: dict[Node, TensorArray] = {}
        self._fullest: dict[Node, Tensor] = {}
        """The latest value of each array where it was made. Its gradient has the same shape."""
        self._uses: dict[Node, set[str]] = {}
        for node, flow in self.flows.targets.items():
            if not flow.is_gradient:
                self._uses.setdefault(flow.array, set()).add(node.type.removeprefix("TensorArray"))

    def blank(self, flow: Flow) -> Tensor:
        """What stands for a flow that is only a constant: a new array, or no gradient."""
        if not flow.is_gradient:
            return self.builder.bring(self._new[flow.array].flow)
        zeros: Tensor = apply("_NoGradient", self.builder.bring(self._fullest[flow.array]))
        return zeros

    def note(self, node: Node) -> None:
        """Looks at a node that has been built."""
        places = self.builder.places.of
        flow = self.flows.of(Edge(node)) if node.type in WRITES or node.type in ("Exit", "Merge") else None
        if flow and not flow.is_gradient and places[node] is places[flow.array]:
            self._fullest[flow.array] = self.builder.values[Edge(node)]

    def size(self, array: Node) -> Tensor:
        """Of an array that does not grow. Its elements need not be there for that."""
        return self.builder.value(array.input(0))

    def create(self, node: Node) -> Tensor:
        uses, element = self._uses.get(node, set()), node.attr("element_shape")
        # Graphs before 1.5 do not say whether the elements are alike. They are if they come or go as one tensor.
        alike = node.attr("identical_element_shapes") or dims_.is_known(element) or bool(uses & {"Gather", "Pack"})
        alike = (alike or "Write" not in uses) and "Split" not in uses
        size, grows = self.builder.value(node.input(0)), bool(node.attr("dynamic_size"))
        array = TensorArray(node.attr("dtype"), size, grows, infer_shape=alike, element_shape=element)
        self._new[node], self._fullest[node] = array, array.flow
        return array.flow

    def use(self, node: Node) -> Any:
        flow, kind = self.flows.targets[node], node.type.removeprefix("TensorArray")
        new = self._new[flow.array]
        if kind == "Close":
            return new.close()
        if kind == "Size" and not new.dynamic_size:
            return self.size(flow.array)
        inputs = list(map(self.builder.value, node.inputs[1:-1]))
        if flow.is_gradient:
            model = new._with_components([self.builder.bring(self._fullest[flow.array])])
            if kind == "Size":
                return model.size()
            if node.type in WRITES:
                written = _gradient_of_read(model, kind, *inputs)
                earlier = self.flows.of(node.inputs[-1]) == flow
                return apply("AddN", self.builder.value(node.inputs[-1], flow), written) if earlier else written
            return self._gradient_of_write(model, self.builder.value(node.inputs[-1], flow), kind, *inputs)
        array = new._with_components([self.builder.value(node.inputs[-1], flow)])
        fills = kind == "Unpack" or (kind == "Scatter" and _counts_up_to(inputs[0]) is not None)
        if fills and bare(array.flow) is new.flow and not array._loose:
            return padded(array._admit(inputs[-1], stacked=True), self.size(flow.array))
        result = self._use(array, kind, *inputs)
        if kind in ("Gather", "Pack") and (element := node.attr("element_shape")) is not None:
            result.set_shape((None, *element))
        return result

    def _use(self, array: TensorArray, kind: str, *inputs: Tensor) -> Any:
        match kind, inputs:
            case "Size", ():
                return array.size()
            case "Read", (index,):
                return self._read(array, index)
            case "Write", (index, value):
                return array.write(index, value).flow
            case "Pack", ():
                return array.stack()
            case "Gather", (indices,):
                count = _counts_up_to(indices)
                if count is not None and bare(count).op.type == "_ListLength" and _measures(bare(count), array.flow):
                    return array.stack()
                return array.gather(indices) if array._loose else apply("GatherV2", array.stack(), indices, 0)
            case "Unpack", (value,):
                return array.unstack(value).flow
            case "Scatter", (indices, value):
                return array.scatter(indices, value).flow
            case "Concat", ():
                joined, lengths = apply("_ConcatList", array.flow, loose=array._loose)
                joined.set_shape(array._element[0] and (None, *array._element[0][1:]))
                return joined, apply("Cast", lengths, DstT=dtypes.int64)
            case "Split", (value, lengths):
                return array.split(value, lengths).flow
        raise ValueError(f"it has {len(inputs) + 2} inputs")

    def _read(self, array: TensorArray, index: Tensor) -> Any:
        """A loop that reads an unchanging array, at places that are known ahead, is given those rows as a sequence."""
        loop, index, elements = self.builder.current_loop(), bare(index), bare(array.flow)
        if not loop or array._loose or index not in loop.items or elements.op.block is loop.body:
            return array.read(index)
        with loop.outside(), loop.graph.scopes.override(control_inputs=()):
            rows = apply("GatherV2", apply("_StackList", elements, loose=False), loop.expose(index), 0)
        return array._shaped(loop.item(rows))

    def _gradient_of_write(self, model: TensorArray, gradient: Tensor, kind: str, *inputs: Tensor) -> Any:
        if model._loose:
            if kind == "Read":
                return apply("_ItemLike", gradient, *inputs, model.read(inputs[0]))
            if kind == "Concat":
                joined, lengths = self._use(model, kind)
                return apply("_JoinLike", gradient, joined, lengths, squeeze=False), lengths
            whole = model.stack()
            gradient = apply(
                "_JoinLike", gradient, whole, constants.ones(arrays.shape(whole)[:1], "int32"), squeeze=True
            )
            return apply("GatherV2", gradient, *inputs, 0) if inputs else gradient
        return self._use(model._with_components([gradient]), kind, *inputs)


def _measures(length: Tensor, elements: Tensor) -> bool:
    return bare(length.op.inputs[0]) is bare(elements)


def _gradient_of_read(model: TensorArray, kind: str, *inputs: Tensor) -> Any:
    """An array that holds just this gradient."""
    match kind, inputs:
        case "Write", (index, value):
            zeros = lists.empty(model.dtype) if model._loose else apply("_NoGradient", model.flow)
            return apply("_SetItem", zeros, index, value, loose=model._loose, grows=model._loose)
        case "Split", (value, lengths):
            if model._loose:
                return apply("_CutList", value, lengths, squeeze=False)
            return arrays.reshape(value, arrays.shape(model.flow))
        case ("Scatter", (_, _)) | ("Unpack", (_,)):
            indices = inputs[0] if kind == "Scatter" else axes_below(model.size())
            rows = apply("UnsortedSegmentSum", inputs[-1], indices, model.size())
            return lists.as_loose(rows) if model._loose else rows
    raise ValueError(f"it has {len(inputs) + 2} inputs")
