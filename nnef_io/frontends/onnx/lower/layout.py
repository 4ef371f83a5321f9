"""Lowers the operators that rearrange elements without changing them."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.onnx.assertions import asserted
from nnef_io.frontends.onnx.context import Held, OnnxBuilder
from nnef_io.frontends.onnx.lower.operands import (
    Ints,
    check_rank,
    divide_size,
    fixed_vector,
    integers,
    one_of,
    require_nonnegative,
    sizes,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.symbolic_values import Unknown, elements_of
from nnef_io.ir.types import I64


@lowers("Identity", any_values=True)
def identity(b: Builder, x: Held) -> Held:
    return x


@lowers("Reshape", since=5)
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    shape = ops.cast(fixed_vector(shape, "shape"), I64)
    if allowzero and (checked := asserted(x, shape)) is not None:
        return checked
    wanted = [
        b.measured.get(entry.place) if isinstance(entry, Unknown) else entry
        for entry in elements_of(shape).flat
    ]
    if not allowzero:
        if 0 in wanted[x.rank :]:
            raise ShapeError(f"a 0 in {wanted} copies an axis that {x.type} lacks")
        wanted[: x.rank] = (_resolve_zero(x, wanted, i) for i in range(min(x.rank, len(wanted))))
    known: list[Dim] = [dim for dim in wanted if dim is not None]
    if len(known) == len(wanted):
        return ops.reshape_inferring(x, known)
    if len(known) == len(wanted) - 1 and -1 not in known:  # infer the one unknown dimension
        y = ops.reshape_inferring(x, [-1 if n is None else n for n in wanted])
        axis = wanted.index(None)
        asked = ops.pick(_resolve_shape(x, shape, bool(allowzero)), 0, axis)
        fits = ops.equal(asked, y.shape[axis])
        return ops.require(y, fits, "a new shape has another number of elements")
    computed = ops.measure(_resolve_shape(x, shape, bool(allowzero)))
    return ops.reshape(
        x, [m if n in (None, -1) else n for n, m in zip(wanted, computed, strict=True)]
    )


def _resolve_zero(x: Value, wanted: list[Dim | None], axis: int) -> Dim | None:
    """Return a dimension of Reshape's result, where 0 copies that of `x`. None means unknown."""
    dim, own = wanted[axis], x.shape[axis]
    if dim == 0 or dim is None:
        return None if dim is None else own
    if dims.never_equal(dim, 0) or dims.exact_quotient(x.type.size, dim) is not None:
        return dim
    others = [n for i, n in enumerate(wanted) if i != axis]
    if -1 in others:
        return dims.named(dim + own * (1 - dims.minimum(dim, 1)))
    known = [n for n in others if n is not None]
    return own if known == others and dims.product(known) * own == x.type.size else dim


def _resolve_shape(x: Value, shape: Value, allows_zero: bool) -> Value:
    """Replace each 0 and -1 in Reshape's run-time `shape` by the dimension that it stands for."""
    b, (rank,) = x.builder, shape.type.fixed_shape
    if not allows_zero:
        shape = ops.where(ops.equal(shape, 0), b.extents([*x.shape, *[0] * rank][:rank]), shape)
    rest = b.extents(x.type.size) / ops.maximum(ops.reduce("product", abs(shape)), 1)
    return ops.where(shape < 0, rest, shape)


@lowers("Reshape")
def reshape_by_attribute(b: Builder, x: Value, *, shape: Ints) -> Value:
    return reshape(b, x, b.constant(shape, I64))


@lowers("Flatten")
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else x.axis(axis)
    return ops.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@lowers("Squeeze", since=13)
def squeeze(b: OnnxBuilder, x: Value, axes: Value | None = None) -> Value:
    return squeeze_by_attribute(b, x, axes=None if axes is None else integers(axes, "axes"))


@lowers("Squeeze")
def squeeze_by_attribute(b: OnnxBuilder, x: Value, *, axes: Ints | None = None) -> Value:
    """Lower Squeeze. Without `axes`, dynamic axes stay, as ranks are fixed (see `kept_axes.py`)."""
    if axes:
        return ops.squeeze(x, *axes)
    y = b.apply(ops.Reshape(tuple(dim for dim in x.shape if dim != 1)), x)
    if unsure := [axis for axis, dim in enumerate(y.shape) if not dims.never_equal(dim, 1)]:
        b.kept_axes[y] = tuple(unsure)
        return y
    return ops.reshape(x, y.shape)


@lowers("Unsqueeze", since=13)
def unsqueeze(b: Builder, x: Value, axes: Value) -> Value:
    return ops.unsqueeze(x, *integers(axes, "axes"))


@lowers("Unsqueeze")
def unsqueeze_by_attribute(b: Builder, x: Value, *, axes: Ints) -> Value:
    return ops.unsqueeze(x, *axes)


@lowers("Transpose")
def transpose(b: Builder, x: Value, *, perm: Ints | None = None) -> Value:
    return ops.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@lowers("Concat")
def concat(b: Builder, *parts: Value, axis: int = 1) -> Value:
    return ops.concat(parts, axis)


@lowers("Expand")
def expand(b: Builder, x: Value, shape: Value) -> Value:
    y = ops.broadcast_to(x, ops.joint_shape(x.shape, tuple(sizes(shape, "shape"))))
    return require_nonnegative(y, shape)


@lowers("Tile", since=6)
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return require_nonnegative(ops.tile(x, sizes(repeats, "repeats")), repeats)


@lowers("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    check_rank(x, 4)
    (n, depth, h, w), k = x.shape, blocksize
    c = divide_size(depth, k * k)
    if one_of(mode, ("DCR", "CRD"), "mode") == "DCR":
        blocks = ops.transpose(ops.reshape(x, [n, k, k, c, h, w]), [0, 3, 4, 1, 5, 2])
    else:
        blocks = ops.transpose(ops.reshape(x, [n, c, k, k, h, w]), [0, 1, 4, 2, 5, 3])
    return ops.reshape(blocks, [n, c, h * k, w * k])


@lowers("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    check_rank(x, 4)
    (n, c, height, width), k = x.shape, blocksize
    h, w = divide_size(height, k), divide_size(width, k)
    blocks = ops.reshape(ops.coerce_shape(x, [n, c, h * k, w * k]), [n, c, h, k, w, k])
    depth_first = one_of(mode, ("DCR", "CRD"), "mode") == "DCR"
    order = [0, 3, 5, 1, 2, 4] if depth_first else [0, 1, 3, 5, 2, 4]
    return ops.reshape(ops.transpose(blocks, order), [n, c * k * k, h, w])
