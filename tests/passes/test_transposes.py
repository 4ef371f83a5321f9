"""Random graphs full of transposes keep their results, and end with no more transposes."""

import random

import pytest

from nnef_io import ops
from tests.passes.support import build, kinds, optimized

ORDERS = [(1, 2, 0), (2, 0, 1), (0, 2, 1)]


def tangle(m, choose):
    """Every extent is 3 or 1, so that a wrong axis shows in the numbers and not in the shapes."""
    values = [m.x(3, 3, 3), m.x(3, 3, 3)]
    steps = [
        *[lambda x, y, axis: ops.transpose(x, choose(ORDERS))] * 5,
        lambda x, y, axis: x - y,
        lambda x, y, axis: ops.where(x < y, x, y),
        lambda x, y, axis: ops.tanh(x),
        lambda x, y, axis: x * ops.on_axis(m.w(3), axis, 3),
        lambda x, y, axis: x - ops.reduce("max", y, [axis]),
        lambda x, y, axis: ops.cumsum(ops.reverse(x, axis), choose(range(3))),
        lambda x, y, axis: ops.narrow(ops.concat([x, y], axis), axis, 1, 4),
        lambda x, y, axis: ops.narrow(ops.pad_axis(x, axis, 1, 0), axis, 0, 3),
        lambda x, y, axis: ops.softmax(x, [axis]),
    ]
    for _ in range(25):
        values.append(choose(steps)(choose(values[-2:]), choose(values[-4:]), choose(range(3))))
    return values[-1], choose(values)


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs(seed):
    graph = build(lambda m: tangle(m, random.Random(seed).choice))
    moved, unmoved = optimized(graph), optimized(graph, ["transpose"])
    assert kinds(moved).count("transpose") <= kinds(unmoved).count("transpose")
