"""A graph's input pipelines are imported as ops that fail if they are run. The rest can do without them."""

import re
from typing import Any

from tensorboard.compat.proto import graph_pb2

from stillflow.core import dtypes

TOKEN = "dataset"
_PIPELINE_OP = re.compile(r"[A-Z]\w*Dataset(V\d)?|[A-Z]\w*Iterator(V2)?|Iterator\w*|DatasetTo\w+")
_FOREST_SAMPLE = "FertileStatsResourceHandleOp"
"""Only Python reads it, so it can be missing in the same way."""
_GIVE_ELEMENTS = ("IteratorGetNext", "IteratorGetNextSync", "DatasetToSingleElement", "ReduceDataset")
_GIVE_NOTHING = ("MakeIterator", "DeserializeIterator", "DatasetToTFRecord")


def with_stand_ins(graph_def: Any) -> Any:
    """Each of their ops as a `PyFunc`, whose outputs are the tensors of an element, or else one string."""
    kinds = {node.op for node in graph_def.node} - {function.signature.name for function in graph_def.library.function}
    if not (kinds := {kind for kind in kinds if _PIPELINE_OP.fullmatch(kind) or kind == _FOREST_SAMPLE}):
        return graph_def
    copy = graph_pb2.GraphDef()
    copy.CopyFrom(graph_def)
    for node, original in zip(copy.node, graph_def.node, strict=True):
        if node.op in kinds:
            node.ClearField("attr")
            node.op, node.attr["token"].s = "PyFunc", b"" if node.op == _FOREST_SAMPLE else TOKEN.encode()
            if original.op in _GIVE_ELEMENTS:
                for ours, theirs in ("Tout", "output_types"), ("_output_shapes", "output_shapes"):
                    if theirs in original.attr:
                        node.attr[ours].CopyFrom(original.attr[theirs])
            elif original.op not in _GIVE_NOTHING:
                node.attr["Tout"].list.type.append(int(dtypes.string))
    return copy
