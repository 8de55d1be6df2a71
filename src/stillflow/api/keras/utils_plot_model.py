"""`keras.utils.plot_model`: the layers as boxes and their connections as arrows, drawn with Pillow."""

import collections
import itertools
import sys
from typing import Any

from stillflow.api.arguments import refuse
from stillflow.api.keras.options import choice
from stillflow.api.namespace import export


def _edges(model: Any) -> list[tuple[Any, Any]]:
    if model._is_graph_network:
        return [(parent.outbound_layer, x.outbound_layer) for x in model._topology.nodes for parent in x.parents]
    return list(itertools.pairwise(getattr(model, "_row", [])))


def _label(layer: Any, show_shapes: bool, show_name: bool) -> str:
    lines = [f"{layer.name}: " * show_name + type(layer).__name__]
    lines += [f"{side}: {getattr(layer, f'{side}_shape', 'multiple')}" for side in ("input", "output") if show_shapes]
    return "\n".join(lines)


@export("keras.utils.plot_model")
def plot_model(
    model: Any,
    to_file: Any = "model.png",
    show_shapes: bool = False,
    show_layer_names: bool = True,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 96,
) -> Any:
    """Writes a picture of a model, from top to bottom ("TB") or left to right ("LR"). A notebook also shows it."""
    from PIL import Image, ImageDraw, ImageFont

    refuse(expand_nested=expand_nested or None)
    turn = slice(None, None, 1 if choice(rankdir, "rankdir", "tb", "lr") == "tb" else -1)
    layers, edges = model._topology.layers if model._is_graph_network else model.layers, _edges(model)
    depths: dict[Any, int] = {}
    rows = collections.defaultdict(list)
    for layer in layers:
        depths[layer] = max((depths.get(start, -1) + 1 for start, end in edges if end is layer), default=0)
        rows[depths[layer]].append(layer)
    font, gap = ImageFont.load_default(dpi / 7), dpi // 6
    labels = {layer: _label(layer, show_shapes, show_layer_names) for layer in layers}
    ruler = ImageDraw.Draw(Image.new("L", (1, 1)))
    extents = [ruler.textbbox((0, 0), text, font) for text in labels.values()]
    # Places are given across and along the flow, and turned for drawing.
    wide, deep = [int(max((extent[side] for extent in extents), default=0)) + gap for side in (2, 3)][turn]
    most = max(map(len, rows.values()), default=1)
    picture = Image.new("RGB", [most * (wide + 2 * gap), max(len(rows), 1) * (deep + 2 * gap)][turn], "white")
    pen = ImageDraw.Draw(picture)

    def at(layer: Any, across: float = 0, along: float = 0) -> Any:
        row = rows[depths[layer]]
        column = row.index(layer) + (most - len(row) + 1) / 2
        return (column * (wide + 2 * gap) + across, (depths[layer] + 0.5) * (deep + 2 * gap) + along)[turn]

    for start, end in edges:
        # An arrow that skips rows goes round their boxes.
        side = wide / 2 + gap / 2
        detour = [at(start, side, deep / 2 + gap), at(end, side, -deep / 2 - gap)] * (depths[end] > depths[start] + 1)
        pen.line([at(start, 0, deep / 2), *detour, at(end, 0, -deep / 2 - gap / 2)], "black")
        pen.polygon([at(end, 0, -deep / 2), *(at(end, x * gap / 4, -deep / 2 - gap / 2) for x in (-1, 1))], "black")
    for layer, text in labels.items():
        pen.rectangle([at(layer, -wide / 2, -deep / 2), at(layer, wide / 2, deep / 2)], "white", "black")
        pen.text(at(layer), text, "black", font, "mm", align="center")
    picture.save(to_file)
    return picture if "IPython" in sys.modules else None
