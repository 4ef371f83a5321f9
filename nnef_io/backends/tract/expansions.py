"""Builds the forms of an operation that tract lacks from those that it has."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.nnef.calls import shortest
from nnef_io.backends.shared import padded_by_concat, with_separate_padding
from nnef_io.backends.tract.operations import SwappedDeconv, barrier, native
from nnef_io.backends.tract.stages import EXPAND, rule
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F32, type_name
from nnef_io.ops.indexing import indexed_dims


@rule(EXPAND, "symbolic-padding", ops.Conv, ops.Pool)
def symbolic_padding(site: Site[ops.Conv | ops.Pool], x: Value, *rest: Value) -> Outcome:
    """Pad in a separate step, as the only symbolic padding in tract's windows is "same" padding."""
    op = site.op
    if not op.symbols() or op.window == op.window.keeping_size(x.shape[2:]):
        return None
    return with_separate_padding(op, x, *rest)


@rule(EXPAND, "symbolic-channels", ops.Pool)
def symbolic_channels(site: Site[ops.Pool], x: Value) -> Outcome:
    """Move symbolic channels into the batch, as tract pools only a fixed number of channels."""
    batch, channels, *sizes = x.shape
    if isinstance(channels, int):
        return None
    (pooled,) = site.rebuilt([ops.reshape(x, [batch * channels, 1, *sizes])])
    return ops.reshape(pooled, site.result.shape)


@rule(EXPAND, "deconv-filter", ops.Deconv)
def deconv_filter(site: Site[ops.Deconv], x: Value, weights: Value, *bias: Value) -> Outcome:
    """Reorder a transposed convolution's filter, because tract wants output channels first."""
    op, (inputs, share, *size) = site.op, weights.type.fixed_shape
    if isinstance(op, SwappedDeconv):
        return site.node.outputs
    grouped = (op.groups, inputs // op.groups, share, *size)
    shape = (op.groups * share, inputs // op.groups, *size)
    swapped = ops.reshape(ops.move_axis(ops.reshape(weights, grouped), 1, 2), shape)
    return site.b.apply(SwappedDeconv(op.window, op.groups), x, swapped, *bias)


@rule(EXPAND, "keys-first", ops.MatMul(transpose_b=True))
def keys_first(site: Site[ops.MatMul], q: Value, k: Value) -> Outcome:
    """Compute `q @ k.T` as `(k @ q.T).T`, as tract is far faster with the longer operand first.

    tract cannot always tell which that is. Cached keys are recognized by their length, which has
    more symbols than that of the queries.
    """
    if q.is_constant or len(dims.symbols_of([k.shape[-2]])) <= len(dims.symbols_of([q.shape[-2]])):
        return None
    return ops.move_axis(site.b.apply(site.op, k, q), -1, -2)


@rule(EXPAND, "pad-value", ops.Pad)
def pad_value(site: Site[ops.Pad], x: Value) -> Outcome:
    """Pad by concatenation, because tract reads the fill value as an f32, which could round it."""
    value = site.op.value
    is_exact_literal = float(F32.type(shortest(value))) == value
    is_large_integer = x.dtype.kind != "f" and abs(value) >= 2**24
    if is_exact_literal and not is_large_integer:
        return None
    for axis, amounts in enumerate(site.op.amounts):
        x = padded_by_concat(x, axis, amounts, value)
    return x


@rule(EXPAND, "negative-indices", ops.GatherND, ops.ScatterND)
def negative_indices(site: Site[Op], x: Value, indices: Value, *updates: Value) -> Outcome:
    """Add the dimension to negative indices, which tract's N-d gather and scatter do not accept."""
    if indices.data is not None and (indices.data.read() >= 0).all():
        return None
    sizes = site.b.extents(indexed_dims(site.op, x.type, indices.type))
    return site.rebuilt([x, ops.from_front(indices, sizes), *updates])


@rule(EXPAND, "checked-extent", ops.Coerce)
def checked_dimension(site: Site[ops.Coerce], x: Value) -> Outcome:
    """Check a dimension by comparing it, because tract's own check fails on a fixed or empty one.

    A data-dependent dimension is often empty, and so is a product that includes the batch.
    """
    op, dim = site.op, x.shape[site.op.axis]
    is_data_dependent = dims.is_measured(dim) or dims.is_measured(op.extent)
    is_product = any(len(monomial) > 1 for monomial in dims.terms(dim))
    if not (isinstance(dim, int) or is_data_dependent or is_product):
        return None
    if op.extent != dims.named(dim):
        fits = ops.equal(barrier(site.b.extents(dim), "expressions"), op.extent)
        x = ops.require(x, fits, "the dimensions must agree")
    return site.b.add(ops.Slice(op.axis, 0, op.extent), (x,), [site.result.type])


@rule(EXPAND, "top-k", ops.TopK)
def top_k(site: Site[ops.TopK], x: Value) -> Outcome:
    """Use tract's own top-k operation, which takes `k` as a tensor."""
    op, k = site.op, site.b.extents(site.op.k)
    return native("tract_core_topk", [x, k], site.node.outputs, axis=op.axis, largest=op.largest)


@rule(EXPAND, "random", ops.Random)
def random(site: Site[ops.Random]) -> Outcome:
    """Draw random numbers with the operation in tract's ONNX registry, since NNEF has none."""
    op = site.op
    site.report.note(
        "Random numbers need the tract_onnx registry: load it with nnef().with_onnx()."
    )
    return native(
        "tract_onnx_random",
        [],
        [site.result],
        datum_type=type_name(op.dtype),
        shape=op.shape,
        dist=op.distribution,
        parameters=tuple(map(float, op.parameters)),
        **({} if op.seed is None else {"seed": op.seed}),
    )
