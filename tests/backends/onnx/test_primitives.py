"""Every primitive operation, for every item type."""

import math

import numpy as np
import pytest

import nnef_io
from nnef_io import interpreter, ops
from nnef_io.ir.dims import symbol
from nnef_io.ir.types import DTYPES
from nnef_io.ops.elementwise import BINARY, UNARY
from tests.backends.onnx.support import agree, check, exported, feed, graph_of, numbers, session_of
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import model, noise

every_type = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
NUMERIC = {name: dtype for name, dtype in DTYPES.items() if dtype.kind != "b"}
every_number = pytest.mark.parametrize("dtype", NUMERIC.values(), ids=NUMERIC)
every_float = pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
WINDOWS = {
    "plain": ops.Window((3, 2), (1, 1), (1, 1), ((0, 0), (0, 0))),
    "strided": ops.Window((3, 2), (2, 3), (1, 1), ((1, 2), (0, 1))),
    "dilated": ops.Window((2, 3), (1, 2), (2, 2), ((1, 0), (2, 2))),
    "padded-widely": ops.Window((2, 2), (2, 1), (3, 3), ((2, 3), (3, 2))),
    "line": ops.Window((3,), (2,), (1,), ((1, 1),)),
    "four-axes": ops.Window((2,) * 4, (3,) * 4, (1,) * 4, ((1, 0),) * 4),
}


@every_type
def test_unary(dtype):
    names = [name for name, (_, kinds) in UNARY.items() if dtype.kind in kinds]
    check(lambda x: {name: ops.unary(name, x) for name in names}, numbers(dtype, 5, 20))


@every_type
def test_binary(dtype):
    def build(x, y):
        amounts = {}
        if dtype.kind in "iu":
            amount = y & (8 * dtype.itemsize - 1)
            amounts = {"shl": amount, "shr": amount, "div": y | 1}
        names = [name for name, (_, kinds) in BINARY.items() if dtype.kind in kinds]
        return {name: ops.binary(name, x, amounts.get(name, y)) for name in names}

    x, y = numbers(dtype, 5, 20), numbers(dtype, 1, 20)
    x[0] = y[0]
    check(build, x, y, symbolic=[20])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint16", "uint64"])
def test_integer_powers_are_exact(dtype):
    x = np.array([[-3], [-1], [0], [1], [2], [3], [7]]).astype(dtype)
    y = np.array([[-3, -2, 0, 1, 2, 5, 39, 64]]).astype(dtype)
    check(lambda x, y: [x**y, x**0, x**1, x**2, x**39], x, y)


@every_type
def test_cast(dtype):
    x = numbers(dtype, 100)
    if dtype.kind == "f":
        ends = [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0)]
        edges = [math.nan, math.inf, 0.5, 1.5, 127.5, 255.5, 1e30, *ends]
        with np.errstate(over="ignore"):
            x = np.array([*x * 100, *edges, *np.negative(edges)]).astype(dtype)
    check(lambda x: {name: ops.cast(x, to) for name, to in DTYPES.items()}, x)


