"""Telling, without running it, whether a program that Python 3 can parse was written for Python 2."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stillflow.launch import trees

_NAMES = "basestring execfile long raw_input reduce unichr unicode xrange"
_MODULES = (
    "ConfigParser HTMLParser Queue StringIO Tkinter __builtin__ cPickle cStringIO commands httplib urllib2 urlparse"
)
_METHODS = "has_key iteritems iterkeys itervalues"
_MEMBERS = "itertools.ifilter itertools.imap itertools.izip sys.maxint sys.setdefaultencoding"
_MEMBERS += " urllib.urlopen urllib.urlretrieve"
WORDS = {word.rpartition(".")[2].encode() for word in f"{_NAMES} {_MODULES} {_METHODS} {_MEMBERS}".split()}
_SHEBANG = re.compile(rb"#!.*python([23])")
_WORD = re.compile(rb"\w+")
_LATER_MODULES = re.compile(r"asyncio|configparser|dataclasses|http\..*|pathlib|queue|tkinter|urllib\..*")
_LATER_SYNTAX = ast.JoinedStr | ast.AnnAssign | ast.Nonlocal | ast.MatMult | ast.YieldFrom | ast.NamedExpr | ast.Await
_VERSION_TEST = re.compile(r"(?i)version|py(thon)?_?[23]")


class Source(NamedTuple):
    name: str
    """As in a message."""
    text: bytes
    tree: ast.Module
    is_main: bool
    """It is the script, or a cell of the notebook."""


class Sign(NamedTuple):
    fact: str
    is_certain: bool
    """The program could not have run on Python 3."""


def is_later(tree: ast.Module) -> bool:
    """Whether a module has what Python 2 could not run."""
    return any(
        isinstance(node, _LATER_SYNTAX)
        or bool(
            getattr(node, "annotation", None) or getattr(node, "returns", None) or getattr(node, "kwonlyargs", None)
        )
        or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args)
        for node in ast.walk(tree)
    )


def _unguarded(node: ast.AST, is_certain: bool = True) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes that no test of the version protects, and for each whether importing the module runs it."""
    if isinstance(node, ast.Try) or (
        isinstance(node, ast.If | ast.IfExp) and _VERSION_TEST.search(ast.dump(node.test))
    ):
        return
    yield node, is_certain
    for child in ast.iter_child_nodes(node):
        yield from _unguarded(child, is_certain and not isinstance(node, ast.FunctionDef | ast.Lambda | ast.If))


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _bound(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
                yield name
            case ast.alias(name, other) if other or name not in _MODULES.split():
                yield other or name


def _old_uses(tree: ast.Module, bound: set[str]) -> Iterator[tuple[int, str, bool]]:
    for node, is_certain in _unguarded(tree):
        used = [name for name in _imported(node) if name in f"{_MODULES} {_MEMBERS}".split()]
        match node:
            case ast.Name(name) if name in _NAMES.split() and name not in bound:
                used = [name]
            case ast.Attribute(ast.Name(owner), name) if f"{owner}.{name}" in _MEMBERS.split():
                used = [f"{owner}.{name}"]
            case ast.Call(ast.Attribute(_, name), given) if name in _METHODS.split() and name not in bound:
                used = [f".{name}()"] if len(given) == (name == "has_key") else []
        if used:
            yield node.lineno, used[0], is_certain  # type: ignore[attr-defined]


def _suggests_3(source: Source) -> bool:
    """Whether a module has the habits of Python 3."""
    prints = "print_function" in trees.futures(source.tree)
    for node, _ in _unguarded(source.tree):
        match node:
            case ast.Call(ast.Name("print"), given, keywords) if not prints and (len(given) > 1 or keywords):
                return True
        if any(map(_LATER_MODULES.fullmatch, _imported(node))):
            return True
    return is_later(source.tree) or _stated(source) == b"3"


def _stated(source: Source) -> bytes | None:
    return match[1] if (match := _SHEBANG.match(source.text)) else None


def reason(sources: Sequence[Source], found: Sequence[Sign], has_pandas: bool) -> str | None:
    """Why modules are Python 2, given what reading them found. Code that may never run yields to any other sign."""
    mains = [source for source in sources if source.is_main]
    signs = [*found, *(Sign(f"{main.name}:1 asks for it", False) for main in mains if _stated(main) == b"2")]
    for source in (source for source in sources if not WORDS.isdisjoint(_WORD.findall(source.text))):
        is_starred = any(alias.endswith(".*") for node in source.tree.body for alias in _imported(node))
        bound = {
            word
            for each in (sources if is_starred else mains if source.is_main else [source])
            for word in _bound(each.tree)
        }
        for line, used, is_certain in _old_uses(source.tree, bound | ({"iteritems"} if has_pandas else set())):
            signs.append(Sign(f"{source.name}:{line} uses {used}", is_certain and source.is_main))
    if certain := next((sign for sign in signs if sign.is_certain), None):
        return None if any(is_later(main.tree) for main in mains) else certain.fact
    return signs[0].fact if signs and not any(map(_suggests_3, sources)) else None
