"""Rules for elementwise ops, products and reductions. An op that is only a formula is made from its own kernel."""

import functools
from typing import Any

import numpy as np

from stillflow.conversion.onnx.builder import RULES, Builder, Inexpressible, Value, rule
from stillflow.core import registry
from stillflow.core.dtypes import DType

_SAME = """Abs Sign Sqrt Reciprocal Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Floor Ceil Round
    Pow Sigmoid Tanh Relu Elu Selu Softplus Softsign IsInf BitwiseAnd BitwiseOr BitwiseXor"""
_RENAMED = {"Rint": "Round", "IsNan": "IsNaN", "Maximum": "Max", "Minimum": "Min", "Invert": "BitwiseNot"}
_BY_KERNEL = """Neg Add AddV2 Mul Less LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd LogicalOr LogicalNot
    AddN Square Rsqrt SquaredDifference DivNoNan Relu6 SqrtGrad SigmoidGrad TanhGrad ReluGrad SelectV2
    Identity IdentityN EnsureShape CheckNumerics _Require _IdsInRange _KnownLabels _AsList _CustomGradient _IfTaken"""


class _Arrays:
    """As much of an array module as those kernels use."""

    @staticmethod
    def sqrt(x: Value) -> Value:
        return x.builder.each("Sqrt", x)

    @staticmethod
    def square(x: Value) -> Any:
        return x * x

    @staticmethod
    def clip(x: Value, low: float, high: float) -> Value:
        return x.builder.each("Clip", x, low, high)

    @staticmethod
    def where(condition: Value, x: Any, y: Value) -> Any:
        if y.dtype == bool:  # ONNX Runtime selects only numbers.
            return (condition & x) | (~condition & y)
        return y.builder.each("Where", condition, x, y)


where = _Arrays.where


def _by_kernel(op_type: str, _: Builder, *inputs: Value, **attrs: Any) -> Any:
    return registry.lookup(op_type).bind(_Arrays, attrs)(*inputs)


def _by_name(kind: str, b: Builder, *inputs: Value) -> Value:
    return b.each(kind, *inputs)


RULES.update({name: functools.partial(_by_kernel, name) for name in _BY_KERNEL.split()})
RULES.update({name: functools.partial(_by_name, _RENAMED.get(name, name)) for name in [*_SAME.split(), *_RENAMED]})
RULES.update(
    # Runtimes merge a sum into a convolution, but no difference.
    Sub=lambda b, x, y: x + -y.constant if y.constant is not None and y.dtype.kind == "f" else x - y,
    Erfc=lambda b, x: 1 - b.each("Erf", x),
    IsFinite=lambda b, x: abs(x) < np.inf,
    Cast=lambda b, x, *, DstT: x.astype(DstT.numpy),
    Select=lambda b, condition, x, y: where(condition.unsqueeze(_trailing(condition, x)), x, y),
    Softmax=lambda b, x: b.op("Softmax", x),
    LogSoftmax=lambda b, x: b.op("LogSoftmax", x),
    L2Loss=lambda b, x: b.op("ReduceSumSquare", x, keepdims=0) * 0.5,
)


def _trailing(condition: Value, x: Value) -> range:
    return range(1, x.ndim) if condition.ndim == 1 else range(0)


@rule("Log1p")
def _log1p(b: Builder, x: Value) -> Any:
    """With a first-order term for what rounding the sum lost."""
    logarithm = b.each("Log", rounded := x + 1)
    return where(abs(x) < 0.5, logarithm + (x - (rounded - 1)) / rounded, logarithm)


@rule("Expm1")
def _expm1(b: Builder, x: Value) -> Any:
    power = b.each("Exp", x)
    return where(abs(x) < 0.5, b.each("Tanh", x * 0.5) * (power + 1), power - 1)


@rule("LeakyRelu")
def _leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.each("LeakyRelu", x, alpha=float(alpha))


@rule("RealDiv Div TruncateDiv")
def _divide(b: Builder, x: Value, y: Value) -> Any:
    return x if y.dims == () and y.constant == 1 else x / y


@rule("TruncateMod Mod")
def _truncated_remainder(b: Builder, x: Value, y: Value) -> Any:
    return b.each("Mod", x, y, fmod=1) if x.dtype.kind == "f" else x - x / y * y


