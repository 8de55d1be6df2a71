"""Graphs as `GraphDef` messages that TensorFlow runs."""

import weakref
from collections.abc import Sequence
from typing import Any

from stillflow.core.graph import Graph
from stillflow.core.tensor import Operation
from stillflow.formats.writing.graphs import Writer, implied_attrs
from stillflow.formats.writing.nodes import Scope, Sheet, Wire
from stillflow.formats.writing.order import place

_MAX_KEPT_BYTES = 1 << 26
"""Constants beyond this are not worth holding twice."""

_kept: weakref.WeakKeyDictionary[Graph, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def graph_def(ops: Sequence[Operation], add_shapes: bool) -> Any:
    """The nodes for the latest ops of a graph, or for all of them."""
    if not ops:
        return Sheet(()).message
    graph, start = ops[0].graph, ops[0].index
    ops = graph.get_operations()
    state = start, [(op.device, len(op.control_inputs), op.block is None) for op in ops]
    shapes = add_shapes and [tensor.spec.dims for op in ops for tensor in op.outputs]
    known, message = _kept.get(graph, (None, None))
    if known != (state, shapes):
        message = _write(ops, start, add_shapes)
        if sum(_stored_bytes(op.attrs["value"]) for op in ops if op.type == "Const") > _MAX_KEPT_BYTES:
            return message
        _kept[graph] = (state, shapes), message
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _stored_bytes(array: Any) -> int:
    return array.nbytes if any(array.strides) else 0


def _write(ops: Sequence[Operation], start: int, add_shapes: bool) -> Any:
    writer = Writer(ops, add_shapes)
    for op in sorted(ops, key=place):
        writer.write(op)
        if op.index < start:
            del writer.sheet.message.node[:]
    return writer.sheet.message


def node_def(op: Operation) -> Any:
    """One op as it stands in its graph, whether or not TensorFlow has it."""
    scope = Scope(sheet := Sheet(()))
    sheet.prefix, sheet.device = op.name, op.device
    inputs = [Wire(x.op.name, x.value_index, int(x.dtype), scope) for x in op.inputs]
    after = [Wire(control.name, 0, 0, scope) for control in op.control_inputs]
    scope.nodes(op.type, inputs, {**implied_attrs(op), **op.attrs}, op.name, after, [int(x.dtype) for x in op.outputs])
    node = sheet.message.node[-1]
    node.input[: len(inputs)] = [wire.name for wire in inputs]
    return node
