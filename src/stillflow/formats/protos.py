"""Declares the protocol buffer messages that TensorBoard's copy of TensorFlow's lacks."""

import re
import sys
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorboard.compat.proto import meta_graph_pb2  # noqa: F401  Its imports put the common types in the pool.

_PACKAGE = "stillflow"
"""Bytes and text do not name their package, so ours keeps clear of an installed TensorFlow's at no cost."""

_FIELD = re.compile(r"(\d+): (repeated )?(?:map (\w+) )?([\w.]+)(?: in (\w+))?")
_Field = descriptor_pb2.FieldDescriptorProto


def message(name: str, /, **fields: str) -> Any:
    """A proto3 message class, to be kept under the same name in the calling module.

    A field is `"1: int64"`, `"2: repeated TYPE"`, `"3: map string TYPE"`, or `"4: TYPE in ONEOF"`. TYPE is a scalar
    type, a message declared earlier, or a message or enum of TensorBoard's.
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{_PACKAGE}/{name}.proto", package=_PACKAGE, syntax="proto3")
    declared = file.message_type.add(name=name)
    oneofs: dict[str, int] = {}
    for field_name, text in fields.items():
        parsed = _FIELD.fullmatch(text)
        assert parsed, text
        number, repeated, key, kind, oneof = parsed.groups()
        label = _Field.LABEL_REPEATED if repeated or key else _Field.LABEL_OPTIONAL
        field = declared.field.add(name=field_name, number=int(number), label=label)
        if key:
            entry_name = field_name.title().replace("_", "") + "Entry"
            entry = declared.nested_type.add(name=entry_name, options={"map_entry": True})
            _set_type(file, entry.field.add(name="key", number=1), key)
            _set_type(file, entry.field.add(name="value", number=2), kind)
            field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{name}.{entry_name}"
        else:
            _set_type(file, field, kind)
        if oneof:
            field.oneof_index = oneofs.setdefault(oneof, len(oneofs))
    for oneof in oneofs:
        declared.oneof_decl.add(name=oneof)
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    made = message_factory.GetMessageClass(added.message_types_by_name[name])
    made.__module__ = sys._getframe(1).f_globals["__name__"]  # Where pickle looks for the class.
    return made


def _set_type(file: Any, field: Any, kind: str) -> None:
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
        return
    pool = descriptor_pool.Default()
    try:
        home = pool.FindFileContainingSymbol(full_name := f"{_PACKAGE}.{kind}")
    except KeyError:
        home = pool.FindFileContainingSymbol(full_name := f"tensorboard.{kind}")
    field.type_name = f".{full_name}"
    if home.name not in file.dependency:
        file.dependency.append(home.name)
