"""`tf.saved_model.save`: an object with its variables and traced functions, as 2.0 writes it."""

import inspect
import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto import meta_graph_pb2, trackable_object_graph_pb2

from stillflow.api import nest
from stillflow.api.arguments import refuse
from stillflow.api.checkpoints import members, object_graph, transfer
from stillflow.api.concrete_function import ConcreteFunction
from stillflow.api.function import Function, _Method
from stillflow.api.graph_util import extract_sub_graph
from stillflow.api.keras.optimizer import Optimizer
from stillflow.api.namespace import export, module
from stillflow.api.saved_model import constants, structures
from stillflow.api.saved_model.signature_def_utils import build_signature_def, build_tensor_info
from stillflow.api.trackable import Saveable, Trackable
from stillflow.api.variables import Variable
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import Graph, get_default_graph
from stillflow.formats import files, saved_models
from stillflow.formats.checkpoints.matching import OBJECT_GRAPH_KEY
from stillflow.formats.message_files import write_message
from stillflow.formats.os_errors import reporting
from stillflow.formats.tensors import write_shape
from stillflow.formats.writing.functions import add_call, add_function

tf: Any = module("compat.v1")
_FUNCTIONS = Function, _Method, ConcreteFunction
_VERSION = {"producer": 1, "min_consumer": 1}
_NO_TABLES = "stillflow cannot put a lookup table in a SavedModel of 2.0; save a checkpoint, or use save_weights"


class Extras(NamedTuple):
    """What an object is saved with besides its attributes."""

    members: dict[str, Any]
    identifier: str = "_generic_user_object"
    metadata: str = ""


def _functions_of(item: Any) -> dict[str, Any]:
    """Properties are not looked at, since reading one may do anything."""
    if isinstance(item, list | dict):
        pairs = item.items() if isinstance(item, dict) else ((str(n), x) for n, x in enumerate(item))
    else:
        names = [name for name in dir(item) if isinstance(inspect.getattr_static(item, name, None), _FUNCTIONS)]
        pairs = ((name, getattr(item, name)) for name in names if isinstance(item, Trackable))
    return {name: value for name, value in pairs if isinstance(value, _FUNCTIONS)}


def _traces(function: Any) -> list[ConcreteFunction]:
    if isinstance(function, ConcreteFunction):
        return [function]
    if function.input_signature is not None:
        function.get_concrete_function()
    return list(function._traces.values())


def _arguments(trace: ConcreteFunction) -> Any:
    """With the defaults, which TensorFlow fills in before it looks for a trace."""
    if trace.described_call is None:
        return tuple(trace._specs), {}
    bound = trace.described_call()
    bound.apply_defaults()
    return bound.args, bound.kwargs


def _signature(key: str, function: Any) -> ConcreteFunction:
    """The function with a name for each input and output."""
    if isinstance(function, Function | _Method) and function.input_signature is not None:
        function = function.get_concrete_function()
    if not isinstance(function, ConcreteFunction):
        raise ValueError(f"the signature {key!r} must be a concrete function, or a tf.function with input_signature")

    def served(*inputs: Any) -> Any:
        outputs = function(*inputs)
        if not isinstance(outputs, Mapping):
            outputs = outputs if isinstance(outputs, list | tuple) else [] if outputs is None else [outputs]
            outputs = {f"output_{place}": y for place, y in enumerate(outputs)}
        if any(map(nest.is_nested, outputs.values())):
            raise ValueError(f"the signature {key!r} must return a tensor, or a flat list or dictionary of them")
        return dict(outputs)

    return ConcreteFunction(served, "signature_wrapper", function._specs, ())


