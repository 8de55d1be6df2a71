"""What TensorFlow leaves to native code or special hardware: NCCL, libraries of ops, TPUs and cuDNN."""

from collections.abc import Sequence
from typing import Any

from stillflow.api import arrays, math
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.unsupported import unsupported


@export("contrib.nccl.all_sum", "python.ops.nccl_ops.all_sum")
def all_sum(tensors: Sequence[TensorLike]) -> list[Any]:
    """The sum, once for each of the tensors."""
    total = math.add_n(list(tensors))
    return [arrays.identity(total) for _ in tensors]


unsupported("write the op with other ops, or with tf.py_func", "load_op_library", "load_library")
unsupported(
    "leave the TPU's name out, and the program runs on this machine",
    "contrib.cluster_resolver.TPUClusterResolver",
    "distribute.cluster_resolver.TPUClusterResolver",
)
unsupported("use tf.contrib.rnn.LSTMBlockFusedCell", "contrib.cudnn_rnn.CudnnLSTM")
unsupported("use tf.nn.rnn_cell.GRUCell", "contrib.cudnn_rnn.CudnnGRU")
