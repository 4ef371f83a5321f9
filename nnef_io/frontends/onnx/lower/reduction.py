"""Lowers reductions, cumulative sums and products, and TopK."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from nnef_io import ops
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.operands import Ints, integer, integers, require_nonnegative, size
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, F64, I64

_Reduction = Callable[[Value, Ints], Value]


def _in_floats(reduction: _Reduction) -> _Reduction:
    """Wrap a reduction to compute f16 in f32 and integers in f64, so that sums do not overflow."""

    def widened(x: Value, axes: Ints) -> Value:
        real = ops.widened(x) if x.dtype.kind == "f" else ops.cast(x, F64)
        return ops.cast(reduction(real, axes), x.dtype)

    return widened


def _mean(x: Value, axes: Ints) -> Value:
    """Return the mean over `axes`. An empty mean is 0, as in onnxruntime."""
    if x.dtype.kind == "f":
        assert isinstance(x.builder, OnnxBuilder)
        has_elements = x.builder.has_elements([x.shape[axis] for axis in axes])
        mean = ops.reduce("mean", x, axes)
        return mean if has_elements.scalar else ops.where(has_elements, mean, 0)
    count = math.prod(
        (x.builder.extents(x.shape[axis]) for axis in axes), start=x.builder.extents(1)
    )
    return ops.cast(ops.reduce("sum", ops.cast(x, I64), axes) / ops.maximum(count, 1), x.dtype)


def _log_sum_exp(x: Value, axes: Ints) -> Value:
    largest = ops.reduce("max", x, axes)
    shift = ops.where(ops.is_inf(largest), 0, largest)
    return ops.log(ops.reduce("sum", ops.exp(x - shift), axes)) + shift


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceSum": functools.partial(ops.reduce, "sum"),
    "ReduceProd": functools.partial(ops.reduce, "product"),
    "ReduceMean": _mean,
    "ReduceMax": lambda x, axes: ops.reduce("any" if x.dtype == BOOL else "max", x, axes),
    "ReduceMin": lambda x, axes: ops.reduce("all" if x.dtype == BOOL else "min", x, axes),
    "ReduceL1": lambda x, axes: ops.reduce("sum", abs(x), axes),
    "ReduceSumSquare": lambda x, axes: ops.reduce("sum", x * x, axes),
    "ReduceL2": _in_floats(lambda x, axes: ops.sqrt(ops.reduce("sum", x * x, axes))),
    "ReduceLogSum": _in_floats(lambda x, axes: ops.log(ops.reduce("sum", x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


def _lower_reduction(operator: str, reduction: _Reduction) -> None:
    def over(x: Value, axes: Ints, keepdims: int) -> Value:
        distinct = sorted({x.axis(axis) for axis in axes})
        y = reduction(x, distinct)
        return y if keepdims else ops.squeeze(y, *distinct)

    @lowers(operator, since=13 if operator == "ReduceSum" else 18)
    def reduce(
        b: Builder,
        x: Value,
        axes: Value | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = [] if axes is None or axes.type.size == 0 else integers(axes, "axes")
        return over(x, chosen if chosen or noop_with_empty_axes else range(x.rank), keepdims)

    @lowers(operator)
    def reduce_by_attribute(b: Builder, x: Value, *, axes: Ints = (), keepdims: int = 1) -> Value:
        return over(x, axes or range(x.rank), keepdims)


def _lower_arg_reduction(operator: str, name: str) -> None:
    @lowers(operator)
    def arg_reduce(
        b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        y = ops.arg_reduce(name, x, axis, bool(select_last_index))
        return y if keepdims else ops.squeeze(y, axis)


for _operator, _reduction in _REDUCTIONS.items():
    _lower_reduction(_operator, _reduction)
_lower_arg_reduction("ArgMax", "max")
_lower_arg_reduction("ArgMin", "min")


@lowers("CumSum")
def cumsum(b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def along(axis: int) -> Value:
        return ops.cumsum(x, axis, bool(exclusive), bool(reverse))

    return _on_any_axis(x, axis, along)


@lowers("CumProd")
def cumprod(b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        product = states[0] * slices[0]
        return [product], [states[0] if exclusive else product]

    def along(axis: int) -> Value:
        rows = ops.move_axis(ops.widened(x), axis, 0)
        ones = ops.full(1, (1, *rows.shape[1:]), rows)
        _, (products,) = ops.scan(step, [ones], [rows], bool(reverse))
        return ops.cast(ops.move_axis(products, 0, axis), x.dtype)

    return _on_any_axis(x, axis, along)


@lowers("LogCumSumExp", since=29)
def log_cumsum_exp(b: Builder, x: Value, *, axis: int = 0) -> Value:
    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        (before,), (current,) = states, slices
        gap = ops.where(ops.equal(before, current), 0, abs(before - current))  # inf - inf is NaN
        total = ops.maximum(before, current) + ops.log1p(ops.exp(-gap))
        total = ops.where(ops.is_nan(gap), gap, total)
        return [total], [total]

    rows = ops.move_axis(ops.widened(x), axis, 0)
    _, (totals,) = ops.scan(step, [ops.full(-math.inf, (1, *rows.shape[1:]), rows)], [rows])
    return ops.cast(ops.move_axis(totals, 0, axis), x.dtype)


def _on_any_axis(x: Value, axis: Value, along: Callable[[int], Value]) -> Value:
    """Return `along(axis)`. For a data-dependent axis, compute it for every axis and select one."""
    if axis.is_constant:
        return along(integer(axis, "axis"))
    chosen, y = ops.from_front(ops.reshape(axis, []), x.rank), along(0)
    for other in range(1, x.rank):
        y = ops.where(ops.equal(chosen, other), along(other), y)
    return ops.require(y, (chosen >= 0) & (chosen < x.rank), "an axis is out of range")


@lowers("TopK", since=10)
def top_k(
    b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    return [require_nonnegative(y, k) for y in ops.top_k(x, axis, size(k, "k"), bool(largest))]


@lowers("TopK")
def top_k_by_attribute(b: Builder, x: Value, *, k: int, axis: int = -1) -> list[Value]:
    return list(ops.top_k(x, axis, k))
