"""Running a notebook's cells in order, as a kernel would, with text as the only output."""

import atexit
import os
import sys
import tempfile
import warnings
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from stillflow.launch import advice
from stillflow.launch.notebooks import cells
from stillflow.launch.notebooks.extension import Extension


class _Compiler(CachingCompiler):
    cell_name = ""

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        # Magics compile pieces of a cell too, and must not replace its lines.
        name, self.cell_name = self.cell_name, ""
        return name or str(super().get_code_name(raw_code, transformed_code, number))


class _Results(DisplayHook):
    def write_output_prompt(self) -> None:
        """A result is printed without a number."""

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        print(format_dict.get("text/plain", ""))


class _Shell(InteractiveShell):
    def enable_gui(self, gui: Any = None) -> None:
        """No window opens."""

    def enable_matplotlib(self, gui: Any = None) -> Any:
        return super().enable_matplotlib("inline")  # type: ignore[no-untyped-call]

    def init_virtualenv(self) -> None:
        """The packages are those of the Python that runs stillflow."""

    def ask_exit(self) -> None:
        sys.exit()

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if magic_name in ("conda", "mamba", "pip"):
            return self.system(f"{magic_name} {line}")  # type: ignore[no-untyped-call]
        if magic_name == "tensorboard":
            return advice.say(f"skipping `%tensorboard {line}`")
        return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def showtraceback(self, *_: Any, **__: Any) -> None:
        """`run` reports errors, as for a script."""

    showsyntaxerror = showindentationerror = showtraceback


def run(file: str) -> None:
    """Stops at the first error, unless its cell is tagged `raises-exception`. Exiting with 0 ends only a cell."""
    notebook, report = cells.read(file), sys.excepthook
    os.chdir(os.path.dirname(os.path.abspath(file)))
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    settings = tempfile.TemporaryDirectory()
    atexit.register(settings.cleanup)
    config = Config(HistoryManager={"enabled": False}, DisplayFormatter={"active_types": ["text/plain"]})
    shell: Any = _Shell.instance(
        config=config,
        ipython_dir=settings.name,
        compiler_class=_Compiler,
        displayhook_class=_Results,
        display_page=True,
        cache_size=0,
    )
    warnings.filterwarnings("ignore", "To exit: use")
    shell.stillflow = Extension(shell, is_settled=True)
    for cell in notebook.cells:
        shell.compile.cell_name = cell.name
        result = shell.run_cell(cell.text, store_history=True)
        error = result.error_before_exec or result.error_in_exec
        if error is None or (isinstance(error, SystemExit) and not error.code):
            continue
        if isinstance(error, SystemExit | KeyboardInterrupt) or not cell.may_raise:
            raise error
        report(type(error), error, error.__traceback__)
