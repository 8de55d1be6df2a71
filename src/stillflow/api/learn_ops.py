"""The building blocks and small models of `contrib.learn`.

The layers come from the releases before 0.12. They train or test by the flag in the collection IS_TRAINING, which an
estimator provides. Without one they train.
"""

from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, control_flow, convolutions, initializers, linalg, losses, nn, state, summary
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.normalization import batch_normalization
from stillflow.api.variable_scope import get_variable, get_variable_scope, variable_scope
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.tensor import Tensor

Activation = Callable[[Tensor], Any] | None


def _by_phase(training: Callable[[], Any], testing: Callable[[], Any]) -> Any:
    flags = get_default_graph().get_collection("IS_TRAINING")
    return control_flow.smart_cond(flags[0] if flags else True, training, testing)


def _width(x: Tensor) -> int:
    if not x.spec.dims or x.spec.dims[-1] is None:
        raise ValueError(f"the last size of the input must be known, but its shape is {x.shape}")
    return x.spec.dims[-1]


def _keep_probability(prob: TensorLike) -> Any:
    """A float becomes a variable, so that whoever runs the model can feed 1 in its place."""
    if isinstance(prob, float):
        prob = get_variable("prob", [], initializer=initializers.Constant(prob), trainable=False)
    get_default_graph().add_to_collection("dropouts", prob)
    return prob


@export("contrib.learn.ops.dropout")
def dropout(tensor_in: TensorLike, prob: TensorLike, name: str | None = None) -> Any:
    """Keeps each element with probability `prob`, which joins the collection "dropouts"."""
    with op_scope(name, "dropout", tensor_in):
        return nn.dropout(tensor_in, _keep_probability(prob))


@export("contrib.learn.ops.dnn")
def dnn(tensor_in: TensorLike, hidden_units: Any, activation: Activation = nn.relu, dropout: Any = None) -> Any:
    """Dense layers of these widths. After each, the share `dropout` is dropped in training."""

    def layer(x: Tensor, units: int) -> Any:
        with variable_scope("fully_connected"):
            weights = get_variable("weights", [_width(x), units], x.dtype, collections=["variables", "dnn_weights"])
            bias = get_variable("bias", [units], x.dtype, initializers.Zeros(), collections=["variables", "dnn_biases"])
            x = nn.bias_add(linalg.matmul(x, weights), bias)
        x = activation(x) if activation else x
        if dropout is None:
            return x
        keep = _keep_probability(1.0 - dropout)
        return _by_phase(lambda: nn.dropout(x, keep), lambda: x)

    x = convert(tensor_in)
    with variable_scope("dnn"):
        for number, units in enumerate(hidden_units):
            with variable_scope(f"layer{number}"):
                x = layer(x, units)
    return x


@export("contrib.learn.ops.batch_normalize")
def batch_normalize(
    tensor_in: TensorLike,
    epsilon: float = 1e-5,
    convnet: bool = False,
    decay: float = 0.9,
    scale_after_normalization: bool = True,
) -> Any:
    """Normalizes by the batch in training, which also updates the averages that testing uses."""
    x = convert(tensor_in)
    with variable_scope("batch_norm"):
        gamma = get_variable("gamma", [_width(x)], initializer=initializers.RandomNormal(1.0, 0.02))
        beta = get_variable("beta", [_width(x)], initializer=initializers.Zeros())
        averages = [
            get_variable(name, [_width(x)], initializer=initializer, trainable=False)
            for name, initializer in (("moving_mean", initializers.Zeros()), ("moving_var", initializers.Ones()))
        ]

        def of_the_batch() -> list[Tensor]:
            moments = nn.moments(x, [0, 1, 2] if convnet else [0])
            pairs = zip(averages, moments, strict=True)
            with x.graph.control_dependencies([state.assign_sub(old, (old - new) * (1 - decay)) for old, new in pairs]):
                return [arrays.identity(moment) for moment in moments]

        mean, variance = _by_phase(of_the_batch, lambda: [arrays.identity(average) for average in averages])
        return batch_normalization(x, mean, variance, beta, gamma if scale_after_normalization else None, epsilon)


