"""Element-wise operations. Operands have the same rank and dtype, and axes of size 1 broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from nnef_io.errors import RunError, ShapeError
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.symbolic_values import map_elements
from nnef_io.ir.types import BOOL, F16, F32, TensorType, type_name
from nnef_io.ops import symbolic
from nnef_io.ops.layout import broadcast_to, joint_shape, with_rank
from nnef_io.weights.tensors import Array, DType

_ERF_STEPS = 4096


@cache
def _erf_table() -> tuple[Array, Array]:
    grid = np.arange(6 * _ERF_STEPS + 1) / _ERF_STEPS
    return np.array([math.erf(x) for x in grid]), 2 / math.sqrt(math.pi) * np.exp(-grid * grid)


def _erf(x: Array) -> Array:
    """Compute erf, which numpy lacks, by a Taylor step from the nearest point of a table."""
    values, slopes = _erf_table()
    size = np.minimum(np.abs(x, dtype=np.float64), 6)
    index = np.rint(np.nan_to_num(size) * _ERF_STEPS).astype(np.intp)
    near = index / _ERF_STEPS
    h = size - near
    step = h * (1 - h * (near - h * (2 * near * near - 1) / 3))
    return np.copysign(values[index] + slopes[index] * step, x)


def _sigmoid(x: Array) -> Array:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x / y
    if x.size and not y.all():
        raise RunError("an integer is divided by zero")
    return (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y & 1), 0), x ** np.maximum(y, 0))


_FLOAT_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "recip": np.reciprocal, "erf": _erf,
    "floor": np.floor, "ceil": np.ceil, "round_even": np.rint, "sigmoid": _sigmoid,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "is_nan": np.isnan,
}  # fmt: skip

# The kernel of each function, and the numpy dtype kinds that it takes.
UNARY: dict[str, tuple[Callable[[Array], Array], str]] = {
    **{name: (kernel, "f") for name, kernel in _FLOAT_FUNCTIONS.items()},
    "neg": (np.negative, "fiu"),
    "abs": (np.abs, "fiu"),
    "sign": (np.sign, "fiu"),
    "relu": (lambda x: np.maximum(x, 0), "fiu"),
    "not": (np.logical_not, "b"),
    "bitnot": (np.invert, "iu"),
}
BINARY: dict[str, tuple[Callable[[Array, Array], Array], str]] = {
    "add": (np.add, "fiu"), "sub": (np.subtract, "fiu"), "mul": (np.multiply, "fiu"),
    "div": (_divide, "fiu"), "pow": (_power, "fiu"),
    "min": (np.minimum, "fiu"), "max": (np.maximum, "fiu"),
    "lt": (np.less, "fiu"), "le": (np.less_equal, "fiu"),
    "gt": (np.greater, "fiu"), "ge": (np.greater_equal, "fiu"),
    "eq": (np.equal, "fiub"), "ne": (np.not_equal, "fiub"),
    "and": (np.logical_and, "b"), "or": (np.logical_or, "b"), "xor": (np.logical_xor, "b"),
    "bitand": (np.bitwise_and, "iu"), "bitor": (np.bitwise_or, "iu"),
    "bitxor": (np.bitwise_xor, "iu"),
    "shl": (np.left_shift, "iu"), "shr": (np.right_shift, "iu"),  # by less than the width
}  # fmt: skip
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def check_kind(name: str, x: TensorType, kinds: str) -> None:
    if x.dtype.kind not in kinds:
        raise ShapeError(f"{name} is not defined for the dtype {type_name(x.dtype)}")


def check_same_dtype(name: str, *types: TensorType) -> None:
    if any(type.dtype != types[0].dtype for type in types):
        raise ShapeError(f"{name} needs operands of one dtype, not {' and '.join(map(str, types))}")


def _broadcast_shape(*types: TensorType) -> tuple[Dim, ...]:
    if any(type.rank != types[0].rank for type in types):
        raise ShapeError(f"{' and '.join(map(str, types))} must have equal ranks")
    return joint_shape(*[type.shape for type in types])


@dataclass(frozen=True)
class Unary(Op):
    """Apply the function called `name`, such as `exp` or `abs`, to each element."""

    name: str
    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:
        check_kind(self.name, x, UNARY[self.name][1])
        return x.with_dtype(BOOL) if self.name == "is_nan" else x

    def evaluate(self, x: Array) -> Array:
        return UNARY[self.name][0](x)

    def propagate(self, x: Array) -> Array:
        return map_elements(partial(symbolic.unary, self.name), x)


@dataclass(frozen=True)
class Binary(Op):
    """Apply the function called `name`, such as `add` or `lt`, to each pair of elements. Integers
    wrap around, and their division rounds towards zero.
    """

    name: str
    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        check_same_dtype(self.name, x, y)
        check_kind(self.name, x, BINARY[self.name][1])
        return TensorType(BOOL if self.name in COMPARISONS else x.dtype, _broadcast_shape(x, y))

    def evaluate(self, x: Array, y: Array) -> Array:
        return BINARY[self.name][0](x, y)

    def propagate(self, x: Array, y: Array) -> Array:
        return map_elements(partial(symbolic.binary, self.name), x, y)


@dataclass(frozen=True)
class Select(Op):
    """Take each element from `x` where the condition is true, and from `y` elsewhere."""

    traits = Trait.ELEMENTWISE

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        check_kind("a condition", condition, "b")
        check_same_dtype("select", x, y)
        return x.with_shape(_broadcast_shape(condition, x, y))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def propagate(self, condition: Array, x: Array, y: Array) -> Array:
        return map_elements(symbolic.select, condition, x, y)


@dataclass(frozen=True)
class Cast(Op):
    """Convert to the dtype `to`. A float that becomes an integer is truncated and saturates, and
    NaN becomes 0. Integers wrap around.
    """

    to: DType
    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        if x.dtype.kind != "f" or self.to.kind not in "iu":
            return x.astype(self.to)
        limits, wide = np.iinfo(self.to), np.nan_to_num(x.astype(np.float64))
        inside = np.maximum(wide, limits.min).astype(self.to)
        return np.where(wide >= limits.max, np.array(limits.max, self.to), inside)

    def propagate(self, x: Array) -> Array:
        return map_elements(lambda element: symbolic.cast(element, self.to), x)


ADD, SUB, MUL, DIV, POW = map(Binary, ("add", "sub", "mul", "div", "pow"))


def cast(x: Value, to: DType) -> Value:
    """Convert the elements of `x` to another dtype."""
    return x if x.dtype == to else x.builder.apply(Cast(to), x)


def widened(x: Value) -> Value:
    """Cast f16 to f32, for sums that would overflow or lose digits. Other dtypes are unchanged."""
    return cast(x, F32) if x.dtype == F16 else x


def like(number: Operand, x: Value) -> Value:
    """Return a number or dimension as a scalar with the dtype of `x`. A `Value` is unchanged."""
    if isinstance(number, Value):
        return number
    if isinstance(number, Expr):
        return cast(x.builder.extents(number), x.dtype)
    return x.builder.constant(np.array(number).astype(x.dtype, casting="unsafe"))


def full(number: Operand, shape: Iterable[Dim], x: Value) -> Value:
    """Return a tensor of this shape, filled with one number, with the dtype of `x`."""
    return broadcast_to(like(number, x), shape)


def unary(name: str, x: Value) -> Value:
    """Apply the function called `name`, such as `exp`, `abs` or `not`, to each element."""
    return x.builder.apply(Unary(name), x)


def binary(name: str, x: Operand, y: Operand) -> Value:
    """Apply the function called `name`, such as `add` or `lt`, broadcasting as numpy does."""
    model = x if isinstance(x, Value) else y
    assert isinstance(model, Value)
    if x is y and name == "bitor":
        return model
    left, right = like(x, model), like(y, model)
    rank = max(left.rank, right.rank)
    return model.builder.apply(Binary(name), with_rank(left, rank), with_rank(right, rank))


def where(condition: Value, x: Operand, y: Operand) -> Value:
    """Take `x` where the condition is true, else `y`. At least one of the two must be a tensor."""
    model = x if isinstance(x, Value) else y
    assert isinstance(model, Value)
    operands = [condition, like(x, model), like(y, model)]
    rank = max(operand.rank for operand in operands)
    return model.builder.apply(Select(), *(with_rank(operand, rank) for operand in operands))


def _named(function: Callable[..., Value], name: str, docstring: str) -> partial[Value]:
    """Bind `unary` or `binary` to one function's name, with a docstring for docs/ops.md."""
    bound = partial(function, name)
    bound.__doc__ = docstring
    return bound


