"""Loading a program's own modules as the Python and the libraries of their time would have. No file is changed."""

import ast
import atexit
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from multiprocessing import spawn
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from stillflow.api.autograph import translations
from stillflow.core.origin import is_ours
from stillflow.launch import imports, trees
from stillflow.launch.dropped import rewriting, table

_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")


class Period(NamedTuple):
    """The Python of a code base, and the folders that hold it."""

    python: int = 3
    roots: tuple[str, ...] = ()


period: Period | None = None
_libraries: list[str] = []


def begin(chosen: Period) -> None:
    """From now on, the program's own modules are loaded for their period."""
    global period
    if period is None:
        _libraries.extend(sys.path[not sys.flags.safe_path :])
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
        imports.serve("keras", imports.KERAS)
        spawn._fixup_main_from_path = _start_worker  # type: ignore[attr-defined]
        # Programs of the time printed `[1.0]`, where NumPy 2 prints `[np.float32(1.0)]`.
        np.set_printoptions(legacy="1.25")
    period = chosen
    table.select(chosen.python)
    if chosen.python == 2:
        from stillflow.launch.python2.operations import end_line

        atexit.register(end_line)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="surrogateescape")


def _start_worker(path: str) -> None:
    """Loads the script in a spawned worker, as `multiprocessing` would if it went through the import system."""
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
    main.__file__ = path
    Loader(main.__name__, path).exec_module(main)


def _lies_in(file: str, folders: Sequence[str]) -> bool:
    return file.startswith(tuple(os.path.join(folder, "") for folder in folders if folder))


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.search(file)) or is_ours(file) or _lies_in(file, [os.path.dirname(os.__file__)])


def _is_own(file: str) -> bool:
    """It is in the project, or in a folder that the program itself put on the path."""
    assert period
    return not is_installed(file) and (_lies_in(file, period.roots) or not _lies_in(file, _libraries))


def _decoded(source: bytes | str) -> str:
    if isinstance(source, bytes):
        # The encoding is looked for in two lines, which a file of carriage returns would not have.
        return decode_source(re.sub(rb"\r\n?", b"\n", source))
    return io.StringIO(source, newline=None).read()


def parse(source: bytes | str, file: str, python: int, futures: Sequence[str] = ()) -> tuple[ast.Module, int]:
    """A module's tree, and its Python. That is 3 for a module that Python 2 could not have run."""
    # Escapes and comparisons that draw warnings today drew none then.
    with warnings.catch_warnings(action="ignore"):
        if python == 3:
            return ast.parse(source, file), 3
        from stillflow.launch.python2 import signs, syntax

        try:
            tree = ast.parse(source, file)
        except SyntaxError:
            try:
                return syntax.parse(_decoded(source), file, "print_function" in futures), 2
            except UnicodeError as error:
                raise SyntaxError(str(error), (file, 1, 1, None)) from None
        if signs.is_later(tree):
            return tree, 3
        if "print_function" in (*futures, *trees.futures(tree)) or "print" not in _decoded(source):
            return tree, 2
        try:
            return syntax.parse(_decoded(source), file, False), 2
        except SyntaxError:
            return tree, 3


def translate(
    source: bytes | str, file: str, futures: Sequence[str] = (), is_cell: bool = False
) -> tuple[ast.Module, int]:
    """The tree to compile in place of a module's text, and its Python. `futures` are those of earlier cells."""
    assert period
    tree, python = parse(source, file, period.python, futures)
    if python == 2:
        from stillflow.launch.python2 import meaning

        meaning.rewrite(tree, {*futures, *trees.futures(tree)})
    if rewriting.rewrite(tree, source, is_cell) or python == 2:
        translations.TREES[file] = tree
    return tree, python


def builtins_for(python: int) -> Any:
    if python == 3:
        return sys.modules["builtins"]
    from stillflow.launch.python2.builtin_names import BUILTINS

    return BUILTINS


class Loader(SourceFileLoader):
    """Translates as it compiles, and so keeps out of `__pycache__`, which plain Python shares."""

    python = 3

    def get_code(self, fullname: str | None) -> CodeType:
        tree, self.python = translate(source := self.get_data(self.path), self.path)
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return compile(
                tree if translations.TREES.get(self.path) is tree else source, self.path, "exec", dont_inherit=True
            )

    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(module.__name__)
        if self.python == 2 or "__builtins__" in vars(module):
            vars(module)["__builtins__"] = builtins_for(self.python)
        exec(code, vars(module))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and type(spec.loader) is SourceFileLoader and _is_own(os.path.abspath(spec.loader.path)):
            spec.loader = Loader(name, spec.loader.path)
        return spec
