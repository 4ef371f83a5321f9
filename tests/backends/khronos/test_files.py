"""What a strict model holds beside its statements, and what is refused."""

import re
import subprocess
import sys

import numpy as np
import pytest

from nnef_io import interpreter, ops
from nnef_io.container.originals import Originals
from nnef_io.errors import ConversionError, UsageError
from nnef_io.ir import dims
from nnef_io.ir.types import F16, F32, I8, I32, I64, U8, TensorType
from nnef_io.syntax.parser import parse_quant
from nnef_io.syntax.printer import format_expr
from nnef_io.weights.tensors import Weight
from tests.backends.khronos.support import assert_same, graph_of, run_all, strict


def f32(*shape):
    return TensorType(F32, shape)


class Unreadable(Weight):
    def read(self):
        raise AssertionError("the weight was read")


def tensor_bytes(model):
    return sum(blob.size for name, blob in model.files.items() if name.endswith(".dat"))


def test_dynamic_axes_are_listed_with_their_flags():
    batch, length = dims.symbol("batch size"), dims.symbol("T")
    graph = graph_of(lambda *xs: xs, TensorType(I64, (batch, length)), f32(3), f32(2 * length + 1))
    with pytest.raises(ConversionError, match="no size is given for batch size, T") as caught:
        strict(graph)
    settings, specs = str(caught.value).splitlines()[-1].split(": ", 1)[1].split(", or ")
    assert settings == "symbols={'batch size': 1, 'T': 1}"
    assert specs == "inputs={'x0': '1,1,i64', 'x2': '3,f32'}"


def test_every_blocker_is_listed_once():
    def model(x, n):
        noise = x.builder.apply(ops.Random("normal", (0, 1), (3,), F32))
        return [ops.exp(ops.gather(x, ops.true_positions(x))) + 1, (n & n) + 1, noise * x]

    with pytest.raises(ConversionError) as caught:
        strict(graph_of(model, f32(3), TensorType(I32, (3,))))
    blockers = {blocker.operator: blocker for blocker in caught.value.blockers}
    assert len(blockers) == len(caught.value.blockers) == 3
    assert "depends on the data" in blockers["Measure"].reason
    assert "bits" in blockers["Binary"].reason
    assert "random" in blockers["Random"].reason
    assert all("target='tract'" in blocker.advice for blocker in blockers.values())


def looped(x):
    return ops.scan(lambda s, items: ([s[0] + items[0]], []), [ops.narrow(x, 0, 0, 1)], [x])[0]


def nested(x):
    return ops.scan(lambda s, items: ([], looped(ops.squeeze(items[0], 0))), [], [x])[1]


@pytest.mark.parametrize(
    ("function", "types", "reason"),
    [
        (looped, [f32(4097)], "4,096 steps"),
        (nested, [f32(1000, 1000)], "250,000 operations"),
        (lambda x: ops.top_k(x, 0, 9000), [f32(9000)], "cannot sort"),
        (
            lambda x, i: ops.scatter_elements(x, i, x, 0),
            [f32(9000), TensorType(I64, (9000,))],
            "scatter",
        ),
        (ops.gather, [f32(2**24), TensorType(I64, (1,))], "cannot tell them apart"),
        (lambda x: ops.gather(x, x.builder.constant([70])), [f32(70)], "outside"),
        (lambda x: ops.require(x, x.builder.constant(False), "x is odd"), [f32(2)], "x is odd"),
    ],
)
def test_limits(function, types, reason):
    with pytest.raises(ConversionError, match=reason):
        strict(graph_of(function, *types))


def test_a_graph_needs_an_input_and_ordinary_identifiers():
    graph = graph_of(lambda x: x.builder.constant(1.0, F32), f32())
    with pytest.raises(UsageError, match="extended identifiers"):
        strict(graph, extended_identifiers=True)
    graph.inputs, graph.input_names = [], []
    with pytest.raises(ConversionError, match="no input"):
        strict(graph)


def test_names_and_types_are_recorded(tmp_path):
    inputs = [np.ones(2, "f2"), np.ones(2, "u1"), np.ones(2, "f4")]
    graph = graph_of(lambda x, n, y: [ops.erf(y), x, n, -y], *inputs)
    graph.name, graph.input_names = "conv", ["in:0", "graph", "in_0"]
    graph.output_names = ["mul1", "in:0", "é/n", "info"]
    model = strict(graph)
    assert "graph custom_conv(in_0_2, t_graph, in_0) -> (mul1, in_0_3, e_n, t_info)" in model.text
    originals = Originals.read(model.files)
    assert originals.inputs == {"in_0_2": ("in:0", F16), "t_graph": ("graph", U8)}
    assert originals.outputs == {
        "in_0_3": ("in:0", F16),
        "e_n": ("é/n", U8),
        "t_info": ("info", F32),
    }
    expected = [np.full(2, 0.8427008), inputs[0], inputs[1], -inputs[2]]
    assert_same(run_all("nnef", [(model.save(tmp_path / "m"), inputs)])[0], expected)


