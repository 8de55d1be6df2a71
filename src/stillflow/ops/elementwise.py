"""Ops that work element by element."""

import operator
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import ANY, BOOLEAN, COMPLEX, FLOAT, INEXACT, NUMBER, REAL, SIGNED, DType
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.registry import Direct, Guard, OpDef, Rule, expose
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import vectorized
from stillflow.ops.common import alike, cast, like_first, only_where, unbroadcast


def conj(x: Tensor) -> Tensor:
    result: Tensor = apply("Conj", x) if x.spec.dtype.is_complex else x
    return result


def unary(
    name: str, kernel: Rule | Direct, gradient: Rule | None, types: frozenset[DType] = INEXACT, **rest: Any
) -> None:
    """Defines y = f(x). `gradient(g, x, y)` is written for real numbers; complex ones arrive conjugated."""

    def rule(op: Operation, grad: Tensor) -> Any:
        return gradient and gradient(grad, conj(op.inputs[0]), conj(op.outputs[0]), **op.attrs)

    OpDef(name, "x: T", like_first, kernel, gradient and (rule,), types, **{"fresh": True, **rest})


def binary(
    name: str,
    kernel: Rule | Direct,
    of_x: Rule | None = None,
    of_y: Rule | None = None,
    types: frozenset[DType] = NUMBER,
    result: DType | None = None,
    **rest: Any,
) -> None:
    """Defines z = f(x, y), with broadcasting. The gradients take `(g, x, y, z)`."""

    def shape(x: Spec, y: Spec, **_: Any) -> Spec:
        return Spec(result or x.dtype, dims_.broadcast(x.dims, y.dims))

    def rule(position: int, gradient: Rule) -> Rule:
        def of_input(op: Operation, grad: Tensor) -> Tensor:
            whole = gradient(grad, *map(conj, (*op.inputs, *op.outputs)), **op.attrs)
            return unbroadcast(whole, op.inputs[position], op.inputs[1 - position])

        return of_input

    rules = (of_x and rule(0, of_x), rule(1, of_y)) if of_y else None
    OpDef(name, "x: T, y: T", shape, kernel, rules, types, fresh=True, **rest)


def _zero(g: Tensor, x: Tensor, y: Tensor) -> Any:
    return apply("ZerosLike", x)


def _sign(xp: ArrayModule, x: Array) -> Array:
    """NaN gives 0."""
    return (x > 0).astype(x.dtype) - (x < 0) if x.dtype.kind == "f" else xp.sign(x)


unary("Neg", Direct(operator.neg), lambda g, x, y: -g, SIGNED, keeps_sparse=True)
unary("Abs", Direct(operator.abs), lambda g, x, y: g * apply("Sign", x), SIGNED - COMPLEX | {dtypes.int8, dtypes.int16})
unary("Sign", _sign, _zero, SIGNED, calls=3)
unary("Square", Direct("square"), lambda g, x, y: g * (x * 2), SIGNED)
unary("Sqrt", Direct("sqrt"), lambda g, x, y: apply("SqrtGrad", y, g))
unary("Rsqrt", lambda xp, x: 1 / xp.sqrt(x), lambda g, x, y: only_where(_nonzero(g), g * -0.5 * (y * y * y)), calls=2)
unary("Reciprocal", Direct("reciprocal"), lambda g, x, y: only_where(_nonzero(g), -g * (y * y)))
unary("Exp", Direct("exp"), lambda g, x, y: g * y)
unary("Expm1", Direct("expm1"), lambda g, x, y: g * apply("Exp", x))
unary("Log", Direct("log"), lambda g, x, y: g * apply("Reciprocal", x))
unary("Log1p", vectorized.log1p, lambda g, x, y: g * apply("Reciprocal", 1 + x))
unary("Sin", Direct("sin"), lambda g, x, y: g * apply("Cos", x))
unary("Cos", Direct("cos"), lambda g, x, y: -g * apply("Sin", x))
unary("Tan", Direct("tan"), lambda g, x, y: g * (1 + y * y))
unary("Asin", Direct("arcsin"), lambda g, x, y: g * apply("Rsqrt", 1 - x * x))
unary("Acos", Direct("arccos"), lambda g, x, y: -g * apply("Rsqrt", 1 - x * x))
unary("Atan", Direct("arctan"), lambda g, x, y: g / (1 + x * x))
unary("Sinh", Direct("sinh"), lambda g, x, y: g * apply("Cosh", x))
unary("Cosh", Direct("cosh"), lambda g, x, y: g * apply("Sinh", x))
unary("Asinh", Direct("arcsinh"), lambda g, x, y: g / apply("Cosh", y))
unary("Acosh", Direct("arccosh"), lambda g, x, y: g / apply("Sinh", y))
unary("Atanh", Direct("arctanh"), lambda g, x, y: g / (1 - x * x))
unary("Floor", Direct("floor"), None, FLOAT)
unary("Ceil", Direct("ceil"), None, FLOAT)
unary("Rint", Direct("rint"), None, FLOAT)
unary("Round", Direct("rint"), None, FLOAT)
unary("Conj", Direct("conj"), lambda g, x, y: conj(g), COMPLEX)
unary("LogicalNot", Direct(operator.invert), None, BOOLEAN)
for _name, _test in {"IsNan": "isnan", "IsInf": "isinf", "IsFinite": "isfinite"}.items():
    OpDef(_name, "x: T", lambda x: Spec(dtypes.bool_, x.dims), Direct(_test), types=FLOAT, fresh=True)


