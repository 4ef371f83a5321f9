"""Joins several operations into the one ONNX operator that exporters write for them.

Runtimes and NPU compilers fuse and accelerate these operators, but not their decompositions.
"""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.backends.onnx.kernels import operator
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import F16, F32, I8, I64, U8
from nnef_io.ops.dynamic_quantization import dynamic_range
from nnef_io.passes.patterns import beside_constant, operands_of

RULES = Rules()
_DYNAMIC = ops.Quantize(0, 255, 0)


def lower_bound(x: Value) -> tuple[Value, float] | None:
    """Return `y` and the number `low` if `x` is `maximum(y, low)`, or a Relu."""
    if operands := operands_of(x, ops.Unary("relu")):
        return operands[0], 0
    if operands := operands_of(x, ops.Binary("max")):
        y, low = beside_constant(*operands)
        if low.scalar is not None and y.type == x.type:
            return y, low.scalar
    return None


@RULES.add("clip", ops.Binary("min"))
def clip(site: Site[Op], *operands: Value) -> Outcome:
    """minimum(maximum(x, low), high)  ->  Clip(x, low, high)"""
    inner, high = beside_constant(*operands)
    bounded = lower_bound(inner)
    if inner.dtype not in (F16, F32, I8, U8) or bounded is None or high.scalar is None:
        return None
    x, low = bounded
    if site.uses(inner) > 1 or x.type != site.result.type or not low <= high.scalar:
        return None
    bounds = [site.b.constant(bound, x.dtype) for bound in (low, high.scalar)]
    return operator("Clip", [x, *bounds], [x.type])


@RULES.add("global-pool", ops.Reduce)
def global_pool(site: Site[ops.Reduce], x: Value) -> Outcome:
    """mean(x, axes=[2, 3])  ->  GlobalAveragePool(x), for a batch of images"""
    is_over_pixels = site.op.name == "mean" and x.rank == 4 and site.op.axes == (2, 3)
    if is_over_pixels and x.dtype == F32 and all(dims.never_equal(n, 0) for n in x.shape[1:]):
        return operator("GlobalAveragePool", [x], [site.result.type])
    return None


@RULES.add("empty-mean", ops.Select)
def empty_mean(site: Site[Op], condition: Value, mean: Value, otherwise: Value) -> Outcome:
    """where(count > 0, mean(x), 0)  ->  mean(x), since onnxruntime's empty mean is 0"""
    node = mean.producer
    if node is None or not isinstance(node.op, ops.Reduce) or node.op.name != "mean":
        return None
    if otherwise.scalar != 0 or condition.type.size != 1 or mean.type != site.result.type:
        return None
    count = dims.product(node.inputs[0].shape[axis] for axis in node.op.axes)
    is_guard = ops.known_dims(condition) == [dims.minimum(count, 1)]
    return mean if is_guard and mean.dtype == F32 else None


@RULES.add("gemm", ops.Binary("add"))
def gemm(site: Site[Op], matmul: Value, bias: Value) -> Outcome:
    """matmul(a, b) + bias  ->  Gemm(a, b, bias), for matrices"""
    node = matmul.producer
    if node is None or not isinstance(node.op, ops.MatMul) or site.uses(matmul) > 1:
        return None
    is_bias = bias.shape == (1, matmul.shape[-1]) and _is_weight(bias)
    if not is_bias or matmul.dtype != F32 or not _is_weight(node.inputs[1]):
        return None
    if any(0 in x.shape for x in node.inputs):
        return None
    flags = {"transA": node.op.transpose_a, "transB": node.op.transpose_b}
    return operator("Gemm", [*node.inputs, ops.flatten(bias)], [matmul.type], **flags)


def _is_weight(x: Value) -> bool:
    """Tell whether a tensor is a constant, or one that is only dequantized and reshaped."""
    while x.producer and isinstance(x.producer.op, ops.Reshape | ops.Dequantize):
        x = x.producer.inputs[0]
    return x.is_constant


@RULES.add("scaled-rms-norm", ops.Binary("mul"))
def scaled_rms_norm(site: Site[Op], *operands: Value) -> Outcome:
    """rms_norm(x) * scale  ->  RMSNormalization(x, scale)"""
    y, scale = beside_constant(*operands)
    node = y.producer
    if node is None or not isinstance(node.op, ops.RmsNorm) or not site.target.allows(23):
        return None
    axis, row = node.op.axis, y.shape[node.op.axis :]
    is_row = scale.is_constant and scale.shape == (1,) * axis + row
    if not is_row or site.uses(y) > 1 or y.dtype not in (F16, F32) or 0 in y.shape:
        return None
    inputs = [node.inputs[0], ops.reshape(scale, row)]
    return operator("RMSNormalization", inputs, [y.type], axis=axis, epsilon=float(node.op.epsilon))


