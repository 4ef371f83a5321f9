"""Every back end prints, rewrites or refuses every operation, and none has an import cycle."""

import graphlib

import grimp
import numpy as np
import pytest

import nnef_io
from nnef_io import ops
from nnef_io.backends.onnx import to_onnx
from nnef_io.backends.tract.target import Tract
from nnef_io.ir import dims
from nnef_io.ir.graph import with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.types import F32, I64, U8
from nnef_io.model.options import WriteOptions
from nnef_io.ops.attention import Attention, RotaryEmbedding
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.ops.dynamic_quantization import QuantizingLstm
from nnef_io.ops.qlinear import QLinearConv, QLinearMatMul
from nnef_io.ops.quantized import FakeQuantize
from nnef_io.ops.streams import Cache, Delay, StreamPad
from tests.backends.khronos.support import graph_of

WINDOW = ops.Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
TANH = ("Tanh", 0.0, 0.0)


def applied(op, *shapes):
    """The operation on `x`, and on constants of these shapes."""
    return lambda x: x.builder.apply_all(op, x, *(ones(x, *shape) for shape in shapes))


def ones(x, *shape, dtype=F32):
    return x.builder.constant(np.ones(shape), dtype)


def recurrence(op, gates, states):
    shapes = [(gates * 3, 2), (gates * 3, 3), (2, gates * 3), *[(1, 6, 3)] * states]
    return lambda x: applied(op, *shapes)(ops.reshape(x, [8, 6, 2]))


def positions(x, *shape):
    return ones(x, *shape, dtype=I64)


def levels(x):
    return ops.cast(x, U8), ones(x, dtype=U8)


def qlinear(op, x, *shape):
    values, zero = levels(x)
    weights, scale = ones(x, *shape, dtype=U8), ones(x)
    return x.builder.apply(op, values, scale, zero, weights, scale, zero, scale, zero)


# Functions of an f32[2, 4, 6, 2].
EXAMPLES = [
    lambda x: ops.where(x > 0, ops.exp(x), ops.cast(ops.cast(x, I64), F32)),
    lambda x: ops.tile(ops.reverse(ops.narrow(ops.move_axis(x, 0, 2), 0, 1, 3), 0), [2, 1, 1, 1]),
    lambda x: ops.concat([ops.pad_axis(x, 0, 1, 1), x], 0),
    lambda x: ops.broadcast_to(ops.reduce("sum", x, [0]), [3, 4, 6, 2]),
    lambda x: [ops.arg_reduce("max", x, 1), ops.cumsum(x, 1), *ops.top_k(x, 1, 2)],
    lambda x: [ops.gather(x, positions(x, 2)), ops.gather_nd(x, positions(x, 3, 2))],
    lambda x: ops.gather_elements(x, positions(x, 2, 4, 6, 2), 1),
    lambda x: ops.scatter_elements(x, positions(x, 1, 1, 1, 1), ones(x, 1, 1, 1, 1), 1),
    lambda x: ops.scatter_nd(x, positions(x, 1, 3), ones(x, 1, 2)),
    lambda x: ops.require(x, ops.reduce("max", x) > 0, "it is positive"),
    lambda x: x.builder.apply(ops.Coerce(0, 2), x),
    lambda x: [
        ops.iota(x.builder, 100),
        x.builder.extents(ops.measure(ops.reduce("max", x))[0] + 1),
    ],
    lambda x: x.builder.apply(ops.Random("uniform", (0, 1), (2,), F32)),
    lambda x: ops.scan(lambda _, items: ([], [-items[0]]), [], [x])[1],
    lambda x: ops.matmul(x, ones(x, 2, 3)),
    applied(ops.Conv(WINDOW), (3, 4, 1, 1)),
    applied(ops.Deconv(WINDOW), (4, 3, 1, 1)),
    applied(ops.Pool("max", WINDOW)),
    *map(applied, [ops.Softmax((1,)), ops.LogSoftmax((1,)), ops.Gelu(), ops.Silu(), ops.Mish()]),
    *map(applied, [ops.LeakyRelu(0.1), ops.Elu(), ops.HardSigmoid(0.2, 0.5), ops.HardSwish()]),
    *map(applied, [ops.Softplus(), ops.RmsNorm(3, 1e-5), ops.Lrn(3, 1, 1, 1), ops.Fft(2)]),
    applied(ops.Resize((2, 4, 9, 3), (0, 0, 0, 0))),
    applied(ops.WindowedFft(), (6, 1)),
    applied(ops.GridSample(), (2, 3, 3, 2)),
    applied(ops.LayerNorm(3, 1e-5), (2,)),
    applied(ops.BatchNorm(1e-5), *[(4,)] * 4),
    applied(ops.InstanceNorm(1e-5), (4,), (4,)),
    applied(ops.GroupNorm(2, 1e-5), (4,), (4,)),
    applied(Attention(1.0), (2, 2, 3, 2), (2, 2, 3, 5)),
    applied(RotaryEmbedding(), (6, 2), (6, 2)),
    recurrence(ops.Rnn((TANH,)), 1, 1),
    recurrence(ops.Gru((TANH,) * 2), 3, 1),
    recurrence(ops.Lstm((TANH,) * 3), 4, 2),
    recurrence(QuantizingLstm((TANH,) * 3), 4, 2),
    lambda x: x.builder.apply(ops.Quantize(0, 255), x, ones(x), levels(x)[1]),
    lambda x: x.builder.apply(FakeQuantize(0, 255), x, ones(x), levels(x)[1]),
    lambda x: x.builder.apply(ops.Dequantize(), levels(x)[0], ones(x)),
    lambda x: x.builder.apply(DequantizeBlocks(4, 23), levels(x)[0], ones(x, 2, 4, 6)),
    lambda x: x.builder.apply(
        ops.IntegerMatMul(), levels(x)[0], ones(x, 2, 3, dtype=U8), levels(x)[1], levels(x)[1]
    ),
    lambda x: x.builder.apply(
        ops.IntegerConv(WINDOW),
        levels(x)[0],
        ones(x, 3, 4, 1, 1, dtype=U8),
        levels(x)[1],
        levels(x)[1],
    ),
    lambda x: qlinear(QLinearMatMul(), x, 2, 3),
    lambda x: qlinear(QLinearConv(WINDOW), x, 3, 4, 1, 1),
    *map(applied, [Delay(2, 1, 0), StreamPad(2, 1, 1, 0, 6, 0, 0.0), Cache("keys", 2, 0)]),
]
GRAPHS = [graph_of(example, np.zeros((2, 4, 6, 2), F32)) for example in EXAMPLES]
REFUSED = {
    "khronos": {"Measure": "depends on the data", "Random": "no random numbers"}
    | dict.fromkeys(["Delay", "StreamPad", "Cache"], "state")
}


