"""Runs a case and describes what happened. Real TensorFlow and stillflow both go through this, so it suits Python 3.6.

A case is a line of a file in `cases/`, with any further lines indented. Its last statement is an expression: either
tensors, which are run and differentiated, or plain values. It may use `tf`, `np`, `collections` and:

    f(2, 3)            a fed float32 placeholder of values in (-2, 2); p(2, 3) is the same in (0.1, 0.9)
    feed(value, dtype) a placeholder that is fed this value
    run(fetches, feed) Session.run, with the variables initialized as they appear
    error(function)    the class of what the function raises

Comments on its first line say `releases: 0.12 1.7` (the default is 1.15), `other count` where stillflow does not
count TensorFlow's number of ops, and `other name` where the result is not named as in TensorFlow.
"""

import ast
import collections
import re
import textwrap
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
DEFAULT_RELEASE = "1.15"


def cases(release):
    for path in sorted((HERE / "cases").glob("*.txt")):
        for first, rest in re.findall(r"^([^#\s].*)\n((?: +.*\n)*)", path.read_text(), re.MULTILINE):
            listed = re.search(r"#.*releases: ([\d. ]+)", first)
            if release in (listed.group(1).split() if listed else [DEFAULT_RELEASE]):
                yield first + "\n" + textwrap.dedent(rest)


def key(case):
    return re.sub(r"  # .*", "", case).strip()


def plain(value):
    """A value as JSON."""
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        if array.dtype.kind == "c":
            elements = np.stack([array.real, array.imag], -1).ravel().tolist()
        elif array.dtype.kind == "f" and array.itemsize < 8:
            elements = [float("%.7g" % item) for item in array.flat]  # noqa: UP031
        else:
            elements = [plain(item) for item in array.ravel().tolist()]
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: array.dtype.name, "shape": list(array.shape), "elements": elements}
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return "b:" + value.decode("latin-1") if isinstance(value, bytes) else value


def _flatten(value):
    return [leaf for item in value for leaf in _flatten(item)] if isinstance(value, (list, tuple)) else [value]


def _wave(shape, phase):
    return np.sin(np.arange(int(np.prod(shape))) * 2.3 + phase).reshape(shape)


class _Scene:
    def __init__(self, tf, loose):
        self.tf, self.loose = tf, loose
        self.session = tf.Session()
        self.feeds = collections.OrderedDict()
        self.initialized = 0

    def feed(self, value, dtype=None):
        value = np.array(value)
        dtype = dtype or {"f": "float32", "i": "int32", "b": "bool", "U": "string", "c": "complex64"}[value.dtype.kind]
        tensor = self.tf.placeholder(dtype, [None] * value.ndim if self.loose else value.shape)
        self.feeds[tensor] = value.astype(object) if dtype == "string" else value
        return tensor

    def f(self, *shape):
        return self.feed(1.9 * _wave(shape, len(self.feeds) + 0.4))

    def p(self, *shape):
        return self.feed(0.5 + 0.4 * _wave(shape, len(self.feeds) + 0.4))

    def run(self, fetches, feed=None):
        variables = self.tf.global_variables()
        for variable in variables[self.initialized :]:
            self.session.run(variable.initializer, self.feeds)
        self.initialized = len(variables)
        feeds = dict(self.feeds)
        feeds.update(feed or {})
        return self.session.run(fetches, feeds)

    def gradients(self, ys):
        """Of a weighted sum of the tensors, for each fed float."""
        tf = self.tf
        xs = [x for x in self.feeds if x.dtype.is_floating]
        ys = [y for y in ys if y is not None and y.dtype.is_floating]
        if not xs or not ys:
            return []
        ramps = [tf.reshape(tf.cast(tf.range(tf.size(y)), y.dtype), tf.shape(y)) for y in ys]
        grads = tf.gradients([y * tf.cos(ramp + 0.5) for y, ramp in zip(ys, ramps)], xs)
        return [None if grad is None else tf.convert_to_tensor(grad) for grad in grads]


def error(function):
    try:
        function()
    except Exception as raised:
        return type(raised).__name__
    return None


def observe(tf, case, loose=False, orders=2):
    """What the case gives. With `loose`, the fed placeholders' sizes are unknown until they are run."""
    with tf.Graph().as_default() as graph:
        scene = _Scene(tf, loose)
        try:
            return _observe(scene, graph, case, orders)
        except Exception as raised:
            return {"error": type(raised).__name__, "message": str(raised)}
        finally:
            scene.session.close()


def _observe(scene, graph, case, orders):
    tf = scene.tf
    names = {"tf": tf, "np": np, "collections": collections, "error": error}
    names.update(f=scene.f, p=scene.p, feed=scene.feed, run=scene.run)
    module = ast.parse(case)
    last = module.body.pop()
    exec(compile(module, "<case>", "exec"), names)
    outcome = eval(compile(ast.Expression(last.value), "<case>", "eval"), names)
    tensors = _flatten(outcome)
    if not tensors or not all(isinstance(item, (tf.Tensor, tf.Variable)) for item in tensors):
        return {"values": plain(outcome)}
    seen = {
        "ops": graph.version,
        "names": [tensor.name for tensor in tensors],
        "dtypes": [tensor.dtype.name for tensor in tensors],
        "shapes": [None if t.get_shape().ndims is None else t.get_shape().as_list() for t in tensors],
    }
    derivatives = [[tf.convert_to_tensor(tensor) for tensor in tensors]]
    for _ in range(orders):
        try:
            derivatives.append(scene.gradients(derivatives[-1]))
        except LookupError:
            break
    present = [[tensor for tensor in order if tensor is not None] for order in derivatives]
    results = [iter(order) for order in scene.run(present)]
    filled = [[None if t is None else next(found) for t in order] for order, found in zip(derivatives, results)]
    seen.update(values=plain(filled[0]), gradients=plain(filled[1:]))
    if graph.seed is not None or "seed=" in case:
        seen["again"] = plain(scene.run(present)[0])
    return seen
