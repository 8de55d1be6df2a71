"""Rewriting a function so that its calls and its control flow go through our operators.

The control flow is left to diastatic-malt, which is imported only for a function that has some.
"""

import ast
from typing import Any

from stillflow.api.autograph.source import OPERATORS

_CONTROL_FLOW = (ast.If, ast.IfExp, ast.While, ast.For, ast.BoolOp, ast.Not)
_BEYOND_MALT = (ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Match, ast.TryStar, ast.AsyncFunctionDef)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def rewritten(node: ast.FunctionDef, asserts: bool) -> ast.FunctionDef | None:
    """None if there is nothing to rewrite. `asserts` says whether assert statements count."""
    parts = list(ast.walk(node))
    has_flow = any(
        isinstance(part, _CONTROL_FLOW)
        or (isinstance(part, ast.Compare) and len(part.ops) > 1)
        or (asserts and isinstance(part, ast.Assert))
        for part in parts
    )
    if has_flow and not any(isinstance(part, _BEYOND_MALT) for part in parts):
        return _without_control_flow(_Preparation().visit(_Calls().visit(node)), asserts)
    return _Calls().visit(node) if any(isinstance(part, ast.Call) for part in parts) else None


def _parsed(text: str, place: ast.AST) -> Any:
    """A statement, placed where another node is."""
    statement = ast.parse(text).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, place)
    return statement


class _Calls(ast.NodeTransformer):
    """`f(x)` becomes `callee(f)(x)`, which puts no frame between the two functions."""

    _self: str | None = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._self = self._self, next((arg.arg for arg in (*node.args.posonlyargs, *node.args.args)), None)
        self.generic_visit(node)
        self._self = outer
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._self:
            # The short form would not work once a branch has become a function of its own.
            return _parsed(f"super(__class__, {self._self})", node).value
        lookup = _parsed(f"{OPERATORS}.callee()", node.func).value
        lookup.args, node.func = [node.func], lookup
        return node


class _Preparation(ast.NodeTransformer):
    """Spells out what malt would otherwise get wrong."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        # A name with an annotation cannot be declared nonlocal.
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        return ast.copy_location(plain, node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(part) if isinstance(part, ast.FunctionDef) else part for part in node.body]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        if shared := sorted({name for part in ast.walk(node) for name in _shared_names(part)}):
            # Malt drops a branch's assignment to a name unless it sees the function read that name later.
            node.body.insert(0, _parsed(f"def ag__reader(): return {', '.join(shared)}", node))
        last = node.body[-1]
        endless = isinstance(last, ast.While) and isinstance(last.test, ast.Constant)
        if not (endless or isinstance(last, ast.Return | ast.Raise)):
            # Falling off the end must disagree with a branch that returns a tensor.
            node.body.append(_parsed("return None", last))
        return node


def _shared_names(node: ast.AST) -> list[str]:
    """The names through which a statement lets other functions see a variable."""
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
        own = {part.arg for part in ast.walk(node.value) if isinstance(part, ast.arg)}
        return [part.id for part in ast.walk(node.value) if isinstance(part, ast.Name) and part.id not in own]
    return []


def _without_control_flow(node: Any, asserts: bool) -> ast.FunctionDef:
    from malt.converters import asserts as assertions
    from malt.converters import (
        break_statements,
        conditional_expressions,
        continue_statements,
        control_flow,
        functions,
        logical_expressions,
        return_statements,
        variables,
    )
    from malt.core import converter
    from malt.impl.api import PyToPy
    from malt.pyct import anno, naming, transformer

    names = {part.id: None for part in ast.walk(node) if isinstance(part, ast.Name)}
    # Malt copies nodes without their positions, but with this annotation.
    for part in ast.walk(node):
        if hasattr(part, "lineno"):
            anno.setanno(part, anno.Basic.ORIGIN, [getattr(part, field) for field in _POSITION])
    info = transformer.EntityInfo(node.name, None, None, (), {})
    context = transformer.Context(info, naming.Namer(names), converter.ProgramContext(converter.STANDARD_OPTIONS))
    node = PyToPy().initial_analysis(node, context)
    for stage in (
        *(functions, break_statements, *[assertions] * asserts, continue_statements, return_statements),
        *(control_flow, conditional_expressions, logical_expressions, variables),
    ):
        node = stage.transform(node, context)

    def place(part: ast.AST, position: list[int]) -> None:
        position = anno.getanno(part, anno.Basic.ORIGIN, default=position)
        vars(part).update(zip(_POSITION, position, strict=True) if part._attributes else ())
        for child in ast.iter_child_nodes(part):
            place(child, position)

    place(node, [])
    result: ast.FunctionDef = node
    return result
