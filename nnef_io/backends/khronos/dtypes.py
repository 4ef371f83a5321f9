"""Moves each operation to the item types that the standard defines it for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnef_io import ops
from nnef_io.advice import (
    Option,
)
from nnef_io.backends.khronos import formulas, indexing, ranges
from nnef_io.backends.khronos.operations import (
    Annotate,
    Convert,
    QuantizedVariable,
    StandardCast,
    Take,
    Typed,
    as_f32,
    as_typed,
    convert,
    is_integer,
    physical,
    range_of,
)
from nnef_io.backends.khronos.ranges import ROUNDED, Range
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.report import Report
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import BOOL, F16, F32, F64, I32, I64
from nnef_io.weights.tensors import DType

RULES = Rules()
DOUBLE = "f64 is computed in f32"
_CUT = "Khronos's executor holds integers in 32 bits"
_BIT_OPERATIONS = ("bitnot", "bitand", "bitor", "bitxor", "shl", "shr")
_ROUNDINGS = [ops.Unary(name) for name in ("floor", "ceil", "round_even")]


@RULES.add("dtypes", Op)
def to_standard_types(site: Site[Op], *operands: Value) -> Outcome:
    op, y, bounds = site.op, site.result, None
    if isinstance(op, Convert | Typed | Annotate | QuantizedVariable):
        return site.node.outputs
    if isinstance(op, ops.Cast):
        return _cast(site, operands[0])
    if Trait.INDEXES in op.traits:
        return _indexed(site, *operands)
    if isinstance(op, Take):
        given = [physical(x) for x in operands]
    elif Trait.MOVES_ITEMS in op.traits or isinstance(op, ops.Select | ops.Require):
        given, bounds = _moved(operands)
    elif is_integer(operands[0]):
        return _arithmetic(site, operands)
    else:
        given = [as_f32(x) for x in operands]
    if tuple(given) == operands and not (is_integer(y) or isinstance(op, ops.TopK)):
        return None
    return _ranked(site, given) or as_typed(y, site.b.apply(op, *given), bounds)


def _ranked(site: Site[Op], given: Sequence[Value], bounds: Range | None = None) -> list[Value]:
    """The results of an operation whose last one holds positions, or none for any other."""
    op = site.op
    if not isinstance(op, ops.ArgReduce | ops.TopK):
        return []
    *values, positions = zip(site.node.outputs, site.rebuilt(given), strict=True)
    last = given[0].type.fixed_shape[op.axis] - 1
    return [*(as_typed(*pair, bounds) for pair in values), as_typed(*positions, Range(0, last))]


def _moved(values: Sequence[Value]) -> tuple[list[Value], Range | None]:
    """The operands of an operation that only moves their items in one type, and their range."""
    known = {physical(x): range_of(x) for x in values if is_integer(x)}
    if not known:
        return [as_f32(x) for x in values], None
    live = [x for x in known if not x.is_constant] or list(known)
    stays_integer = any(map(is_integer, live)) and all(
        known[x].fits(I32) if x.is_constant else is_integer(x) or known[x].is_exact for x in known
    )
    dtype = F32 if not stays_integer else I64 if len(known) > 1 else live[0].dtype
    moved = [x if x.dtype == BOOL else convert(x, dtype) for x in values]
    return moved, ranges.union(list(known.values()))


def _indexed(site: Site[Op], x: Value, indices: Value, *updates: Value) -> Value:
    op, y, positions = site.op, site.result, (physical(indices), range_of(indices))
    if getattr(op, "reduction", "none") == "none":
        data, bounds = _moved([x, *updates])
        return as_typed(y, indexing.expand(op, *positions, *data), bounds)
    result = indexing.expand(op, *positions, *(convert(part, F32) for part in (x, *updates)))
    if not is_integer(x):
        return convert(result, BOOL) if x.dtype == BOOL else as_typed(y, result)
    return _in_dtype(site, result, ranges.of_result(site.node, [*map(range_of, site.node.inputs)]))


def _arithmetic(site: Site[Op], operands: Sequence[Value]) -> Outcome:
    """An operation on integers, computed on their scalars."""
    op, y, xs = site.op, site.result, [as_f32(x) for x in operands]
    name, known = getattr(op, "name", ""), [range_of(x) for x in operands]
    if name in _BIT_OPERATIONS:
        raise UnsupportedError("Khronos NNEF has no operations on bits.", Option("target", "tract"))
    if y.dtype == BOOL or isinstance(op, ops.ArgReduce | ops.TopK):
        if not ranges.can_compare(known[0], known[-1]):
            site.lose_precision(ROUNDED)
        return _ranked(site, xs, known[0]) or site.rebuilt(xs)
    if name == "sub" and operands[0] is operands[1]:  # how models make zeros
        return _in_dtype(site, ops.full(0, y.shape, xs[0]), Range(0, 0))
    formula = {"div": formulas.integer_div, "pow": formulas.integer_pow}.get(name)
    result = formulas.call(formula, *xs) if formula else site.b.apply(op, *xs)
    return _in_dtype(site, result, ranges.of_result(site.node, known))


def _cast(site: Site[Op], x: Value) -> Value:
    y = site.result
    if y.dtype == BOOL:
        return convert(as_f32(x), BOOL)
    if y.dtype == F16 and x.dtype.itemsize > 1:
        return as_typed(y, formulas.call(formulas.round_to_half, as_f32(x)))
    if not is_integer(y):
        return as_typed(y, convert(x, F32))
    if x.dtype == BOOL:
        return _in_dtype(site, convert(x, F32), Range(0, 1))
    if is_integer(x):
        return _in_dtype(site, physical(x), range_of(x))
    source = physical(x).producer
    is_whole = source is not None and (source.op in _ROUNDINGS or formulas.rounds(source.op))
    return as_typed(
        y, formulas.call(formulas.to_integer, as_f32(x), dtype=y.dtype, is_whole=is_whole)
    )


def _in_dtype(site: Site[Op], result: Value, bounds: Range | None) -> Value:
    """The node's integer result, from one that may lie outside its item type."""
    y, limits = site.result, ranges.of_type(site.result.dtype)
    if bounds is not None and bounds.fits(y.dtype):
        return as_typed(y, result, bounds)
    if y.dtype.itemsize <= 2:
        if bounds is None or bounds.magnitude + limits.magnitude >= bounds.exact_below:
            site.lose_precision(ROUNDED)
        return as_typed(y, formulas.call(formulas.wrap, as_f32(result), dtype=y.dtype))
    if bounds is None or _changes_sign(bounds, y.dtype):
        site.lose_precision(ROUNDED)
        return as_typed(y, result)
    low, high = max(bounds.low, limits.low), min(bounds.high, limits.high)
    return as_typed(y, result, Range(low, high, bounds.exact_below))


