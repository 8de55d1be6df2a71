"""The objects of a SavedModel, made again: variables, containers, and functions that import their graphs."""

import functools
import inspect
import os
import types
from typing import Any

from stillflow.api import nest
from stillflow.api.checkpoints.members import LoadedOptimizer
from stillflow.api.checkpoints.object_graph import VALUE
from stillflow.api.concrete_function import ConcreteFunction
from stillflow.api.function import Function
from stillflow.api.graph_import.graph_def import import_call
from stillflow.api.keras import backend
from stillflow.api.namespace import module
from stillflow.api.saved_model import loader
from stillflow.api.saved_model.structures import decode
from stillflow.api.tensor_spec import TensorSpec
from stillflow.api.trackable import Trackable
from stillflow.core import dims, dtypes
from stillflow.core.apply import convert
from stillflow.core.errors import DataLossError, UnsupportedError
from stillflow.core.graph import Graph, get_default_graph
from stillflow.formats import saved_models
from stillflow.formats.checkpoints import matching
from stillflow.formats.checkpoints.reading import open_checkpoint
from stillflow.formats.tensors import read_shape

tf: Any = module("compat.v1")
_P = inspect.Parameter


class Loaded(Trackable):
    """An object of a SavedModel. Its attributes are the variables, functions and objects that were saved."""


class _CallableLoaded(Loaded):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class _Signature(ConcreteFunction):
    """It is imported when it is first used, so that an op which we lack stops only the functions that have it."""

    def __init__(self, function: Any, specs: list[TensorSpec]) -> None:
        self.name, self._function, self._specs = "signature_wrapper", function, specs
        self.structured_input_signature = (), {spec.name: spec for spec in specs}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and "_pack" not in vars(self):
            vars(self).update(vars(ConcreteFunction(self._function, self.name, self._specs, ())))
        return object.__getattribute__(self, name)


def _form(spec: Any) -> inspect.Signature:
    saved = decode(spec.fullargspec)
    defaults = dict(zip(saved.args[::-1], (saved.defaults or ())[::-1], strict=False)) | (saved.kwonlydefaults or {})
    kinds = [
        (_P.POSITIONAL_OR_KEYWORD, saved.args[spec.is_method :]),
        (_P.VAR_POSITIONAL, [saved.varargs]),
        (_P.KEYWORD_ONLY, saved.kwonlyargs),
        (_P.VAR_KEYWORD, [saved.varkw]),
    ]
    return inspect.Signature([_P(x, kind, default=defaults.get(x, _P.empty)) for kind, xs in kinds for x in xs if x])


def _tensors_for(wanted: Any, given: Any) -> list[Any] | None:
    """The tensors of a call, if it fits a trace."""
    try:
        pairs = list(zip(nest.flatten(wanted), nest.flatten_up_to(wanted, given, check_types=False), strict=True))
        tensors = [(spec, convert(x, spec.dtype)) for spec, x in pairs if isinstance(spec, TensorSpec)]
    except (TypeError, ValueError):
        return None
    values = [(value, x) for value, x in pairs if not isinstance(value, TensorSpec)]
    fits = all(not tf.is_tensor(x) and value == x for value, x in values)
    return [x for _, x in tensors] if fits and all(spec.is_compatible_with(x) for spec, x in tensors) else None


def _openness(wanted: Any) -> tuple[int, int, int]:
    """Of the traces that fit a call, the function would have run the one for its very values and shapes."""
    shapes = [x.shape._dims for x in nest.flatten(wanted) if isinstance(x, TensorSpec)]
    return len(shapes), shapes.count(None), sum(shape.count(None) for shape in shapes if shape)


