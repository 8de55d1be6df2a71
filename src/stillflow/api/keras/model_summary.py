"""The table that `Model.summary` prints."""

import itertools
from collections.abc import Iterator
from typing import Any

from stillflow.api import nest
from stillflow.api.namespace import export


def _is_a_chain(model: Any) -> bool:
    if model._topology is None or model._is_sequential:
        return True
    calls = model._topology.nodes
    straight = all(node.parents == [before] for before, node in itertools.pairwise(calls))
    return (
        straight
        and len(calls) == len(model._topology.layers)
        and all(len(nest.flatten(n.input_tensors)) < 2 for n in calls)
    )


def _count(weights: list[Any]) -> int:
    return sum(weight.shape.num_elements() for weight in weights)


def _lines(model: Any, width: int | None, positions: Any) -> Iterator[str]:
    chain = _is_a_chain(model)
    width = width or (65 if chain else 98)
    positions = positions or ([0.45, 0.85, 1] if chain else [0.33, 0.55, 0.67, 1])
    ends = [int(width * share) for share in positions] if positions[-1] <= 1 else positions

    def row(*fields: Any) -> str:
        line = ""
        for field, end in zip(fields[: 3 if chain else 4], ends, strict=False):
            line = f"{line and line[:-1] + ' '}{field}"[:end].ljust(end)
        return line

    yield from (f'Model: "{model.name}"', "_" * width, row("Layer (type)", "Output Shape", "Param #", "Connected to"))
    for number, layer in enumerate(model.layers):
        yield ("_" if number else "=") * width
        calls = [] if chain else model._topology.kept_nodes(layer)
        links = [
            f"{source.name}[{call}][{place}]" for node in calls for source, call, place, _ in node.iterate_inbound()
        ]
        size = _count(layer.weights) if layer.built else "0 (unused)"
        yield row(
            f"{layer.name} ({type(layer).__name__})",
            getattr(layer, "output_shape", "multiple"),
            size,
            *links[:1] or [""],
        )
        yield from (row("", "", "", link) for link in links[1:])
    trained, fixed = _count(model.trainable_weights), _count(model.non_trainable_weights)
    yield from ("=" * width, f"Total params: {trained + fixed:,}", f"Trainable params: {trained:,}")
    yield from (f"Non-trainable params: {fixed:,}", "_" * width)


@export("keras.utils.print_summary")
def print_summary(model: Any, line_length: int | None = None, positions: Any = None, print_fn: Any = None) -> None:
    """Prints a model's layers. `positions` are where the columns end, as characters or as shares of the line."""
    if not model.built:
        raise ValueError(f"model {model.name} is not built: give its first layer an input_shape, or call build or fit")
    for line in _lines(model, line_length, positions):
        (print_fn or print)(line)
