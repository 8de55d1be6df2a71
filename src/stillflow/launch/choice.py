"""Choosing the release and the Python under which to run a program."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from stillflow.core import releases
from stillflow.launch import evidence, reading, requirements
from stillflow.launch.evidence import BEFORE_2, EVERY, VERSION_2, Evidence
from stillflow.launch.notebooks import cells
from stillflow.launch.python2 import signs


class Choice(NamedTuple):
    """A release, and the reason for it."""

    release: releases.Release
    reason: str


class Undecided(Exception):
    """The releases that fit a program would give it different results."""


class Survey(NamedTuple):
    """What a program shows without being run."""

    program: reading.Program
    stated: list[Evidence]
    project: list[Path]

    def release(self) -> Choice | None:
        """None if it shows no sign of using TensorFlow."""
        if not (self.program.uses or self.stated):
            return None
        return _weigh(self.program, self.stated, requirements.pins(self.project))

    def python2(self) -> str | None:
        """Why it is Python 2, if it is."""
        return signs.reason(self.program.sources, self.program.python2, "pandas" in self.program.imports)


def survey(target: str, as_module: bool = False) -> Survey:
    """Reads a script, notebook, folder, archive or module, and the local modules that it reaches."""
    if as_module or os.path.isdir(target) or target.endswith((".zip", ".pyz")):
        home = os.getcwd() if as_module else os.path.abspath(target)
        name, folders = (target, [home, *sys.path]) if as_module else ("__main__", [home])
        *_, spec = reading.find(name, folders)
        if spec is not None and spec.submodule_search_locations:
            *_, spec = reading.find(name := f"{name}.__main__", folders)
        source, file = reading.source_of(spec), str(spec and spec.origin)
    else:
        # A pipe can be read only once.
        file, name, folders = os.path.realpath(target), "", []
        source = Path(file).read_bytes() if os.path.isfile(file) else None
        home = os.path.dirname(file)
    if source is None:
        return Survey(reading.Program([home]), [], [])
    project = _project_folders(Path(file).parent)
    paths = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *map(str, project)]
    local = [os.path.abspath(path) for path in paths if not any(Path(path).glob("*.dist-info"))]
    program = reading.Program([home, *local])
    if package := name.rpartition(".")[0]:
        program.reach(package, folders, guarded=False)
    if cells.is_notebook(file):
        program.read_notebook(notebook := cells.read(reading.shown(file)), file)
        stated = [
            fact
            for cell in notebook.cells
            for fact in requirements.statements(cell.text.encode(errors="replace"), cell.name)
        ]
        return Survey(program, sorted(stated, key=lambda fact: "%tensorflow_version" in fact.fact), project)
    program.read(source, file, is_main=True)
    return Survey(program, requirements.statements(source, reading.shown(file)), project)


def _project_folders(start: Path) -> list[Path]:
    """From a folder up to the top of its repository. Outside one, up to the working directory if that is above."""
    chain = [start, *start.parents]
    top = next((folder for folder in chain if os.path.exists(folder / ".git")), Path.cwd())
    return chain[: chain.index(top) + 1] if top in chain else [start]


def _weigh(program: reading.Program, stated: list[Evidence], pins: Iterable[Evidence]) -> Choice:
    asserted = list(evidence.assertions(program))
    facts = [fact for fact in (*asserted, *evidence.demands(program)) if fact.releases != EVERY]
    fitting = _common(facts) or _settle(program, facts, _common([*stated[:1], *asserted]) or EVERY)
    for hint in evidence.mode(program), evidence.flat_states(program) if max(fitting) < (1, 0) else None:
        if hint and hint.releases & fitting:
            facts.append(hint)
            fitting &= hint.releases
    if asked := next((fact for fact in stated or pins if fact.releases & fitting), stated[0] if stated else None):
        facts.insert(0, asked)
        fitting = fitting & asked.releases or asked.releases
    if fitting & VERSION_2 and fitting & BEFORE_2:
        if call := evidence.disagreement(program):
            raise Undecided(f"the program fits both 2.0 and an earlier release, and {call}")
        if use := evidence.keras_alone(program):
            facts.append(Evidence(fitting := VERSION_2, f"{use.place} uses tf.keras and nothing asks for a graph"))

    release = max(fitting & BEFORE_2 or fitting)
    rival = releases.DEFAULT if release in VERSION_2 else min(other for other in EVERY if other > release)
    reasons = (f"since {fact}" for allowed, fact in facts if release in allowed and rival not in allowed)
    doubts = (f", although {fact}" for allowed, fact in facts if release not in allowed)
    return Choice(release, next(reasons, "the default") + next(doubts, ""))


def _common(facts: list[Evidence]) -> frozenset[releases.Release]:
    return EVERY.intersection(*(fact.releases for fact in facts))


def _settle(
    program: reading.Program, facts: list[Evidence], asked: frozenset[releases.Release]
) -> frozenset[releases.Release]:
    """The releases for a program that none suits throughout, as when part of it is dead code."""
    new = [fact for fact in facts if fact.releases <= VERSION_2]
    old = [fact for fact in facts if fact.releases <= BEFORE_2]
    if asked <= VERSION_2 or asked <= BEFORE_2:
        return asked
    if new and old and (call := evidence.disagreement(program)):
        raise Undecided(f"{old[0].fact} and {new[0].fact}, which no release has together, and {call}")
    # 1.15 keeps the forms of the releases before it.
    return VERSION_2 if len(new) > len(old) else frozenset([releases.DEFAULT])