def operations(kind=Op):
    """The IR's own, without the base classes and those of a back end."""
    found = {leaf for child in kind.__subclasses__() for leaf in operations(child)}
    is_own = kind.__module__.startswith(("nnef_io.ops", "nnef_io.ir"))
    is_concrete = "infer" in vars(kind) or "decompose" in vars(kind)
    return found | ({kind} if is_own and is_concrete and kind.__name__ != "Composite" else set())


def test_every_operation_has_an_example():
    shown = {type(n.op) for graph in GRAPHS for inner in with_bodies(graph) for n in inner.nodes}
    assert operations() - shown == set()


@pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning")
@pytest.mark.parametrize("target", ["tract", "khronos", "onnx"])
def test_every_operation_is_written_or_refused_by_name(target):
    refused = {}
    for graph in GRAPHS:
        try:
            to_onnx(graph) if target == "onnx" else WriteOptions(target).consumer().write(graph)
        except nnef_io.ConversionError as error:
            refused |= {blocker.operator: blocker.reason for blocker in error.blockers}
    assert refused.keys() == REFUSED.get(target, {}).keys()
    assert all(REFUSED[target][name] in reason for name, reason in refused.items())


def test_an_operation_that_no_rule_takes_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(Tract, "skip", ["top-k"])
    graph = graph_of(lambda x: ops.top_k(x, 0, 2), nnef_io.TensorType(F32, (dims.symbol("N"),)))
    with pytest.raises(nnef_io.ConversionError, match=r"(?s)'node0'.*no way to write TopK"):
        Tract().write(graph)


def test_no_back_end_has_an_import_cycle():
    """Imports for type checking count too."""
    imports = grimp.build_graph("nnef_io", cache_dir=None)
    modules = imports.find_descendants("nnef_io.backends")
    needs = {name: imports.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(graphlib.TopologicalSorter(needs).static_order()) == modules
