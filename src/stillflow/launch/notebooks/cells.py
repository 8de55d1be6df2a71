"""Reading a notebook of format 3 or 4."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

# The rest of such a line or cell is Python.
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|timeit|capture|prun)\b.*|(?m:(?<![^\n\t ])%time +)")


class BrokenNotebook(Exception):
    """A file is no notebook of Python."""

    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"{place}: {reason}")
        self.place, self.reason = place, reason


class Cell(NamedTuple):
    name: str
    """It stands for a file in messages and tracebacks."""
    text: str
    may_raise: bool

    def as_python(self) -> str:
        """The text with its magics as calls, line for line."""
        from IPython.core.inputtransformer2 import TransformerManager

        text = _WRAPPING_MAGIC.sub(lambda match: "\n" * match[0].count("\n"), self.text)
        blank = text[: len(text) - len(text.lstrip())].count("\n")
        try:
            return "\n" * blank + str(TransformerManager().transform_cell(text))  # type: ignore[no-untyped-call]
        except SyntaxError:  # From Python 3.12 on, IPython cannot read mixed tabs.
            return re.sub(r"(?m)^([ \t]*)(?:%[a-z]|![^=]).*", r"\1pass", text)


class Notebook(NamedTuple):
    cells: list[Cell]
    is_python2: bool
    """It was saved from a kernel of Python 2."""


def is_notebook(file: str) -> bool:
    return file.lower().endswith(".ipynb")


def read(file: str) -> Notebook:
    """The cells of code, numbered from 1."""
    try:
        content = json.loads(Path(file).read_bytes())
    except json.JSONDecodeError as error:
        raise BrokenNotebook(f"{file}:{error.lineno}", f"not a notebook's JSON: {error}") from None
    except (OSError, UnicodeError, RecursionError) as error:
        raise BrokenNotebook(file, f"cannot be read: {error}") from None
    match content:
        case {"nbformat": 4, "cells": list(listed)}:
            pass
        case {"nbformat": 3, "worksheets": [{"cells": list(listed)}]}:
            pass
        case _:
            raise BrokenNotebook(file, "not a notebook of format 3 or 4, with one list of cells")
    language = _field(content, "language_info", "name") or _field(content, "kernelspec", "language") or "python"
    if "python" not in language.lower():
        raise BrokenNotebook(file, f"its language is {language!r}, not Python")
    cells: list[Cell] = []
    for position, cell in enumerate(listed, 1):
        if not isinstance(cell, dict) or "cell_type" not in cell:
            raise BrokenNotebook(file, f"entry {position} of its cells is no cell")
        if cell["cell_type"] == "code":
            lines = cell.get("source", cell.get("input"))
            if not isinstance(lines, str | list) or not all(isinstance(line, str) for line in lines):
                raise BrokenNotebook(f"{file} cell {len(cells) + 1}", "its source is not text")
            may_raise = "raises-exception" in _field(cell, "tags")
            cells.append(Cell(f"{file} cell {len(cells) + 1}", re.sub(r"\r\n?", "\n", "".join(lines)), may_raise))
    version = _field(content, "language_info", "version") or _field(content, "kernelspec", "name").removeprefix(
        "python"
    )
    return Notebook(cells, version.startswith("2"))


def _field(owner: Any, *keys: str) -> str:
    """A field of the metadata, as text. All of them are optional."""
    for key in "metadata", *keys:
        owner = owner.get(key, "") if isinstance(owner, dict) else ""
    return str(owner)
