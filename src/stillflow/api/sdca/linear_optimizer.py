"""The op that takes a linear model of feature columns through one pass of dual coordinate ascent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillflow.api import arrays, indexing, math, state
from stillflow.api.arguments import as_list, refuse
from stillflow.api.example_table import admit, check_rows, checked_weights, compute, fingerprints, growing
from stillflow.api.feature_column.inputs import Categorical, Inputs
from stillflow.api.framework import control_dependencies, group, name_scope
from stillflow.api.namespace import export
from stillflow.api.partitioned_variables import parts_of
from stillflow.api.sdca.solver import LOSSES, Ascent, shrink
from stillflow.api.variables import Variable
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.spec import Array


@export(*(f"contrib.linear_optimizer{module}.SDCAOptimizer" for module in ("", ".python.sdca_optimizer")))
@dataclass(frozen=True)
class SDCAOptimizer:
    """Trains a linear model without a learning rate. It knows each example again by its id.

    The penalties add to the sum of the examples' losses. As in TensorFlow, an L2 penalty below 1 counts as 1.
    """

    example_id_column: str
    num_loss_partitions: int = 1
    num_table_shards: int | None = None
    symmetric_l1_regularization: float = 0.0
    symmetric_l2_regularization: float = 1.0
    adaptive: bool = True
    partitioner: Any = None

    def __post_init__(self) -> None:
        if min(self.symmetric_l1_regularization, self.symmetric_l2_regularization) < 0:
            raise ValueError("the L1 and L2 penalties must not be negative")

    def get_name(self) -> str:
        """The name of the optimizer."""
        return "SDCAOptimizer"

    def get_train_step(
        self,
        columns_to_variables: Mapping[Any, Any],
        weight_column_name: str | None,
        loss_type: str,
        features: Any,
        targets: Any,
        global_step: Any,
    ) -> tuple[None, Any]:
        """None, and the op that trains on a batch and counts the step. The key "bias" stands for a column of ones."""
        if loss_type not in LOSSES:
            raise ValueError(f"the loss is one of {', '.join(LOSSES)}, and not {loss_type!r}")
        parts = {key: [p for v in as_list(each) for p in parts_of(v)] for key, each in columns_to_variables.items()}
        refuse(partitioned_weights=any(len(each) > 1 for each in parts.values()) or None)
        inputs = Inputs(features)
        weights = 1.0 if weight_column_name is None else inputs.feature(weight_column_name)
        with name_scope(self.get_name()):
            variables = {column: each[0] for column, each in parts.items()}
            step = _Step(self, loss_type, variables).build(inputs, targets, weights, global_step)
            with control_dependencies([step]):
                return None, state.assign_add(global_step, 1).op


def _compressed(matrix: Array) -> Any:
    """Several times faster than SciPy's own conversion."""
    from scipy.sparse import csr_array

    (height, width), places = matrix.shape, np.flatnonzero(matrix != 0)
    starts = np.searchsorted(places, np.arange(height + 1) * width)
    return csr_array((matrix.take(places).astype(np.float64), places % max(width, 1), starts), matrix.shape)


