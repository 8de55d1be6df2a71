"""The protocol buffer messages that programs make themselves."""

import importlib

from stillflow.api.namespace import publish

_AT_THE_TOP = {
    "attr_value": "AttrValue NameAttrList",
    "config": "ConfigProto GPUOptions GraphOptions OptimizerOptions RunOptions RunMetadata",
    "event": "Event",
    "graph": "GraphDef",
    "meta_graph": "MetaGraphDef TensorInfo",
    "node_def": "NodeDef",
    "summary": "Summary HistogramProto",
}
_MODULES = {
    "framework": "attr_value function graph node_def tensor tensor_shape types variable versions",
    "protobuf": "config meta_graph rewriter_config saver",
}


def _contents(stem: str) -> dict[str, object]:
    module = importlib.import_module(f"tensorboard.compat.proto.{stem}_pb2")
    return {name: value for name, value in vars(module).items() if name[0].isupper()}


for _stem, _names in _AT_THE_TOP.items():
    for _name in _names.split():
        publish(_contents(_stem)[_name], _name, *[f"summary.{_name}"] * (_name in ("Summary", "Event")))
for _package, _stems in _MODULES.items():
    for _stem in _stems.split():
        for _name, _value in _contents(_stem).items():
            publish(_value, f"core.{_package}.{_stem}_pb2.{_name}")
