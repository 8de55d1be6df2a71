"""The normalizations of `contrib.layers` that keep no averages: by layer, by instance and by group."""

from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, blocks, initializers, nn
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.contrib.framework_arg_scope import add_arg_scope
from stillflow.api.contrib.framework_variables import model_variable
from stillflow.api.contrib.layers_utils import finish, get_variable_collections
from stillflow.api.namespace import export
from stillflow.api.normalization import batch_normalization
from stillflow.api.variable_scope import variable_scope
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.tensor import Tensor

Activation = Callable[[Tensor], Any] | None


def _dims(x: Tensor) -> tuple[Any, ...]:
    if x.spec.dims is None:
        raise ValueError("the rank of the input must be known; give it one with set_shape")
    return x.spec.dims


def _offset_and_scale(
    x: Tensor, shape: Any, wanted: tuple[bool, bool], given: Any, collections: Any, trainable: bool
) -> list[Any]:
    """The collections may be a list for both variables, or a dict by name as the given initializers are."""
    if None in shape:
        raise ValueError(f"the sizes of the normalized channels must be known, but are {dims_.show(shape)}")

    def variable(name: str, default: Any) -> Any:
        initializer, keys = (given or {}).get(name, default), get_variable_collections(collections, name)
        return model_variable(name, shape, x.dtype.base_dtype, initializer, trainable=trainable, collections=keys)

    defaults = ("beta", initializers.Zeros()), ("gamma", initializers.Ones())
    return [variable(*default) if present else None for default, present in zip(defaults, wanted, strict=True)]


def _reshaped(variables: list[Any], shape: Any) -> list[Any]:
    return [None if variable is None else arrays.reshape(variable, shape) for variable in variables]


@export("contrib.layers.layer_norm")
@add_arg_scope
def layer_norm(
    inputs: TensorLike,
    center: bool = True,
    scale: bool = True,
    activation_fn: Activation = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> Any:
    """Normalizes over the axes from `begin_norm_axis` on, and learns an offset and a scale for the last ones."""
    with variable_scope(scope, "LayerNorm", [inputs], reuse=reuse) as own:
        dims = _dims(x := convert(inputs))
        first, first_learned = (dims_.normal_axis(axis, len(dims)) for axis in (begin_norm_axis, begin_params_axis))
        offset, factor = _offset_and_scale(
            x, dims[first_learned:], (center, scale), None, variables_collections, trainable
        )
        mean, variance = nn.moments(x, list(range(first, len(dims))), keep_dims=True)
        y = batch_normalization(x, mean, variance, offset, factor, 1e-3 if x.spec.dtype is dtypes.float16 else 1e-12)
        return finish(y, activation_fn, outputs_collections, own)


@export("contrib.layers.instance_norm")
@add_arg_scope
def instance_norm(
    inputs: TensorLike,
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Activation = None,
    param_initializers: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Any:
    """Normalizes each channel of each example."""
    if data_format not in ("NHWC", "NCHW"):
        raise ValueError(f"the data format must be NHWC or NCHW, not {data_format!r}")
    with variable_scope(scope, "InstanceNorm", [inputs], reuse=reuse) as own:
        dims = _dims(x := convert(inputs))
        axis = 1 if data_format == "NCHW" else len(dims) - 1
        learned = _offset_and_scale(
            x, [dims[axis]], (center, scale), param_initializers, variables_collections, trainable
        )
        offset, factor = _reshaped(learned, [-1, *[1] * (len(dims) - 2)]) if data_format == "NCHW" else learned
        mean, variance = nn.moments(x, [other for other in range(1, len(dims)) if other != axis], keep_dims=True)
        y = batch_normalization(x, mean, variance, offset, factor, epsilon, "instancenorm")
        return finish(y, activation_fn, outputs_collections, own)


@export("contrib.layers.group_norm")
@add_arg_scope
def group_norm(
    inputs: TensorLike,
    groups: int = 32,
    channels_axis: int = -1,
    reduction_axes: Any = (-3, -2),
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Activation = None,
    param_initializers: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    mean_close_to_zero: bool = False,
) -> Any:
    """Normalizes each group of channels. The data is always centred first, so the last hint changes nothing."""
    dims = _dims(x := convert(inputs))
    axis, *others = (dims_.normal_axis(axis, len(dims)) for axis in (channels_axis, *reduction_axes))
    if axis in others or dims[axis] is None or dims[axis] % groups:
        raise ValueError(f"{groups} groups need a known multiple of {groups} channels, on an axis that is not reduced")
    with variable_scope(scope, "GroupNorm", [inputs], reuse=reuse) as own:
        learned = _offset_and_scale(
            x, [dims[axis]], (center, scale), param_initializers, variables_collections, trainable
        )
        with counting(19 + 3 * (center + scale)):
            sizes, pair = blocks.sizes_of(x), (groups, dims[axis] // groups)
            grouped = arrays.reshape(x, dims_.splice(sizes, axis, *pair))
            offset, factor = _reshaped(learned, dims_.splice([1] * len(dims), axis, *pair))
            mean, variance = nn.moments(grouped, [axis + 1, *(a + (a > axis) for a in others)], keep_dims=True)
            y = arrays.reshape(batch_normalization(grouped, mean, variance, offset, factor, epsilon), sizes)
        return finish(y, activation_fn, outputs_collections, own)
