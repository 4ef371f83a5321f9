"""Moves each operation to the dtypes that the standard defines it for."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.khronos import doubles, formulas, indexing, integers, ranges
from nnef_io.backends.khronos.guards import RuntimeGuard
from nnef_io.backends.khronos.operations import (
    Annotate,
    Convert,
    LiteralVector,
    QuantizedVariable,
    Take,
    as_f32,
    as_typed,
    convert,
    in_one_dtype,
    is_integer,
    physical,
    range_of,
)
from nnef_io.backends.khronos.ranges import Range
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import BOOL, F16, F32

RULES = Rules()
_ROUNDINGS = [ops.Unary(name) for name in ("floor", "ceil", "round_even")]


@RULES.add("dtypes", Op)
def to_standard_dtypes(site: Site[Op], *operands: Value) -> Outcome:
    """Compute in the standard's dtypes, with a check wherever an index or integer needs one."""
    if isinstance(site.op, Convert | Annotate | QuantizedVariable | LiteralVector | RuntimeGuard):
        return site.node.outputs
    is_exact_f64 = doubles.check(site)
    results = _legalized(site, operands)
    if results is None or not is_exact_f64:
        return results
    return [doubles.as_exact(y) for y in ([results] if isinstance(results, Value) else results)]


def _legalized(site: Site[Op], operands: Sequence[Value]) -> Value | Sequence[Value] | None:
    """Return the node's results built from physical operands, or None if it is legal already."""
    op, y, bounds = site.op, site.result, None
    if isinstance(op, ops.Cast):
        return _cast(site, operands[0])
    if Trait.INDEXES in op.traits:
        return _indexed(site, *operands)
    if isinstance(op, Take):
        given = [physical(x) for x in operands]
    elif Trait.MOVES_ELEMENTS in op.traits or isinstance(op, ops.Select | ops.Require):
        given, bounds = in_one_dtype(operands)
    elif is_integer(operands[0]):
        return integers.legalized(site, operands)
    else:
        given = [as_f32(x) for x in operands]
    if isinstance(op, ops.ArgReduce | ops.TopK):
        *values, positions = site.rebuilt(given)
        bounds = Range(0, given[0].type.fixed_shape[op.axis] - 1)
        return [
            *(as_typed(y, x) for x in values),
            as_typed(site.node.outputs[-1], positions, bounds),
        ]
    if tuple(given) == tuple(operands) and not is_integer(y):
        return None
    return as_typed(y, site.b.apply(op, *given), bounds)


def _indexed(site: Site[Op], x: Value, indices: Value, *updates: Value) -> Value:
    """Expand a gather or a scatter. Only a scatter that reduces computes with the elements."""
    op, y, positions = site.op, site.result, (physical(indices), range_of(indices))
    if not isinstance(op, ops.ScatterElements | ops.ScatterND) or op.reduction == "none":
        data, bounds = in_one_dtype([x, *updates])
        return as_typed(y, indexing.expand(op, *positions, *data), bounds)
    data = [convert(part, F32) for part in (x, *updates)]
    result = indexing.expand(op, *positions, *data)
    if not is_integer(x):
        return convert(result, BOOL) if x.dtype == BOOL else as_typed(y, result)
    if bounds := ranges.of_result(site.node, [*map(range_of, site.node.inputs)]):
        return integers.in_dtype(site, result, bounds)
    largest = indexing.expand(op, *positions, *map(abs, data)) if op.reduction == "add" else result
    return integers.checked(site, result, [x, *updates], largest)


def _cast(site: Site[Op], x: Value) -> Value:
    """Build a cast from f32 arithmetic that rounds, saturates or wraps as the target dtype does."""
    y = site.result
    if y.dtype == BOOL:
        return convert(as_f32(x), BOOL)
    if y.dtype == F16 and x.dtype.itemsize > 1:
        return as_typed(y, formulas.call(formulas.round_to_half, as_f32(x)))
    if not is_integer(y):
        return as_typed(y, convert(x, F32))
    if x.dtype == BOOL:
        return integers.in_dtype(site, convert(x, F32), Range(0, 1))
    if is_integer(x):
        return integers.in_dtype(site, physical(x), range_of(x))
    source = physical(x).producer
    is_whole = source is not None and (source.op in _ROUNDINGS or formulas.rounds(source.op))
    return as_typed(
        y, formulas.call(formulas.to_integer, as_f32(x), dtype=y.dtype, is_whole=is_whole)
    )