@rule("FloorMod")
def _remainder(b: Builder, x: Value, y: Value) -> Any:
    if x.dtype.kind != "f":
        return b.each("Mod", x, y)
    rest = _truncated_remainder(b, x, y)
    return where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@rule("FloorDiv")
def _floored_quotient(b: Builder, x: Value, y: Value) -> Any:
    return b.each("Floor", x / y) if x.dtype.kind == "f" else (x - _remainder(b, x, y)) / y


@rule("BiasAdd")
def _add_bias(b: Builder, x: Value, bias: Value, *, data_format: str) -> Any:
    return x + (bias.unsqueeze(range(1, x.ndim - 1)) if data_format == "NCHW" else bias)


def _swapped(x: Value, swaps: bool) -> Value:
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if swaps else x


@rule("MatMul")
def _product(b: Builder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    return b.op("MatMul", *(z.transpose([1, 0]) if flips else z for z, flips in ((x, transpose_a), (y, transpose_b))))


@rule("BatchMatMulV2")
def _batch_product(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return b.op("MatMul", _swapped(x, adj_x), _swapped(y, adj_y))


def _reduce(kind: str, b: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    # ONNX Runtime passes over a negative axis of an empty tensor.
    chosen = axes.indices() if axes.constant is None or not x.dims else np.unique(axes.constant % x.ndim).tolist()
    return b.op(kind, x, chosen, keepdims=int(keep_dims), noop_with_empty_axes=1)


RULES.update({name: functools.partial(_reduce, f"Reduce{name}") for name in ("Sum", "Mean", "Prod", "Max", "Min")})
RULES.update(
    Any=lambda b, x, axes, **attrs: _reduce("ReduceSum", b, x.astype(np.int32), axes, **attrs) > 0,
    All=lambda b, x, axes, **attrs: ~RULES["Any"](b, ~x, axes, **attrs),
)


def _position(kind: str, b: Builder, x: Value, axis: Value, *, output_type: DType) -> Value:
    chosen = axis.number() % x.ndim if x.dims else axis.number()
    return b.op(kind, x, dtype=np.int64, axis=chosen, keepdims=0).astype(output_type.numpy)


RULES.update({kind: functools.partial(_position, kind) for kind in ("ArgMax", "ArgMin")})


@rule("Cumsum")
def _running_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return b.op("CumSum", x, axis, exclusive=int(exclusive), reverse=int(reverse))


@rule("Bucketize")
def _bucket(b: Builder, x: Value, *, boundaries: Any) -> Value:
    dtype = np.float64 if x.dtype == np.float64 else np.float32
    reached = ~(x.astype(dtype).unsqueeze([-1]) < np.array(boundaries, np.float32).astype(dtype))
    return b.op("ReduceSum", reached.astype(np.int32), [x.ndim], keepdims=0)


@rule("TopKV2")
def _top(b: Builder, x: Value, k: Value, *, sorted: bool) -> list[Value]:
    values, places = b.ops("TopK", [x, k.indices()], [x.dtype, np.int64])
    return [values, places.astype(np.int32)]


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(b: Builder, logits: Value, labels: Value) -> list[Any]:
    loss = -b.op("ReduceSum", labels * b.op("LogSoftmax", logits), [1], keepdims=0)
    return [loss, b.op("Softmax", logits) - labels]


@rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(b: Builder, logits: Value, labels: Value) -> list[Any]:
    chosen = labels.astype(np.int64).unsqueeze([1])
    loss = -b.op("GatherElements", b.op("LogSoftmax", logits), chosen, axis=1).reshape([-1])
    return [loss, b.op("Softmax", logits) - (chosen == b.op("Range", 0, logits.length(1), 1)).astype(logits.dtype)]


def _draw(kind: str, b: Builder, shape: Value, stream: Value, *, dtype: DType, **_: Any) -> list[Value]:
    if dtype.numpy.kind != "f":
        raise Inexpressible(f"on {dtype.name}")
    return [b.op(kind, b.filled(shape.indices(), 0, dtype.numpy)), stream]


RULES.update(
    RandomUniform=functools.partial(_draw, "RandomUniformLike"),
    RandomStandardNormal=functools.partial(_draw, "RandomNormalLike"),
)
