"""Prints `formats/writing/signatures.txt`: `python list_ops.py`, with TensorFlow 1.15."""

import importlib
import json
import re

from tensorflow.python.framework import op_def_registry

OUT_OF_REACH = re.compile(
    r"^_|Dataset|Iterator|TPU|Quantiz|Boosted|Xla|Cudnn|Collective|Nccl|TensorForest|Accumulator|Stage|Barrier"
    r"|feed|Debug|Sdca|^(Ordered)?Map[A-Z]|^Batch(Matrix|I?FFT|Chol|Self|Svd|Norm)|Ragged|Unicode|Stateful|Optional"
    r"|Reader.*State"
)
WANTED_ANYWAY = re.compile(
    r"SparseFeatureCross|ImageProjective|Iterator(V2|GetNext|ToStringHandle|FromStringHandleV2)$"
)


def argument(arg):
    kind = arg.type_attr or ("*" + arg.type_list_attr if arg.type_list_attr else str(arg.type))
    return "&" * arg.is_ref + (arg.number_attr + "*" if arg.number_attr else "") + kind


def attribute(attr):
    field = attr.default_value.WhichOneof("value")
    if field == "list" and attr.type == "list(int)":
        default = list(attr.default_value.list.i)
    elif field in ("b", "i", "f", "s", "type"):
        default = getattr(attr.default_value, field)
    else:
        return attr.name + ":" + attr.type
    text = json.dumps(default.decode() if field == "s" else default, separators=(",", ":"))
    return attr.name + ":" + attr.type + "=" + text.replace(" ", r"\u0020")


core = set(op_def_registry.get_registered_ops())
importlib.import_module("tensorflow.contrib.layers")
importlib.import_module("tensorflow.contrib.image")
for name, op in sorted(op_def_registry.get_registered_ops().items()):
    if (name in core and not OUT_OF_REACH.search(name)) or WANTED_ANYWAY.match(name):
        parts = map(argument, op.input_arg), map(argument, op.output_arg), map(attribute, op.attr)
        names = " ".join(arg.name for arg in op.output_arg)
        print(" | ".join([name] + [" ".join(part) for part in parts] + [names] * (names != "output")).rstrip())
