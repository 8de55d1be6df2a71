"""Following a NaN or an infinity back to the op that made it.

The walk starts at the loss, a gradient or an update, and passes only through values that are not finite. So it never
comes to an infinity that did no harm, such as a mask's.
"""

import functools
from typing import Any

import numpy as np

from stillflow.core.spec import Array
from stillflow.doctor.findings import Finding
from stillflow.doctor.trace import Node, Trace, Value, is_finite, name_of, numbers, origin_of

_LOGARITHM = (
    "Take the loss from the logits, with tf.nn.softmax_cross_entropy_with_logits or its sigmoid form, "
    "or keep the argument above zero, as in log(tf.maximum(x, 1e-7))."
)
_ROOT = "Keep the argument above zero, as in sqrt(x + 1e-12): at 0 the gradient is infinite. tf.where does not hide it."
_DIVISION = "Keep the divisor away from zero: add a small number to it, or use tf.div_no_nan."
_OVERFLOW = "Lower the learning rate, scale the inputs to about 1, or clip with tf.clip_by_global_norm."
_ADVICE = {
    **dict.fromkeys(["Log", "Log1p"], _LOGARITHM),
    **dict.fromkeys(["Sqrt", "Rsqrt", "Pow"], _ROOT),
    **dict.fromkeys(["RealDiv", "Div", "Reciprocal"], _DIVISION),
    "Exp": "Subtract the largest value first, or use tf.nn.softmax, tf.reduce_logsumexp, tf.sigmoid or tf.nn.softplus.",
    "Mean": "A mean of no elements is NaN: skip empty batches, or divide the sum by tf.maximum(count, 1).",
}
_DATA = "Drop or fill in the missing values before training, and look for a division by a spread of zero."
_START = f"Check its initial value. If that is sound: {_OVERFLOW}"
_MASK = "Mask with a large finite number such as -1e9, and see that no row is masked entirely."
_HUGE = 1e12
_FINITE, _MINUS_INFINITY, _PLUS_INFINITY, _NAN = range(4)
"""By gravity. Masks are mostly -inf, so the other kinds are suspected first."""


def _gravity(array: Array) -> int:
    if is_finite(flat := numbers(array)):
        return _FINITE
    return _NAN if np.isnan(flat).any() else _PLUS_INFINITY if (flat.real == np.inf).any() else _MINUS_INFINITY


def _suspects(node: Node, gravity: Any) -> list[Value]:
    inputs = list(node.inputs)
    if node.type in ("Select", "SelectV2") and node.definition:
        bad = ~np.isfinite(node.outputs[0].array)
        inputs = [value for value in inputs[1:] if (bad & ~np.isfinite(value.array)).any()]
    worst = max(map(gravity, inputs), default=0)
    return [value for value in inputs if worst and gravity(value) == worst]


def _path(sink: Value) -> list[Value]:
    """From the earliest cause to the sink."""
    gravity = functools.cache(lambda value: _gravity(value.array))
    readers: dict[Value, Value | None] = {sink: None}
    roots, pending = [], [sink]
    while pending:
        value = pending.pop()
        if not (suspects := _suspects(value.node, gravity) if value.node else []):
            roots.append(value)
        pending += [suspect for suspect in suspects if suspect not in readers]
        readers |= {suspect: value for suspect in suspects if suspect not in readers}
    path = [min(roots, key=lambda root: root.node.index if root.node else -1 if gravity(root) == _NAN else np.inf)]
    while reader := readers[path[-1]]:
        path.append(reader)
    return path


def _facts(array: Array) -> dict[str, Any]:
    flat = numbers(array).real
    finite = flat[np.isfinite(flat)]
    facts: dict[str, Any] = {"shape": list(getattr(array, "shape", None) or ())}
    if finite.size:
        facts |= {"min": float(finite.min()), "max": float(finite.max())}
    return facts | {"zeros": int((flat == 0).sum()), "nan": int(np.isnan(flat).sum()), "inf": int(np.isinf(flat).sum())}


