"""A SavedModel as a function."""

from collections.abc import Mapping
from typing import Any

from stillflow.api.namespace import export
from stillflow.api.saved_model import constants, loader
from stillflow.api.session import Session
from stillflow.core.graph import Graph


class Predictor:
    """Runs a signature, from a dictionary of its inputs to one of its outputs."""

    def __init__(self, session: Session, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        self.session, self.graph = session, session.graph
        self.feed_tensors, self.fetch_tensors = (
            {key: self.graph.get_tensor_by_name(name) for key, name in names.items()} for names in (inputs, outputs)
        )

    def __call__(self, input_dict: Mapping[str, Any]) -> Any:
        if unknown := input_dict.keys() - self.feed_tensors.keys():
            raise ValueError(f"the model has no inputs {sorted(unknown)}; its inputs are {sorted(self.feed_tensors)}")
        feeds = {self.feed_tensors[key]: value for key, value in input_dict.items() if value is not None}
        return self.session.run(self.fetch_tensors, feeds)


@export("contrib.predictor.from_saved_model")
def from_saved_model(
    export_dir: Any,
    signature_def_key: str | None = None,
    signature_def: Any = None,
    input_names: Mapping[str, str] | None = None,
    output_names: Mapping[str, str] | None = None,
    tags: str | None = None,
    graph: Graph | None = None,
    config: Any = None,
) -> Predictor:
    """A function for one signature, or for tensors by their names. `tags` are separated by commas."""
    if sum(map(bool, (signature_def_key, signature_def, input_names))) > 1 or bool(input_names) != bool(output_names):
        raise ValueError("give at most one of signature_def_key, signature_def, and input_names with output_names")
    session = Session(graph=graph or Graph(), config=config)
    signatures = loader.load(session, (tags or constants.SERVING).split(","), export_dir).signature_def
    if input_names and output_names:
        return Predictor(session, input_names, output_names)
    if signature_def is None and (key := signature_def_key or constants.DEFAULT_SIGNATURE) not in signatures:
        raise ValueError(f"the SavedModel has no signature {key!r}, only {sorted(signatures)}")
    signature = signature_def or signatures[key]
    inputs, outputs = ({key: info.name for key, info in side.items()} for side in (signature.inputs, signature.outputs))
    return Predictor(session, inputs, outputs)
