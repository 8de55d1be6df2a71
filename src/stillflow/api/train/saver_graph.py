"""A saver's ops: building them as TensorFlow does, and reading from any saver's which variables it restores."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.compat.proto.saver_pb2 import SaverDef

from stillflow.api.checkpoints.transfer import Key, Target
from stillflow.api.framework import control_dependencies, group
from stillflow.api.trackable import Saveable
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.checkpoints.ops import wanted_by


def build(
    handles: Mapping[Key, Tensor],
    tables: Mapping[str, Saveable],
    saver_def: Any,
    name: str | None,
    filename: str,
    reshape: bool,
) -> None:
    """Adds the ops for these variables and tables, and enters their names in `saver_def`."""
    with op_scope(name, "save", *handles.values(), *(table.resource_handle for table in tables.values())):
        graph = get_default_graph()
        with graph.name_scope("filename") as scope:
            path = apply("PlaceholderWithDefault", convert(filename, name="input"), shape=(), name=scope)
        path = apply("PlaceholderWithDefault", path, shape=(), name="Const")
        everything, restored = dict(handles), []
        for key, table in tables.items():
            everything |= (parts := {Key(key + end): x for end, x in zip(table.ENDINGS, table.export(), strict=True)})
            restored.append(table._restore(*apply("RestoreV2", path, *_keys(parts), dtypes=_types(parts))))
        saved = (_sharded_save if saver_def.sharded else _save)(path, everything, saver_def.version)
        restored += _restore(path, handles, reshape) if handles else []
        if saver_def.sharded:
            restored = [group(*restored, name="restore_shard")]
        saver_def.restore_op_name = group(*restored, name="restore_all").name
        saver_def.filename_tensor_name, saver_def.save_tensor_name = path.name, saved.name
        graph.count_ops(-2 if releases.SAVERS_FILENAME_IS_A_CONSTANT else 0)
        graph.count_ops(3 * (len(handles) - 1) if releases.SAVERS_RESTORE_ONE_BY_ONE else 0)


def _keys(handles: Mapping[Key, Tensor]) -> tuple[list[str], list[str]]:
    return [key.name for key in handles], [key.part for key in handles]


def _types(handles: Mapping[Key, Tensor]) -> tuple[dtypes.DType, ...]:
    return tuple(handle.spec.dtype for handle in handles.values())


def _value(handle: Tensor) -> Any:
    if handle.dtype is not dtypes.resource:
        return handle
    return handle.op.variable._as_graph_element() if handle.op.variable else apply("ReadVariableOp", handle)


def _save(path: Tensor, handles: Mapping[Key, Tensor], version: int) -> Any:
    inputs = path, *_keys(handles), *map(_value, handles.values())
    if version == SaverDef.V2:
        saving = apply("SaveV2", *inputs, dtypes=_types(handles))
    else:
        saving = apply("SaveSlices", *inputs, T=_types(handles), name="save")
    with control_dependencies([saving]):
        return apply("Identity", path, name="control_dependency")


def _sharded_save(path: Tensor, handles: Mapping[Key, Tensor], version: int) -> Any:
    """One process holds all the variables, so there is one shard."""
    is_v2 = version == SaverDef.V2
    base = apply("StringJoin", path, f"_temp_{os.urandom(16).hex()}/part", separator="") if is_v2 else path
    count = convert(1, name="num_shards")
    shard = apply("ShardedFilename", base, 0, count)
    with control_dependencies([_save(shard, handles, version)]):
        if not is_v2:
            return apply("ShardedFilespec", path, count)
        with control_dependencies([apply("MergeV2Checkpoints", [shard], path, delete_old_dirs=True)]):
            return apply("Identity", path)


def _restore(path: Tensor, handles: Mapping[Key, Tensor], reshape: bool) -> list[Any]:
    assignments = []
    values = apply("RestoreV2", path, *_keys(handles), dtypes=_types(handles))
    for handle, value in zip(handles.values(), values, strict=True):
        is_fixed = dims_.is_known(handle.spec.dims)
        if reshape and is_fixed:
            value = apply("Reshape", value, np.array(handle.spec.shape, np.int32))
        if handle.dtype is dtypes.resource:
            assignments.append(apply("AssignVariableOp", handle, apply("Identity", value), validate_shape=is_fixed))
        else:
            assignments.append(apply("Assign", handle, value, validate_shape=is_fixed and not reshape))
    return assignments


def targets(restore_op: Operation, path: Tensor) -> list[Target] | None:
    """What the op restores. None if it does anything more than assign stored values to variables."""
    found, pending, seen = [], [restore_op], {restore_op}
    asked: dict[Operation, Any] = {}
    while pending:
        op = pending.pop()
        earlier = list(op.control_inputs)
        if op.type in ("Assign", "AssignVariableOp"):
            handle, value = op.inputs
            dims = handle.spec.dims if op.attrs["validate_shape"] or handle.dtype is dtypes.resource else None
            reshapes = False
            while value.op.type == "Identity" or (value.op.type == "Reshape" and dims_.is_known(value.spec.dims)):
                if value.op.type == "Reshape" and not reshapes:
                    dims, reshapes = value.spec.dims, True
                earlier += value.op.control_inputs
                value = value.op.inputs[0]
            if value.op not in asked:
                asked[value.op] = _asked(value.op, path)
                earlier += value.op.control_inputs
            if asked[value.op] is None or handle.op.type not in ("VariableV2", "VarHandleOp"):
                return None
            found.append(Target(asked[value.op][value.value_index]._replace(dims=dims, reshapes=reshapes), handle))
        elif op.type != "NoOp":
            return None
        pending += [op for op in dict.fromkeys(earlier) if op not in seen]
        seen.update(earlier)
    return sorted(found, key=lambda target: target.wanted.name)


def _asked(op: Operation, path: Tensor) -> Any:
    if op.type not in ("RestoreV2", "RestoreSlice") or op.inputs[0] is not path:
        return None
    names, slices = (tensor.spec.value for tensor in op.inputs[1:])
    return None if names is None or slices is None else wanted_by(names, slices, [t.spec.dtype for t in op.outputs])
