"""Exporting an estimator's model for serving: the inputs that it receives, and its folder."""

import collections
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from stillflow.api import framework, tf_logging
from stillflow.api.constants import placeholder
from stillflow.api.estimator.export_outputs import named_tensors
from stillflow.api.estimator.spec import EstimatorSpec
from stillflow.api.framework import GraphKeys
from stillflow.api.io_parse_example import parse_example
from stillflow.api.namespace import export
from stillflow.api.saved_model.builder import SavedModelBuilder
from stillflow.api.saved_model.constants import SERVING
from stillflow.api.session import Session
from stillflow.api.train.saver import Saver
from stillflow.api.variables import global_variables_initializer, local_variables_initializer
from stillflow.core import dtypes
from stillflow.core.errors import NotFoundError
from stillflow.formats import files
from stillflow.formats.os_errors import reporting

_Fields = collections.namedtuple("_Fields", "features receiver_tensors receiver_tensors_alternatives")


def _received(tensors: Any, alternatives: Any) -> tuple[Any, Any]:
    if not isinstance(alternatives, Mapping | None):
        raise ValueError(f"receiver_tensors_alternatives must be a dictionary, not {alternatives!r}")
    others = alternatives and {name: named_tensors(one, "input", "receiver") for name, one in alternatives.items()}
    return named_tensors(tensors, "input", "receiver"), others


@export("estimator.export.ServingInputReceiver")
class ServingInputReceiver(_Fields):
    """The tensors that a server feeds, and the dictionary of features that the model gets from them."""

    def __new__(cls, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None) -> Self:
        features = named_tensors(features, "feature", "feature")
        return super().__new__(cls, features, *_received(receiver_tensors, receiver_tensors_alternatives))


@export("estimator.export.TensorServingInputReceiver")
class TensorServingInputReceiver(_Fields):
    """`ServingInputReceiver` for a model whose features are one tensor."""

    def __new__(cls, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None) -> Self:
        named_tensors({"features": features}, "", "argument")
        return super().__new__(cls, features, *_received(receiver_tensors, receiver_tensors_alternatives))


@export("estimator.export.build_parsing_serving_input_receiver_fn")
def build_parsing_serving_input_receiver_fn(
    feature_spec: Any, default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """For a server that is sent serialized examples."""

    def receive() -> ServingInputReceiver:
        serialized = placeholder(dtypes.string, [default_batch_size], "input_example_tensor")
        return ServingInputReceiver(parse_example(serialized, feature_spec), {"examples": serialized})

    return receive


@export("estimator.export.build_raw_serving_input_receiver_fn")
def build_raw_serving_input_receiver_fn(
    features: Mapping[str, Any], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """For a server that is sent tensors like these, in batches of any size."""

    def like(tensor: Any) -> Any:
        name = tensor.op.name if hasattr(tensor, "op") else None
        return placeholder(tensor.dtype, [default_batch_size, *tensor.shape.as_list()[1:]], name)

    def receive() -> ServingInputReceiver:
        fed = {key: like(tensor) for key, tensor in features.items()}
        return ServingInputReceiver(fed, fed)

    return receive


def _signatures(receiver: Any, outputs: Any) -> dict[str, Any]:
    """Each output with each set of inputs that suits it."""
    if not outputs:
        raise ValueError("the model has no export_outputs")
    alternatives = {f"{name}:": tensors for name, tensors in (receiver.receiver_tensors_alternatives or {}).items()}
    found, reasons = {}, []
    for prefix, tensors in {"": receiver.receiver_tensors, **alternatives}.items():
        for key, output in outputs.items():
            try:
                found[f"{prefix}{key}"] = output.as_signature_def(tensors)
            except ValueError as error:
                reasons.append(f"{prefix}{key}: {error}")
    if not found:
        raise ValueError(f"no output suits the inputs ({'; '.join(reasons)})")
    if reasons:
        tf_logging.info("Signatures left out of the export: %s", "; ".join(reasons))
    return found


def write_saved_model(
    base: Any,
    receiver: Any,
    spec: EstimatorSpec,
    checkpoint: Any,
    config: Any,
    assets_extra: Mapping[str, Any] | None,
    as_text: bool,
    strip_default_attrs: bool,
) -> bytes:
    """Exports the default graph. The folder gets its name when it is complete, since servers watch for that."""
    signatures = _signatures(receiver, spec.export_outputs)
    tables = framework.get_collection(GraphKeys.TABLE_INITIALIZERS)
    main_op = framework.group(spec.scaffold.local_init_op or [local_variables_initializer(), *tables])
    saver = spec.scaffold.saver or Saver(sharded=True)
    with reporting(base := files.local(base)):
        os.makedirs(base, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix="temp-", dir=base)
    with staging, Session(config=config) as session:
        try:
            saver.restore(session, checkpoint) if checkpoint else session.run(global_variables_initializer())
        except NotFoundError as error:
            raise ValueError(f"the checkpoint does not fit the model as it predicts: {error.message}") from None
        builder = SavedModelBuilder(draft := os.path.join(staging.name, "model"))
        assets = framework.get_collection(GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(
            session, [SERVING], signatures, assets, None, True, main_op, strip_default_attrs, saver
        )
        builder.save(as_text)
        for name, source in (assets_extra or {}).items():
            with reporting(source := files.local(source)):
                os.makedirs(os.path.dirname(target := os.path.join(draft, "assets.extra", name)), exist_ok=True)
                shutil.copyfile(source, target)
        folder = os.path.join(base, str(max([int(time.time()), *(version + 1 for version in versions(base))])))
        os.rename(draft, folder)
    tf_logging.info("SavedModel written to: %s", folder)
    return os.fsencode(folder)


def versions(base: str) -> list[int]:
    """The times that name the exports in a folder, oldest first."""
    return sorted(int(name) for name in os.listdir(base) if len(name) == 10 and name.isdecimal())


def keep_latest(base: Any, count: int | None) -> None:
    """Deletes all but the newest exports in a folder. None keeps them all."""
    for version in versions(base := files.local(base))[:-count] if count else ():
        shutil.rmtree(os.path.join(base, str(version)))
