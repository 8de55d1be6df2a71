"""Python 2's built-in names, and the functions of its library that have no twin today."""

import ast
import builtins
import decimal
import functools
import importlib
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from stillflow.launch import loading
from stillflow.launch.python2 import files, operations
from stillflow.launch.python2.operations import binary, text


def _map(function: Any, *sequences: Any) -> list[Any]:
    if len(sequences) == 1:
        return list(sequences[0] if function is None else map(function, sequences[0]))
    rows = itertools.zip_longest(*sequences)
    return list(rows if function is None else itertools.starmap(function, rows))


def _filter(function: Any, items: Any) -> Any:
    kept = filter(function, items)
    return "".join(kept) if isinstance(items, str) else tuple(kept) if isinstance(items, tuple) else list(kept)


def _zip(*sequences: Any) -> list[Any]:
    return list(zip(*sequences, strict=False))


def _round(number: Any, ndigits: int = 0) -> float:
    """Halves go away from zero, and the result is a float."""
    exact = decimal.Decimal(float(number))
    wide = decimal.Context(decimal.MAX_PREC, decimal.ROUND_HALF_UP)
    return float(wide.quantize(exact, decimal.Decimal(f"1e{-ndigits}")) if exact.is_finite() else exact)


def _cmp(x: Any, y: Any) -> int:
    return 0 if x == y else -1 if x is None or (y is not None and x < y) else 1


def sort(method: Any, cmp: Any = None, key: Any = None, reverse: bool = False) -> Any:
    if cmp is None:
        return method(key=key, reverse=reverse)
    compared = functools.cmp_to_key(cmp)
    return method(key=compared if key is None else lambda item: compared(key(item)), reverse=reverse)


def _sorted(iterable: Iterable[Any], *others: Any, **options: Any) -> Any:
    return sort(functools.partial(sorted, iterable), *others, **options)


def _extreme(choose: Any, *items: Any, **options: Any) -> Any:
    """None was less than anything, and so served as the best score so far."""
    if len(items) == 2 and not options and (items[0] is None or items[1] is None):
        return None if choose is min else items[items[0] is None]
    return choose(*items, **options)


class _AlsoBytes(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, str | bytes if cls.__name__ == "basestring" else str)


class _Unicode(str, metaclass=_AlsoBytes):
    def __new__(cls, string: Any = "", encoding: str = "utf-8", errors: str = "strict") -> Any:
        if isinstance(string, bytes):
            string = string.decode(encoding, errors)
        elif hasattr(string, "__unicode__"):
            string = string.__unicode__()
        made = decode(operations.to_text(string), encoding, errors)
        return made if cls is _Unicode else super().__new__(cls, made)


def decode(string: str, encoding: str = "utf-8", errors: str = "strict") -> Any:
    """Text has been read as UTF-8 already, unless it was not that."""
    try:
        string.encode()
    except UnicodeEncodeError:
        return binary(string).decode(encoding, errors)
    return string


def encode(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> Any:
    return data.decode().encode(encoding, errors)


def _runner(run: Any, mode: str) -> Callable[..., Any]:
    def execute(code: Any, globals: Any = None, locals: Any = None, *, file: str = "<string>") -> Any:
        if globals is None:
            caller = sys._getframe(1)
            globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
        globals.setdefault("__builtins__", BUILTINS)
        if isinstance(code, str | bytes):
            *imports, last = loading.translate(code.strip() if mode == "eval" else code, file)[0].body or [ast.Pass()]
            if mode == "eval" and isinstance(last, ast.Expr):
                exec(compile(ast.Module(imports, []), file, "exec"), globals)
                code = compile(ast.Expression(last.value), file, mode)
            elif mode == "exec" and imports:
                code = compile(ast.Module([*imports, last], []), file, mode)
        return run(code, globals, locals)

    return execute


_exec, _eval = _runner(exec, "exec"), _runner(eval, "eval")


def _execfile(name: str, globals: Any = None, locals: Any = None) -> None:
    caller = sys._getframe(1)
    scopes = (caller.f_globals, caller.f_locals) if globals is None else (globals, locals)
    _exec(Path(name).read_bytes(), *scopes, file=name)


def _input(prompt: Any = "") -> Any:
    caller = sys._getframe(1)
    return _eval(input(prompt), caller.f_globals, caller.f_locals)


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
) -> ModuleType:
    """In a package, a module beside the importer came before any other of its name."""
    scope: Mapping[str, Any] = globals or {}
    package, head = scope.get("__package__"), name.partition(".")[0]
    if level <= 0 and package and "absolute_import" not in scope and scope["__name__"] != f"{package}.{head}":
        sibling = PathFinder.find_spec(head, list(getattr(sys.modules.get(package), "__path__", ())))
        level = int(sibling is not None and sibling.has_location)
    return builtins.__import__(name, globals, locals, fromlist or (), max(level, 0))