exp = _named(unary, "exp", "Raise e to the power of each element.")
log = _named(unary, "log", "Take the natural logarithm of each element.")
sqrt = _named(unary, "sqrt", "Take the square root of each element.")
recip = _named(unary, "recip", "Divide 1 by each element.")
erf = _named(unary, "erf", "Apply the error function to each element.")
floor = _named(unary, "floor", "Round each element down.")
ceil = _named(unary, "ceil", "Round each element up.")
round_even = _named(
    unary, "round_even", "Round each element to the nearest integer, with ties to even."
)
sign = _named(unary, "sign", "Return -1, 0 or 1 for the sign of each element.")
sin = _named(unary, "sin", "Take the sine of each element.")
cos = _named(unary, "cos", "Take the cosine of each element.")
tanh = _named(unary, "tanh", "Take the hyperbolic tangent of each element.")
sigmoid = _named(unary, "sigmoid", "Compute `1 / (1 + exp(-x))` for each element.")
relu = _named(unary, "relu", "Replace the negative elements by 0.")
is_nan = _named(unary, "is_nan", "Return true where an element is NaN.")
minimum = _named(binary, "min", "Take the smaller of each pair of elements.")
maximum = _named(binary, "max", "Take the larger of each pair of elements.")
equal = _named(binary, "eq", "Return true where the elements of `x` and `y` are equal.")
differ = _named(binary, "ne", "Return true where the elements of `x` and `y` are not equal.")


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """Limit each element of `x` to the range from `low` to `high`."""
    return minimum(maximum(x, low), high)


def lowest(dtype: DType) -> float:
    """Return the lowest value of a dtype, which is `-inf` for floats."""
    return -math.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """Return the highest value of a dtype, which is `inf` for floats."""
    return math.inf if dtype.kind == "f" else 1 if dtype.kind == "b" else int(np.iinfo(dtype).max)