@RULES.add("non-zero", ops.Slice)
def non_zero(site: Site[ops.Slice], packed: Value) -> Outcome:
    """Replace the operations that `ops.true_positions` builds by one NonZero."""
    op, scattered = site.op, operands_of(site.original.inputs[0], ops.ScatterElements(0, "none"))
    if not scattered or packed.rank != 1 or (op.begin, op.stride) != (0, 1):
        return None
    _, slots, positions = scattered
    if not (chosen := operands_of(slots, ops.Select())):
        return None
    flags, counted, extra_slot = chosen
    size = flags.shape[0]
    ones = operands_of(counted, ops.CumSum(0, exclusive=True))
    if not ones or operands_of(ones[0], ops.Cast(I64)) != (flags,):
        return None
    is_iota = positions.producer is not None and positions.producer.op == ops.Iota(size)
    if positions.data is not None:
        is_iota = np.array_equal(positions.data.read(), np.arange(positions.data.size))
    is_counted = site.analysis(_summed_for_sizes).get(op.end) is ones[0]
    if not (is_iota and is_counted and ops.known_dims(extra_slot) == [size]):
        return None
    row = site.result.type.with_shape([1, op.end])
    return ops.squeeze(operator("NonZero", [site.current(flags)], [row])[0], 0)


def _summed_for_sizes(graph: Graph) -> dict[Dim, Value]:
    """Map each data-dependent size that is the sum of a vector to that vector."""
    found: dict[Dim, Value] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Measure):
            total = node.inputs[0]
            while total.producer and isinstance(total.producer.op, ops.Reshape):
                total = total.producer.inputs[0]
            for vector in operands_of(total, ops.Reduce("sum", (0,))):
                found[dims.of_atom(node.op.measures)] = vector
    return found


@RULES.add("dynamic-quantize", ops.Select, ops.Cast(U8), _DYNAMIC)
def dynamic_quantize(site: Site[Op], *operands: Value) -> Outcome:
    """Take a quantized tensor, its scale and its zero point from one DynamicQuantizeLinear."""
    found = site.analysis(_dynamic_quantizations).get(site.original.outputs[0])
    if found is None:
        return None
    quantized, position = found
    assert quantized.producer is not None
    x, *parameters = quantized.producer.inputs
    made = site.state(_DynamicQuantizers)
    if quantized not in made:
        types = [y.type for y in (quantized, *parameters)]
        made[quantized] = operator("DynamicQuantizeLinear", [site.current(x)], types)
    return made[quantized][position]


class _DynamicQuantizers(dict[Value, tuple[Value, ...]]):
    """Maps each quantized tensor to the results of the DynamicQuantizeLinear made for it."""


def _dynamic_quantizations(graph: Graph) -> dict[Value, tuple[Value, int]]:
    """Map each result of a dynamic quantization to its quantized tensor and its output index."""
    found: dict[Value, tuple[Value, int]] = {}
    for node in graph.nodes:
        if node.op != _DYNAMIC or node.inputs[0].dtype != F32 or 0 in node.inputs[0].shape:
            continue
        x, scale, zero = node.inputs
        formal = Builder().input(x.type)
        expected_scale, expected_zero = dynamic_range(formal)
        leaves = {formal: x, expected_scale: scale}
        if _is_same(expected_scale, scale, {formal: x}) and _is_same(
            ops.cast(expected_zero, U8), zero, leaves
        ):
            y = node.outputs[0]
            found |= {y: (y, 0), scale: (y, 1), zero: (y, 2)}
    return found


def _is_same(pattern: Value, x: Value, leaves: dict[Value, Value]) -> bool:
    """Tell whether `x` is computed as `pattern` is, with its inputs replaced as `leaves` says."""
    if pattern in leaves:
        return leaves[pattern] is x
    if pattern.producer is None or x.producer is None:
        return pattern.type == x.type and pattern.scalar is not None and pattern.scalar == x.scalar
    pairs = zip(pattern.producer.inputs, x.producer.inputs, strict=False)
    return pattern.producer.op == x.producer.op and all(_is_same(a, b, leaves) for a, b in pairs)
