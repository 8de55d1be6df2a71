"""From a function's code to its syntax tree, and back. The new code keeps the file and lines of the old."""

import __future__

import ast
import copy
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from stillflow.api.autograph.translations import TREES

OPERATORS = "ag__"
"""The free variable through which rewritten code reaches the operators."""

_FRAMING = {"RESUME", "COPY_FREE_VARS", "MAKE_CELL", "RETURN_VALUE", "RETURN_CONST"}


class Definition(NamedTuple):
    node: ast.FunctionDef
    owner: str
    """The name of the class around it, if any. Python mangles private names with that."""


@functools.lru_cache(16)
def _functions(source: str | ast.Module) -> list[tuple[Any, str]]:
    def walk(node: ast.AST, owner: str) -> Iterator[tuple[Any, str]]:
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            yield node, owner
        for child in ast.iter_child_nodes(node):
            yield from walk(child, node.name if isinstance(node, ast.ClassDef) else owner)

    try:
        return list(walk(ast.parse(source) if isinstance(source, str) else source, ""))
    except SyntaxError:
        return []


def _made(node: Any, code: CodeType) -> bool:
    first_line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    if (getattr(node, "name", "<lambda>"), first_line) != (code.co_name, code.co_firstlineno):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Of several lambdas on a line, it is one whose body spans all the instructions.
    body: Any = node.body
    spans: list[Any] = [op.positions for op in dis.get_instructions(code) if op.opname not in _FRAMING]
    return all(
        (body.lineno, body.col_offset) <= (line, start) and (end_line, end) <= (body.end_lineno, body.end_col_offset)
        for line, end_line, start, end in spans
        if end
    )


def definition(code: CodeType) -> Definition | None:
    """The function without its decorators, or None if its source cannot be found."""
    source = TREES.get(code.co_filename) or "".join(linecache.getlines(code.co_filename))
    found = [pair for pair in _functions(source) if _made(pair[0], code)]
    if not found:
        return None
    node, owner = copy.deepcopy(found[-1])
    if isinstance(node, ast.Lambda):
        made: Any = ast.parse("def lambda_(): pass").body[0]
        made.args, made.body = node.args, [ast.copy_location(ast.Return(node.body), node.body)]
        node = ast.copy_location(made, node)
    node.decorator_list, node.args.defaults, node.args.kw_defaults = [], [], [None] * len(node.args.kwonlyargs)
    return Definition(node, owner)


def compiled(node: ast.FunctionDef, owner: str, original: CodeType) -> CodeType:
    """The code of a rewritten definition. Its free variables are among the original's and the operators."""
    free = ", ".join([*original.co_freevars, OPERATORS])
    module: Any = ast.parse(f"class {owner or '_'}:\n def ag__outer({free}): pass")
    # Under its own name, the function would hide the one that a recursive call means.
    node.name = "ag__function"
    module.body[0].body[0].body = [node]
    flags = original.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(ast.fix_missing_locations(module), original.co_filename, "exec", flags, dont_inherit=True)
    for name in owner or "_", "ag__outer", node.name:
        code = _inner(code, name)
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _inner(code: CodeType, name: str) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType) and item.co_name == name)
