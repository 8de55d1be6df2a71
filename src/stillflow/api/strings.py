"""`tf.strings`, and its older names at the top level."""

from typing import Any

from stillflow.api import arrays, constants
from stillflow.api.arguments import TensorLike, as_list, either
from stillflow.api.namespace import export
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import op_scope
from stillflow.core.sparse_tensor import SparseTensor

_NO_RAGGED = "stillflow has no RaggedTensor; tf.compat.v1.strings.split gives the tokens of a vector as a SparseTensor"


def _require_sparse(result_type: str) -> None:
    if result_type == "RaggedTensor":
        raise UnsupportedError(_NO_RAGGED)
    if result_type != "SparseTensor":
        raise ValueError(f"result_type must be 'SparseTensor' or 'RaggedTensor', not {result_type!r}")


@export("string_split")
def string_split(
    source: TensorLike,
    sep: TensorLike = None,
    skip_empty: bool = True,
    delimiter: TensorLike = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> SparseTensor:
    """The tokens of a vector of strings. Each byte of `sep` separates, and an empty one gives single bytes."""
    _require_sparse(result_type)
    with op_scope(name, "StringSplit", source):
        marks = convert(either("sep", sep, "delimiter", delimiter, " "), dtypes.string)
        return SparseTensor(*apply("StringSplit", convert(source, dtypes.string), marks, skip_empty=bool(skip_empty)))


@export("strings.split")
def split(
    input: TensorLike = None,
    sep: TensorLike = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: TensorLike = None,
    name: str | None = None,
) -> SparseTensor:
    """The tokens of a vector of strings, as Python's `split` finds them."""
    _require_sparse(result_type)
    with op_scope(name, "StringSplit", strings := either("input", input, "source", source)):
        strings = convert(strings, dtypes.string, "input")
        if (strings.spec.rank or 0) > 1:
            raise UnsupportedError(f"stillflow splits a vector of strings, and not a tensor of shape {strings.shape}")
        strings = arrays.expand_dims(strings, 0) if strings.spec.rank == 0 else strings
        return SparseTensor(*apply("StringSplitV2", strings, convert("" if sep is None else sep), maxsplit=maxsplit))


def _one_string(input: TensorLike) -> Any:
    if (string := convert(input, dtypes.string)).spec.rank != 0:
        raise UnsupportedError(_NO_RAGGED)
    return arrays.expand_dims(string, 0)


@export("compat.v2.strings.split")
def split_v2(input: TensorLike, sep: TensorLike = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """The tokens of one string, as a vector."""
    return split(_one_string(input), sep, maxsplit, name=name).values


@export("strings.bytes_split")
def bytes_split(input: TensorLike, name: str | None = None) -> Any:
    """The bytes of one string, as a vector of strings."""
    return string_split(_one_string(input), "", name=name).values


@export("string_join", "strings.join")
def string_join(inputs: Any, separator: str = "", name: str | None = None) -> Any:
    """Joins a list of tensors element by element. Scalars go with any shape."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"string_join takes a list of tensors, and not {inputs!r}; for one tensor use reduce_join")
    if not inputs:
        raise ValueError("string_join needs at least one tensor")
    return apply("StringJoin", *inputs, separator=separator, name=name)


@export("reduce_join", "strings.reduce_join")
def reduce_join(
    inputs: TensorLike,
    axis: TensorLike = None,
    keep_dims: bool | None = None,
    separator: str = "",
    name: str | None = None,
    reduction_indices: TensorLike = None,
    keepdims: bool | None = None,
) -> Any:
    """Joins the strings along some axes, or all."""
    axis = either("axis", axis, "reduction_indices", reduction_indices)
    return reduce_join_v2(inputs, axis, either("keepdims", keepdims, "keep_dims", keep_dims), separator, name)


@export("compat.v2.strings.reduce_join")
def reduce_join_v2(
    inputs: TensorLike, axis: TensorLike = None, keepdims: bool = False, separator: str = "", name: str | None = None
) -> Any:
    """Joins the strings along some axes, or all."""
    with op_scope(None, "ReduceJoin", inputs, axis):
        strings = convert(inputs, dtypes.string)
        if axis is None or (releases.NO_AXES_JOIN_ALL_STRINGS and isinstance(axis, list | tuple) and not axis):
            rank = strings.spec.rank
            axis = constants.range_(arrays.rank(strings) - 1, -1, -1) if rank is None else list(range(rank))[::-1]
        return apply("ReduceJoin", strings, axis, keep_dims=bool(keepdims), separator=separator, name=name)


@export("strings.length")
def length(input: TensorLike, name: str | None = None, unit: str = "BYTE") -> Any:
    """The number of bytes in each string, or with the unit "UTF8_CHAR" of characters."""
    return apply("StringLength", input, unit=unit, name=name)


@export("compat.v2.strings.length")
def length_v2(input: TensorLike, unit: str = "BYTE", name: str | None = None) -> Any:
    """The number of bytes in each string, or with the unit "UTF8_CHAR" of characters."""
    return length(input, name, unit)


@export("substr", "strings.substr")
def substr(input: TensorLike, pos: TensorLike, len: TensorLike, name: str | None = None, unit: str = "BYTE") -> Any:
    """Up to `len` units of each string, from `pos`, which counts from the end if it is negative."""
    return apply("Substr", input, pos, len, unit=unit, name=name)


@export("compat.v2.strings.substr")
def substr_v2(input: TensorLike, pos: TensorLike, len: TensorLike, unit: str = "BYTE", name: str | None = None) -> Any:
    """Up to `len` units of each string, from `pos`, which counts from the end if it is negative."""
    return substr(input, pos, len, name, unit)


@export("string_strip", "strings.strip")
def strip(input: TensorLike, name: str | None = None) -> Any:
    """Each string without the white space at its ends."""
    return apply("StringStrip", input, name=name)


@export("strings.lower")
def lower(input: TensorLike, encoding: str = "", name: str | None = None) -> Any:
    """Each string in lower case: its ASCII letters, or with the encoding "utf-8" all."""
    return apply("StringLower", input, encoding=encoding, name=name)


@export("strings.upper")
def upper(input: TensorLike, encoding: str = "", name: str | None = None) -> Any:
    """Each string in upper case: its ASCII letters, or with the encoding "utf-8" all."""
    return apply("StringUpper", input, encoding=encoding, name=name)


@export("strings.regex_full_match")
def regex_full_match(input: TensorLike, pattern: TensorLike, name: str | None = None) -> Any:
    """Whether all of each string matches a pattern in RE2's syntax."""
    if isinstance(pattern, str | bytes):
        return apply("StaticRegexFullMatch", input, pattern=pattern, name=name)
    return apply("RegexFullMatch", input, pattern, name=name)


@export("regex_replace", "strings.regex_replace")
def regex_replace(
    input: TensorLike, pattern: TensorLike, rewrite: TensorLike, replace_global: bool = True, name: str | None = None
) -> Any:
    """Rewrites every match of a pattern in RE2's syntax, or the first. A backslash and a digit stand for a group."""
    options: dict[str, Any] = {"replace_global": bool(replace_global), "name": name}
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        return apply("StaticRegexReplace", input, pattern=pattern, rewrite=rewrite, **options)
    return apply("RegexReplace", input, pattern, rewrite, **options)


@export("strings.format")
def format_(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None) -> Any:
    """The template with a tensor, as `tf.print` shows it, in the place of each placeholder."""
    return apply(
        "StringFormat", *as_list(inputs), template=template, placeholder=placeholder, summarize=summarize, name=name
    )


@export("encode_base64", "io.encode_base64")
def encode_base64(input: TensorLike, pad: bool = False, name: str | None = None) -> Any:
    """Each string in web-safe base64."""
    return apply("EncodeBase64", input, pad=bool(pad), name=name)


@export("decode_base64", "io.decode_base64")
def decode_base64(input: TensorLike, name: str | None = None) -> Any:
    """The bytes that each string of web-safe base64 stands for, padded or not."""
    return apply("DecodeBase64", input, name=name)
