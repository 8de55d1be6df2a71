"""The ops of a saver's graph, in the forms of every release."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef, Rule
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats.checkpoints import bundle, files
from stillflow.formats.checkpoints.matching import Wanted, match
from stillflow.formats.checkpoints.reader import Item
from stillflow.formats.checkpoints.reading import open_checkpoint
from stillflow.formats.checkpoints.slices import Slice
from stillflow.formats.checkpoints.writing import write_checkpoint

_NO_SLICE = np.array([b""], object)


def _path(array: Array) -> str:
    return os.fsdecode(array.item())


def _named_slices(names: Array, slices: Array, count: int) -> list[tuple[str, Slice | None]]:
    if not names.size == slices.size == count:
        raise ValueError(f"{count} tensors need as many names and slices, but have {names.size} and {slices.size}")
    return [(name.decode(), Slice.parse(text.decode())) for name, text in zip(names.flat, slices.flat, strict=True)]


def _save(is_v2: bool) -> Rule:
    def kernel(xp: ArrayModule, path: Array, names: Array, slices: Array, *arrays: Array, **_: Any) -> list[Array]:
        pairs = zip(_named_slices(names, slices, len(arrays)), arrays, strict=True)
        write_checkpoint(_path(path), [Item(name, np.asarray(array), part) for (name, part), array in pairs], is_v2)
        return []

    return kernel


def _save_whole(xp: ArrayModule, path: Array, names: Array, *arrays: Array, **_: Any) -> Any:
    return _save(is_v2=False)(xp, path, names, _NO_SLICE.repeat(len(arrays)), *arrays)


def wanted_by(names: Array, slices: Array, types: Sequence[DType]) -> list[Wanted]:
    """What a restoring op with these inputs asks for."""
    pairs = zip(_named_slices(names, slices, len(types)), types, strict=True)
    return [Wanted(name, dtype.base_dtype, None, part) for (name, part), dtype in pairs]


def _restore(xp: ArrayModule, path: Array, names: Array, slices: Array, *, dtypes: Any, **attrs: Any) -> list[Array]:
    wanted = [one._replace(dims=attrs.get("_dims")) for one in wanted_by(names, slices, dtypes)]
    with open_checkpoint(_path(path)) as reader:
        return [reader.read(key, one.part) for key, one in zip(match(reader, wanted), wanted, strict=True)]


def _restore_one(xp: ArrayModule, path: Array, name: Array, part: Array = _NO_SLICE, *, dt: DType, **_: Any) -> Array:
    return _restore(xp, path, name, part, dtypes=[dt])[0]


def _merge(xp: ArrayModule, parts: Array, prefix: Array, delete_old_dirs: bool = True) -> list[Array]:
    paths = [os.fsdecode(part) for part in parts.flat]
    bundle.merge(paths, _path(prefix))
    for folder in {os.path.dirname(path) for path in paths if delete_old_dirs}:
        with contextlib.suppress(OSError):  # It holds other files.
            os.rmdir(folder)
    return []


def _nothing(path: Spec, *_: Spec, **__: Any) -> list[Spec]:
    return []


def _restored(*_: Spec, dtypes: Sequence[DType], _dims: Dims = None, **__: Any) -> list[Spec]:
    """With `_dims` the op checks the shape itself, so a variable can take the array that was read, uncopied."""
    return [Spec(dtype.base_dtype, _dims) for dtype in dtypes]


def _define(name: str, signature: str, shape: Rule, kernel: Rule) -> None:
    OpDef(name, signature, shape, kernel, effect=True, compiles=False, fresh=True, calls=100)


_SLICES = "filename: string, tensor_names: string, shape_and_slices: string"
_define("SaveV2", f"{_SLICES}, *tensors: any", _nothing, _save(is_v2=True))
_define("SaveSlices", f"{_SLICES}, *data: any", _nothing, _save(is_v2=False))
_define("Save", "filename: string, tensor_names: string, *data: any", _nothing, _save_whole)
_define("MergeV2Checkpoints", "checkpoint_prefixes: string, destination_prefix: string", _nothing, _merge)
_define("RestoreV2", _SLICES, _restored, _restore)
for _name, _signature in ("RestoreSlice", _SLICES), ("Restore", "file_pattern: string, tensor_name: string"):
    _define(_name, _signature, lambda *_, dt, **__: Spec(dt.base_dtype, None), _restore_one)


def _one_string(*inputs: Spec) -> Spec:
    for spec in inputs:
        spec.scalar("each input")
    return Spec(dtypes.string, ())


OpDef(
    "ShardedFilename",
    "basename: string, shard: int32, num_shards: int32",
    _one_string,
    lambda xp, name, shard, count: os.fsencode(files.shard_name(_path(name), shard.item(), count.item())),
)
OpDef(
    "ShardedFilespec",
    "basename: string, num_shards: int32",
    _one_string,
    lambda xp, name, count: b"%s-?????-of-%05d" % (name.item(), count.item()),
)
