"""Python 2's built-in names."""

import ast
import builtins
import decimal
import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from stillflow.launch import loading
from stillflow.launch.python2 import files, operations
from stillflow.launch.python2.library import decode, sort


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
