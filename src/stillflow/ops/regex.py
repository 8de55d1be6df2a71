"""Regular expressions, in the syntax of RE2, which TensorFlow uses too."""

import re
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.text import as_bytes, each_gives, host_op, items_of, shaped_like, shown


def _compiled(pattern: str | bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(as_bytes(pattern), options)
    except re2.error as error:
        raise ValueError(f"the pattern {shown(pattern)} is invalid: {shown(error.args[0])}") from None


def _full_match(xp: ArrayModule, strings: Array, *, pattern: str | bytes) -> Array:
    return shaped_like(strings, map(bool, map(_compiled(pattern).fullmatch, items_of(strings))), np.bool_)


def _template(rewrite: bytes, groups: int) -> list[bytes | int]:
    """The text between the references to groups, and their numbers."""
    pieces: list[bytes | int] = []
    for piece in filter(None, re.split(rb"(?s)(\\.?)", rewrite)):
        if piece == b"\\\\" or not piece.startswith(b"\\"):
            pieces.append(piece.removeprefix(b"\\"))
        elif piece[1:].isdigit() and int(piece[1:]) <= groups:
            pieces.append(int(piece[1:]))
        else:
            raise ValueError(f"in the rewrite {shown(rewrite)}, {shown(piece)} is none of the pattern's groups")
    return pieces


def _replace(
    xp: ArrayModule, strings: Array, *, pattern: str | bytes, rewrite: str | bytes, replace_global: bool
) -> Array:
    compiled = _compiled(pattern)
    template = _template(as_bytes(rewrite), compiled.groups)

    def replace(text: bytes) -> bytes:
        pieces, done = [], -1
        for match in compiled.finditer(text):
            start, end = match.span()
            # RE2 takes no empty match that touches the one before, or that lies inside a character.
            if start == end and (start == done or (text[start : start + 1] >= b"\x80" and text[start] < 0xC0)):
                continue
            pieces.append(text[max(done, 0) : start])
            pieces += [match[piece] or b"" if isinstance(piece, int) else piece for piece in template]
            done = end
            if not replace_global:
                break
        return b"".join(pieces) + text[max(done, 0) :]

    return shaped_like(strings, map(replace, items_of(strings)))


def _both_forms(name: str, dtype: dtypes.DType, kernel: Any, *texts: str) -> None:
    """The pattern and the rewrite are either attributes or inputs."""

    def shape(strings: Spec, *given: Spec, **_: Any) -> Spec:
        for what, spec in zip(texts, given, strict=True):
            dims_.with_rank(spec.dims, 0, f"the {what}")
        return Spec(dtype, strings.dims)

    def with_inputs(xp: ArrayModule, strings: Array, *given: Array, **attrs: Any) -> Any:
        return kernel(xp, strings, **{what: x.item() for what, x in zip(texts, given, strict=True)}, **attrs)

    host_op(f"Static{name}", "input: string", each_gives(dtype), kernel, fresh=True)
    host_op(name, ", ".join(f"{what}: string" for what in ("input", *texts)), shape, with_inputs, fresh=True)


_both_forms("RegexFullMatch", dtypes.bool_, _full_match, "pattern")
_both_forms("RegexReplace", dtypes.string, _replace, "pattern", "rewrite")