class _Step:
    """The weights of all columns lie in one unshrunk vector, the dense ones first. A step touches only those in use."""

    def __init__(self, options: SDCAOptimizer, loss: str, variables: dict[Any, Any]) -> None:
        self.options, self.loss, self.l2 = options, loss, max(options.symmetric_l2_regularization, 1.0)
        self.dense = [column for column in variables if not isinstance(column, Categorical)]
        self.sparse = [column for column in variables if isinstance(column, Categorical)]
        self.variables = [variables[column] for column in self.dense + self.sparse]
        self.starts = np.cumsum([0] + [variable.shape.num_elements() for variable in self.variables])

    def build(self, inputs: Inputs, labels: Any, weights: Any, global_step: Any) -> Any:
        unshrunk = Variable(lambda: apply("Fill", self.starts[-1:], np.float64(0)), False, name="unshrunk")
        keys, duals = growing("example_keys", np.zeros(0, np.int64)), growing("duals", np.zeros(0))
        ids = arrays.reshape(inputs.feature(self.options.example_id_column), [-1])
        ones = apply("Fill", [arrays.size(ids), 1], 1.0)
        parts = [ones if column == "bias" else inputs.matrix(column) for column in self.dense]
        for column, start in zip(self.sparse, self.starts[len(self.dense) :], strict=False):
            entries = inputs.entries(column)
            known = indexing.gather(unshrunk, math.maximum(math.cast(entries.ids, dtypes.int64), 0) + start)
            parts += [entries.rows, entries.ids, 1.0 if entries.weights is None else entries.weights, known]
        batch = ids, labels, weights, global_step, keys, duals, unshrunk[: self.starts[len(self.dense)]], *parts
        types = [dtypes.int64, dtypes.float64] * 2 + [dtypes.int64, dtypes.float32] * len(self.variables)
        new_keys, new_duals, used, values, *changes = compute(self.run, batch, types)
        stores = [state.assign(keys, new_keys, False), state.assign(duals, new_duals, False)]
        stores.append(unshrunk.update("ScatterUpdate", used, values))
        for variable, places, rows in zip(self.variables, changes[::2], changes[1::2], strict=True):
            stores.append(variable.update("ScatterUpdate", places, rows[:, None] if variable.shape.rank > 1 else rows))
        return group(*stores)

    def _matrix(self, count: int, dense_known: Array, parts: tuple[Array, ...]) -> tuple[Any, Array, Array]:
        """The batch as a sparse matrix, the places of its columns in the unshrunk vector, and their values there."""
        from scipy.sparse import csr_array, hstack

        for column, matrix in zip(self.dense, parts, strict=False):
            name = f"the column {getattr(column, 'name', column)!r}"
            if len(matrix) != count:
                raise ValueError(f"there are {count} example ids, but {name} has {len(matrix)} rows")
            check_rows(name, matrix, np.isfinite(matrix), "finite")
        dense = _compressed(np.concatenate([np.zeros((count, 0), np.float32), *parts[: len(self.dense)]], 1))
        if not self.sparse:
            return dense, np.arange(len(dense_known)), dense_known
        pieces = []
        for number, column in enumerate(self.sparse):
            rows, ids, values, known = parts[len(self.dense) + 4 * number :][:4]
            rows, values, known = rows[kept := ids >= 0], np.broadcast_to(values, ids.shape)[kept], known[kept]
            if not np.isfinite(values).all():
                raise ValueError(f"the weights of the column {column.name!r} must be finite")
            if column.combiner in ("mean", "sqrtn"):
                power = 1 if column.combiner == "mean" else 2
                totals = np.bincount(rows, values**power)[rows] ** (1 / power)
                values = values / np.where(totals, totals, 1)
            pieces.append((rows, ids[kept] + self.starts[len(self.dense) + number], values, known))
        rows, places, values, known = map(np.concatenate, zip(*pieces, strict=True))
        used, firsts, columns = np.unique(places, return_index=True, return_inverse=True)
        x = hstack([dense, csr_array((values, (rows, columns)), (count, len(used)))], "csr")
        return x, np.concatenate([np.arange(len(dense_known)), used]), np.concatenate([dense_known, known[firsts]])

    def run(
        self, ids: Array, labels: Array, weights: Array, step: Array, keys: Array, duals: Array, *parts: Array
    ) -> list[Array]:
        if labels.size != len(ids):
            raise ValueError(f"there are {len(ids)} example ids but {labels.size} labels")
        labels, costs = labels.ravel().astype(np.float64), checked_weights(weights, len(ids)) / self.l2
        if self.loss == "squared_loss":
            check_rows("labels", labels, np.isfinite(labels), "finite")
        else:
            check_rows("labels", labels, (labels == 0) | (labels == 1), "0 or 1")
            labels = 2 * labels - 1
        hashes = fingerprints(ids) if ids.dtype == object else ids.astype(np.int64)
        wanted, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
        name = f"the ids in {self.options.example_id_column!r}"
        check_rows(name, ids, labels == labels[firsts][groups], "different for different examples")
        places, keys, duals = admit(wanted, keys, duals)
        x, used, unshrunk = self._matrix(len(ids), parts[0], parts[1:])
        threshold, own = self.options.symmetric_l1_regularization / self.l2, duals[places][groups]
        order = np.random.default_rng(step.item()).permutation(firsts)
        Ascent(self.loss, x, labels, costs, own, unshrunk, threshold).run(order, self.options.num_loss_partitions)
        duals[places] = own[firsts]
        cuts = np.searchsorted(used, self.starts[1:-1])
        changes = zip(np.split(used, cuts), np.split(shrink(unshrunk, threshold), cuts), self.starts, strict=False)
        return [keys, duals, used, unshrunk, *(item for ids, rows, start in changes for item in (ids - start, rows))]