class _Export:
    """Numbers the objects as their checkpoint does. What only the SavedModel has comes after those."""

    def __init__(self, root: Any, extras: Extras, signatures: dict[str, ConcreteFunction]) -> None:
        self.meta_graph = meta_graph_pb2.MetaGraphDef(meta_info_def={"tags": [constants.SERVING]})
        self._objects, self._signatures = self.meta_graph.object_graph_def, signatures
        self._library = type(self.meta_graph.graph_def.library)()
        self._written: dict[ConcreteFunction, Any] = {}
        served = Extras(dict(signatures), "signature_map")
        extras = extras._replace(members={**extras.members, "signatures": served})
        # Tracing may make variables, so it comes first.
        for node in object_graph.walk(root):
            for function in _functions_of(node.item).values():
                _traces(function)
        nodes = object_graph.walk(root)
        self._description, self.variables, _ = object_graph.serialize(root)
        self._items = [node.item for node in nodes]
        self._numbers = {id(item): number for number, item in enumerate(self._items)}
        for item, _, children, slots in nodes:
            message = self._add(item, extras if item is root else Extras({}), children, _functions_of(item))
            for primary, name, slot in slots:
                message.slot_variables.add(
                    original_variable_node_id=primary, slot_name=name, slot_variable_node_id=slot
                )
        for item in itertools.islice(self._items, len(nodes), None):  # The list grows meanwhile.
            elements = {str(n): x for n, x in enumerate(item)} if type(item) is list else {}
            self._add(item, item if isinstance(item, Extras) else Extras({}), {}, elements)

    def _add(self, item: Any, extras: Extras, children: dict[str, int], others: dict[str, Any]) -> Any:
        """The object's message. Its `children` have their numbers from the checkpoint, and the `others` get theirs."""
        message = self._objects.nodes.add()
        for name, child in (children | {key: self._number(x) for key, x in (others | extras.members).items()}).items():
            message.children.add(local_name=name, node_id=child)
        self._describe(item, extras, message)
        return message

    def _number(self, item: Any) -> int:
        if id(item) not in self._numbers:
            if isinstance(item, Variable):
                raise AssertionError(f"a saved function uses {item.name!r}; make it an attribute of the saved object")
            self._numbers[id(item)] = len(self._items)
            self._items.append(item)
        return self._numbers[id(item)]

    def checkpoint_graph(self) -> bytes:
        """The same objects and edges, but for the functions. TensorFlow checks that it finds every object there."""
        graph = trackable_object_graph_pb2.TrackableObjectGraph.FromString(self._description)
        kept = [number for number, item in enumerate(self._items) if not isinstance(item, _FUNCTIONS)]
        places = {number: place for place, number in enumerate(kept)}
        for number, place in places.items():
            stored = graph.nodes[place] if place < len(graph.nodes) else graph.nodes.add()
            del stored.children[:]
            for child in self._objects.nodes[number].children:
                if child.node_id in places:
                    stored.children.add(local_name=child.local_name, node_id=places[child.node_id])
        return bytes(graph.SerializeToString())

    def _describe(self, item: Any, extras: Extras, message: Any) -> None:
        if isinstance(item, Variable):
            write_shape(item.shape._dims, message.variable.shape)
            message.variable.dtype, message.variable.trainable = int(item.dtype.base_dtype), item.trainable
            message.variable.name = item.name.rpartition(":")[0]
        elif isinstance(item, Saveable):
            raise UnsupportedError(_NO_TABLES)
        elif isinstance(item, ConcreteFunction):
            bare = message.bare_concrete_function
            bare.concrete_function_name = self._write(item).signature.name
            bare.argument_keywords.extend(spec.name for spec in item._specs)
            bare.allowed_positional_arguments = len(item._specs)
        elif isinstance(item, Function | _Method):
            message.function.concrete_functions.extend(self._write(trace).signature.name for trace in _traces(item))
            form = inspect.getfullargspec(item._python())
            spec = message.function.function_spec
            spec.fullargspec.CopyFrom(structures.encode(form._replace(annotations={})))
            spec.is_method = inspect.ismethod(item._python())
            spec.input_signature.CopyFrom(structures.encode(item.input_signature and tuple(item.input_signature)))
        else:
            kind = "list" if isinstance(item, list) else "dict" if isinstance(item, dict) else None
            identifier = f"trackable_{kind}_wrapper" if kind else extras.identifier
            identifier = "optimizer" if isinstance(item, Optimizer | members.LoadedOptimizer) else identifier
            message.user_object.MergeFrom(
                type(message.user_object)(identifier=identifier, version=_VERSION, metadata=extras.metadata)
            )

    def _write(self, trace: ConcreteFunction) -> Any:
        if trace in self._written:
            return self._written[trace]
        handles = [twin for twin in trace.graph.captures.values() if twin.is_handle]
        strings = [x.spec.value for x in trace.graph.captures if x.spec.dtype is tf.string and not x.is_handle]
        if any(not isinstance(item, bytes) for array in strings for item in np.ravel(array)):
            raise UnsupportedError(_NO_TABLES)
        graph = trace.graph.as_graph_def(add_shapes=True)
        effects = [f"^{op.name}" for op in trace._stage._targets]
        graph.node.add(name="stillflow_effects", op="NoOp", input=effects)
        graph = extract_sub_graph(graph, ["stillflow_effects", *(y.op.name for y in trace.outputs)])
        if python := [node.name for node in graph.node if node.op.endswith("PyFunc")]:
            raise UnsupportedError(f"cannot save {trace.name}: its op {python[0]!r} runs Python code")
        name = f"__inference_{trace.name}_{len(self._written)}"
        function = add_function(self._library, name, graph, trace.inputs + handles, trace.outputs, "stillflow_effects")
        saved = self._objects.concrete_functions[name]
        saved.bound_inputs.extend(self._number(handle.op.variable) for handle in handles)
        saved.canonicalized_input_signature.CopyFrom(structures.encode(_arguments(trace)))
        saved.output_signature.CopyFrom(structures.encode(trace.structured_outputs))
        self._written[trace] = function
        return function

    def add_serving_graph(self) -> None:
        """The signatures again, as a graph with a saver, for sessions and TensorFlow Serving."""
        with Graph().as_default() as graph:
            twins = {
                id(v): tf.Variable(tf.zeros(v.shape, v.dtype), name=v.name.rpartition(":")[0], use_resource=True)
                for v in self.variables.values()
            }
            if twins:
                saver = tf.train.Saver({key: twins[id(v)] for key, v in self.variables.items()})
                self.meta_graph.saver_def.CopyFrom(saver.as_saver_def())
            inputs = {
                key: {str(s.name): tf.placeholder(s.dtype, s.shape, f"{key}_{s.name}") for s in trace._specs}
                for key, trace in self._signatures.items()
            }
            message = self.meta_graph.graph_def
            message.CopyFrom(graph.as_graph_def())
        message.library.CopyFrom(self._library)
        for key, trace in self._signatures.items():
            call = graph.unique_name("StatefulPartitionedCall")
            handles = [twins[id(variable)].handle.name for variable in trace.variables]
            add_call(message, call, self._written[trace], [*(x.name for x in inputs[key].values()), *handles])
            with graph.as_default():
                outputs = {name: build_tensor_info(y) for name, y in sorted(trace.structured_outputs.items())}
                infos = {name: build_tensor_info(x) for name, x in inputs[key].items()}
            for port, info in enumerate(outputs.values()):
                info.name = f"{call}:{port}"
            self.meta_graph.signature_def[key].CopyFrom(build_signature_def(infos, outputs, constants.PREDICT))


