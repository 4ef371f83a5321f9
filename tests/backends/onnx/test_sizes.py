"""Symbolic and measured sizes, checks made on running, and loops."""

import numpy as np
import pytest

from nnef_io import ops
from nnef_io.errors import ConversionError
from nnef_io.ir import dims
from nnef_io.ir.dims import symbol
from nnef_io.ir.types import BOOL, F32, I32, I64
from tests.backends.onnx.support import agree, check, exported, feed, graph_of, numbers, session_of

N, M = symbol("N"), symbol("M")


def test_expressions():
    expressions = [
        N * M - 3 * N + 7, (N + 3) // 4, N % 3, dims.minimum(N, M, 4), dims.maximum(N - 5, M),
        dims.minimum(N - 6, M) // 4, (N * M + 1) // 2 * N, 5,
    ]  # fmt: skip

    def build(x, y):
        b = x.builder
        return [b.extents(expressions), b.extents(N + 1, I32), ops.iota(b, N + M)]

    samples = [[numbers("f4", n), numbers("f4", m)] for n in range(9) for m in (0, 1, 5)]
    agree(graph_of(build, (F32, [N]), (F32, [M])), *samples)


def test_broadcast_extents():
    graph = graph_of(lambda x, y: ops.shape_of(x + y), (F32, [N]), (F32, [M]))
    pairs = (1, 4), (4, 1), (3, 3), (0, 1), (1, 0)
    agree(graph, *([numbers("f4", n), numbers("f4", m)] for n, m in pairs))


def test_symbols_are_solved_from_the_inputs():
    graph = graph_of(lambda x: x.builder.extents([N, M]), (F32, [N + M, 2 * N + 1]))
    agree(graph, [numbers("f4", 5, 7)], [numbers("f4", 9, 1)])


def test_a_size_that_nothing_gives_is_refused_by_name():
    with pytest.raises(ConversionError, match="No input's shape gives the size 'N'"):
        exported(graph_of(lambda x: ops.iota(x.builder, N), (F32, [N * M])))


def test_reshapes_of_empty_tensors():
    def build(x):
        shapes = [N, M, 2, 2], [N * M, 4], [M, N, 4], [N, 4 * M]
        return [ops.reshape(x, shape) for shape in shapes]

    shapes = (2, 3), (0, 3), (2, 0), (0, 0)
    agree(graph_of(build, (F32, [N, M, 4])), *([numbers("f4", n, m, 4)] for n, m in shapes))


def test_measured_sizes():
    def build(x, length):
        (size,) = ops.measure(length)
        return [ops.full(2, [size, 2], x), ops.non_zero(x > 0), *ops.unique(ops.floor(x), 0)]

    x = numbers("f4", 9)
    graph = graph_of(build, (F32, [N]), (I64, []))
    agree(graph, [x, np.int64(3)], [-abs(x), np.int64(0)], [x[:1], np.int64(-2)])


def test_non_max_suppression():
    def build(boxes, scores):
        return ops.non_max_suppression(boxes, scores, boxes.builder.constant(3), 0.2, 0.0)

    check(build, numbers("f4", 2, 9, 4), numbers("f4", 2, 3, 9), symbolic=[9])


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_a_requirement_fails_with_its_reason(shape, optimized):
    declared = F32, [N, M][: len(shape)]
    graph = graph_of(lambda x, ok: ops.require(x, ok, "too long"), declared, (BOOL, []))
    session, x = session_of(exported(graph), optimized), numbers("f4", *shape)
    np.testing.assert_array_equal(session.run(None, feed(x, True))[0], x)
    with pytest.raises(Exception, match="too long"):
        session.run(None, feed(x, False))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x, y: ops.coerce(x, 0, M), "axis 0 must have size M"),
        (lambda x, y: ops.broadcast_to(x, [M]), "axis 0 must have size M"),
        (lambda x, y: ops.narrow(y, 0, 0, N), "the slice must lie inside axis 0"),
    ],
)
def test_extents_that_do_not_fit_fail(build, reason):
    graph = graph_of(build, (F32, [N]), (F32, [M]))
    agree(graph, [numbers("f4", 3), numbers("f4", 3)])
    with pytest.raises(Exception, match=reason):
        session_of(exported(graph)).run(None, feed(numbers("f4", 3), numbers("f4", 1)))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "uint16"])
def test_scan(dtype, reverse):
    def build(x, gain):
        def inner(states, items):
            return [states[0] + items[0]], []

        def step(states, items):
            column = ops.transpose(items[0], [1, 0])
            (total,), _ = ops.scan(inner, [ops.full(0, [1, 1], x)], [column])
            state = states[0] * gain + items[0]
            return [state, states[1]], [state, total, items[0], ops.reduce("max", state, [1])]

        last, joined = ops.scan(step, [ops.full(1, [1, M], x), gain], [x], reverse)
        return [*last, *joined]

    graph = graph_of(build, (dtype, [N, M]), (dtype, [1, M]))
    agree(graph, *([numbers(dtype, n, 3), numbers(dtype, 1, 3)] for n in (0, 1, 4)))