@export("contrib.learn.ops.conv2d")
def conv2d(
    tensor_in: TensorLike,
    n_filters: int,
    filter_shape: Any,
    strides: Any = None,
    padding: str = "SAME",
    bias: bool = True,
    activation: Activation = None,
    batch_norm: bool = False,
) -> Any:
    """A convolution with its own filters, and then as asked a bias, batch normalization and an activation."""
    x = convert(tensor_in)
    with variable_scope("convolution"):
        x = convolutions.conv2d(x, get_variable("filters", [*filter_shape, _width(x), n_filters]), strides, padding)
        x = x + get_variable("bias", [1, 1, 1, n_filters]) if bias else x
        x = batch_normalize(x, convnet=True) if batch_norm else x
        return activation(x) if activation else x


@export("contrib.learn.ops.mean_squared_error_regressor")
def mean_squared_error_regressor(
    tensor_in: TensorLike, labels: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None
) -> tuple[Any, Any]:
    """The predictions of a linear model, and their mean squared error."""
    with op_scope(name, "mean_squared_error_regressor", tensor_in, labels):
        predictions, labels = nn.xw_plus_b(tensor_in, weights, biases), convert(labels)
        if labels.spec.rank == 1:
            predictions = arrays.squeeze(predictions, [1])
        return predictions, losses.mean_squared_error(labels, predictions)


@export("contrib.learn.ops.softmax_classifier")
def softmax_classifier(
    tensor_in: TensorLike,
    labels: TensorLike,
    weights: TensorLike,
    biases: TensorLike,
    class_weight: TensorLike = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The probabilities of a linear model, and their cross-entropy. `class_weight` multiplies the logits."""
    with op_scope(name, "softmax_classifier", tensor_in, labels):
        logits = nn.xw_plus_b(tensor_in, weights, biases)
        logits = logits if class_weight is None else apply("Mul", logits, class_weight)
        return apply("Softmax", logits), losses.softmax_cross_entropy(labels, logits)


def _parameters(x: TensorLike, y: TensorLike, mean: float | None, stddev: float) -> list[Any]:
    """Makes the weights and the bias, with a histogram of each and of the data."""
    scope = get_variable_scope().name
    summary.histogram(f"{scope}.x", x := convert(x))
    summary.histogram(f"{scope}.y", y := convert(y))
    dtype, outputs = x.dtype.base_dtype, 1 if y.spec.rank == 1 else _width(y)
    initializer = None if mean is None else initializers.RandomNormal(mean, stddev, dtype=dtype)
    shapes = {"weights": [_width(x), outputs], "bias": [outputs]}
    variables = {name: get_variable(name, shape, dtype, initializer) for name, shape in shapes.items()}
    for name, variable in variables.items():
        summary.histogram(f"{scope}.{name}", variable)
    return list(variables.values())


@export("contrib.learn.models.linear_regression")
def linear_regression(
    x: TensorLike, y: TensorLike, init_mean: float | None = None, init_stddev: float = 1.0
) -> tuple[Any, Any]:
    """Predictions and their mean squared error. With `init_mean`, the variables start from a normal distribution."""
    with variable_scope("linear_regression"):
        return mean_squared_error_regressor(x, y, *_parameters(x, y, init_mean, init_stddev))


@export("contrib.learn.models.logistic_regression")
def logistic_regression(
    x: TensorLike,
    y: TensorLike,
    class_weight: TensorLike = None,
    init_mean: float | None = None,
    init_stddev: float = 1.0,
) -> tuple[Any, Any]:
    """Probabilities and their cross-entropy with one-hot labels."""
    with variable_scope("logistic_regression"):
        weights, bias = _parameters(x, y, init_mean, init_stddev)
        if class_weight is None:
            # An estimator hands its weights over under this name.
            found = [op for op in get_default_graph().get_operations() if op.name == "class_weight"]
            class_weight = found[0].outputs[0] if found else None
        return softmax_classifier(x, y, weights, bias, class_weight)


@export("contrib.learn.models.linear_regression_zero_init")
def linear_regression_zero_init(x: TensorLike, y: TensorLike) -> tuple[Any, Any]:
    """`linear_regression`, with variables that start at zero."""
    return linear_regression(x, y, 0.0, 0.0)


@export("contrib.learn.models.logistic_regression_zero_init")
def logistic_regression_zero_init(x: TensorLike, y: TensorLike) -> tuple[Any, Any]:
    """`logistic_regression`, with variables that start at zero."""
    return logistic_regression(x, y, None, 0.0, 0.0)