@every_type
@pytest.mark.parametrize("symbolic", [(), (4, 5, 6)], ids=["fixed", "symbolic"])
def test_layout_and_indexing(dtype, symbolic):
    def build(x, mask, indices):
        rows, columns, depth = x.shape
        pairs = ops.reshape(ops.narrow(indices, 2, 0, 2), [rows, columns, 2])
        once = ops.unsqueeze(ops.iota(x.builder, rows), 1)
        return {
            "select": ops.where(mask, x, ops.reverse(x, 1)),
            "merged": ops.reshape(x, [rows * columns, depth]),
            "regrouped": ops.reshape(x, [depth, rows, columns]),
            "transposed": ops.transpose(x, [2, 0, 1]),
            "stretched": ops.broadcast_to(ops.unsqueeze(x, 1), [rows, depth, columns, depth]),
            "tiled": ops.tile(x, [2, 1, rows]),
            "joined": ops.concat([x, x], 1),
            "sliced": ops.narrow(x, 2, 1, depth - 1, 2),
            "picked": ops.pick(x, 0, rows - 1),
            "nothing": ops.narrow(x, 0, 1, 1),
            "gather": ops.gather(x, indices, 1),
            "gather_elements": ops.gather_elements(x, indices, 1),
            "gather_nd": ops.gather_nd(x, pairs),
            "gather_nd_batched": ops.gather_nd(x, pairs, 1),
            "scatter_nd": ops.scatter_nd(x, once, ops.reverse(x, 2)),
            "scatter_elements": ops.scatter_elements(x, indices, x, 2),
            **{
                f"pad_{mode}": ops.pad(x, [(1, 2), (0, 0), (3, 0)], mode, 1)
                for mode in ops.padding.MODES
            },
        }

    indices = numbers("int64", 4, 5, 6) % 8 - 4
    check(build, numbers(dtype, 4, 5, 6), numbers(bool, 1, 5, 6), indices, symbolic=symbolic)


@every_number
@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
def test_scatter_combines(dtype, reduction):
    def build(x, indices, updates):
        rows = ops.narrow(indices, 1, 0, 1)
        return [
            ops.scatter_elements(x, indices, updates, 0, reduction),
            ops.scatter_nd(x, rows, updates, reduction),
        ]

    check(build, numbers(dtype, 3, 4), numbers("int64", 7, 4) % 6 - 3, numbers(dtype, 7, 4))


@every_type
def test_reductions(dtype):
    names = {"b": ["any", "all"], "f": ["sum", "product", "min", "max", "mean"]}.get(
        dtype.kind, ["sum", "product", "min", "max"]
    )

    def build(x):
        chosen = [[0], [1], [0, 2], [0, 1, 2]]
        return {f"{name}{axes}": ops.reduce(name, x, axes) for name in names for axes in chosen}

    graph = graph_of(build, (dtype, [symbol("A"), symbol("B"), 3]))
    odd = (lambda x: x | 1) if dtype.kind in "iu" else (lambda x: x)
    agree(graph, [odd(numbers(dtype, 4, 9, 3))], [numbers(dtype, 1, 1, 3)])


@pytest.mark.parametrize("dtype", ["bool", "float32", "int16", "int64"])
def test_reductions_of_an_axis_that_turns_out_empty(dtype):
    names = ["any", "all"] if dtype == "bool" else ["sum", "product", "min", "max"]
    graph = graph_of(lambda x: {n: ops.reduce(n, x, [0]) for n in names}, (dtype, [symbol("N"), 3]))
    agree(graph, [numbers(dtype, 0, 3)])


@every_number
def test_ranking_sums_and_products(dtype):
    def build(x):
        flags = [(a, b) for a in (False, True) for b in (False, True)]
        return [
            *(ops.arg_reduce("max" if most else "min", x, 1, last) for most, last in flags),
            *(ops.cumsum(x, 1, exclusive, reverse) for exclusive, reverse in flags),
            *ops.top_k(x, 1, 3),
            *ops.top_k(x, 1, x.shape[1], largest=False),
            ops.matmul(x, x, transpose_a=True),
            ops.matmul(ops.unsqueeze(x, 0), x, transpose_b=True),
            ops.matmul(ops.stack([x, x], 0), x.builder.constant(numbers(dtype, 10, 9))),
            ops.matmul(
                ops.stack([x, x], 0), x.builder.constant(numbers(dtype, 9, 10)), False, True
            ),
        ]

    check(build, np.tile(numbers(dtype, 4, 5), 2), symbolic=[4])