class _Revival:
    def __init__(self, meta_graph: Any, folder: str) -> None:
        self._meta_graph, self._folder, self._saved = meta_graph, folder, meta_graph.object_graph_def
        del meta_graph.graph_def.library.gradient[:]  # TensorFlow differentiates the nodes of a loaded `Defun`.
        with open_checkpoint(saved_models.checkpoint_prefix(folder)) as reader:
            stored = matching.object_graph(reader)
            keys = {n: x.checkpoint_key for n, node in enumerate(stored) for x in node.attributes if x.name == VALUE}
            values = {number: reader.read(key) for number, key in keys.items()}
        self.items = [self._make(node, values.get(number)) for number, node in enumerate(self._saved.nodes)]
        for node, item in zip(self._saved.nodes, self.items, strict=True):
            children = {child.local_name: self.items[child.node_id] for child in node.children}
            if isinstance(item, list):
                item[:] = [children.get(str(n)) for n in range(max(map(int, children), default=-1) + 1)]
            elif isinstance(item, dict | Loaded | LoadedOptimizer):
                (item if isinstance(item, dict) else vars(item)).update(children)
            if isinstance(item, LoadedOptimizer):
                item._slots = tuple(
                    (self.items[slot.original_variable_node_id], slot.slot_name, self.items[slot.slot_variable_node_id])
                    for slot in node.slot_variables
                )
        if isinstance(root := self.items[0], Loaded | LoadedOptimizer):
            root.signatures = types.MappingProxyType(vars(root).get("signatures", {}))

    def _make(self, node: Any, value: Any) -> Any:
        match node.WhichOneof("kind"):
            case "variable":
                saved = node.variable
                if value is None or not dims.fits(read_shape(saved.shape), value.shape):
                    raise DataLossError(None, None, f"the checkpoint in {self._folder} has no value for {saved.name}")
                name = saved.name or None
                made = tf.Variable(value, saved.trainable, name=name, dtype=dtypes.base(saved.dtype), use_resource=True)
                backend.track(made)
                return made
            case "constant":
                (source,) = (x for x in self._meta_graph.graph_def.node if x.name == node.constant.operation)
                return convert(tf.make_ndarray(source.attr["value"].tensor))
            case "asset":
                name = self._meta_graph.asset_file_def[node.asset.asset_file_def_index].filename
                path = os.path.abspath(os.path.join(self._folder, saved_models.ASSETS, name))
                return types.SimpleNamespace(asset_path=convert(path))
            case "function":
                return self._function(node.function)
            case "bare_concrete_function":
                bare = node.bare_concrete_function
                inputs = decode(
                    self._saved.concrete_functions[bare.concrete_function_name].canonicalized_input_signature
                )
                specs = [x for x in nest.flatten(inputs) if isinstance(x, TensorSpec)]
                specs = [
                    TensorSpec(x.shape, x.dtype, key) for x, key in zip(specs, bare.argument_keywords, strict=True)
                ]
                return _Signature(functools.partial(self._call, bare.concrete_function_name), specs)
            case "resource":
                return None
        match node.user_object.identifier:
            case "trackable_list_wrapper":
                return []
            case "trackable_dict_wrapper" | "signature_map":
                return {}
            case kind if kind == "optimizer" or node.slot_variables:
                return LoadedOptimizer()
        return _CallableLoaded() if any(child.local_name == "__call__" for child in node.children) else Loaded()

    def _function(self, saved: Any) -> Function:
        form = _form(saved.function_spec)

        def restored(*args: Any, **kwargs: Any) -> Any:
            (bound := form.bind(*args, **kwargs)).apply_defaults()
            traces = self._saved.concrete_functions
            offered = {name: decode(traces[name].canonicalized_input_signature) for name in saved.concrete_functions}
            for name, wanted in sorted(offered.items(), key=lambda trace: _openness(trace[1])):
                # Where there is an input signature, the arguments after it were not saved.
                given = bound.args[: len(wanted[0])] if has_signature else bound.args
                if (tensors := _tensors_for(wanted, (given, bound.kwargs))) is not None:
                    return self._call(name, *tensors)
            listed = "".join(f"\n  {wanted}" for wanted in offered.values()) or " none, as it had never been called"
            raise ValueError(f"no saved trace takes the arguments {bound.args, bound.kwargs}; there are:{listed}")

        vars(restored)["__signature__"] = form
        input_signature = decode(saved.function_spec.input_signature)
        has_signature = input_signature is not None
        return Function(restored, input_signature, False, False)

    def _call(self, name: str, *tensors: Any) -> Any:
        saved = self._saved.concrete_functions[name]
        bound = [self.items[number] for number in saved.bound_inputs]
        if any(item is None for item in bound):
            raise UnsupportedError(f"stillflow cannot run the saved function {name}, which uses a lookup table")
        bound = [x.handle if isinstance(x, tf.Variable) else getattr(x, "asset_path", x) for x in bound]
        results = iter(import_call(self._meta_graph.graph_def.library, name, [*tensors, *bound]))
        return nest.map_structure(lambda x: x if x is None else next(results), decode(saved.output_signature))


def _of_session(meta_graph: Any, folder: str) -> Loaded:
    """A SavedModel of 1.x runs in a session of its own, so its signatures serve only eager calls."""
    session = tf.Session(graph=Graph())
    loader.load(session, meta_graph.meta_info_def.tags, folder)

    def served(signature: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(sorted(signature.inputs), args, strict=False)) | kwargs
            if len(args) + len(kwargs) != len(given) or given.keys() != set(signature.inputs):
                raise TypeError(f"the signature takes the tensors {sorted(signature.inputs)}")
            if not get_default_graph().is_eager:
                raise UnsupportedError("the signatures of a SavedModel of 1.x can be called only eagerly")
            feed = {signature.inputs[key].name: backend.get_value(x) for key, x in given.items()}
            results = session.run({key: info.name for key, info in signature.outputs.items()}, feed)
            return {key: convert(value) for key, value in results.items()}

        return call

    root = Loaded()
    signatures = {key: served(x) for key, x in loader.callable_signatures(meta_graph).items()}
    root.signatures = types.MappingProxyType(signatures)
    return root


def revive(meta_graph: Any, folder: str) -> Any:
    if not meta_graph.HasField("object_graph_def"):
        return _of_session(meta_graph, folder)
    with tf.init_scope():
        return _Revival(meta_graph, folder).items[0]
