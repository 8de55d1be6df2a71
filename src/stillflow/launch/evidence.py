"""What a program's uses of TensorFlow say about its release, and where 2.0 and its forerunners read a call apart."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from stillflow.api import history, namespace
from stillflow.core import releases
from stillflow.launch.imports import KERAS
from stillflow.launch.reading import Program, Use

EVERY = frozenset(releases.ALL)
VERSION_2 = frozenset(release for release in EVERY if release >= (2, 0))
BEFORE_2 = EVERY - VERSION_2
_BEFORE_1 = frozenset(release for release in EVERY if release < (1, 0))
_FIRST_SURVEYED = (0, 12)

# These can be imported where they are not attributes, which is all that the history knows of.
_UNLISTED = {"compiler", "core", "platform", "plugins", "python", "tools"}
# 2.0 lacks these, but a program for a later release may use them and still run on it.
_BACK_AFTER_2_0 = re.compile(
    r"repeat|profiler|linalg.(pinv|matrix_rank)|(keras.)?initializers.(random_normal|random_uniform|truncated_normal|variance_scaling)"
)
_DROPPED_KEYWORDS = {"collections", "dim", "dimension", "keep_dims", "keep_prob", "reduction_indices", "squeeze_dims"}
_CROSS_ENTROPIES = {f"nn.{kind}_cross_entropy_with_logits" for kind in ("softmax", "sparse_softmax", "sigmoid")}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
}

_FLAT_STATE = re.compile(rb"(?m)^[^#\n]*state\w*(\.eval\(|\s*=\s*tf\.placeholder\(.*None,\s*([\w. *]*\*\s*2\b|2\s*\*))")
_SINCE_0_11 = re.compile(
    rb"state_is_tuple|LSTMStateTuple|global_variables|tf\.summary\.|contrib\.rnn|contrib import rnn"
)

_SESSIONS = {"Session", "InteractiveSession", "placeholder"}
_GRAPH_RUNNERS = re.compile(r"eval|run|(evaluate|fit|predict|train)(_generator|_on_batch)?|.*session")
_OTHER_TENSOR_LIBRARIES = {"paddle", "torch"}


class Evidence(NamedTuple):
    """The releases that agree with a fact, which completes "since ..."."""

    releases: frozenset[releases.Release]
    fact: str


def _having(path: str) -> Evidence:
    """The releases with a name, as far along its path as any is known to have it."""
    found, known = Evidence(EVERY, ""), ""
    if path.startswith("examples.tutorials"):
        return Evidence(BEFORE_2, "examples.tutorials")
    for part in path.split("."):
        if part in _UNLISTED or not (span := history.span(known := f"{known}.{part}".lstrip("."))):
            break
        first = span.first if span.first > _FIRST_SURVEYED else min(EVERY)
        last = max(EVERY) if _BACK_AFTER_2_0.fullmatch(known) else span.last
        found = Evidence(frozenset(release for release in EVERY if first <= release <= last), known)
    return found


def _number(node: ast.expr) -> Any:
    value = getattr(node.operand if isinstance(node, ast.UnaryOp) else node, "value", None)
    return value if isinstance(value, int | float) else None


def _forms(path: str, call: ast.Call) -> Iterator[Evidence]:
    if path in ("concat", "split") and call.args and _number(call.args[0]) is not None:
        yield Evidence(_BEFORE_1, "with the axis first")
    if path == "concat" and call.args and isinstance(call.args[0], ast.List | ast.Tuple):
        yield Evidence(EVERY - _BEFORE_1, "with the axis last")
    if path in _CROSS_ENTROPIES and call.args:
        yield Evidence(_BEFORE_1 | VERSION_2, "with positional arguments")
    if path.rpartition(".")[0] in ("", "linalg", "math", "nn"):
        for keyword in call.keywords:
            if keyword.arg in _DROPPED_KEYWORDS:
                yield Evidence(BEFORE_2, f"with {keyword.arg}=")


def _passes(test: ast.expr, version: str) -> bool:
    """Whether a plain test of the version's text holds. Any other test is taken to."""
    match test:
        case ast.Call(ast.Attribute(ast.Attribute(), "startswith"), [ast.Constant(str(start))]):
            return version.startswith(start)
        case ast.Compare(ast.Attribute(), [sign], [ast.Constant(str(other))]) if type(sign) in _COMPARISONS:
            return _COMPARISONS[type(sign)](version, other)
    return True


def assertions(program: Program) -> Iterator[Evidence]:
    """The releases that pass each assertion about the version."""
    for use in program.uses:
        if isinstance(use.node, ast.Assert) and not use.guarded:
            allowed = frozenset(r for r in EVERY if _passes(use.node.test, releases.version(r)))
            yield Evidence(allowed or EVERY, f"{use.place} asserts {ast.unparse(use.node.test)}")


def demands(program: Program) -> Iterator[Evidence]:
    """For each unguarded use, the releases that would not refuse it."""
    seen = set(program.assigned)
    for use in (use for use in program.uses if not use.guarded):
        if isinstance(use.node, ast.Call):
            for allowed, form in _forms(use.path, use.node):
                yield Evidence(allowed, f"{use.place} calls tf.{use.path} {form}")
        if use.path not in seen and not any(use.path.startswith(f"{own}.") for own in program.assigned):
            seen.add(use.path)
            allowed, name = _having(use.path)
            yield Evidence(allowed, f"{use.place} uses tf.{name}")