@every_float
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_windows(dtype, window):
    def build(x):
        constant = x.builder.constant
        bias = constant(numbers(dtype, 6))
        return {
            "conv": ops.conv(x, constant(numbers(dtype, 6, 4, *window.size)), None, window),
            "grouped": ops.conv(x, constant(numbers(dtype, 6, 2, *window.size)), bias, window, 2),
            "deconv": ops.deconv(x, constant(numbers(dtype, 4, 3, *window.size)), bias, window, 2),
            **{name: ops.pool(name, x, window) for name in ("max", "mean", "padded_mean")},
        }

    check(build, numbers(dtype, 2, 4, *[7, 8, 3, 3][: len(window.size)]), symbolic=[2, 7])


@every_number
def test_max_pool(dtype):
    check(lambda x: ops.pool("max", x, WINDOWS["strided"]), numbers(dtype, 2, 3, 7, 8))


@pytest.mark.parametrize("odd_first", [False, True])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), (3, 2, 2)])
def test_padding_that_depends_on_the_input(size, stride, dilation, odd_first):
    def build(x):
        window = ops.Window((size,), (stride,), (dilation,), ((0, 0),))
        window = window.keeping_size(x.shape[2:], odd_first)
        weights = x.builder.constant(numbers("f4", 2, 2, size))
        return [
            ops.conv(x, weights, None, window),
            x.builder.apply(ops.Deconv(window), x, weights),
            *(ops.pool(name, x, window) for name in ("max", "mean", "padded_mean")),
        ]

    graph = graph_of(build, ("f4", [1, 2, symbol("T")]))
    agree(graph, *([numbers("f4", 1, 2, length)] for length in range(4, 10)))


@pytest.mark.parametrize("name", [name for name, (_, kinds) in UNARY.items() if kinds == "f"])
def test_double_precision_keeps_its_digits_at_every_size(name):
    sizes = [*np.logspace(-300, 300, 61), *np.linspace(0, 7, 99), 1 - 1e-12, 1, 1 + 1e-12, 710.2]
    x = np.array([*sizes, math.inf, math.nan])
    x = np.concatenate([x, -x])
    if name in ("sin", "cos", "tan", "exp", "sigmoid"):
        x = x[~(abs(x) > 700)]
    graph = graph_of(lambda x: ops.unary(name, x), (x.dtype, x.shape))
    (got,) = session_of(exported(graph)).run(None, feed(x))
    want = np.vectorize(math.erf)(x) if name == "erf" else interpreter.run(graph, feed(x))["y0"]
    np.testing.assert_allclose(got, want, rtol=1e-13)


@every_float
def test_random(dtype):
    def build(x):
        shape, kind = (x.shape[0], 500), np.dtype(dtype)
        return [
            x.builder.apply(ops.Random("uniform", (2, 4), shape, kind, 1)),
            x.builder.apply(ops.Random("normal", (-5, 3), shape, kind, 2)),
        ]

    session = session_of(exported(graph_of(build, ("f4", [symbol("N")]))))
    uniform, normal = session.run(None, feed(numbers("f4", 8)))
    assert (uniform.shape, normal.dtype) == ((8, 500), dtype)
    assert 2 <= uniform.min() < 2.1 < 3.9 < uniform.max() <= 4
    assert (normal.mean(dtype=float), normal.std(dtype=float)) == pytest.approx((-5, 3), abs=0.2)


def test_onnxruntime_optimizes_an_f16_layer_after_a_transpose():
    """Its optimizer can crash if a Transpose directly precedes such a MatMul."""
    source = model(
        """(float16[T,2,8] x) => (float16[] y) {
            rows = Transpose<perm = [1, 0, 2]>(x)  y = MatMul(rows, w) }""",
        w=noise(8, 16).astype(np.float16),
    )
    samples = [{"x": noise(5, 2, 8).astype(np.float16)}]
    again = nnef_io.convert(source).to_onnx()
    results = {node.output[0] for node in again.graph.node if node.op_type == "Transpose"}
    assert [n for n in again.graph.node if n.op_type == "MatMul" and n.input[0] in results] == []
    assert_agree(in_onnxruntime(again, samples), in_onnxruntime(source, samples))
