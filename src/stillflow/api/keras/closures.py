"""Losses and metrics that use tensors from inside a functional model, as a variational autoencoder's do."""

from collections.abc import Callable
from typing import Any

from stillflow.api import constants
from stillflow.api.keras.layer import is_built_in
from stillflow.api.keras.op_layers import TensorFlowOpLayer, ops_before
from stillflow.core.tensor import Tensor


def following_the_model(function: Any, model: Any, place: int) -> Callable[..., Any]:
    """In eager mode those tensors only describe the model, so the function's ops are repeated on each batch's own."""
    topology, output = model._topology, model.outputs[place]
    is_ours = hasattr(function, "__module__") and is_built_in(function)
    if topology is None or not output.graph.is_function or is_ours or model.run_eagerly:
        return function  # type: ignore[no-any-return]
    with output.graph.as_default():
        target = constants.placeholder(output.dtype, output.spec.dims and [None] * len(output.spec.dims))
        try:
            result = function(target, output)
        except (TypeError, ValueError):  # It may need the targets' real shape, and fails in its turn if not.
            result = None
    inside = {id(y): y for node in topology.nodes for y in node.results}
    ops = ops_before([result] if type(result) is Tensor else [], lambda x: x is target or id(x) in inside)
    sources = list({id(x): x for op in ops for x in op.inputs if id(x) in inside}.values())
    if all(x is output for x in sources):
        return function  # type: ignore[no-any-return]
    layer = TensorFlowOpLayer(None, "closure")
    layer._adopt_op([target, *sources], [result])
    topology.latest = latest = {} if topology.latest is None else topology.latest
    return lambda y_true, y_pred: layer.call([y_true, *(latest[id(x)] for x in sources)])