def _nonzero(x: Tensor) -> Tensor:
    result: Tensor = apply("NotEqual", x, 0)
    return result


def truncated_quotient(xp: ArrayModule, x: Array, y: Array) -> Array:
    return (x - xp.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _floored_quotient(xp: ArrayModule, x: Array, y: Array) -> Array:
    # For floats, NumPy's `//` rounds the exact quotient and TensorFlow the computed one.
    return x // y if x.dtype.kind in "iu" else xp.floor(x / y)


def _squared_distance(xp: ArrayModule, x: Array, y: Array) -> Array:
    gap = x - y
    return gap * (gap.conj() if gap.dtype.kind == "c" else gap)


def _pow_of_exponent(g: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    usable = _nonzero(x) if x.spec.dtype.is_complex else x > 0
    return g * z * only_where(usable, apply("Log", apply("SelectV2", usable, x, np.ones((), x.spec.dtype.numpy))))


def _same(g: Tensor, *_: Tensor) -> Tensor:
    return g


_DIVISOR = Guard(
    (1,), lambda xp, x, y: (y != 0).all() | (x.size == 0), lambda x, y: "Integer division by zero", dtypes.INTEGER
)
_EXPONENT = Guard(
    (1,),
    lambda xp, x, y: (y >= 0).all(),
    lambda x, y: "an integer cannot be raised to a negative power",
    dtypes.INTEGER,
)
_QUOTIENT = (lambda g, x, y, z: g / y, lambda g, x, y, z: g * (-x / y / y))

binary("Add", Direct(operator.add), _same, _same, ANY - BOOLEAN)
binary("AddV2", Direct(operator.add), _same, _same)
binary("Sub", Direct(operator.sub), _same, lambda g, x, y, z: -g)
binary("Mul", Direct(operator.mul), lambda g, x, y, z: g * y, lambda g, x, y, z: g * x)
binary("RealDiv", Direct(operator.truediv), *_QUOTIENT, INEXACT)
binary("Div", truncated_quotient, *_QUOTIENT, guard=_DIVISOR)
binary("TruncateDiv", truncated_quotient, guard=_DIVISOR)
binary("FloorDiv", _floored_quotient, types=REAL, guard=_DIVISOR)
binary("FloorMod", Direct("remainder"), _same, lambda g, x, y, z: -g * (x // y), REAL, guard=_DIVISOR)
binary("TruncateMod", Direct("fmod"), types=REAL, guard=_DIVISOR)
binary("Mod", Direct("fmod"), types=REAL, guard=_DIVISOR)
binary(
    "Pow", Direct("power"), lambda g, x, y, z: g * y * x ** (y - 1), _pow_of_exponent, SIGNED, guard=_EXPONENT, calls=6
)
binary(
    "DivNoNan",
    lambda xp, x, y: xp.where(y == 0, 0, x / y),
    lambda g, x, y, z: apply("DivNoNan", g, y),
    lambda g, x, y, z: g * apply("DivNoNan", -z, y),
    INEXACT,
    calls=3,
)
binary(
    "SquaredDifference",
    _squared_distance,
    lambda g, x, y, z: g * 2 * conj(x - y),
    lambda g, x, y, z: -(g * 2 * conj(x - y)),
    SIGNED,
    calls=2,
)
binary(
    "Atan2",
    Direct("arctan2"),
    lambda g, y, x, z: g * x / (x * x + y * y),
    lambda g, y, x, z: -g * y / (x * x + y * y),
    FLOAT,
)
# A tie or a NaN selects the first operand, and a tie gives it the whole gradient.
binary(
    "Maximum",
    lambda xp, x, y: vectorized.where(xp, x < y, y, x),
    lambda g, x, y, z: only_where(x >= y, g),
    lambda g, x, y, z: only_where(~(x >= y), g),
    REAL,
    calls=3,
)
binary(
    "Minimum",
    lambda xp, x, y: vectorized.where(xp, y < x, y, x),
    lambda g, x, y, z: only_where(x <= y, g),
    lambda g, x, y, z: only_where(~(x <= y), g),
    REAL,
    calls=3,
)
# A zero gradient stays zero where the root's slope is infinite.
binary(
    "SqrtGrad",
    lambda xp, y, g: xp.where(g == 0, g, g * 0.5 / y),
    lambda gg, y, g, z: -(gg / y) * z,
    lambda gg, y, g, z: 0.5 * (gg / y),
    INEXACT,
    calls=4,
)


def _comparison(name: str, function: Rule, types: frozenset[DType]) -> None:
    binary(name, Direct(function), types=types, result=dtypes.bool_)


_comparison("Less", operator.lt, REAL)
_comparison("LessEqual", operator.le, REAL)
_comparison("Greater", operator.gt, REAL)
_comparison("GreaterEqual", operator.ge, REAL)
_comparison("Equal", operator.eq, ANY)
_comparison("NotEqual", operator.ne, ANY)
_comparison("LogicalAnd", operator.and_, BOOLEAN)
_comparison("LogicalOr", operator.or_, BOOLEAN)

OpDef(
    "AddN",
    "*inputs: T",
    alike,
    lambda xp, first, *others: sum(others, first),
    lambda op, grad: [grad] * len(op.inputs),
    NUMBER,
    keeps_sparse=True,
)


def _cast(xp: ArrayModule, x: Array, *, DstT: DType) -> Array:
    if x.dtype.kind == "c" and not DstT.is_complex:
        x = x.real
    if x.dtype.kind == "f" and DstT is dtypes.uint64:
        return xp.where(x >= 0, x.astype(np.uint64), _cast(xp, x, DstT=dtypes.int64).astype(np.uint64))
    if x.dtype.kind == "f" and DstT.is_integer:
        # As on x86: NaN and whatever overflows become the lowest integer, and narrow types then wrap.
        wide = np.iinfo(np.int64 if DstT in (dtypes.int64, dtypes.uint32) else np.int32)
        x = xp.where(abs(x) < -float(wide.min), x.astype(wide.dtype), wide.min)
    return x.astype(DstT.numpy)


def _cast_shape(x: Spec, *, DstT: DType) -> Spec:
    if dtypes.string in (x.dtype, DstT):
        raise TypeError(f"cannot cast {x.dtype.name} to {DstT.name}")
    keeps_sizes = x.dtype.is_integer and DstT in dtypes.INDEX
    return Spec(DstT, x.dims, partial=x.partial if keeps_sizes else None)


def _cast_gradient(op: Operation, grad: Tensor | IndexedSlices) -> Tensor | IndexedSlices:
    dtype = op.inputs[0].spec.dtype
    return cast(grad, dtype) if isinstance(grad, Tensor) else grad.with_values(cast(grad.values, dtype))


OpDef("Cast", "x: any", _cast_shape, _cast, (_cast_gradient,), fresh=True, keeps_sparse=True)


def _select_shape(condition: Spec, x: Spec, y: Spec) -> Spec:
    dims = dims_.merge(x.dims, y.dims)
    if condition.dims and len(condition.dims) > 1:
        dims = dims_.merge(dims, condition.dims)
    elif condition.dims and dims is not None:
        dims_.check_min_rank(dims, 1, "with a vector condition, each branch")
        dims = (dims_.merge_dim(dims[0], condition.dims[0]), *dims[1:])
    return Spec(x.dtype, dims)


def _select(xp: ArrayModule, condition: Array, x: Array, y: Array) -> Array:
    """A vector condition picks whole rows."""
    return vectorized.where(xp, condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


OpDef(
    "Select",
    "condition: bool, t: T, e: T",
    _select_shape,
    _select,
    (
        None,
        lambda op, grad: apply("Select", op.inputs[0], grad, apply("ZerosLike", grad)),
        lambda op, grad: apply("Select", op.inputs[0], apply("ZerosLike", grad), grad),
    ),
    fresh=True,
    calls=2,
)
OpDef(
    "SelectV2",
    "condition: bool, t: T, e: T",
    lambda condition, x, y: Spec(x.dtype, dims_.broadcast(condition.dims, dims_.broadcast(x.dims, y.dims))),
    vectorized.where,
    (
        None,
        lambda op, grad: unbroadcast(only_where(op.inputs[0], grad), op.inputs[1], op.outputs[0]),
        lambda op, grad: unbroadcast(only_where(~op.inputs[0], grad), op.inputs[2], op.outputs[0]),
    ),
    fresh=True,
    calls=2,
)

for _name in "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh":
    expose(_name, f"{_name} math.{_name}".lower(), f"{_name.lower()}(x).")
expose("Rsqrt", "rsqrt math.rsqrt", "1 / sqrt(x).")
expose("Reciprocal", "reciprocal math.reciprocal", "1 / x.")
expose("Exp", "exp math.exp", "e ** x.")
expose("Expm1", "expm1 math.expm1", "e ** x - 1.")
expose("Log", "log math.log", "The natural logarithm.")
expose("Log1p", "log1p math.log1p", "log(1 + x).")
expose("Floor", "floor math.floor", "Rounds down.")
expose("Ceil", "ceil math.ceil", "Rounds up.")
expose("Rint", "rint math.rint", "Rounds, halves to even.")
expose("IsNan", "is_nan math.is_nan debugging.is_nan", "Whether x is NaN.")
expose("IsInf", "is_inf math.is_inf debugging.is_inf", "Whether x is infinite.")
expose("IsFinite", "is_finite math.is_finite debugging.is_finite", "Whether x is neither infinite nor NaN.")
expose("LogicalNot", "logical_not math.logical_not", "not x.")
expose("Add", "add math.add", "x + y.")
expose("Sub", "subtract math.subtract", "x - y.")
expose("Mul", "multiply math.multiply", "x * y.")
expose("RealDiv", "realdiv", "x / y for floats.")
expose("FloorDiv", "floor_div", "x / y, rounded down.")
expose("TruncateDiv", "truncatediv", "x / y, which for integers is rounded toward zero.")
expose("FloorMod", "floormod math.floormod", "The remainder with the sign of y.")
expose("TruncateMod", "truncatemod", "The remainder with the sign of x.")
expose("Pow", "pow math.pow", "x ** y.")
expose("SquaredDifference", "squared_difference math.squared_difference", "|x - y| ** 2.")
expose("Atan2", "atan2 math.atan2", "The angle of the point (x, y).", "y, x")
expose("Maximum", "maximum math.maximum", "The larger of each pair.")
expose("Minimum", "minimum math.minimum", "The smaller of each pair.")
expose("Equal", "equal math.equal", "x == y.")
expose("NotEqual", "not_equal math.not_equal", "x != y.")
expose("Less", "less math.less", "x < y.")
expose("LessEqual", "less_equal math.less_equal", "x <= y.")
expose("Greater", "greater math.greater", "x > y.")
expose("GreaterEqual", "greater_equal math.greater_equal", "x >= y.")
expose("LogicalAnd", "logical_and math.logical_and", "x and y.")
expose("LogicalOr", "logical_or math.logical_or", "x or y.")
