"""The functions of `contrib.layers` that are a few ops each, from `dropout` to `embed_sequence`."""

from typing import Any

from stillflow.api import arrays, blocks, indexing, math, namespace, nn, reductions
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.contrib.framework_arg_scope import add_arg_scope
from stillflow.api.contrib.framework_variables import model_variable
from stillflow.api.contrib.layers_utils import channel_dimension, collect_named_outputs, collect_variable, finish
from stillflow.api.initializers import Zeros
from stillflow.api.namespace import export
from stillflow.api.variable_scope import variable_scope
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope

_layers = namespace.module("layers")
_ZEROS = Zeros()


@export("contrib.layers.dropout")
@add_arg_scope
def dropout(
    inputs: TensorLike,
    keep_prob: TensorLike = 0.5,
    noise_shape: TensorLike = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> Any:
    """In training, keeps each element with this probability and scales it to keep the expected sum."""
    with variable_scope(scope, "Dropout", [inputs]) as own:
        x = convert(inputs)
        y = _layers.Dropout(1 - keep_prob, noise_shape, seed, name=own.name, _scope=own)(x, training=is_training)
        return finish(y, None, outputs_collections, own)


@export("contrib.layers.flatten")
@add_arg_scope
def flatten(inputs: TensorLike, outputs_collections: Any = None, scope: str | None = None) -> Any:
    """Makes each example a vector."""
    with op_scope(scope, "Flatten", inputs) as name:
        return collect_named_outputs(outputs_collections, name, _layers.flatten(convert(inputs)))


@export("contrib.layers.bias_add")
@add_arg_scope
def bias_add(
    inputs: TensorLike,
    activation_fn: Any = None,
    initializer: Any = _ZEROS,
    regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Any:
    """Adds a trained number to each channel."""
    with variable_scope(scope, "BiasAdd", [inputs], reuse=reuse) as own:
        size = channel_dimension((x := convert(inputs)).shape, data_format, 2)
        biases = model_variable("biases", [size], x.dtype.base_dtype, initializer, regularizer, trainable)
        collect_variable(biases, variables_collections, "biases")
        return finish(nn.bias_add(x, biases, data_format), activation_fn, outputs_collections, own)


@export("contrib.layers.one_hot_encoding")
@add_arg_scope
def one_hot_encoding(
    labels: TensorLike,
    num_classes: TensorLike,
    on_value: TensorLike = 1.0,
    off_value: TensorLike = 0.0,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Any:
    """`one_hot`."""
    with op_scope(scope, "OneHotEncoding", labels, num_classes) as name:
        labels = convert(labels)
        labels = math.cast(labels, dtypes.int64) if labels.spec.dtype is dtypes.int32 else labels
        return collect_named_outputs(
            outputs_collections, name, indexing.one_hot(labels, num_classes, on_value, off_value)
        )


@export("contrib.layers.softmax")
@add_arg_scope
def softmax(logits: TensorLike, scope: Any = None) -> Any:
    """Softmax over the last axis."""
    with variable_scope(scope, "softmax", [logits]):
        x = convert(logits)
        rows = arrays.reshape(x, [-1, channel_dimension(x.shape, "NHWC", 2)])
        y = arrays.reshape(apply("Softmax", rows), arrays.shape(x))
        y.set_shape(x.shape)
        return y


@export("contrib.layers.unit_norm")
@add_arg_scope
def unit_norm(inputs: TensorLike, dim: int, epsilon: float = 1e-7, scope: Any = None) -> Any:
    """Divides by the length along an axis, with epsilon under the root."""
    with variable_scope(scope, "UnitNorm", [inputs]):
        x = convert(inputs)
        with counting(20):
            return x / math.sqrt(epsilon + reductions.reduce_sum(math.square(x), dim, True))


@export("contrib.layers.maxout")
@add_arg_scope
def maxout(inputs: TensorLike, num_units: int, axis: int = -1, scope: Any = None) -> Any:
    """The maximum of each of `num_units` runs of channels."""
    with variable_scope(scope, "MaxOut", [inputs]):
        sizes = (x := convert(inputs)).shape.as_list()
        if (channels := sizes[axis]) is None or channels % num_units:
            raise ValueError(f"{num_units} units need a known multiple of as many channels, not {channels}")
        runs = dims_.splice(blocks.sizes_of(x), axis % len(sizes), num_units)
        return reductions.reduce_max(arrays.reshape(x, [*runs, channels // num_units]), -1)


@export("contrib.layers.embed_sequence")
def embed_sequence(
    ids: TensorLike,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> Any:
    """A trained vector for each id. With `unique`, the gradient has one row for each distinct id."""
    if not (reuse or (vocab_size and embed_dim)):
        raise ValueError("new embeddings need vocab_size and embed_dim")
    with variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        shape = [vocab_size, embed_dim] if vocab_size and embed_dim else None
        table = model_variable(
            "embeddings", shape, initializer=initializer, regularizer=regularizer, trainable=trainable
        )
        if not unique:
            return nn.embedding_lookup(table, ids)
        distinct, places = indexing.unique(arrays.reshape(ids := convert(ids), [-1]))
        return indexing.gather(nn.embedding_lookup(table, distinct), arrays.reshape(places, blocks.sizes_of(ids)))
