"""Running a script, a notebook or a module as `python` would."""

import ast
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from types import ModuleType, TracebackType

from stillflow.core.errors import OpError, UnsupportedError
from stillflow.core.origin import is_ours
from stillflow.launch import advice, loading
from stillflow.launch.imports import install
from stillflow.launch.notebooks.cells import is_notebook

_DELIBERATE = (
    OpError,
    UnsupportedError,
    AttributeError,
    ImportError,
    KeyboardInterrupt,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)
"""The errors with which stillflow refuses a call. Any other is our fault, and keeps our frames for the report."""


def run(target: str, arguments: Sequence[str], *, as_module: bool, release: str | None, period: loading.Period) -> None:
    install(release)
    loading.begin(period)
    sys.excepthook = _report
    sys.argv = [target, *arguments]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=loading.builtins_for(period.python), __annotations__={})
    if as_module:
        _put_first_on_path(os.getcwd())
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif is_notebook(target):
        from stillflow.launch.notebooks import running

        _put_first_on_path(os.path.dirname(os.path.abspath(target)))
        running.run(target)
    elif os.path.isdir(target) or target.endswith((".zip", ".pyz")):
        _put_first_on_path(os.path.abspath(target))
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        path = os.path.abspath(target)
        _put_first_on_path(os.path.dirname(os.path.realpath(path)))
        loader = loading.Loader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        loader.exec_module(main)


def _put_first_on_path(directory: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = directory


def _is_hidden(file: str, error: BaseException) -> bool:
    if f"{os.sep}IPython{os.sep}" in file:
        return True
    return file.startswith(("<frozen", os.path.dirname(__file__), ast.__file__)) or (
        is_ours(file) and isinstance(error, _DELIBERATE)
    )


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Prints a traceback that starts in the program, and leaves out our frames."""
    report = traceback.TracebackException(kind, error, trace)
    first = next((i for i, frame in enumerate(report.stack) if frame.filename == __file__), -1)
    del report.stack[: first + 1]
    part: traceback.TracebackException | None = report
    while part is not None:
        part.stack[:] = [frame for frame in part.stack if not _is_hidden(frame.filename, error)]
        part = part.__cause__ or part.__context__
    sys.stderr.writelines(report.format())
    advice.explain(error)
