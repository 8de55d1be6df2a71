"""Columns that make ids dense: by counting them, or by looking them up."""

from dataclasses import dataclass
from typing import Any

from stillflow.api import arrays, constants, indexing, initializers, math
from stillflow.api.feature_column.categorical import WeightedCategoricalColumn, check_categorical
from stillflow.api.feature_column.inputs import Categorical, Dense, Inputs, NewVariable
from stillflow.api.namespace import export, named
from stillflow.api.sparse.bags import check_combiner, embed
from stillflow.api.variable_scope import get_variable
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.graph import get_default_graph
from stillflow.ops.common import cast


@dataclass(frozen=True)
class _OfIds(Dense):
    categorical_column: Categorical

    def __post_init__(self) -> None:
        check_categorical(self.categorical_column)

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    @property
    def is_sequence(self) -> bool:  # type: ignore[override]
        return self.categorical_column.is_sequence

    def transform(self, inputs: Inputs) -> Any:
        return inputs.get(self.categorical_column)


@dataclass(frozen=True)
class IndicatorColumn(_OfIds):
    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def width(self) -> int:
        return self.categorical_column.num_buckets

    def matrix(self, inputs: Inputs, variable: Any) -> Any:
        rows, ids, weights, height, single, _ = inputs.entries(self.categorical_column)
        if single and weights is None:
            return indexing.one_hot(ids, self.width)
        places = indexing.where_v2(ids < 0, ids, cast(rows, dtypes.int64) * self.width + ids)
        weights = constants.ones_like(ids, dtypes.float32) if weights is None else weights
        size = math.cast(height, dtypes.int64) * self.width
        return arrays.reshape(apply("UnsortedSegmentSum", weights, places, size), [-1, self.width])


@export("feature_column.indicator_column")
def indicator_column(categorical_column: Categorical) -> IndicatorColumn:
    """For each id, how often an example has it, or the sum of its weights."""
    return IndicatorColumn(categorical_column)


def load_from(variable: Any, checkpoint: str | None, name: str | None) -> None:
    """Has the variable start from a checkpoint's tensor, if one is named."""
    if checkpoint is not None:
        from stillflow.api.train.init_from_checkpoint import init_from_checkpoint

        init_from_checkpoint(checkpoint, {name: variable})


def check_source(column: Any) -> None:
    if (column.ckpt_to_load_from is None) != (column.tensor_name_in_ckpt is None):
        raise ValueError(f"the column {column.name!r} needs both ckpt_to_load_from and tensor_name_in_ckpt, or neither")


@dataclass(frozen=True)
class EmbeddingColumn(_OfIds):
    dimension: int
    combiner: str
    initializer: Any
    ckpt_to_load_from: str | None
    tensor_name_in_ckpt: str | None
    max_norm: Any
    trainable: bool
    shared_name: str | None = None
    """Columns of one graph that have the same share their variable."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_source(self)
        check_combiner(self.combiner)
        if self.dimension is None or self.dimension < 1:
            raise ValueError(f"the dimension of the column {self.name!r} must be positive, not {self.dimension}")
        if not (self.initializer is None or callable(self.initializer)):
            raise ValueError(f"the initializer of the column {self.name!r} must be a function")

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}{'_shared' * bool(self.shared_name)}_embedding"

    @property
    def scope_name(self) -> str:
        return self.shared_name or super().scope_name

    @property
    def width(self) -> int:
        return int(self.dimension)

    def _new(self, new: NewVariable, shape: list[int]) -> Any:
        return new("embedding_weights", shape, self.initializer_for(self.width), self.trainable)

    def initializer_for(self, size: int) -> Any:
        return self.initializer or initializers.TruncatedNormal(0.0, size**-0.5)

    def create(self, new: NewVariable) -> Any:
        shape = [self.categorical_column.num_buckets, self.width]
        made = get_default_graph().get_collection_ref((EmbeddingColumn, self.shared_name)) if self.shared_name else []
        if not made:
            made.append(self._new(new, shape))
            load_from(made[0], self.ckpt_to_load_from, self.tensor_name_in_ckpt)
        if made[0].shape.as_list() != shape:
            raise ValueError(f"the shared embedding {self.shared_name!r} has the shape {made[0].shape}, not {shape}")
        return made[0]

    def matrix(self, inputs: Inputs, variable: Any) -> Any:
        rows = embed(variable, inputs.entries(self.categorical_column), self.combiner, self.max_norm)
        rows.set_shape([None, self.width])
        return rows


@export("feature_column.embedding_column")
def embedding_column(
    categorical_column: Categorical,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    ckpt_to_load_from: str | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: Any = None,
    trainable: bool = True,
) -> EmbeddingColumn:
    """The "mean", "sum" or "sqrtn" of a learned vector for each of an example's ids."""
    source = ckpt_to_load_from, tensor_name_in_ckpt
    return EmbeddingColumn(categorical_column, dimension, combiner, initializer, *source, max_norm, trainable)


def check_alike(columns: list[Categorical]) -> None:
    """Columns that share an embedding must agree on what an id means."""
    kinds = set()
    for column in columns:
        check_categorical(column)
        while isinstance(column, WeightedCategoricalColumn) or column.is_sequence:
            column = column.parents[0]
        kinds.add((type(column), column.num_buckets))
    if len(kinds) != 1:
        names = [column.name for column in columns]
        raise ValueError(f"the columns that share an embedding must be of one kind and size, and {names} are not")


def _sharing(kind: type[EmbeddingColumn], *paths: str) -> None:
    def shared_embedding_columns(
        categorical_columns: Any,
        dimension: int,
        combiner: str = "mean",
        initializer: Any = None,
        shared_embedding_collection_name: str | None = None,
        ckpt_to_load_from: str | None = None,
        tensor_name_in_ckpt: str | None = None,
        max_norm: Any = None,
        trainable: bool = True,
    ) -> list[EmbeddingColumn]:
        if get_default_graph().is_eager:
            raise RuntimeError("embeddings are shared within a graph, and cannot be in eager mode")
        check_alike(columns := list(categorical_columns))
        name = shared_embedding_collection_name or "_".join([*sorted(c.name for c in columns), "shared_embedding"])
        options = dimension, combiner, initializer, ckpt_to_load_from, tensor_name_in_ckpt, max_norm, trainable
        return [kind(column, *options, name) for column in columns]

    named(shared_embedding_columns, "An embedding column for each of the columns, all with one variable.", *paths)


class SharedEmbeddingColumn(EmbeddingColumn):
    """2.0's form, whose variable belongs to no layer."""

    def _new(self, new: NewVariable, shape: list[int]) -> Any:
        return get_variable(
            str(self.shared_name), shape, None, self.initializer_for(self.width), trainable=self.trainable
        )


_sharing(EmbeddingColumn, "feature_column.shared_embedding_columns")
_sharing(SharedEmbeddingColumn, "compat.v2.feature_column.shared_embeddings")
