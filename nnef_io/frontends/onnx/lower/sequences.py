"""Sequences and optionals, which are tuples and None while the model is converted."""

from __future__ import annotations

from typing import Any

from nnef_io import ops
from nnef_io.advice import flags
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx.context import Held, Subgraph, tensors
from nnef_io.frontends.onnx.lower.operands import integer, scalar, sizes
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value

Tensors = tuple[Value, ...]


@lowers("SequenceEmpty", any_values=True)
def sequence_empty(b: Builder, *, dtype: int = 1) -> Tensors:
    return ()


@lowers("SequenceConstruct", any_values=True)
def sequence_construct(b: Builder, *items: Value) -> Tensors:
    return tuple(tensors(items))


@lowers("SequenceLength", any_values=True)
def sequence_length(b: Builder, items: Tensors) -> Value:
    return b.extents(len(items))


def _position(position: Value, items: Tensors, spare: int = 0) -> int:
    index = integer(position, "position")
    if not -len(items) <= index < len(items) + spare:
        raise ShapeError(f"position {index} is outside a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


@lowers("SequenceAt", any_values=True)
def sequence_at(b: Builder, items: Tensors, position: Value) -> Value:
    if position.is_constant or len({x.type for x in items}) != 1:
        return items[_position(position, items)]
    return ops.gather(ops.stack(items, 0), scalar(position))


@lowers("SequenceInsert", any_values=True)
def sequence_insert(b: Builder, items: Tensors, x: Value, position: Value | None = None) -> Tensors:
    index = len(items) if position is None else _position(position, items, spare=1)
    return (*items[:index], x, *items[index:])


@lowers("SequenceErase", any_values=True)
def sequence_erase(b: Builder, items: Tensors, position: Value | None = None) -> Tensors:
    index = _position(b.extents(-1) if position is None else position, items)
    return items[:index] + items[index + 1 :]


@lowers("ConcatFromSequence", any_values=True)
def concat_from_sequence(b: Builder, items: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    return ops.stack(items, axis) if new_axis else ops.concat(items, axis)


@lowers("SplitToSequence", any_values=True)
def split_to_sequence(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    if split is not None and split.rank:
        return tuple(ops.split(x, axis, sizes(split, "lengths")))
    extent, most = x.shape[x.axis(axis)], 1 if split is None else integer(split, "length")
    if not isinstance(extent, int):
        raise UnsupportedError(
            f"The length of its sequence depends on {extent}, and NNEF has no sequences.",
            flags("--set", sorted(f"{s.name}=SIZE" for s in dims.symbols_of([extent]))),
        )
    pieces = ops.split(x, axis, [min(most, extent - start) for start in range(0, extent, most)])
    return tuple(p if keepdims or split is not None else ops.squeeze(p, axis) for p in pieces)


@lowers("SequenceMap", any_values=True)
def sequence_map(b: Builder, items: Tensors, *others: Held, body: Subgraph) -> list[Tensors]:
    columns = [x if isinstance(x, tuple) else (x,) * len(items) for x in (items, *others)]
    rows = [tensors(body.run(*row)) for row in zip(*columns, strict=True)]
    return [tuple(row[position] for row in rows) for position in range(body.outputs)]


@lowers("Optional", any_values=True)
def optional(b: Builder, x: Held = None, *, type: Any = None) -> list[Held]:
    return [x]


@lowers("OptionalHasElement", any_values=True)
def optional_has_element(b: Builder, x: Held = None) -> Value:
    return b.constant(x is not None)


@lowers("OptionalGetElement", any_values=True)
def optional_get_element(b: Builder, x: Held) -> Held:
    if x is None:
        raise ShapeError("its optional is empty")
    return x
