"""Reads tract_onnx's NonZero, non-maximum suppression, random numbers and table lookups."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import quantization
from nnef_io.frontends.nnef.attributes import Axis, Dims, Scalars, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I32, I64


def _with_named_size(r: Context, x: Value, axis: int, symbol: str | None) -> Value:
    """Return `x`, after binding `symbol` to the size of one axis for later statements to use."""
    if symbol is not None:
        r.solved(r.declare(symbol), x.shape[axis])
    return x


@reads("tract_onnx_non_zero")
def non_zero(r: Context, input: Value, count_symbol: str | None = None) -> Value:
    return _with_named_size(r, ops.non_zero(input), 1, count_symbol)


@reads("tract_onnx_non_max_suppression")
def non_max_suppression(
    r: Context,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Term = 0,
    iou_threshold: Term = 0.0,
    score_threshold: Value | None = None,
    center_point_box: bool = False,
) -> Value:
    def number(term: Term) -> Value:
        return ops.reshape(ops.cast(r.tensor(term), scores.dtype), [])

    most, overlap = ops.cast(r.tensor(max_output_boxes_per_class), I64), number(iou_threshold)
    most = ops.where(ops.equal(most, 0), r.b.extents(boxes.shape[1]), most)  # 0 is no limit
    threshold = score_threshold and number(score_threshold)
    kept = ops.non_max_suppression(boxes, scores, most, overlap, threshold, center_point_box)
    return _with_named_size(r, kept, 0, "n")


@reads("tract_onnx_random")
def random(
    r: Context,
    datum_type: str,
    shape: Dims,
    dist: str,
    parameters: Scalars,
    seed: int | None = None,
) -> Value:
    if len(parameters) != 2:
        raise GraphError(f"'parameters' must be two numbers, not {len(parameters)}")
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ShapeError("'shape' has a negative dimension")
    one_of("'dist'", dist, ("uniform", "normal"))
    dtype = quantization.storage(quantization.parse_type(datum_type))
    return r.b.apply(ops.Random(dist, (parameters[0], parameters[1]), tuple(shape), dtype, seed))


@reads("tract_onnx_multinomial")
def multinomial(
    input: Value, dtype: int = 6, sample_size: Axis = 1, seed: float | None = None
) -> Value:
    if dtype not in (6, 7) or input.rank != 2:
        raise GraphError("the input must be a matrix, and 'dtype' 6 for i32 or 7 for i64")
    drawn = ops.multinomial(input, sample_size, None if seed is None else abs(int(seed)))
    return ops.cast(drawn, I32 if dtype == 6 else I64)


@reads("tract_onnx_ml_direct_lookup")
def direct_lookup(input: Value, values: Value, fallback: Value) -> Value:
    table, index = ops.flatten(values), ops.cast(input, I64)
    inside = (index >= 0) & (index < table.shape[0])
    found = ops.gather(table, ops.where(inside, index, 0))
    return ops.where(inside, found, ops.cast(ops.reshape(fallback, []), table.dtype))


@reads("tract_onnx_ml_reverse_lookup")
def reverse_lookup(input: Value, keys: Value, fallback: int) -> Value:
    matches = ops.equal(ops.unsqueeze(input, -1), ops.cast(ops.flatten(keys), input.dtype))
    position = ops.cast(ops.arg_reduce("max", ops.cast(matches, I32), -1), I32)
    return ops.squeeze(ops.where(ops.reduce("any", matches, [-1]), position, fallback), -1)
