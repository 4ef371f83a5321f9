"""Reads the operations that rearrange, repeat or pad elements without computing on them."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import attributes, limits
from nnef_io.frontends.nnef.attributes import Axes, Axis, Dims, Integers, Padding, Tensors
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, show_shape

_BORDERS = {
    "constant": "constant",
    "ignore": "constant",
    "replicate": "edge",
    "replicated": "edge",
    "reflect": "reflect",
    "reflect-even": "symmetric",
}


def padding_mode(r: Context, border: str) -> str:
    """Return the mode of `ops.pad` that corresponds to NNEF's `border` attribute."""
    if border == "replicated":
        r.detect_tract()
    return _BORDERS[attributes.one_of("'border'", border, _BORDERS)]


@reads("reshape")
def reshape(input: Value, shape: Dims, axis_start: Axis = 0, axis_count: int = -1) -> Value:
    stop = input.rank if axis_count == -1 else axis_start + axis_count
    if not axis_start <= stop <= input.rank:
        raise ShapeError(f"{input.type} does not have {axis_count} axes from axis {axis_start}")
    old = input.shape[axis_start:]
    if 0 in shape[len(old) :] and 0 not in old:
        raise ShapeError(
            f"a 0 in the shape {show_shape(shape)} has no dimension of {input.type} to copy"
        )
    new = [old[i] if dim == 0 and i < len(old) else dim for i, dim in enumerate(shape)]
    return ops.reshape_inferring(input, [*input.shape[:axis_start], *new, *input.shape[stop:]])


@reads("squeeze")
def squeeze(input: Value, axes: Axes) -> Value:
    return ops.squeeze(input, *axes)


@reads("unsqueeze")
def unsqueeze(input: Value, axes: Axes) -> Value:
    return ops.unsqueeze(input, *axes)


@reads("transpose")
def transpose(input: Value, axes: Axes) -> Value:
    return ops.transpose(input, [*axes, *range(len(axes), input.rank)])


def _of_one_dtype(r: Context, values: Tensors) -> Tensors:
    r.spend(limits.NODE // 8 * len(values))
    return [ops.cast(x, values[0].dtype) for x in values] if r.is_tract else values


@reads("concat")
def concat(r: Context, values: Tensors, axis: Axis) -> Value:
    return ops.concat(_of_one_dtype(r, values), axis)


@reads("stack")
def stack(r: Context, values: Tensors, axis: Axis) -> Value:
    r.spend(limits.NODE * len(values))
    return ops.stack(_of_one_dtype(r, values), axis)


@reads("unstack")
def unstack(r: Context, value: Value, axis: Axis) -> Term:
    dim = value.shape[value.axis(axis)]
    if not isinstance(dim, int):
        raise ShapeError(f"axis {axis} of {value.type} must have a fixed size")
    r.spend(limits.NODE * dim)
    parts: list[Term] = [ops.pick(value, axis, index) for index in range(dim)]
    return tuple(parts) if r.is_tract else parts


@reads("split")
def split(r: Context, value: Value, axis: Axis, ratios: Integers) -> Term:
    if min(ratios, default=0) < 1:
        raise GraphError("'ratios' must be positive")
    r.spend(limits.NODE * len(ratios))
    unit = value.shape[value.axis(axis)] // sum(ratios)
    if dims.never_equal(unit * sum(ratios), value.shape[axis]):
        raise ShapeError(f"axis {axis} of {value.type} does not divide into {sum(ratios)} parts")
    return list(ops.split(value, axis, [unit * ratio for ratio in ratios]))


@reads("tile")
def tile(input: Value, repeats: Dims) -> Value:
    return ops.tile(input, repeats)


@reads("tract_core_broadcast")
def broadcast(input: Value, shape: Dims) -> Value:
    return ops.broadcast_to(input, shape)


@reads("pad")
def pad(
    r: Context, input: Value, padding: Padding, border: str = "constant", value: float = 0.0
) -> Value:
    fill = ops.cast(r.b.constant(value, F32), input.dtype)
    return ops.pad(input, padding, padding_mode(r, border), fill)