def write(root: Any, export_dir: Any, signatures: Any, options: Any, extras: Extras) -> None:
    refuse(options=options)
    if not members.is_trackable(root):
        raise ValueError(f"a SavedModel holds a module, a model or a checkpoint, not {root!r}")
    if not get_default_graph().is_eager:
        raise UnsupportedError("a SavedModel of 2.0 is written in eager mode; in a graph, use saved_model.simple_save")
    if signatures is None:
        typed = [f for f in _functions_of(root).values() if getattr(f, "input_signature", f) is not None]
        signatures = extras.members.get("_default_save_signature") or (typed[0] if len(typed) == 1 else {})
        signatures = dict(getattr(root, "signatures", None) or {}) or signatures
    signatures = signatures if isinstance(signatures, Mapping) else {constants.DEFAULT_SIGNATURE: signatures}
    found = _Export(root, extras, {key: _signature(key, function) for key, function in signatures.items()})
    found.add_serving_graph()
    with reporting(folder := files.local(export_dir)):
        for part in saved_models.VARIABLES, saved_models.ASSETS:
            os.makedirs(os.path.join(folder, part), exist_ok=True)
    values = {key: variable.handle for key, variable in found.variables.items()}
    stored = values | {OBJECT_GRAPH_KEY: np.array(found.checkpoint_graph(), object)}
    transfer.save(saved_models.checkpoint_prefix(folder), stored, None)
    model = saved_models.SavedModel(saved_model_schema_version=1, meta_graphs=[found.meta_graph])
    write_message(model, os.path.join(folder, saved_models.BINARY_NAME), False)


@export("saved_model.save", "saved_model.experimental.save")
def save(obj: Any, export_dir: Any, signatures: Any = None, options: Any = None) -> None:
    """Writes an object's variables, and the traces of the `tf.function`s among its attributes."""
    from stillflow.api.saved_model import keras_models

    is_model = isinstance(obj, module("keras").Model)
    write(obj, export_dir, signatures, options, keras_models.described(obj, True) if is_model else Extras({}))
