"""The branches and loop bodies of a graph.

Their ops are ordinary ops of the graph, with its names and collections, and use outer tensors directly.
"""

from collections.abc import Callable, Iterator

from stillflow.core.errors import InaccessibleTensorError
from stillflow.core.tensor import Operation, Tensor


class Block:
    leave: Callable[[Tensor], Tensor] | None = None
    """For a finished branch: one of its tensors as seen from outside."""
    mirror: "tuple[Block, Callable[[Tensor], Tensor]] | None" = None
    """For a gradient: the block that it differentiates, and how that one's tensors are seen from here."""

    def __init__(self, parent: "Block | None", in_order: bool) -> None:
        self.parent = parent
        self.in_order = in_order
        """All of its ops that act are run, in the order written, as in a `tf.function`."""
        self.ops: list[Operation] = []
        self.owner: Operation | None = None


def enclosing(block: Block | None) -> Iterator[Block]:
    """The block and those around it, from the inside out."""
    while block is not None:
        yield block
        block = block.parent


def reach(tensor: Tensor, here: Block | None) -> Tensor:
    """The tensor that stands for this one in a block."""
    home = tensor.op.block
    if home is None or home is here:
        return tensor
    for block in enclosing(here):
        if block is home:
            return tensor
        if block.mirror and block.mirror[0] is home:
            return block.mirror[1](tensor)
    for block in enclosing(here):
        # A custom gradient's own gradient may use a tensor from two or more reverse passes ago.
        if block.mirror and _descends(block.mirror[0], home):
            return reach(reach(tensor, block.mirror[0]), here)
    if home.leave is None:
        raise (InaccessibleTensorError if tensor.graph.is_function else ValueError)(leak_complaint(tensor.op))
    return reach(home.leave(tensor), here)


def _descends(block: Block, home: Block) -> bool:
    """Whether it is a gradient, of any order, of that block."""
    return block.mirror is not None and (block.mirror[0] is home or _descends(block.mirror[0], home))


def leak_complaint(op: Operation) -> str:
    return (
        f"{op.name!r} exists only inside its loop or branch: return it from there to use it outside. "
        f"A variable that is made inside needs a function as its initial value\n  {op.name!r} was built at {op.origin}"
    )