def test_weights_are_not_read_and_are_stored_once():
    def model(x, ids):
        b, window = x.builder, ops.Window((2,), (2,), (1,), ((0, 0),))
        tied = b.constant(Unreadable(F16, (300, 300)))
        y = ops.matmul(ops.matmul(x, tied), tied, transpose_b=True)
        y = ops.deconv(y, b.constant(Unreadable(F16, (1, 70, 2))), None, window)
        levels = ops.gather(b.constant(Unreadable(I8, (100, 100))), ids)
        return y, b.apply(ops.Dequantize(), levels, b.constant(0.5, F32))

    written = strict(graph_of(model, TensorType(F16, (1, 1, 300)), TensorType(I64, (3,))))
    assert tensor_bytes(written) == 5 * 128 + 4 * (300 * 300 + 140 + 2) + 100 * 100  # with two NaNs


def test_a_broadcast_constant_is_not_written_out():
    def model(x):
        row = x.builder.constant(np.arange(200), F32)
        table = ops.unsqueeze(row, 1) + row
        return x + ops.full(-np.inf, [200, 200], x) + ops.broadcast_to(row, [200, 200]) + table

    assert tensor_bytes(strict(graph_of(model, f32()))) < 2000


def test_equal_layers_share_a_fragment():
    def model(x, y):
        return [x.builder.apply(ops.Gelu(), v) for v in (x, x + 1, y)]

    graph = graph_of(model, f32(3), f32(2, 5))
    assert not re.search(r"^(extension|fragment)", strict(graph).text, re.MULTILINE)
    text = strict(graph, flat=False).text
    assert (text.count("\nfragment "), text.count("= custom_gelu(")) == (1, 3)


@pytest.mark.parametrize(
    ("options", "sizes", "operation"),
    [
        ({}, (6, 9), "nearest_upsample"),
        ({"coordinates": "asymmetric", "rounding": "floor"}, (6, 6), "nearest_upsample"),
        ({"coordinates": "asymmetric", "rounding": "ceil"}, (6, 6), None),
        ({"coordinates": "align_corners"}, (15, 15), None),
        ({"mode": "linear"}, (6, 6), "multilinear_upsample"),
        ({"mode": "linear", "coordinates": "align_corners"}, (6, 6), None),
    ],
)
def test_a_resize_is_the_standard_operation_where_that_is_the_same(
    options, sizes, operation, tmp_path
):
    x = np.random.default_rng(0).normal(size=(1, 2, 3, 3)).astype("f4")
    graph = graph_of(
        lambda x: x.builder.apply(ops.Resize((1, 2, *sizes), (0,) * 4, **options), x), x
    )
    model = strict(graph)
    assert re.findall(r"= (\w+_upsample)", model.text) == ([operation] if operation else [])
    got = run_all("nnef", [(model.save(tmp_path / "m"), [x])])[0]
    assert_same(got, interpreter.run(graph, {"x0": x}).values())


def test_tract_refuses_a_deconv_whose_filter_it_would_misread(tmp_path):
    x, window = np.ones((1, 2, 3), "f4"), ops.Window((2,), (2,), (1,), ((0, 0),))
    model = strict(graph_of(lambda x, w: ops.deconv(x, w, None, window), x, f32(2, 2, 2)))
    assert "= deconv(" in model.text
    (fault,) = run_all("tract", [(model.save(tmp_path / "m"), [x, np.ones((2, 2, 2), "f4")])])
    assert "constant" in fault


def test_quantized_tensors_are_listed():
    def model(x):
        b = x.builder
        grid = b.constant(0.1, F32), b.constant(3, U8)
        shared = ops.exp(x)
        levels = [b.apply(ops.Quantize(0, 15), real, *grid) for real in (-x, shared)]
        weights = b.constant(np.ones((2, 40)), I8), b.constant([0.5, 0.25], F32)
        return [*levels, shared, b.apply(ops.Dequantize(axis=0), *weights)]

    written = strict(graph_of(model, f32(4)))
    entries = parse_quant(bytes(written.files["graph.quant"].read()).decode())
    grid = "zero_point_linear_quantize(zero_point = {}, scale = {}, bits = {}, signed = {}, "
    grid += "symmetric = false)"
    assert {entry.tensor: format_expr(entry.call) for entry in entries} == {
        "node1_neg": grid.format(3, 0.1, 4, "false"),
        "y3": grid.format([0, 0], [0.5, 0.25], 8, "true"),
    }
    assert "graph.quant" not in strict(graph_of(ops.exp, f32(4))).files


def test_the_writer_imports_a_target_only_when_asked():
    code = "import sys, nnef_io.api.convert; sys.exit(any('khronos' in m for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
