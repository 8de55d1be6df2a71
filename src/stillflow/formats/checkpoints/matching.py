"""Matching what a program wants with what a checkpoint holds, before anything is read."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorboard.compat.proto import trackable_object_graph_pb2

from stillflow.core import dims as dims_
from stillflow.core import dtypes, errors
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.formats.checkpoints.reader import Reader, parsing
from stillflow.formats.checkpoints.reading import type_name
from stillflow.formats.checkpoints.slices import Slice

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

# The parts of recurrent cells' names in any release, without case or underscores, and one spelling for each.
_SPELLINGS = {
    **dict.fromkeys(["matrix", "weights", "w0", "w"], "kernel"),
    **dict.fromkeys(["biases", "b"], "bias"),
    **{f"wc{gate}": f"w{gate}diag" for gate in "ifo"},
    "wp0": "projectionkernel",
    "linear": "",
    "birnn": "bidirectionalrnn",
    "birnnfw": "bidirectionalrnnfw",
    "birnnbw": "bidirectionalrnnbw",
    "stackrnn": "stackbidirectionalrnn",
    "lstmblockcell": "lstmcell",
}
# TensorFlow has `SCOPE//weight`, and users hold checkpoints of ours with `SCOPE/column/weight`. A slot's name has a
# piece of its variable's name in the middle, which differs too.
_UNNAMED_COLUMN = re.compile(r"(.*?)/(?:column)?/(weights?)(?:(?:/.*)?/([^/]+))?")


class Wanted(NamedTuple):
    """A value that a program needs."""

    name: str
    dtype: DType
    dims: Dims
    part: Slice | None = None
    reshapes: bool = False
    """Any stored shape with as many elements will do."""


def object_graph(reader: Reader) -> Any:
    """The nodes of an object-based checkpoint, whose references have been checked. None for any other."""
    if (stored := reader.stored.get(OBJECT_GRAPH_KEY)) is None:
        return None
    with parsing(reader.path):
        if stored[:2] != (dtypes.string.as_datatype_enum, ()):
            raise ValueError("its object graph is not a string")
        nodes = trackable_object_graph_pb2.TrackableObjectGraph.FromString(reader.read(OBJECT_GRAPH_KEY).item()).nodes
        numbers = [0, *(child.node_id for node in nodes for child in node.children)]
        for slot in (slot for node in nodes for slot in node.slot_variables):
            numbers += slot.original_variable_node_id, slot.slot_variable_node_id
        if not all(0 <= number < len(nodes) for number in numbers):
            raise ValueError("its object graph refers to objects that it lacks")
    return nodes


def _in_any_release(name: str) -> str | None:
    """What stays the same in the name of a recurrent cell's variable, or an unnamed column's. None for other names."""
    if weights := _UNNAMED_COLUMN.fullmatch(name):
        return "//".join(weights.groups(""))
    parts = [re.sub(r"^layer(?=\d+$)", "cell", part) for part in name.lower().replace("_", "").split("/")]
    is_recurrent = any(re.search(r"(cell|wrapper)\d*$", part) for part in parts[:-1])
    return "".join(_SPELLINGS.get(part, part) for part in parts) if is_recurrent else None


def keys_for(reader: Reader, names: Sequence[str]) -> list[str]:
    """The key of each name: itself, or else the only one that stands for it in another release or an object graph."""
    if not (missing := [name for name in dict.fromkeys(names) if name not in reader.stored]):
        return list(names)
    others, lacking = defaultdict(list), defaultdict(list)
    for key in reader.stored.keys() - set(names):
        others[_in_any_release(key)].append(key)
    for name in missing:
        lacking[_in_any_release(name)].append(name)
    found = {
        name: others[common][0]
        for common, (name, *rivals) in lacking.items()
        if common and not rivals and len(others[common]) == 1
    }
    if found:
        pairs = ", ".join(f"{key} as {name}" for name, key in found.items())
        print(f"stillflow: {reader.path} has another release's names, so restoring {pairs}", file=sys.stderr)
    by_variable = defaultdict(list)
    for attribute in (attribute for node in object_graph(reader) or () for attribute in node.attributes):
        by_variable[attribute.full_name].append(attribute.checkpoint_key)
    found |= {name: by_variable[name][0] for name in missing if len(by_variable[name]) == 1}
    return [found.get(name, name) for name in names]


def match(reader: Reader, wanted: Sequence[Wanted], shape_error: type[ValueError] | None = None) -> list[str]:
    """The key for each wanted value. Raises one error that lists every mismatch."""
    keys = keys_for(reader, [one.name for one in wanted])
    missing, types, shapes = [], [], []
    for key, one in zip(keys, wanted, strict=True):
        if (stored := reader.stored.get(key)) is None:
            missing.append(f"Key {key} not found in checkpoint")
            continue
        if stored.type_number != one.dtype.as_datatype_enum:
            types.append(f"{key} is {type_name(stored.type_number)} there, and {one.dtype.name} here")
        shape = one.part.shape if one.part else stored.shape
        if one.part and one.part.whole != stored.shape:
            shapes.append(f"{key} has the shape {list(stored.shape)} there, and {list(one.part.whole)} here")
        elif math.prod(shape) != dims_.size(one.dims) if one.reshapes else not dims_.fits(one.dims, shape):
            shapes.append(f"{key} has the shape {dims_.show(shape)} there, and {dims_.show(one.dims)} here")
    if faults := list(dict.fromkeys(missing + types + shapes)):
        message = "\n  ".join([f"nothing was restored, because {reader.path} does not match the variables:", *faults])
        if shape_error and not missing and not types:
            raise shape_error(message)
        raise (errors.NotFoundError if missing else errors.InvalidArgumentError)(None, None, message)
    return keys
