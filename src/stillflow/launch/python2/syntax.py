"""Parsing Python 2 into a syntax tree of today's Python, whose lines and columns are those of the original text."""

import ast
import functools
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fissix
from fissix import pytree
from fissix.pgen2 import driver, pgen, token, tokenize
from fissix.pgen2.parse import ParseError

HELPERS = "__python2__"
"""The name by which translated code reaches `operations`."""

_PRINT_FUNCTION = re.compile(r"(?m)^from\s+__future__\s+import\s+(\([^)]*|(.|\\\n)*)\bprint_function")
_ESCAPE = r"\\(?:(u(?![\da-fA-F]{4})|U(?![\da-fA-F]{8})|N(?!\{))|.)"
"""Its group is a letter that starts no valid escape, as in a Windows path."""
_LATER_KEYWORDS = ("async", "await", "nonlocal")


@functools.cache
def _grammar(prints: bool) -> Any:
    # fissix's ready-made grammars need a cache directory that can be written to.
    grammar = pgen.generate_grammar(Path(fissix.__file__).with_name("Grammar.txt"))
    for keyword in ("nonlocal",) if prints else ("nonlocal", "print"):
        del grammar.keywords[keyword]
    return grammar


def parse(text: str, file: str, print_function: bool) -> ast.Module:
    """Raises SyntaxError for text that is not Python 2."""
    edits = _edited(text, file, print_function)
    tree = ast.parse(edits.text(), file)
    for part in ast.walk(tree):
        edits.restore(part)
    return tree


@functools.lru_cache(256)
def _edited(text: str, file: str, print_function: bool) -> "_Edits":
    lines = io.StringIO(text + "\n").readlines()
    grammar = _grammar(not (print_function or _PRINT_FUNCTION.search(text)))
    try:
        concrete = driver.Driver(grammar, pytree.convert).parse_string(text + "\n")
    except (ParseError, tokenize.TokenError) as error:
        line, column = error.context[1] if isinstance(error, ParseError) else error.args[1]
        line = min(line, len(lines))
        raise SyntaxError("invalid Python 2 syntax", (file, line, column + 1, lines[line - 1])) from None
    except IndentationError as error:
        error.filename = file
        raise
    edits = _Edits(lines)
    for node in concrete.pre_order():
        edit = edits.leaf if isinstance(node, pytree.Leaf) else getattr(edits, grammar.number2symbol[node.type], None)
        if edit:
            edit(node)
    return edits


def _leaves(node: Any) -> Iterator[Any]:
    return (part for part in node.pre_order() if isinstance(part, pytree.Leaf))


def _is(node: Any, text: str) -> bool:
    return getattr(node, "value", None) == text


def _string(literal: str) -> str:
    """A literal with the same value. A raw one of unicode still knew the escapes of unicode."""
    body = literal.lstrip("uUbBrR")
    prefix = literal[: -len(body)].lower()
    if prefix == "ur":
        return re.sub(r"(?s)\\(?![uU])(.)", lambda match: "\\" * (1 + (match[1] in "\\'\"")) + match[0], body)
    if prefix == "b":
        return "b" + re.sub(r"[^\0-\x7f]+", lambda match: repr(match[0].encode())[2:-1], body)
    if not prefix:
        return re.sub(_ESCAPE, lambda match: "\\" + match[0] if match[1] else match[0], body)
    return literal


