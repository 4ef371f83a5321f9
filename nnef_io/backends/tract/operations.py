"""The operations that only tract has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnef_io import ops
from nnef_io.ir.dims import Symbol
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import I64, TensorType


@dataclass(frozen=True)
class Native(Op):
    """A call of one of tract's operations. A tuple among the attributes is an NNEF array."""

    name: str
    attributes: tuple[tuple[str, Any], ...]
    results: tuple[TensorType, ...]
    foldable = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results


def native(
    name: str, operands: Sequence[Value], like: Sequence[Value], /, **attributes: Any
) -> tuple[Value, ...]:
    """Call tract's operation `name`, and return results with the types of the values in `like`."""
    op = Native(name, tuple(attributes.items()), tuple(y.type for y in like))
    return like[0].builder.apply_all(op, *operands)


@dataclass(frozen=True)
class Barrier(Op):
    """Passes a tensor on unchanged, through an operation that stops one part of tract's optimizer.

    `kind` says what tract must not do: follow the elements as symbolic `expressions`, move a
    `broadcast`, or recognize a `square`.
    """

    kind: str
    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x


def barrier(x: Value, kind: str) -> Value:
    """Return `x` unchanged, but hidden from the optimization that `kind` names (see `Barrier`)."""
    return x.builder.apply(Barrier(kind), x)


@dataclass(frozen=True)
class SingleStep(ops.Scan):
    """A scan of one step. Its state only keeps tract from inlining it, and is not a result."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return super().infer(*operands)[self.states :]


@dataclass(frozen=True)
class SwappedDeconv(ops.Deconv):
    """A transposed convolution whose filter has tract's layout, `[out, in / groups, size...]`."""

    foldable = False

    def infer(self, x: TensorType, weights: TensorType, *bias: TensorType) -> TensorType:
        sizes = ops.window.deconv_sizes(self.window, x.shape[2:])
        return x.with_shape((x.shape[0], weights.shape[0], *sizes))


@dataclass(frozen=True)
class Einsum(Op):
    """A call of tract's einsum, which accumulates in the dtype of `result`."""

    expression: str
    result: TensorType
    foldable = False

    def infer(self, *factors: TensorType) -> TensorType:
        return self.result


@dataclass(frozen=True)
class LengthCheck(Op):
    """Passes a tensor on, or fails if `symbol` is below `least`. A pulsed model drops the check.

    `along` is an axis whose dimension has that symbol.
    """

    along: int
    symbol: Symbol
    least: int
    traits = Trait.ELEMENTWISE
    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x


@dataclass(frozen=True)
class FailWhere(Op):
    """Turns a bool tensor into i64 zeros, and makes tract raise an error if any element is true.

    A true element selects a symbol that no input defines, and which tract cannot cast to a number.
    The error names that symbol, so `reason` is an identifier. Unlike a reduction this can be
    pulsed, but it costs about 40 ns for each element.
    """

    reason: str
    traits = Trait.ELEMENTWISE
    foldable = False

    def infer(self, is_bad: TensorType) -> TensorType:
        return is_bad.with_dtype(I64)


def failing_where(x: Value, is_bad: Value, reason: str) -> Value:
    """Return the numbers `x`, in a model that fails first if any element of `is_bad` is true.

    `is_bad` must broadcast to the shape of `x`.
    """
    if is_bad.data is not None and not is_bad.data.read().any():
        return x
    return x - ops.cast(x.builder.apply(FailWhere(reason), is_bad), x.dtype)
