"""Starting a model's variables from another model's checkpoint, whose vocabularies may differ."""

import collections
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from stillflow.api import arrays, constants, tf_logging
from stillflow.api.framework import GraphKeys, get_collection, init_scope
from stillflow.api.namespace import export
from stillflow.api.train.checkpoint_reader import load_checkpoint
from stillflow.api.train.init_from_checkpoint import start_at, start_from, stored_value, whole_name
from stillflow.api.variables import Variable
from stillflow.core.apply import apply
from stillflow.core.spec import Spec
from stillflow.formats import files, saved_models
from stillflow.formats.vocabularies import vocabulary_lines


@export("train.VocabInfo", "estimator.VocabInfo")
class VocabInfo(NamedTuple):
    """The vocabulary files that name the rows, or with `axis=1` the columns, of a matrix now and in the checkpoint."""

    new_vocab: Any
    new_vocab_size: int
    num_oov_buckets: int
    old_vocab: Any
    old_vocab_size: int = -1
    backup_initializer: Any = None
    axis: int = 0


_Fields = collections.namedtuple(
    "_Fields", "ckpt_to_initialize_from vars_to_warm_start var_name_to_vocab_info var_name_to_prev_var_name"
)


@export("estimator.WarmStartSettings")
class WarmStartSettings(_Fields):
    """The arguments of `tf.train.warm_start`, for an estimator that has no checkpoint of its own yet."""

    def __new__(
        cls,
        ckpt_to_initialize_from: Any,
        vars_to_warm_start: Any = ".*",
        var_name_to_vocab_info: Any = None,
        var_name_to_prev_var_name: Any = None,
    ) -> Self:
        if not ckpt_to_initialize_from:
            raise ValueError("a warm start needs a checkpoint, or a folder that has one")
        maps = var_name_to_vocab_info or {}, var_name_to_prev_var_name or {}
        return super().__new__(cls, ckpt_to_initialize_from, vars_to_warm_start, *maps)


def as_settings(source: Any) -> WarmStartSettings:
    """The settings, or those for a checkpoint, its folder, or a SavedModel's."""
    if isinstance(source, WarmStartSettings):
        return source
    in_export = saved_models.checkpoint_prefix(path := files.local(source))
    return WarmStartSettings(in_export if os.path.exists(in_export + ".index") else path)


def _chosen(wanted: Any) -> dict[str, list[Variable]]:
    """The parts of each variable, by the name of the whole."""
    if isinstance(wanted, str | None):
        found = get_collection(GraphKeys.TRAINABLE_VARIABLES, wanted)
    elif all(isinstance(item, str) for item in wanted):
        found = [variable for pattern in wanted for variable in get_collection(GraphKeys.GLOBAL_VARIABLES, pattern)]
    elif all(isinstance(item, Variable) for item in wanted):
        found = wanted
    else:
        raise ValueError(f"vars_to_warm_start must be a pattern, or a list of patterns or of variables: {wanted!r}")
    grouped: dict[str, dict[int, Variable]] = {}
    for variable in found:
        grouped.setdefault(whole_name(variable), {})[id(variable)] = variable
    return {name: list(parts.values()) for name, parts in grouped.items()}


def _remap(checkpoint: Any, key: str, parts: list[Variable], info: VocabInfo) -> None:
    """Words that both vocabularies have keep their weights. The others, and the buckets, get initial ones."""
    if info.axis not in (0, 1):
        raise ValueError(f"a vocabulary's axis must be 0 or 1, not {info.axis!r}")
    axis, first = info.axis, parts[0]
    shape: Any = list(first._save_slice_info.full_shape) if first._save_slice_info else first.shape.as_list()
    old_words, words = (
        vocabulary_lines(info.old_vocab, info.old_vocab_size),
        vocabulary_lines(info.new_vocab, info.new_vocab_size),
    )
    if len(words) + info.num_oov_buckets != shape[axis]:
        raise ValueError(f"{len(words)} words and {info.num_oov_buckets} buckets do not fit {key}, of shape {shape}")
    stored = load_checkpoint(checkpoint).get_variable_to_shape_map().get(key)
    if (
        not stored
        or stored[axis] < len(old_words)
        or np.delete(stored, axis).tolist() != np.delete(shape, axis).tolist()
    ):
        raise ValueError(f"{key} must hold weights like {shape} for {len(old_words)} words, but is stored as {stored}")
    known = {word: place for place, word in enumerate(old_words)}
    places = np.array([known.get(word, -1) for word in words] + [-1] * info.num_oov_buckets)
    shape[axis] = count = int((places < 0).sum())
    places[places < 0] = stored[axis] + np.arange(count)
    dtype = first.dtype.base_dtype
    with init_scope():
        fresh = (
            info.backup_initializer(shape, dtype=dtype) if info.backup_initializer else constants.zeros(shape, dtype)
        )
        both = arrays.concat([stored_value(checkpoint, key, Spec(dtype, tuple(stored))), fresh], axis)
        whole = apply("GatherV2", both, places, axis)
        for part in parts:
            piece = part._save_slice_info
            start_at(part, apply("Slice", whole, piece.var_offset, piece.var_shape) if piece else whole)


@export("train.warm_start")
def warm_start(
    ckpt_to_initialize_from: Any,
    vars_to_warm_start: Any = ".*",
    var_name_to_vocab_info: Mapping[str, VocabInfo] | None = None,
    var_name_to_prev_var_name: Mapping[str, str] | None = None,
) -> None:
    """Has initializers read a checkpoint. A pattern picks trainable variables, a list of them any, and None those
    with vocabularies."""
    chosen, vocabularies = _chosen(vars_to_warm_start), var_name_to_vocab_info or {}
    earlier_names = var_name_to_prev_var_name or {}
    if unused := (vocabularies.keys() | earlier_names.keys()) - chosen.keys():
        raise ValueError(f"{sorted(unused)} are not among the variables to warm-start, which are {sorted(chosen)}")
    tf_logging.info("Warm-starting from: %s", ckpt_to_initialize_from)
    plain = []
    for name, parts in chosen.items():
        if name in vocabularies:
            _remap(ckpt_to_initialize_from, earlier_names.get(name, name), parts, vocabularies[name])
        elif vars_to_warm_start:
            plain += [(earlier_names.get(name, name), part) for part in parts]
    start_from(ckpt_to_initialize_from, plain)