def mode(program: Program) -> Evidence | None:
    """Whether the program counts on starting in eager mode, or with a graph. This yields to what it demands."""
    uses: dict[str, Use] = {}
    for each in sorted(program.uses, key=lambda use: use.guarded):
        uses.setdefault(namespace.split(each.path)[1].removeprefix("contrib.eager."), each)
    sure = {path: use for path, use in uses.items() if not use.guarded}
    if use := sure.get("enable_v2_behavior"):
        return Evidence(VERSION_2, f"{use.place} enables 2.0's behaviour")
    if uses.keys() & {"enable_eager_execution", "enable_v2_behavior", "disable_eager_execution", "disable_v2_behavior"}:
        return None
    if "Graph" not in uses and (use := next((sure[path] for path in sure if path in _SESSIONS), None)):
        return Evidence(BEFORE_2, f"{use.place} uses tf.{use.path} and nothing turns eager mode off")
    if use := sure.get("GradientTape"):
        return Evidence(VERSION_2, f"{use.place} uses a GradientTape and nothing turns eager mode on")
    explained = "py_function" in uses or program.imports & _OTHER_TENSOR_LIBRARIES
    if uses and "numpy" in program.methods and not explained:
        return Evidence(VERSION_2, f"{program.methods['numpy']} calls .numpy() and nothing turns eager mode on")
    if use := next((sure[path] for path in sure if path.endswith("keras.backend.gradients")), None):
        return Evidence(BEFORE_2, f"{use.place} asks Keras for symbolic gradients")
    if "accuracy" in program.metrics and "acc" not in program.metrics:
        for key, allowed in ("val_acc", BEFORE_2), ("acc", BEFORE_2), ("val_accuracy", VERSION_2):
            if key in program.keys:
                return Evidence(allowed, f"{program.keys[key]} knows Keras's accuracy as {key!r}")
    if "keras" in program.imports and (use := next((sure[path] for path in sure if path.startswith(KERAS)), None)):
        return Evidence(BEFORE_2, f"{use.place} imports Keras, which ran on graphs")
    heads = {path.partition(".")[0] for path in uses}
    if heads & {"Graph", "estimator", *_SESSIONS} or any(map(_GRAPH_RUNNERS.fullmatch, program.methods)):
        return None
    for path, use in sure.items():
        if isinstance(use.node, ast.Call) and path.rpartition(".")[0] in ("", "linalg", "math", "nn", "random"):
            return Evidence(VERSION_2, f"{use.place} calls tf.{use.path} and nothing runs a graph")
    return None


def flat_states(program: Program) -> Evidence | None:
    """Whether it takes an LSTM's state for one matrix, as it was until 0.10, and shows nothing of later releases."""
    texts = {source.name: source.text for source in program.sources}
    if not any(use.path.endswith("LSTMCell") for use in program.uses) or any(map(_SINCE_0_11.search, texts.values())):
        return None
    for name, text in texts.items():
        if match := _FLAT_STATE.search(text):
            line = text.count(b"\n", 0, match.start()) + 1
            allowed = frozenset(release for release in EVERY if release <= (0, 10))
            return Evidence(allowed, f"{name}:{line} takes an LSTM's state for one matrix")
    return None


def keras_alone(program: Program) -> Use | None:
    """The first use of Keras, in a program that has no word of graphs. Eager mode does all that it could ask of one."""
    if any(namespace.split(use.path)[0] == namespace.V1 or use.path == "Graph" for use in program.uses):
        return None
    return next((use for use in program.uses if use.path.startswith("keras") and not use.guarded), None)


def _difference(path: str, call: ast.Call) -> str | None:
    keywords = {keyword.arg for keyword in call.keywords}
    count = len(call.args) + len(keywords)
    if path == "nn.dropout" and len(call.args) > 1 and _number(call.args[1]) != 0.5:
        return "takes the share to keep before 2.0, and the share to drop in 2.0"
    if path in _CROSS_ENTROPIES and call.args:
        return "takes the logits first before 1.0, and the labels first in 2.0"
    if path in ("nn.in_top_k", "math.in_top_k") and call.args:
        return "takes the predictions first before 2.0, and the targets first in 2.0"
    if path == "where" and count >= 3:
        return "picks rows by a vector before 2.0, and broadcasts it in 2.0"
    if path in ("losses.mean_squared_error", "summary.scalar", "summary.histogram", "summary.image"):
        return "is another function in 2.0"
    if (path == "random_normal_initializer" and len(call.args) < 2 and "stddev" not in keywords) or (
        path == "random_uniform_initializer" and len(call.args) + len(keywords & {"minval", "maxval"}) < 2
    ):
        return "has another default range in 2.0"
    if layer := path.startswith("keras.layers.") and path.removeprefix("keras.layers.").removesuffix("Cell"):
        if layer in ("LSTM", "GRU") and "recurrent_activation" not in keywords:
            return "has hard sigmoids as gates before 2.0, and sigmoids in 2.0"
        if layer == "GRU" and "reset_after" not in keywords:
            return "applies its reset gate at another point in 2.0"
    return None


def disagreement(program: Program) -> str | None:
    """The first unguarded call that both 2.0 and earlier releases accept, with different results."""
    for use in program.uses:
        if not use.guarded and isinstance(use.node, ast.Call) and (how := _difference(use.path, use.node)):
            return f"tf.{use.path} at {use.place} {how}"
    return None
