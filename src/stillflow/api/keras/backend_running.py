"""The part of `keras.backend` for variables, placeholders, and running tensors as functions."""

from typing import Any

import numpy as np

from stillflow.api import nest
from stillflow.api.arguments import as_list, refuse
from stillflow.api.function_graph import runner
from stillflow.api.keras import backend, nodes
from stillflow.api.keras.backend_math import declare, public, tf, to_dense
from stillflow.core.apply import convert, localize
from stillflow.core.graph import graph_of
from stillflow.core.operand import Composite, Symbolic

declare("backend", "The name of what Keras runs on.", lambda: "tensorflow")
declare("name_scope", "`tf.name_scope`.", lambda name: tf.name_scope(name))
declare("get_graph", "The graph in which models are described.", lambda: nodes.symbolic_graph())
declare("update", "Assigns to a variable.", lambda x, new_x: tf.assign(x, new_x))
declare("update_add", "Adds to a variable.", lambda x, increment: tf.assign_add(x, increment))
declare("update_sub", "Subtracts from a variable.", lambda x, decrement: tf.assign_sub(x, decrement))
declare(
    "constant",
    "A constant, by default of floats.",
    lambda value, dtype=None, shape=None, name=None: tf.constant(value, dtype or backend.floatx(), shape, name),
)


@public
def variable(value: Any, dtype: Any = None, name: str | None = None, constraint: Any = None) -> Any:
    """A variable, by default of floats, which Keras's session initializes."""
    made = tf.Variable(value, dtype=dtype or backend.floatx(), name=name, constraint=constraint, use_resource=True)
    backend.track(made)
    return made


def _filled(fill: str, shape: Any, dtype: Any, name: str | None) -> Any:
    with tf.init_scope():
        value = getattr(tf, fill)(shape, dtype=dtype or backend.floatx())
        return variable(value, dtype, name) if value.shape.is_fully_defined() else value


declare("zeros", "A variable of zeros.", lambda shape, dtype=None, name=None: _filled("zeros", shape, dtype, name))
declare("ones", "A variable of ones.", lambda shape, dtype=None, name=None: _filled("ones", shape, dtype, name))
declare("eye", "A variable identity matrix.", lambda size, dtype=None, name=None: _filled("eye", size, dtype, name))


@public
def random_normal_variable(
    shape: Any, mean: Any, scale: Any, dtype: Any = None, name: str | None = None, seed: int | None = None
) -> Any:
    """A variable that starts from a normal distribution."""
    seed = np.random.randint(10**9) if seed is None else seed
    return variable(tf.keras.backend.random_normal(shape, mean, scale, dtype, seed), dtype, name)


@public
def random_uniform_variable(
    shape: Any, low: Any, high: Any, dtype: Any = None, name: str | None = None, seed: int | None = None
) -> Any:
    """A variable that starts from a uniform distribution."""
    seed = np.random.randint(10**9) if seed is None else seed
    return variable(tf.keras.backend.random_uniform(shape, low, high, dtype, seed), dtype, name)


@public
def placeholder(
    shape: Any = None,
    ndim: int | None = None,
    dtype: Any = None,
    sparse: bool = False,
    name: str | None = None,
    ragged: bool = False,
) -> Any:
    """An input for `function`."""
    refuse(ragged=ragged or None)
    with nodes.symbolic_graph().as_default():
        make = tf.sparse_placeholder if sparse else tf.placeholder
        return make(dtype or backend.floatx(), [None] * ndim if ndim is not None and not shape else shape, name)


@public
def is_keras_tensor(x: Any) -> bool:
    """Whether a tensor came out of an `Input` or a layer."""
    if not isinstance(x, Symbolic | Composite):
        raise ValueError(f"expected a tensor, but got a value of type {type(x).__name__}")
    return nodes.history_of(x) is not None


declare("is_tensor", "Whether it is a tensor or a variable.", lambda x: isinstance(x, Symbolic | Composite))
declare("eval", "The value of a tensor, as an array.", lambda x: backend.get_value(to_dense(x)))


@public
def gradients(loss: Any, variables: Any) -> Any:
    """`tf.gradients`."""
    with graph_of(as_list(loss)).as_default():
        return tf.gradients(loss, variables)


@public
def function(inputs: Any, outputs: Any, updates: Any = None, name: str | None = None, **kwargs: Any) -> Any:
    """Makes a function from values for `inputs` to the values of `outputs`. It then applies the updates.

    An update is an op, or a variable and its new value. `feed_dict` and `fetches` are added to each run.
    """
    if not isinstance(updates or [], list | tuple):
        raise TypeError(f"updates must be a list, not {updates!r}")
    fixed, also = kwargs.pop("feed_dict", {}), as_list(kwargs.pop("fetches", []))
    refuse(**kwargs)
    feeds, fetches = nest.flatten(inputs), nest.flatten(outputs)
    graph = graph_of(feeds or fetches)
    graph = nodes.symbolic_graph() if graph.is_eager else graph
    with graph.as_default(), tf.name_scope(name):
        fetches = [localize(convert(y), graph) if graph.is_function else y for y in fetches]
        with tf.control_dependencies(fetches):
            start = len(graph.get_operations())
            ready = [each for each in updates or () if not isinstance(each, tuple)]
            for pair in (each for each in updates or () if isinstance(each, tuple)):
                tf.assign(*pair)
            targets = [op for op in graph.get_operations()[start:] if op.acts]
            targets += [each if isinstance(each, tf.Operation) else convert(each).op for each in (*ready, *also)]
    # A learning phase that has been fixed is a number, and takes no value.
    fed = [place for place, x in enumerate(feeds) if isinstance(x, Symbolic | Composite)]
    run_eagerly = graph.is_function and runner([*(feeds[place] for place in fed), *fixed], fetches, targets)

    def run(values: Any) -> Any:
        values = nest.flatten(values) if isinstance(values, dict) or not isinstance(inputs, list | tuple) else values
        values = as_list(values)
        given = [*((feeds[place], values[place]) for place in fed if place < len(values)), *fixed.items()]
        if run_eagerly:
            if len(values) != len(feeds):
                raise ValueError(f"the function takes {len(feeds)} values, but got {len(values)}")
            results = [np.array(y)[()] for y in run_eagerly(*(np.asarray(v, x.spec.dtype.numpy) for x, v in given))]
        else:
            with graph.as_default():
                feed = {x: backend.get_value(value) for x, value in given if value is not None}
                results = backend.get_session().run([fetches, targets], feed)[0]
        return nest.pack_sequence_as(outputs, results)

    return run


@public
def print_tensor(x: Any, message: str = "") -> Any:
    """The same tensor, which is printed whenever it is computed."""
    with tf.control_dependencies([tf.print(message, x, output_stream="stdout")]):
        return tf.identity(x)