class _Builtins(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return vars(builtins)[name]


BUILTINS = _Builtins(
    vars(builtins),
    __import__=_import,
    StandardError=Exception,
    apply=lambda function, args=(), kwargs={}: function(*args, **kwargs),
    basestring=_AlsoBytes("basestring", (), {}),
    buffer=memoryview,
    cmp=_cmp,
    eval=_eval,
    exec=_exec,
    execfile=_execfile,
    file=files.open_file,
    filter=_filter,
    input=_input,
    intern=sys.intern,
    long=int,
    map=_map,
    max=functools.partial(_extreme, max),
    min=functools.partial(_extreme, min),
    open=files.open_file,
    ord=lambda character: character if isinstance(character, int) else ord(character),
    range=operations.range_list,
    raw_input=input,
    reduce=functools.reduce,
    reload=lambda module: module if module is sys else importlib.reload(module),
    round=_round,
    sorted=_sorted,
    unichr=chr,
    unicode=_Unicode,
    xrange=range,
    zip=_zip,
)
builtin_module = SimpleNamespace(**BUILTINS)


def _iterating(name: str) -> property:
    return property(lambda mapping: functools.partial(lambda view: iter(view()), getattr(mapping, name)))


iterkeys, itervalues, iteritems = map(_iterating, ("keys", "values", "items"))
viewkeys, viewvalues, viewitems, has_key, next_, function_name, function_code, bound_function, bound_object = (
    property(functools.partial(lambda name, owner: getattr(owner, name), name))
    for name in ["keys", "values", "items", "__contains__", "__next__", "__name__", "__code__", "__func__", "__self__"]
)
message = property(lambda error: error.args[0] if len(error.args) == 1 else "")


def set_default_encoding(name: str) -> None:
    """Programs named UTF-8, which is now the default."""


def as_float(function: Any, number: Any) -> float:
    """`math.floor` and `math.ceil`, on whose floats a later division relies."""
    number = float(number)
    return float(function(number)) if abs(number) < 2**53 else number


def with_bytes(function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*map(binary, arguments), **options)


def bytes_list(cls: Any, value: Iterable[Any] = ()) -> Any:
    return cls(value=map(binary, value))


def divide_arrays(function: Any, x: Any, y: Any, *others: Any, **options: Any) -> Any:
    is_integral = operations.is_integral(x) and operations.is_integral(y)
    return (np.floor_divide if is_integral else function)(x, y, *others, **options)


def with_text_result(function: Any, *arguments: Any, **options: Any) -> Any:
    return text(function(*arguments, **options))


def translate(method: Any, table: Any, deletions: str = "") -> Any:
    return method(dict.fromkeys(map(ord, deletions)) | (table or {})) if deletions or table is None else method(table)


class _Random(random.Random):
    """Draws integers from another generator's floats."""

    def __init__(self, source: random.Random) -> None:
        self._source = source

    def _randbelow(self, bound: int) -> int:
        return int(self._source.random() * bound) if bound < 2**53 else self._source.randrange(bound)


def draw(method: Any, *arguments: Any, **options: Any) -> Any:
    """`shuffle`, `randint` and their like, with the numbers that a seed gave."""
    if method.__name__ == "sample" and arguments and not isinstance(arguments[0], Sequence):
        arguments = (list(arguments[0]), *arguments[1:])
    if method.__name__ in ("randint", "randrange"):
        arguments = tuple(int(bound) if bound == int(bound) else bound for bound in arguments)
    return getattr(_Random(method.__self__), method.__name__)(*arguments, **options)
