"""The one function that applies an op, and the conversion of its inputs to tensors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes, registry
from stillflow.core.arrays import constant_array
from stillflow.core.dtypes import DType
from stillflow.core.evaluate import infer
from stillflow.core.graph import Graph, get_default_graph, graph_of, op_scope
from stillflow.core.operand import Operand, Symbolic
from stillflow.core.origin import Origin, blame
from stillflow.core.registry import Attrs, OpDef
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor


def apply(op_type: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
    """Adds an op to the graph of its inputs. Returns its tensor, its list of tensors, or else itself."""
    definition = registry.lookup(op_type)
    graph = graph_of(inputs)
    if graph is not get_default_graph():
        with graph.as_default():
            return apply(op_type, *inputs, name=name, **attrs)
    scopes = graph.scopes
    outer = scopes.name
    # Constants made for the inputs are named after the op.
    scopes.name = name = graph.claim_name(name or op_type)
    tensors: list[Tensor] = []
    try:
        tensors = _convert_inputs(definition, inputs)
        specs = infer(definition, [tensor.spec for tensor in tensors], attrs)
    except (TypeError, ValueError) as error:
        message = blame(error, name, op_type, [t.spec.dims for t in tensors], scopes.origin or Origin.of_caller())
        raise (TypeError if isinstance(error, TypeError) else ValueError)(message) from None
    finally:
        scopes.name = outer
    if definition.refs:
        return _add_update(graph, definition, name, tensors, attrs, registry.as_list(specs)[0])
    op = Operation(graph, definition, name, tensors, attrs, registry.as_list(specs))
    graph.add(op)
    return op.outputs[0] if isinstance(specs, Spec) else list(op.outputs) or op


def _add_update(graph: Graph, definition: OpDef, name: str, inputs: list[Tensor], attrs: Attrs, new: Spec) -> Any:
    """An update of an ordinary variable returns the variable again, and of a resource nothing."""
    target = inputs[0]
    spec = Spec(target.spec.dtype, new.dims if definition.rows is None else target.spec.dims)
    op = Operation(graph, definition, name, inputs, attrs, [] if target.dtype is dtypes.resource else [spec])
    graph.add(op)
    if not op.outputs:
        return op
    op.outputs[0]._dtype = target.dtype
    return op.outputs[0]


def _convert_inputs(definition: OpDef, inputs: Sequence[Any]) -> list[Tensor]:
    parameters = definition.parameters_for(len(inputs))
    shared: DType | None = None
    if any(parameter.variadic and parameter.kind == "T" for parameter in definition.parameters):
        shared = first_dtype([value for p, value in zip(parameters, inputs, strict=True) if p.kind == "T"])
    tensors = []
    for parameter, value in zip(parameters, inputs, strict=True):
        kind = parameter.kind
        wanted = shared if kind in ("T", "ref") else dtypes.BY_NAME.get(kind)
        integers = kind in ("index", "scalar")
        if kind in ("ref", "handle"):
            tensor = value._as_handle() if isinstance(value, Operand) else None
            if tensor is None or not tensor.is_handle:
                raise TypeError(f"input {parameter.name!r} must be a variable, but is {value!r}")
        elif isinstance(value, Symbolic):
            tensor = value._as_tensor()
        else:
            tensor = index_tensor(value, parameter.name) if integers else convert(value, wanted, parameter.name)
        found = tensor.spec.dtype
        if wanted is not None and found is not wanted:
            raise TypeError(f"input {parameter.name!r} is {found.name} where {wanted.name} is needed; use tf.cast")
        if found not in (definition.types if kind in ("T", "ref") else dtypes.INTEGER if integers else dtypes.ANY):
            names = "an integer type" if integers else ", ".join(sorted(dtype.name for dtype in definition.types))
            raise TypeError(f"input {parameter.name!r} cannot be {found.name}; the op takes {names}")
        if kind in ("T", "ref"):
            shared = found
        tensors.append(tensor)
    return tensors


def convert(value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A tensor for a tensor, a variable, an array, a Python value, or a list that mixes them."""
    dtype = None if dtype is None else dtypes.base(dtype)
    if isinstance(value, Symbolic):
        tensor = value._as_tensor()
        if dtype is not None and tensor.spec.dtype is not dtype:
            raise ValueError(f"{value!r} is {tensor.spec.dtype.name} where {dtype.name} is needed; use tf.cast")
        return tensor
    try:
        array = constant_array(value, dtype)
    except (TypeError, ValueError):
        if next(_symbols(value), None) is None:
            raise
    else:
        return constant_op(array, name)
    return _pack(list(value), dtype or first_dtype(value), name or "packed")


def index_tensor(value: Any, name: str | None = None) -> Tensor:
    """`convert`, for shapes and axes: an empty list holds integers, not floats."""
    empty = isinstance(value, list | tuple | range | np.ndarray) and getattr(value, "ndim", 1) == 1 and len(value) == 0
    return convert(value, dtypes.int32 if empty else None, name)


def shape_tensor(value: Any, name: str | None = None) -> Tensor:
    """`index_tensor`, for a shape: a list is a vector, even if its tensors do not declare their rank."""
    tensor = index_tensor(value, name)
    if isinstance(value, list | tuple):
        tensor.set_shape([len(value)])
    return tensor


def constant_op(array: Any, name: str | None = None) -> Tensor:
    array.flags.writeable = False
    tensor: Tensor = apply("Const", name=name, value=array, dtype=dtypes.of(array))
    return tensor


def first_dtype(values: Any) -> DType | None:
    """The dtype of the first tensor in a nested list."""
    return next((symbol.dtype.base_dtype for symbol in _symbols(values)), None)


def _symbols(value: Any) -> Iterator[Symbolic]:
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        for item in value:
            yield from _symbols(item)


def _pack(items: list[Any], dtype: DType | None, name: str) -> Tensor:
    with op_scope(name, None, *_symbols(items)) as scope:
        packed: Tensor = apply(
            "Pack",
            *(item if isinstance(item, Symbolic) else convert(item, dtype, str(i)) for i, item in enumerate(items)),
            axis=0,
            name=scope,
        )
    return packed
