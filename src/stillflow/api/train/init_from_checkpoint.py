"""Starting some of a model's variables from a checkpoint."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from stillflow.api.checkpoints import transfer
from stillflow.api.framework import group, init_scope
from stillflow.api.namespace import export
from stillflow.api.partitioned_variables import PartitionedVariable
from stillflow.api.train.checkpoint_reader import named_or_latest
from stillflow.api.train.saver import Saver, handles_by_name
from stillflow.api.variable_store import known_variables
from stillflow.api.variables import Variable, global_variables
from stillflow.core import errors
from stillflow.core.apply import apply
from stillflow.core.spec import Spec
from stillflow.formats.checkpoints.matching import keys_for, match
from stillflow.formats.checkpoints.reader import Reader
from stillflow.formats.checkpoints.reading import open_checkpoint
from stillflow.formats.files import local


@export("contrib.framework.get_variable_full_name")
def whole_name(variable: Variable) -> str:
    """The name that a variable is saved under, which the parts of a partitioned one share."""
    return variable._save_slice_info.full_name if variable._save_slice_info else variable.op.name


def _assigned(assignment_map: Any) -> list[tuple[str, Variable]]:
    """Each variable, or part of one, that the map covers, after its name in the checkpoint."""
    known, pairs = known_variables(), []
    for stored, ours in sorted(dict(assignment_map).items()):
        if not isinstance(ours, str) or ours in known:
            found = known[ours] if isinstance(ours, str) else ours
            parts = list(found) if isinstance(found, list | tuple | PartitionedVariable) else [found]
            if not all(isinstance(part, Variable) for part in parts):
                raise TypeError(f"{stored!r} must be mapped to a variable or a name, and not to {ours!r}")
            pairs += [(stored, part) for part in parts]
            continue
        if not stored.endswith("/"):
            raise ValueError(f"get_variable has made no {ours!r}; to map one scope to another, end both with a slash")
        scope = ours[: ours.rfind("/") + 1].lstrip("/")
        for name, variable in sorted(known.items()):
            if name.startswith(scope) and isinstance(variable, Variable):
                whole = whole_name(variable) if variable._save_slice_info else name
                pairs.append((stored.lstrip("/") + whole.removeprefix(scope), variable))
    return pairs


def _piece(variable: Variable) -> str:
    return variable._save_slice_info.spec if variable._save_slice_info else ""


def _target(key: str, variable: Variable) -> transfer.Target:
    return transfer.Target.of(transfer.Key(key, _piece(variable)), variable.handle)


def _keys(reader: Reader, targets: list[transfer.Target]) -> list[str]:
    """While a graph is built, a mismatch is a ValueError."""
    try:
        return match(reader, [target.wanted for target in targets])
    except (errors.NotFoundError, errors.InvalidArgumentError) as error:
        raise ValueError(error.message) from None


@export("train.init_from_checkpoint", "contrib.framework.init_from_checkpoint")
def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Any) -> None:
    """Has initializers read a checkpoint. The map leads from its names or scopes to variables, names or scopes."""
    start_from(ckpt_dir_or_file, _assigned(assignment_map))


def start_from(ckpt_dir_or_file: Any, pairs: list[tuple[str, Variable]]) -> None:
    """Has each variable start with the value that is stored under the name beside it."""
    with open_checkpoint(path := named_or_latest(ckpt_dir_or_file)) as reader:
        keys = _keys(reader, [_target(*pair) for pair in pairs])
    keyed = [(key, variable) for key, (_, variable) in zip(keys, pairs, strict=True)]
    if eager := [_target(key, variable) for key, variable in keyed if variable.holds_value]:
        transfer.restore(reader, eager, None)
    for key, variable in ((key, variable) for key, variable in keyed if not variable.holds_value):
        with variable.graph.as_default(), init_scope():
            start_at(variable, stored_value(path, key, variable.handle.spec, _piece(variable)))


def stored_value(ckpt_dir_or_file: Any, key: str, spec: Spec, piece: str = "") -> Any:
    """A tensor that reads a checkpoint when it is run."""
    inputs = os.fsencode(named_or_latest(ckpt_dir_or_file)), [key], [piece]
    return apply("RestoreV2", *inputs, dtypes=(spec.dtype,), _dims=spec.dims, name="checkpoint_initializer")[0]


def start_at(variable: Variable, value: Any) -> None:
    """Replaces a variable's initializer."""
    value.set_shape(variable.shape)
    variable.initial_value = value
    variable.initializer = variable.assign(value, read_value=False)


@export("contrib.framework.assign_from_checkpoint_fn")
def assign_from_checkpoint_fn(
    model_path: Any, var_list: Any, ignore_missing_vars: bool = False, reshape_variables: bool = False
) -> Callable[[Any], None] | None:
    """A function that restores these variables in a session. None if the checkpoint has none of them."""
    if not var_list:
        raise ValueError("there are no variables to restore")
    handles = _present(model_path, var_list) if ignore_missing_vars else var_list
    if not handles:
        return None
    saver = Saver(handles, reshape=reshape_variables)
    return lambda session: saver.restore(session, model_path)


def _present(path: Any, var_list: Any) -> Mapping[transfer.Key, Any]:
    """The variables that the checkpoint has, by their keys."""
    handles = handles_by_name(var_list)
    with open_checkpoint(local(path)) as reader:
        pairs = zip(keys_for(reader, [key.name for key in handles]), handles.items(), strict=True)
    return {key._replace(name=name): handle for name, (key, handle) in pairs if name in reader.stored}


@export("contrib.framework.assign_from_checkpoint")
def assign_from_checkpoint(model_path: Any, var_list: Any, ignore_missing_vars: bool = False) -> tuple[Any, Any]:
    """An op that assigns stored values to these variables, and the feeds that it needs."""
    handles = _present(model_path, var_list) if ignore_missing_vars else handles_by_name(var_list)
    assignments, feeds = [], {}
    with open_checkpoint(local(model_path)) as reader:
        targets = [transfer.Target.of(*pair) for pair in handles.items()]
        for key, target, handle in zip(_keys(reader, targets), targets, handles.values(), strict=True):
            fed = apply(
                "Placeholder", dtype=handle.spec.dtype, shape=handle.spec.dims, name=f"placeholder/{handle.op.name}"
            )
            feeds[fed] = reader.read(key, target.wanted.part)
            assignments.append(handle.op.variable.assign(fed))
    return group(*assignments), feeds


@export("contrib.framework.get_variables_to_restore")
def get_variables_to_restore(include: Any = None, exclude: Any = None) -> list[Variable]:
    """The global variables, or those in the scopes of `include`, without those in the scopes of `exclude`."""

    def within(scopes: Any) -> list[Variable]:
        if not isinstance(scopes, list | tuple):
            raise TypeError(f"scopes must be given in a list, and not as {scopes!r}")
        return [variable for scope in scopes for variable in global_variables(getattr(scope, "name", scope))]

    unwanted = set(map(id, within(exclude or [])))
    return [v for v in (global_variables() if include is None else within(include)) if id(v) not in unwanted]
