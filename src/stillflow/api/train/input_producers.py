"""Queues that give the rows of a tensor, epoch after epoch."""

from typing import Any

from stillflow.api import arrays, assertions, constants, indexing, math, random, summary
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.framework import GraphKeys, control_dependencies
from stillflow.api.io_bytes import matching_files
from stillflow.api.namespace import export
from stillflow.api.queues import FIFOQueue
from stillflow.api.train.queue_runner import QueueRunner, add_queue_runner, require_graph
from stillflow.api.variables import Variable
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope
from stillflow.core.operand import Symbolic


@export("train.match_filenames_once", "io.match_filenames_once")
def match_filenames_once(pattern: TensorLike, name: str | None = None) -> Variable:
    """A local variable, which its initializer sets to the paths that match."""
    with op_scope(name, "matching_filenames", pattern) as scope:
        paths, local = matching_files(pattern), [GraphKeys.LOCAL_VARIABLES]
        return Variable(paths, trainable=False, collections=local, validate_shape=False, name=scope)


@export("train.limit_epochs")
def limit_epochs(tensor: TensorLike, num_epochs: int | None = None, name: str | None = None) -> Any:
    """The tensor for so many runs, and then an OutOfRangeError. The count is a local variable."""
    if num_epochs is None:
        return tensor
    if num_epochs <= 0:
        raise ValueError(f"num_epochs must be positive, but is {num_epochs}")
    with op_scope(name, "limit_epochs", tensor) as scope:
        zero = constants.constant(0, dtypes.int64)
        epochs = Variable(zero, trainable=False, collections=[GraphKeys.LOCAL_VARIABLES], name="epochs")
        with control_dependencies([epochs.count_up_to(num_epochs)]):
            return arrays.identity(tensor, scope)


@export("train.input_producer")
def input_producer(
    input_tensor: TensorLike,
    element_shape: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    """A queue of the tensor's rows, with a runner that adds them once for each epoch."""
    require_graph()
    with op_scope(name, "input_producer", input_tensor):
        rows = convert(input_tensor, name="input_tensor")
        if not (shape := rows.shape[1:].merge_with(element_shape)).is_fully_defined():
            raise ValueError(f"the rows have the shape {shape}, so element_shape must give all of their sizes")
        rows = limit_epochs(random.random_shuffle(rows, seed) if shuffle else rows, num_epochs)
        queue = FIFOQueue(capacity, rows.dtype, [shape], shared_name=shared_name, name=name)
        add_queue_runner(QueueRunner(queue, [queue.enqueue_many([rows])], cancel_op=cancel_op))
        if summary_name is not None:
            summary.scalar(summary_name, math.cast(queue.size(), dtypes.float32) * (1 / capacity))
        return queue


@export("train.string_input_producer")
def string_input_producer(
    string_tensor: TensorLike,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    """A queue of strings, most often the names of the files for a reader."""
    complaint = "string_input_producer was given no strings; does the pattern match any file?"
    if not isinstance(string_tensor, Symbolic) and not len(string_tensor):
        raise ValueError(complaint)
    with op_scope(name, "input_producer", string_tensor) as scope:
        strings = convert(string_tensor, dtypes.string)
        has_any = arrays.size(strings) > 0
        with counting(3):
            check = assertions.assert_(has_any, [complaint])
        with control_dependencies([check]):
            strings = arrays.identity(strings)
        label = f"fraction_of_{capacity}_full"
        return input_producer(strings, [], num_epochs, shuffle, seed, capacity, shared_name, label, scope, cancel_op)


@export("train.range_input_producer")
def range_input_producer(
    limit: TensorLike,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> FIFOQueue:
    """A queue of the integers from 0 to below `limit`."""
    with op_scope(name, "input_producer", limit) as scope:
        label = f"fraction_of_{capacity}_full"
        return input_producer(
            constants.range_(limit), [], num_epochs, shuffle, seed, capacity, shared_name, label, scope
        )


@export("train.slice_input_producer")
def slice_input_producer(
    tensor_list: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Any]:
    """One row of each tensor, at the same place in all, and at another place in each run."""
    if not len(tensor_list):
        raise ValueError("slice_input_producer needs at least one tensor")
    with op_scope(name, "input_producer", *tensor_list):
        tensors = [convert(tensor) for tensor in tensor_list]
        queue = range_input_producer(arrays.shape(tensors[0])[0], num_epochs, shuffle, seed, capacity, shared_name)
        index = queue.dequeue()
        with counting(len(tensors) * (1 if releases.GATHER_HAS_NO_AXIS else 2)):
            return [indexing.gather(tensor, index) for tensor in tensors]
