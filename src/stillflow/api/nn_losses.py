"""The Poisson loss, and the scaling of losses for replicas."""

from math import pi
from typing import Any

from stillflow.api import arrays, math
from stillflow.api.arguments import TensorLike, old_order
from stillflow.api.distribute.context import replica_count
from stillflow.api.namespace import export
from stillflow.api.reductions import reduce_sum
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope
from stillflow.ops.common import only_where


@export("nn.log_poisson_loss")
@old_order(releases.LOSS_FUNCTIONS_TAKE_LOGITS_FIRST, "log_input", "targets", "compute_full_loss", "name")
def log_poisson_loss(
    targets: TensorLike, log_input: TensorLike, compute_full_loss: bool = False, name: str | None = None
) -> Any:
    """-log of the Poisson probability of the targets. The full loss includes Stirling's log(targets!)."""
    with op_scope(name, "log_poisson_loss", targets, log_input):
        z, c = convert(targets, name="targets"), convert(log_input, name="log_input")
        z.shape.assert_is_compatible_with(c.shape)
        loss = math.exp(c) - c * z
        if compute_full_loss:
            loss += only_where((z < 0) | (z > 1), z * math.log(z) - z + 0.5 * math.log(2 * pi * z))
        return loss


@export("nn.compute_average_loss")
def compute_average_loss(
    per_example_loss: TensorLike, sample_weight: TensorLike = None, global_batch_size: TensorLike = None
) -> Any:
    """The weighted sum of the losses, divided by the size of all replicas' batches."""
    loss = convert(per_example_loss)
    if sample_weight is not None:
        weights = math.cast(sample_weight, loss.dtype)
        if loss.spec.rank is not None and weights.spec.rank in (loss.spec.rank - 1, loss.spec.rank + 1):
            weights = weights[..., None] if weights.spec.rank < loss.spec.rank else arrays.squeeze(weights, -1)
        loss *= weights
    size = arrays.shape(loss)[0] if global_batch_size is None else global_batch_size
    if global_batch_size is None and replica_count() > 1:
        size *= replica_count()
    return reduce_sum(loss) / math.cast(size, loss.dtype)


@export("nn.scale_regularization_loss")
def scale_regularization_loss(regularization_loss: TensorLike) -> Any:
    """The sum of the losses, divided by the number of replicas."""
    total = reduce_sum(regularization_loss)
    return total if replica_count() == 1 else total / replica_count()
