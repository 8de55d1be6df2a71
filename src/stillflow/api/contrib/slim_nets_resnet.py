"""Residual networks (He et al., 2015 and 2016), with the variable names of slim's checkpoints."""

from typing import Any, NamedTuple

from stillflow.api.contrib.framework_arg_scope import add_arg_scope
from stillflow.api.contrib.layers_utils import collect_named_outputs, convert_collection_to_dict, last_dimension
from stillflow.api.namespace import export, module, named

tf, slim = module("compat.v1"), module("compat.v1.contrib.slim")
_NETS = "contrib.slim.nets."
_UNITS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3), 200: (3, 24, 36, 3)}
_LINEAR = {"activation_fn": None, "normalizer_fn": None}


@export(_NETS + "resnet_utils.Block")
class Block(NamedTuple):
    """A run of units. `args` has a dictionary of arguments to `unit_fn` for each."""

    scope: str
    unit_fn: Any
    args: Any


@export(_NETS + "resnet_utils.subsample")
def subsample(inputs: Any, factor: int, scope: Any = None) -> Any:
    """Every so many rows and columns."""
    return inputs if factor == 1 else slim.max_pool2d(inputs, 1, factor, scope=scope)


@export(_NETS + "resnet_utils.conv2d_same")
def conv2d_same(inputs: Any, num_outputs: int, kernel_size: int, stride: int, rate: int = 1, scope: Any = None) -> Any:
    """A convolution whose padding does not depend on the size of the input."""
    if stride > 1:
        reach = (kernel_size - 1) * rate
        inputs = tf.pad(inputs, [[0, 0], *[[reach // 2, reach - reach // 2]] * 2, [0, 0]])
    return slim.conv2d(
        inputs, num_outputs, kernel_size, stride, "VALID" if stride > 1 else "SAME", rate=rate, scope=scope
    )


@export(_NETS + "resnet_utils.stack_blocks_dense")
@add_arg_scope
def stack_blocks_dense(net: Any, blocks: Any, output_stride: Any = None, outputs_collections: Any = None) -> Any:
    """Applies the blocks. Once the strides multiply to `output_stride`, further ones become dilations."""
    reached = rate = 1
    for block in blocks:
        with tf.variable_scope(block.scope, "block", [net]) as scope:
            for number, unit in enumerate(block.args, 1):
                stride, dilates = unit.get("stride", 1), reached == output_stride
                with tf.variable_scope(f"unit_{number}", values=[net]):
                    net = block.unit_fn(net, rate=rate, **unit | {"stride": 1} if dilates else unit)
                reached, rate = (reached, rate * stride) if dilates else (reached * stride, rate)
            net = collect_named_outputs(outputs_collections, scope.name, net)
    if output_stride not in (None, reached):
        raise ValueError(f"the strides of the blocks never multiply to {output_stride}")
    return net


@export(*(f"{_NETS}resnet_{home}.resnet_arg_scope" for home in ("utils", "v1", "v2")))
def resnet_arg_scope(
    weight_decay: float = 0.0001,
    batch_norm_decay: float = 0.997,
    batch_norm_epsilon: float = 1e-05,
    batch_norm_scale: bool = True,
) -> Any:
    """The arguments that the networks were trained with."""
    norm = {"decay": batch_norm_decay, "epsilon": batch_norm_epsilon, "scale": batch_norm_scale}
    weights = {
        "weights_regularizer": slim.l2_regularizer(weight_decay),
        "weights_initializer": slim.variance_scaling_initializer(),
    }
    with (
        slim.arg_scope(
            [slim.conv2d], activation_fn=tf.nn.relu, normalizer_fn=slim.batch_norm, normalizer_params=norm, **weights
        ),
        slim.arg_scope([slim.batch_norm], **norm),
        slim.arg_scope([slim.max_pool2d], padding="SAME") as scope,
    ):
        return scope


def _declare(version: int) -> None:
    """The second version normalizes and activates before each unit, and the first after it."""
    family, before = f"resnet_v{version}", version == 2
    home = f"{_NETS}{family}."

    @add_arg_scope
    def bottleneck(
        inputs: Any,
        depth: int,
        depth_bottleneck: int,
        stride: int,
        rate: int = 1,
        outputs_collections: Any = None,
        scope: Any = None,
    ) -> Any:
        """Adds three convolutions, the first two of them narrow, to the input."""
        with tf.variable_scope(scope, f"bottleneck_v{version}", [inputs]) as entered:
            x = slim.batch_norm(inputs, activation_fn=tf.nn.relu, scope="preact") if before else inputs
            plain = _LINEAR if before else {"activation_fn": None}
            if depth == last_dimension(inputs.shape, 4):
                shortcut = subsample(inputs, stride, "shortcut")
            else:
                shortcut = slim.conv2d(x, depth, 1, stride, scope="shortcut", **plain)
            x = conv2d_same(
                slim.conv2d(x, depth_bottleneck, 1, 1, scope="conv1"), depth_bottleneck, 3, stride, rate, "conv2"
            )
            x = shortcut + slim.conv2d(x, depth, 1, 1, scope="conv3", **plain)
            return collect_named_outputs(outputs_collections, entered.name, x if before else tf.nn.relu(x))

    def block(scope: str, base_depth: int, num_units: int, stride: int) -> Block:
        """Bottleneck units, of which the last has the stride."""
        sizes = {"depth": 4 * base_depth, "depth_bottleneck": base_depth}
        return Block(scope, bottleneck, [sizes | {"stride": x} for x in [1] * (num_units - 1) + [stride]])

    def network(
        inputs: Any,
        blocks: Any,
        num_classes: int | None = None,
        is_training: Any = True,
        global_pool: bool = True,
        output_stride: int | None = None,
        include_root_block: bool = True,
        reuse: Any = None,
        scope: Any = None,
    ) -> Any:
        """The logits, or without `num_classes` the features, and the output of each layer by name."""
        mode = {} if is_training is None else {"is_training": is_training}
        with tf.variable_scope(scope, family, [inputs], reuse=reuse) as entered:
            x, collection = inputs, entered.original_name_scope + "_end_points"
            with (
                slim.arg_scope([slim.conv2d, bottleneck, stack_blocks_dense], outputs_collections=collection),
                slim.arg_scope([slim.batch_norm], **mode),
            ):
                if include_root_block:
                    if (output_stride or 0) % 4:
                        raise ValueError(f"output_stride must be a multiple of 4, not {output_stride}")
                    output_stride = output_stride and output_stride // 4
                    with slim.arg_scope([slim.conv2d], **_LINEAR if before else {}):
                        x = slim.max_pool2d(conv2d_same(x, 64, 7, 2, scope="conv1"), 3, 2, scope="pool1")
                x = stack_blocks_dense(x, blocks, output_stride)
                x = slim.batch_norm(x, activation_fn=tf.nn.relu, scope="postnorm") if before else x
                x = tf.reduce_mean(x, [1, 2], True, "pool5") if global_pool else x
                if num_classes is None:
                    return x, convert_collection_to_dict(collection)
                x = slim.conv2d(x, num_classes, 1, scope="logits", **_LINEAR)
                return x, convert_collection_to_dict(collection) | {"predictions": slim.softmax(x, scope="predictions")}

    def of_depth(name: str, units: tuple[int, ...]) -> None:
        def standard(
            inputs: Any,
            num_classes: int | None = None,
            is_training: Any = True,
            global_pool: bool = True,
            output_stride: int | None = None,
            reuse: Any = None,
            scope: Any = name,
        ) -> Any:
            blocks = [block(f"block{n + 1}", 64 << n, count, 2 if n < 3 else 1) for n, count in enumerate(units)]
            return network(inputs, blocks, num_classes, is_training, global_pool, output_stride, True, reuse, scope)

        named(standard, f"`{family}` with blocks of {units} units.", home + name)

    for function, name in (bottleneck, "bottleneck"), (block, f"{family}_block"), (network, family):
        named(function, function.__doc__ or "", home + name)
    vars(network)["default_image_size"] = 224
    for depth, units in _UNITS.items():
        of_depth(f"{family}_{depth}", units)


_declare(1)
_declare(2)
