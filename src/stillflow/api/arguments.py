"""Helpers for reading arguments the way TensorFlow does."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.releases import Behaviour
from stillflow.core.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])

TensorLike: TypeAlias = Any
"""A tensor, a variable, an array, a Python value, or a list of these."""

USE_HOROVOD = (
    "to train in several processes, wrap the optimizer in Horovod's hvd.DistributedOptimizer, which stillflow "
    "provides, and start them with mpirun or srun (docs/clusters.md)"
)


def either(name: str, value: Any, old_name: str, old_value: Any, default: Any = None) -> Any:
    """The value of an argument that has two spellings."""
    if value is not None and old_value is not None:
        raise ValueError(f"give {name} or its older spelling {old_name}, not both")
    return value if value is not None else default if old_value is None else old_value


def old_order(releases: Behaviour, *names: str) -> Callable[[_F], _F]:
    """Under these releases, a function's positional arguments have these names."""

    def decorate(function: _F) -> _F:
        @functools.wraps(function)
        def reordering(*args: Any, **kwargs: Any) -> Any:
            if releases and len(args) <= len(names):
                return function(**dict(zip(names, args, strict=False)), **kwargs)
            return function(*args, **kwargs)

        return cast(_F, reordering)

    return decorate


def refuse(**arguments: Any) -> None:
    """Raises for any of these arguments that is given."""
    for name, value in arguments.items():
        if value is not None:
            raise UnsupportedError(f"stillflow does not support the argument {name}={value!r}")


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


_NOT_COUNTING = contextlib.nullcontext()


def counting(ops: int) -> contextlib.AbstractContextManager[None]:
    """Whatever the block builds, TensorFlow builds from this many ops. The seeds of later ops depend on that."""
    graph = get_default_graph()
    return _NOT_COUNTING if graph.is_eager else _counting(graph, ops)


@contextlib.contextmanager
def _counting(graph: Graph, ops: int) -> Iterator[None]:
    expected = graph.version + ops
    yield
    graph.count_ops(expected - graph.version)


def fixed_value(tensor: Tensor) -> Any:
    """The value if it is known, for a caller that builds it into the graph. A feed would be lost, so none is taken."""
    pending = [] if tensor.spec.value is None or tensor.holds_value else [tensor]
    while pending:
        source = pending.pop()
        if (source.spec.value is not None or source.spec.partial is not None) and source.graph.is_feedable(source):
            source.graph.prevent_feeding(source)
            pending += () if source.op.type in ("Shape", "Size", "Rank") else source.op.inputs
    return tensor.spec.value
