"""The trees that were compiled in place of files' own text, as for Python 2. AutoGraph converts these, not the text."""

import ast

TREES: dict[str, ast.Module] = {}
