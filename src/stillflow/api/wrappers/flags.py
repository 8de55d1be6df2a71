"""`tf.flags`: absl's flags, which parse themselves when first read, and the forms of the argparse ones before them."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import flags

from stillflow.api.arguments import either
from stillflow.api.namespace import named, publish
from stillflow.core import releases

flags.disclaim_key_flags()


def _paths(name: str) -> list[str]:
    return [f"{package}.{name}" for package in ("flags", "app.flags")]


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "1")


class _Flags:
    """The values of the command line's flags."""

    _were_read_by_argparse = False

    def _has_first_form(self) -> bool:
        return bool(releases.FLAGS_ARE_READ_BY_ARGPARSE) or self._were_read_by_argparse

    def _parse_flags(self, args: Sequence[str] | None = None) -> list[str]:
        """Sets every flag anew, and returns the other arguments. Names may be cut short, and booleans take values."""
        parser = argparse.ArgumentParser(conflict_handler="resolve")
        for name in flags.FLAGS:
            flag = flags.FLAGS[name]
            kind: Any = {"type": flag.parser.parse}
            if flag.boolean:
                kind = {"type": _is_true, "nargs": "?", "const": True}
            text = (flag.help or "").replace("%", "%%")
            parser.add_argument(f"--{name}", dest=name, default=flag.default_unparsed, help=text, **kind)
            if flag.boolean:
                parser.add_argument(f"--no{name}", dest=name, action="store_false")
        values, others = parser.parse_known_args(args)
        for name, value in vars(values).items():
            flags.FLAGS[name].value = value
        flags.FLAGS.mark_as_parsed()
        _Flags._were_read_by_argparse = True
        return others

    def __call__(self, argv: Sequence[str], known_only: bool = False) -> list[str]:
        if known_only and self._has_first_form():
            return [argv[0], *self._parse_flags(argv[1:])]
        return flags.FLAGS(argv, known_only)

    def _parsed(self) -> flags.FlagValues:
        if not flags.FLAGS.is_parsed():
            self(sys.argv, known_only=True)
        return flags.FLAGS

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        return {"__flags": self._parsed().flag_values_dict() | _added, "__parsed": True, "__wrapped": flags.FLAGS}

    def __getattr__(self, name: str) -> Any:
        if name in _added:
            return _added[name]
        if name == "__flags" and self._has_first_form():
            return self.__dict__[name]
        return getattr(self._parsed() if name in flags.FLAGS else flags.FLAGS, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in flags.FLAGS:
            _added[name] = value
        else:
            setattr(self._parsed() if self._has_first_form() else flags.FLAGS, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(flags.FLAGS, name)

    def __getitem__(self, name: str) -> Any:
        return flags.FLAGS[name]

    def __setitem__(self, name: str, flag: Any) -> None:
        flags.FLAGS[name] = flag

    def __iter__(self) -> Iterator[str]:
        return iter(flags.FLAGS)

    def __len__(self) -> int:
        return len(flags.FLAGS)

    def __dir__(self) -> list[str]:
        return dir(flags.FLAGS)

    def __str__(self) -> str:
        return str(flags.FLAGS)

    def __reduce__(self) -> str:
        return "FLAGS"


_added: dict[str, Any] = {}
"""Attributes that a program assigned, and that are no flags."""
FLAGS = publish(_Flags(), *_paths("FLAGS"))


def _definer(define: Callable[..., Any]) -> Callable[..., Any]:
    def define_flag(
        name: Any = None,
        default: Any = None,
        help: Any = None,
        *others: Any,
        flag_name: Any = None,
        default_value: Any = None,
        docstring: Any = None,
        **options: Any,
    ) -> Any:
        name, text = either("name", name, "flag_name", flag_name), either("help", help, "docstring", docstring)
        default = either("default", default, "default_value", default_value)
        try:
            return define(name, default, text, *others, **options)
        except flags.IllegalFlagValueError:
            if others or options:
                raise
        # A default was not held to the flag's type, so that an integer's could be infinite.
        holder = define(name, None, text)
        flag = flags.FLAGS[name]
        flag.default = flag.default_unparsed = flag.value = default
        flag.default_as_str, flag.using_default_value = repr(default), True
        return holder

    return define_flag


_OLDEST_KINDS = "bool", "boolean", "float", "integer", "string"
for _kind in _OLDEST_KINDS:
    named(_definer(getattr(flags, f"DEFINE_{_kind}")), f"Defines a flag of type {_kind}.", *_paths(f"DEFINE_{_kind}"))

for _name in flags.__all__:
    if _name != "FLAGS" and _name.removeprefix("DEFINE_") not in _OLDEST_KINDS:
        publish(getattr(flags, _name), *_paths(_name))