def _changes_sign(bounds: Range, dtype: DType) -> bool:
    """Whether a 32- or 64-bit result wraps for ordinary numbers, and not only at 2^31."""
    limits = ranges.of_type(dtype)
    return (bounds.low < 0 and dtype.kind == "u") or not (
        bounds.low <= limits.high and limits.low <= bounds.high
    )


def with_standard_outputs(report: Report, graph: Graph) -> Graph:
    """The graph with integers where the model gives them. It reports what its ends can lose."""
    inputs = list(zip(graph.input_names, graph.inputs, strict=True))
    outputs = list(zip(graph.output_names, graph.outputs, strict=True))
    for name, x in inputs + outputs:
        if x.dtype == F64:
            report.narrowed[DOUBLE].append(name)
        if 0 in x.shape:
            report.note(f"{name!r} has no items, which not every consumer allows.")
    if wide := [name for name, x in inputs if is_integer(x) and not range_of(x).fits(I32)]:
        report.note(f"{_CUT}: the items of {', '.join(map(repr, wide))} must fit.")
    results = []
    with graph.inputs[0].builder.region() as added:
        for name, y in outputs:
            held = physical(y)
            if y.dtype == BOOL and 0 in y.shape:
                # tract and Khronos disagree on an empty file of bools, and `ne` crashes on it.
                held = held.builder.add(StandardCast(BOOL), (convert(y, F32),), [y.type])[0]
            if is_integer(y) and not (
                range_of(y).fits(I32) if is_integer(held) else range_of(y).is_exact
            ):
                report.narrowed[_CUT if is_integer(held) else ROUNDED].append(name)
            results.append(convert(y, I64) if is_integer(y) and not is_integer(held) else held)
    return replace(graph, nodes=live_nodes([*graph.nodes, *added], results), outputs=results)