def _describe(facts: dict[str, Any]) -> str:
    low, high = (f"{facts.get(end, 0):.3g}" for end in ("min", "max"))
    parts = [] if "min" not in facts else [low if low == high else f"from {low} to {high}"]
    for key, word in ("zeros", "zero"), ("nan", "NaN"), ("inf", "infinite"):
        parts += [f"{facts[key]:,} {word}"] * bool(facts[key] and (facts["shape"] or key != "zeros"))
    return ", ".join([f"shape {tuple(facts['shape'])}"] * bool(facts["shape"]) + parts)


def _kind(value: Value) -> str:
    return "NaN" if _gravity(value.array) == _NAN else "an infinity"


def examine(trace: Trace, step: int) -> Finding | None:
    gradients = [weight.gradient for weight in trace.trained if weight.gradient]
    for target, sinks in ("the loss", trace.losses), ("the gradients", gradients), ("the weights", trace.updates):
        for sink in sinks:
            if not is_finite(sink.array):
                return _explain(_path(sink), target, step)
    return None


def _explain(path: list[Value], target: str, step: int) -> Finding | None:
    root, made = path[0], [value for value in path if value.node]
    is_variable = hasattr(root.source, "handle")
    is_mask = not root.node and not is_variable and _gravity(root.array) == _MINUS_INFINITY
    if made and (root.node or is_mask):
        value = next((value for value in made if _gravity(value.array) == _NAN), made[0]) if is_mask else root
        return _blame_op(value, target, step, _MASK if is_mask else None)
    facts = _facts(root.array)
    if is_variable:
        what, advice = f"The variable {name_of(root.source)!r}", _START
    else:
        what, advice = f"The input {root.source.name!r}" if root.source else "An input of this line", _DATA
    reader = made[0].node if made else None
    if root.source is None and reader is None:
        return None
    origin = origin_of(reader if root.source is None else root.source)
    message = f"{what} held {_kind(root)} ({_describe(facts)}), which reached {target}."
    if reader and reader.origin != origin:
        message += f" It was first used by {reader.type} on line {reader.origin.line}."
    evidence = {"op": "variable" if is_variable else "input", "pass": "forward", "inputs": [facts]}
    return Finding("not-finite", origin, step, message, advice, evidence)


def _blame_op(value: Value, target: str, step: int, advice: str | None) -> Finding:
    assert value.node
    op, is_backward = value.node.forward or value.node, value.node.forward is not None
    inputs = [_facts(given.array) for given in op.inputs if given.array.dtype.kind in "fc"][:4]
    largest = max((abs(facts.get(end, 0)) for facts in inputs for end in ("min", "max")), default=0)
    overflows = largest > _HUGE
    if advice is None:
        is_read = op.definition is None and not is_backward and not op.type.startswith("Random")
        advice = _DATA if is_read else _OVERFLOW if overflows else _ADVICE.get(op.type, _OVERFLOW)
    what = f"{'The gradient of ' * is_backward}{op.type}{f' ({op.name!r})' * (op.name not in ('', op.type))}"
    message = f"{what} was the first to give {_kind(value)}, which reached {target}."
    if inputs:
        message += f" Its input{'s' * (len(inputs) > 1)}: {'; '.join(map(_describe, inputs))}."
    direction = "backward" if is_backward else "forward"
    evidence = {"op": op.type, "name": op.name, "pass": direction, "inputs": inputs, "overflow": overflows}
    return Finding("not-finite", op.origin, step, message, advice, evidence)


def unexplained(variable: Any, first: int, last: int) -> Finding:
    """For when running the steps again does not bring it back."""
    message = (
        f"The variable {name_of(variable)!r} came to hold NaN or an infinity between steps {first:,} and {last:,}. "
        "Those steps could not be repeated exactly, so the op that made it is not known."
    )
    advice = "Wrap the suspects in tf.check_numerics, which stops the program at the first."
    return Finding("not-finite", origin_of(variable), first, message, advice, {"op": "variable", "inputs": []})
