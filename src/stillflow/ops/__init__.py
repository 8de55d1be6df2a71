"""The primitive ops, one family a file. Importing this package registers them all."""

from stillflow.ops import (  # noqa: F401
    activations,
    elementwise,
    gathering,
    joining,
    linalg,
    operators,
    optimizers,
    printing,
    random,
    reductions,
    searching,
    segments,
    shaping,
    slicing,
    solvers,
    sources,
    state,
)
