"""Finding, without running anything, what would stop the programs of a file, a notebook or a tree."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stillflow.api import namespace
from stillflow.api.unsupported import advice_for
from stillflow.core import releases
from stillflow.launch import advice, choice, horovod, imports, reading
from stillflow.launch.dropped import table
from stillflow.launch.notebooks.cells import BrokenNotebook

_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")
_PLACE = re.compile(r"(?is)(.*?)(?:(?<=\.ipynb) cell (\d+))?(?::(\d+))?")


class Program(NamedTuple):
    """A file that no other imports, or that can be run."""

    file: str
    release: str | None
    release_reason: str
    python: int
    python_reason: str


class Finding(NamedTuple):
    kind: str
    """"unsupported", "error" or "missing"."""
    file: str
    cell: int | None
    line: int | None
    name: str | None
    message: str
    nearest: str | None = None


class Report(NamedTuple):
    programs: list[Program]
    findings: list[Finding]


def check(path: str, release: str | None, python: int | None) -> Report:
    """`release` and `python` override what the programs show."""
    files, own = [path], set[str]()
    if os.path.isdir(path):
        files = list(_files(path))
        own = {part for file in files for part in Path(os.path.relpath(file, path)).with_suffix("").parts}
    programs: dict[str, Program] = {}
    findings: dict[str, set[Finding]] = {}
    reached: set[str] = set()
    for file in files:
        name = reading.shown(os.path.realpath(file))
        if name in reached and b"__main__" not in Path(file).read_bytes():
            continue
        try:
            survey = choice.survey(file)
        except BrokenNotebook as error:
            findings[name] = {_finding("error", error.place, None, error.reason)}
            continue
        except OSError as error:
            findings[name] = {Finding("error", name, None, None, None, f"cannot be read: {error.strerror}")}
            continue
        programs[name], findings[name] = _examine(name, survey, release, python, own)
        for source in (source for source in survey.program.sources if not source.is_main):
            reached.add(source.name)
            if b"__main__" not in source.text:
                # Its importer knows more about its release than it does.
                programs.pop(source.name, None)
                findings.pop(source.name, None)
    everything = set().union(*findings.values())
    ordered = sorted(everything, key=lambda found: (found.file, found.cell or 0, found.line or 0, found.message))
    return Report(sorted(programs.values()), ordered)


def _is_the_projects(folder: Path) -> bool:
    return not (
        folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS or os.path.exists(folder / "pyvenv.cfg")
    )


def _files(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if _is_the_projects(Path(folder, name)))
        paths = (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.lower().endswith((".py", ".ipynb")) and os.path.isfile(path))


def _finding(kind: str, place: str, name: str | None, message: str, nearest: str | None = None) -> Finding:
    match = _PLACE.fullmatch(place)
    assert match
    cell, line = (int(number) if number else None for number in match.groups()[1:])
    return Finding(kind, match[1], cell, line, name, message, nearest)


def _examine(
    file: str, survey: choice.Survey, stated: str | None, python: int | None, own: set[str]
) -> tuple[Program, set[Finding]]:
    """`own` has the names of the tree's modules and folders, which need no installing."""
    try:
        chosen = choice.Choice(releases.parse(stated), "as asked") if stated else survey.release()
        candidates, why = ([chosen.release], chosen.reason) if chosen else ([], "it does not use TensorFlow")
    except choice.Undecided as reason:
        chosen, candidates, why = None, [releases.DEFAULT, max(releases.ALL)], f"{reason}; name the release with --tf"
    old = survey.python2()
    version, why_python = (python, "as asked") if python else (2, f"since {old}") if old else (3, "the default")
    program = Program(file, chosen and "{}.{}".format(*chosen.release), why, version, why_python)

    read = survey.program
    errors = read.errors + (read.old_syntax if version == 3 else [])
    findings = {_finding("error", f"{reading.shown(str(e.filename))}:{e.lineno or 1}", None, e.msg) for e in errors}
    for use in read.uses:
        if use.guarded or any(f"{use.path}.".startswith(f"{path}.") for path in read.assigned):
            continue
        is_keras = use.path.startswith(imports.KERAS) and "keras" in read.imports
        lacks = [_lack(use.path, release) for release in candidates]
        if lacks[0] and all(lacks) and (not is_keras or imports.stands_in_for_keras()):
            texts = [text and text.replace(f"tf.{imports.KERAS}", "keras") if is_keras else text for text in lacks[0]]
            findings.add(_finding("unsupported", use.place, *texts))  # type: ignore[arg-type]
    for use in read.horovod_uses:
        if not use.guarded and (lack := horovod.lack(use.path)):
            findings.add(_finding("unsupported", use.place, *lack))
    supplied = own | sys.stdlib_module_names | {*table.REMOVED, *(table.REMOVED_WITH_PYTHON_2 if version == 2 else ())}
    for module, place in read.foreign.items():
        if module not in supplied and module not in sys.modules and importlib.util.find_spec(module) is None:
            findings.add(_finding("missing", place, module, f"no module {module}; {advice.for_missing(module)}"))
    return program, findings


@functools.cache
def _lack(path: str, release: releases.Release) -> tuple[str, str, str | None] | None:
    """The first name along a path that does not work, the reason, and the nearest one that does."""
    namespace.select(release)
    owner: Any = namespace.module("")
    parts = path.split(".") if path else []
    for end, part in enumerate(parts, 1):
        name, is_package = "tf." + ".".join(parts[:end]), namespace.is_package(".".join(parts[: end - 1]))
        if not is_package and not isinstance(owner, type):
            break
        try:
            owner = getattr(owner, part)
        except AttributeError as error:
            if part.startswith("__"):
                break
            message = str(error) if is_package else f"stillflow has no {name}"
            nearest = re.search(r"(?:name is|use) (tf\.\S+)$", message)
            return name, message, nearest and nearest[1]
        if instead := advice_for(owner):
            nearest = re.search(r"tf\.[\w.]*\w", instead)
            return name, f"stillflow does not support {name}; {instead}", nearest and nearest[0]
    return None