class _Edits:
    """Replacements in the text, none of which moves anything to another line. Methods are named for grammar rules."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._edits: dict[int, list[tuple[int, int, str]]] = defaultdict(list)
        self._patterns: dict[str, str] = {}
        """The text of each tuple among parameters, by the name that stands in for it."""
        self._gone: set[int] = set()

    def _replace(self, leaf: Any, text: str) -> None:
        for number, (old, new) in enumerate(zip(leaf.value.split("\n"), text.split("\n"), strict=True)):
            start = 0 if number else leaf.column
            if old != new:
                self._edits[leaf.lineno + number].append((start, start + len(old), new))

    def _append(self, node: Any, text: str) -> None:
        *_, leaf = _leaves(node)
        *before, last = leaf.value.split("\n")
        end = len(last) + (0 if before else leaf.column)
        # An inner node is edited later, and closes first.
        self._edits[leaf.lineno + len(before)].insert(0, (end, end, text))

    def leaf(self, leaf: Any) -> None:
        value = leaf.value
        indent = self._lines[leaf.lineno - 1][: leaf.column] if value.strip() else ""
        if "\t" in indent and indent.isspace():
            self._edits[leaf.lineno].append((0, len(indent), indent.expandtabs(8)))
        if id(leaf) in self._gone:
            return
        if leaf.type == token.NUMBER:
            self._replace(leaf, re.sub(r"^0(?=\d+$)", "0o", value.rstrip("lL")))
        elif leaf.type == token.STRING:
            self._replace(leaf, _string(value))
        elif value == "<>":
            self._replace(leaf, "!=")
        elif leaf.type == token.NAME and value in _LATER_KEYWORDS:
            self._replace(leaf, value + "_")

    def simple_stmt(self, node: Any) -> None:
        for statement in node.children:
            if _is(statement, "print"):
                self._replace(statement, f"{HELPERS}.print_line(None)")

    def print_stmt(self, node: Any) -> None:
        keyword, first, *_ = node.children
        function = "print_items" if _is(node.children[-1], ",") else "print_line"
        self._replace(keyword, f"{HELPERS}.{function}(" + ("" if _is(first, ">>") else "None,"))
        if _is(first, ">>"):
            self._replace(first, "")
        self._append(node, ")")

    def exec_stmt(self, node: Any) -> None:
        keyword, code, *scopes = node.children
        if scopes or not (code.children and _is(code.children[0], "(") and _is(code.children[-1], ")")):
            self._replace(keyword, "exec(")
            self._append(node, ")")
        if scopes:
            self._replace(scopes[0], ",")

    def raise_stmt(self, node: Any) -> None:
        if len(node.children) > 2 and _is(node.children[2], ","):
            self._replace(node.children[0], f"raise {HELPERS}.exception(")
            self._append(node, ")")

    def except_clause(self, node: Any) -> None:
        if len(node.children) > 2 and _is(node.children[2], ","):
            self._replace(node.children[2], " as ")

    def atom(self, node: Any) -> None:
        if _is(node.children[0], "`"):
            self._replace(node.children[0], " repr((")
            self._replace(node.children[-1], "))")

    def testlist_safe(self, node: Any) -> None:
        self._append(node.prev_sibling, "(")
        self._append(node, ")")

    def tfpdef(self, node: Any) -> None:
        first, *others = leaves = list(_leaves(node))
        if id(first) not in self._gone:
            self._gone.update(map(id, leaves))
            self._patterns[name := f"__tuple{len(self._patterns)}__"] = "".join(leaf.value for leaf in leaves)
            self._replace(first, f" {name}")
            for leaf in others:
                self._replace(leaf, "")

    vfpdef = tfpdef

    def text(self) -> str:
        lines = list(self._lines)
        for number, edits in self._edits.items():
            edits.sort(key=lambda edit: edit[:2])
            for start, end, new in reversed(edits):
                lines[number - 1] = lines[number - 1][:start] + new + lines[number - 1][end:]
        return "".join(lines)

    def _column(self, number: int, column: int) -> int:
        """Where a column of the edited text was. Trees count in bytes."""
        line = self._lines[number - 1]
        for start, end, new in self._edits.get(number, ()):
            first, last = len(line[:start].encode()), len(line[:end].encode())
            if column <= first:
                break
            column = max(column - len(new.encode()), first) + last - first
        return column

    def restore(self, node: Any) -> None:
        """Puts a node back in its place, and has a function unpack the tuples among its parameters."""
        if getattr(node, "lineno", None) in self._edits:
            node.col_offset = self._column(node.lineno, node.col_offset)
        if getattr(node, "end_lineno", None) in self._edits:
            node.end_col_offset = self._column(node.end_lineno, node.end_col_offset)
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            for name in (parameter.arg for parameter in node.args.args if parameter.arg in self._patterns):
                form = "[0 for {} in [{}]][0]" if isinstance(node, ast.Lambda) else "{} = {}"
                made: Any = ast.parse(form.format(self._patterns[name], name)).body[0]
                for part in ast.walk(made):
                    ast.copy_location(part, node)
                if isinstance(node, ast.Lambda):
                    made.value.value.elt, node.body = node.body, made.value
                else:
                    node.body.insert(ast.get_docstring(node) is not None, made)
