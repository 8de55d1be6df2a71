"""Between strings and numbers: `as_string`, `string_to_number` and `decode_csv`."""

from typing import Any

from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply


@export("as_string", "strings.as_string", "dtypes.as_string")
def as_string(
    input: TensorLike,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Any:
    """Each number as C's `printf` would write it."""
    style = {"precision": precision, "scientific": scientific, "shortest": shortest, "width": width, "fill": fill}
    return apply("AsString", input, name=name, **style)


@export("string_to_number", "strings.to_number")
def string_to_number(
    string_tensor: TensorLike = None, out_type: Any = dtypes.float32, name: str | None = None, input: TensorLike = None
) -> Any:
    """The number that each string spells."""
    return to_number_v2(either("input", input, "string_tensor", string_tensor), out_type, name)


@export("compat.v2.strings.to_number")
def to_number_v2(input: TensorLike, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """The number that each string spells."""
    return apply("StringToNumber", input, out_type=dtypes.base(out_type or dtypes.float32), name=name)


@export("decode_csv", "io.decode_csv")
def decode_csv(
    records: TensorLike,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    name: str | None = None,
    na_value: str = "",
    select_cols: Any = None,
) -> Any:
    """A tensor for each column of the records. A column has its default's dtype, and is required if that is empty."""
    return decode_csv_v2(records, record_defaults, field_delim, use_quote_delim, na_value, select_cols, name)


@export("compat.v2.io.decode_csv")
def decode_csv_v2(
    records: TensorLike,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: str | None = None,
) -> Any:
    """A tensor for each column of the records. A column has its default's dtype, and is required if that is empty."""
    return apply(
        "DecodeCSV",
        records,
        *record_defaults,
        field_delim="," if field_delim is None else field_delim,
        use_quote_delim=bool(use_quote_delim),
        na_value=na_value or "",
        select_cols=() if select_cols is None else tuple(map(int, select_cols)),
        name=name,
    )
