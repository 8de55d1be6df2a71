"""Arithmetic on partly known shapes, held as plain tuples. `None` stands for what is unknown."""

import math
from collections.abc import Iterable, Sequence

Dim = int | None
Dims = tuple[Dim, ...] | None


def show(dims: Dims) -> str:
    if dims is None:
        return "<unknown>"
    return "(" + ", ".join("?" if dim is None else str(dim) for dim in dims) + (",)" if len(dims) == 1 else ")")


def is_known(dims: Dims) -> bool:
    return dims is not None and None not in dims


def size(dims: Sequence[Dim] | None) -> Dim:
    return None if dims is None or None in dims else math.prod(dims)  # type: ignore[arg-type]


def total(sizes: Iterable[Dim]) -> Dim:
    sizes = list(sizes)
    return None if None in sizes else sum(filter(None, sizes))


def fits(a: Dims, b: Dims) -> bool:
    """Whether one shape could be described by both."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b, strict=True))


def merge_dim(a: Dim, b: Dim) -> Dim:
    if a is not None and b is not None and a != b:
        raise ValueError(f"dimensions must be equal, but are {a} and {b}")
    return b if a is None else a


def merge(a: Dims, b: Dims) -> Dims:
    """All that is known of a shape that both describe."""
    if a is None or b is None or a == b:
        return b if a is None else a
    if not fits(a, b):
        raise ValueError(f"shapes {show(a)} and {show(b)} are not compatible")
    return tuple(map(merge_dim, a, b))


def join(a: Dims, b: Dims) -> Dims:
    """What is known of a shape that is one or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def broadcast(a: Dims, b: Dims) -> Dims:
    if a is None or b is None:
        return None
    if a == b or not b:
        return a
    result = []
    for m, n in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True):
        result.append(n if m == 1 else m if n == 1 else merge_dim(m, n))
    return tuple(result)


def with_rank(dims: Dims, rank: int, what: str = "the shape") -> tuple[Dim, ...]:
    if dims is None:
        return (None,) * rank
    if len(dims) != rank:
        raise ValueError(f"{what} must have rank {rank}, but has rank {len(dims)}")
    return dims


def check_min_rank(dims: Dims, rank: int, what: str = "the shape") -> None:
    if dims is not None and len(dims) < rank:
        raise ValueError(f"{what} must have rank {rank} or more, but has rank {len(dims)}")


def normal_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is not in [{-rank}, {rank})")
    return axis % rank


def splice(dims: Sequence[Dim], axis: int, *replacement: Dim) -> tuple[Dim, ...]:
    """The shape with one axis replaced by any number of others."""
    return (*dims[:axis], *replacement, *dims[axis + 1 :])
