"""`stillflow export`: its options, and what it says of the file that it wrote."""

import argparse
import ast
import os
from collections.abc import Iterator
from typing import Any

from stillflow.core import dims as dims_


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = map(str.strip, text.partition("="))
    try:
        return name, ast.literal_eval(value.capitalize() if value.lower() in ("true", "false") else value)
    except (SyntaxError, ValueError):
        raise argparse.ArgumentTypeError(
            f"write NAME=VALUE, as in keep_prob=1 or training=false, not {text!r}"
        ) from None


def add_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a frozen graph, SavedModel, checkpoint or Keras file")
    command.add_argument("--onnx", metavar="OUT", required=True, help="the file to write")
    takes = "a tensor to take, as in images or images=?,28,28 (default: those that are needed)"
    gives = "a tensor to give (default: the signature's, or those that nothing uses)"
    command.add_argument("--input", metavar="NAME[=SHAPE]", action="append", help=takes)
    command.add_argument("--output", metavar="NAME", action="append", help=gives)
    command.add_argument(
        "--fix", metavar="NAME=VALUE", action="append", type=_assignment, help="give a placeholder its value for good"
    )
    command.add_argument("--signature", metavar="KEY", help="of a SavedModel (default: serving_default)")


def export(options: argparse.Namespace) -> Iterator[str]:
    from stillflow.conversion import sources
    from stillflow.conversion.onnx import writing

    if os.path.exists(options.onnx) and os.path.exists(options.model) and os.path.samefile(options.onnx, options.model):
        raise ValueError(f"{options.onnx} is the model itself; name another file")
    outputs = options.output and {name.removesuffix(":0"): name for name in options.output}
    model = sources.open_model(options.model, options.input, outputs, dict(options.fix or ()), options.signature)
    paths, graph, random_ops = writing.write(model, options.onnx)
    yield f"wrote {' and '.join(paths)}"
    dtypes = [*(spec.dtype for _, spec in model.inputs.values()), *(y.spec.dtype for y in model.outputs.values())]
    sides = [*(("input", x) for x in graph.input), *(("output", y) for y in graph.output)]
    for (side, value), dtype in zip(sides, dtypes, strict=True):
        kind = value.type.tensor_type
        sizes = tuple(size.dim_value if size.HasField("dim_value") else None for size in kind.shape.dim)
        yield f"  {side:6}  {value.name}: {dtype.name} {dims_.show(sizes if kind.HasField('shape') else None)}"
    for tensor, value in model.fixed.items():
        reason = ", as for inference" * (tensor in model.assumed)
        yield f"  fixed   {sources.short_name(tensor)} = {value.tolist()}{reason}"
    yield from (f"  random  {name}" for name in random_ops)
