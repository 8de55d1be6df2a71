"""Converting functions, and deciding which of the functions that they call are converted too."""

import ast
import enum
import functools
import inspect
import logging
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from stillflow.api.arguments import as_list, refuse
from stillflow.api.autograph import source
from stillflow.api.autograph.rewriting import rewritten
from stillflow.api.namespace import export
from stillflow.core.origin import is_ours

_UNCONVERTED = "IPython PIL absl google gym h5py jax matplotlib numpy pandas scipy six sklearn tensorboard tqdm tree"
_LIBRARIES = sys.stdlib_module_names | set(_UNCONVERTED.split())
"""Packages whose code never branches on tensors."""

_log = logging.getLogger("tensorflow")
_verbosity, _logs_to_stdout = 0, False


@export("autograph.experimental.Feature")
class Feature(enum.Enum):
    """Conversions that are off unless they are asked for."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"


class _Converter:
    """One choice of options."""

    def __init__(self, recursive: bool, features: frozenset[Feature]) -> None:
        for feature in features - {Feature.ASSERT_STATEMENTS, Feature.BUILTIN_FUNCTIONS}:
            refuse(optional_features=feature)
        self.recursive, self.features = recursive, features
        self.asserts = Feature.ASSERT_STATEMENTS in features

    @functools.cached_property
    def cell(self) -> CellType:
        from stillflow.api.autograph import operators

        builtins = operators.BUILTINS | (
            {id(print): operators.print_} if Feature.BUILTIN_FUNCTIONS in self.features else {}
        )

        def callee(function: Any) -> Any:
            return builtins.get(id(function)) or (self.convert(function) if self.recursive else function)

        return CellType(SimpleNamespace(**vars(operators), callee=callee))

    def convert(self, function: Any) -> Any:
        if type(function) is FunctionType:
            return self._plain(function)
        if type(function) is functools.partial:
            return functools.partial(self.convert(function.func), *function.args, **function.keywords)
        if type(function) is MethodType:
            inner, instance = function.__func__, function.__self__
        else:
            inner, instance = inspect.getattr_static(type(function), "__call__", None), function
        converted = self._plain(inner) if type(inner) is FunctionType else inner
        return function if converted is inner else MethodType(converted, instance)

    def _plain(self, function: FunctionType) -> FunctionType:
        old = function.__code__
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        if is_ours(old.co_filename) or package in _LIBRARIES or source.OPERATORS in old.co_freevars:
            return function
        if (code := _code(old, old.co_filename, self.asserts)) is None:
            return function
        cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True)) | {source.OPERATORS: self.cell}
        # Any mention of `super` asks for a `__class__`, which a function outside a class does not have.
        closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
        new = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
        new.__kwdefaults__ = function.__kwdefaults__
        return new


@functools.lru_cache(4096)
def _code(code: CodeType, filename: str, asserts: bool) -> CodeType | None:
    """The rewritten code, or None where the function is to run as it is. Codes of different files can be equal."""
    if (found := source.definition(code)) is None:
        return None
    try:
        if (node := rewritten(found.node, asserts)) is None:
            return None
        if _verbosity > 1:
            _log.info("%s", text := f"Converted {code.co_qualname}:\n{ast.unparse(node)}")
            if _logs_to_stdout:
                print(text)
        return source.compiled(node, found.owner, code)
    except Exception as error:  # Whatever malt cannot follow may still be fine as plain Python.
        _log.warning("AutoGraph cannot convert %s in %s, which runs as it is: %r", code.co_qualname, filename, error)
        return None


@functools.cache
def _cached_converter(recursive: bool, features: frozenset[Feature]) -> _Converter:
    return _Converter(recursive, features)


def _converter(recursive: bool, features: Any) -> _Converter:
    return _cached_converter(bool(recursive), frozenset(as_list(features or ())))


def convert(function: Callable[..., Any], features: Any = None) -> Callable[..., Any]:
    """The callable, with control flow on tensors building branches and loops, in it and in the user's code it calls."""
    converted: Callable[..., Any] = _converter(True, features).convert(function)
    return converted


@export("compat.v2.autograph.to_graph")
def to_graph(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> Any:
    """A function's converted form. That of a method takes the object as its first argument."""
    function = getattr(entity, "__func__", entity)
    if not isinstance(function, FunctionType):
        raise ValueError(f"only functions and methods can be converted, not {entity!r}; see also `python_function`")
    return _converter(recursive, experimental_optional_features).convert(function)


@export("compat.v2.autograph.to_code")
def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """The source of a function's converted form."""
    code = getattr(entity, "__code__", None)
    if code is None or (found := source.definition(code)) is None:
        raise ValueError(f"the source of {entity!r} cannot be found; see also `python_function`")
    node = rewritten(found.node, _converter(recursive, experimental_optional_features).asserts)
    return ast.unparse(node or found.node) + "\n"


@export("autograph.to_graph")
def to_graph_v1(
    entity: Any,
    recursive: bool = True,
    arg_values: Any = None,
    arg_types: Any = None,
    experimental_optional_features: Any = None,
) -> Any:
    """A function's converted form. The conversion suits arguments of any value and type."""
    return to_graph(entity, recursive, experimental_optional_features)


@export("autograph.to_code")
def to_code_v1(
    entity: Any,
    recursive: bool = True,
    arg_values: Any = None,
    arg_types: Any = None,
    indentation: str = "  ",
    experimental_optional_features: Any = None,
) -> str:
    """The source of a function's converted form."""
    lines = to_code(entity, recursive, experimental_optional_features).splitlines(keepends=True)
    return "".join(indentation * ((len(line) - len(line.lstrip(" "))) // 4) + line.lstrip(" ") for line in lines)


@export("autograph.experimental.do_not_convert")
def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """A decorator that keeps AutoGraph out of a function."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    return unconverted


@export("autograph.set_verbosity")
def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """From level 2 on, the code of each converted function is logged."""
    global _verbosity, _logs_to_stdout
    _verbosity, _logs_to_stdout = level, alsologtostdout


@export("autograph.trace")
def trace(*args: Any) -> None:
    """Prints its arguments while a function is traced."""
    print(*args)
