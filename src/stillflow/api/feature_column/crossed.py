"""Columns that give an id to each combination of other columns' values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stillflow.api import arrays, constants
from stillflow.api.feature_column.categorical import HashedCategoricalColumn
from stillflow.api.feature_column.inputs import Categorical, Inputs, Values, size_of
from stillflow.api.io_parse_example import VarLenFeature
from stillflow.api.namespace import export
from stillflow.api.strings_hashing import sparse_cross_hashed
from stillflow.core import dtypes
from stillflow.core.sparse_tensor import SparseTensor


@dataclass(frozen=True)
class CrossedColumn(Categorical):
    keys: tuple[Any, ...]
    hash_bucket_size: int
    hash_key: int | None

    def __post_init__(self) -> None:
        if len(self.keys) < 2 or not self.hash_bucket_size or self.hash_bucket_size < 1:
            raise ValueError(f"a cross needs two columns and a bucket, not {self.keys} and {self.hash_bucket_size}")

    @property
    def name(self) -> str:
        return "_X_".join(sorted(getattr(leaf, "name", leaf) for leaf in self.leaves()))

    @property
    def parents(self) -> list[Any]:
        return list(self.keys)

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return int(self.hash_bucket_size)

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {}
        for key in self.keys:
            spec |= {key: VarLenFeature(dtypes.string)} if isinstance(key, str) else key.parse_example_spec
        return spec

    def leaves(self) -> Iterator[Any]:
        for key in self.keys:
            yield from key.leaves() if isinstance(key, CrossedColumn) else [key]

    def _sources(self) -> list[Any]:
        """The features whose values are crossed, and the columns whose ids are."""
        return list(self.leaves())

    def _cross(self, parts: list[Any]) -> Any:
        return sparse_cross_hashed(parts, self.num_buckets, self.hash_key)

    def transform(self, inputs: Inputs) -> Values:
        # Dense features are hashed last, and their blanks count as values.
        found = [inputs.get(source) for source in self._sources()]
        dense = [x for x in found if not isinstance(x, Values | SparseTensor)]
        parts = [x if isinstance(x, Values) else Values.of(x) for x in found if isinstance(x, Values | SparseTensor)]
        if any(part.weights is not None for part in parts):
            raise ValueError(f"the column {self.name!r} crosses a weighted column, which a cross cannot take")
        if any(part.layout is not None for part in parts):
            return Values.of(self._cross([*(part.as_sparse() for part in parts), *dense]))
        parts += map(Values, dense)
        height, width, present = size_of(parts[0].values, slice(1)), 1, None
        for part in parts:
            own = size_of(part.values, slice(1, None))
            present, width = _both(present, part.present, height, width, own), width * own
        ids = arrays.reshape(self._cross([part.values for part in parts]).values, [height, width])
        return Values(ids, present=present, complete=present is None).with_ids(ids)


def _both(first: Any, second: Any, height: Any, left: Any, right: Any) -> Any:
    """For each pair of one value from either side, whether both are present. None stands for all."""
    if first is None and second is None:
        return None
    if all(isinstance(width, int) and width == 1 for width in (left, right)):
        return second if first is None else first if second is None else first & second
    first = constants.fill([height, left], True) if first is None else first
    second = constants.fill([height, right], True) if second is None else second
    return arrays.reshape(first[:, :, None] & second[:, None, :], [height, left * right])


@export("feature_column.crossed_column")
def crossed_column(keys: Any, hash_bucket_size: int, hash_key: int | None = None) -> CrossedColumn:
    """An id for each way to take one value from each key, which is a feature's name or a categorical column."""
    for key in (keys := tuple(keys or ())):
        if not isinstance(key, str | Categorical) or isinstance(key, HashedCategoricalColumn):
            raise ValueError(f"only a feature's name or a categorical column without hashing is crossed, not {key!r}")
    return CrossedColumn(keys, hash_bucket_size, hash_key)
