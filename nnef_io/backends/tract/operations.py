"""The operations that only tract has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import TensorType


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
    """The results of a call, which have the types of the values in `like`."""
    op = Native(name, tuple(attributes.items()), tuple(y.type for y in like))
    return like[0].builder.apply_all(op, *operands)


@dataclass(frozen=True)
class Barrier(Op):
    """The same items, from an operation that stops one part of tract's optimizer.

    It stops tract from following the items as `expressions`, from moving a `broadcast`, or from
    seeing a `square`.
    """

    kind: str
    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x


def barrier(x: Value, kind: str) -> Value:
    return x.builder.apply(Barrier(kind), x)


@dataclass(frozen=True)
class SingleStep(ops.Scan):
    """A scan of one step that tract does not inline, since it keeps a state. It gives no state."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return super().infer(*operands)[self.states :]


@dataclass(frozen=True)
class SwappedDeconv(ops.Deconv):
    """The filter is `[out, in / groups, size...]`."""

    foldable = False

    def infer(self, x: TensorType, weights: TensorType, *bias: TensorType) -> TensorType:
        extents = ops.window.spread(self.window, x.shape[2:])
        return x.with_shape((x.shape[0], weights.shape[0], *extents))


@dataclass(frozen=True)
class Einsum(Op):
    expression: str
    result: TensorType
    foldable = False

    def infer(self, *factors: TensorType) -> TensorType:
        return self.result
