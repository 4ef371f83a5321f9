"""Options, names, loops, and graphs that are deep."""

import logging

import numpy as np
import pytest

from nnef_io import interpreter, ops, passes
from nnef_io.errors import RunError, UsageError
from nnef_io.ir.graph import Origin
from nnef_io.ir.rules import rewrite
from nnef_io.ir.types import I64
from nnef_io.passes import PASSES, optimize
from tests.passes.examples import tensorflow_block
from tests.passes.support import N, build, kinds, optimized, sample, stored_bytes


def test_an_unknown_name_is_refused_with_the_list():
    with pytest.raises(UsageError, match=r"no pass 'conv_bn'.*conv-bn"):
        optimize(build(lambda m: m.x(N)), ["fold", "conv_bn"])


def test_skipping_every_pass_changes_nothing():
    graph = build(tensorflow_block)
    assert optimize(graph, PASSES).nodes == graph.nodes


def named_layer(m):
    m.b.origin = Origin("/stem/Conv", "Conv")
    y = m.conv(w=m.w(6, 6, 3, 3, name="stem.weight"))
    m.b.origin = Origin("/stem/Bn", "BatchNormalization")
    y = m.bn(y)
    y.name = "normalized"
    m.b.origin = Origin("/stem/Scale", "Mul")
    y = y * m.w(4)
    y.name = "scaled"
    return y


def test_names_and_origins_are_kept():
    conv, scale = optimized(build(named_layer)).nodes
    assert (conv.origin.name, conv.outputs[0].name) == ("/stem/Conv", "normalized")
    assert (scale.origin.name, scale.outputs[0].name) == ("/stem/Scale", "scaled")
    assert conv.inputs[1].name == "stem.weight"


def test_the_log_names_nodes_and_reasons(caplog):
    with caplog.at_level(logging.INFO, "nnef_io.passes"):
        optimize(build(named_layer))
    assert caplog.messages == [
        "conv-bn: applied to '/stem/Bn'",
        "conv-mul: declined '/stem/Scale': the scale is not one number per output channel",
        "optimized 3 nodes to 2",
    ]


def test_a_rewrite_that_changes_the_type_does_not_land(monkeypatch):
    faulty = rewrite("no-op", ops.Reduce)(lambda site, x: x)
    monkeypatch.setattr(passes, "RULES", [faulty])
    assert kinds(optimized(build(lambda m: ops.reduce("sum", m.x(N))))) == "sum"


def test_a_guard_is_asked_again_once_a_second_reader_has_gone():
    def model(m):
        x, w = m.x(9, 9), m.w(9, 9)
        return (x + ops.transpose(w, (1, 0))) * ops.transpose(w, (1, 0))

    assert kinds(optimized(build(model))) == "add mul"


def test_loop_bodies_are_optimized_apart_from_the_graph():
    def model(m):
        w, x = m.w(9, 9), m.x(N, 9)

        def step(states, items):
            h = ops.matmul(states[0], w) * 0.01 + items[0] * 1
            return [h * ops.sigmoid(h)], [h]

        last, pieces = ops.scan(step, [m.x(1, 9)], [ops.matmul(x, w) * 0.1])
        return *last, *pieces

    graph = build(model)
    result = optimized(graph)
    assert kinds(result) == "matmul mul scan"
    assert kinds(result.nodes[-1].op.body) == "matmul mul add silu"
    assert stored_bytes(result) <= stored_bytes(graph)


def test_checks_still_fail():
    graph = optimize(build(lambda m: ops.require(m.x(N) * 1, m.x() > 9, "too small") * 1))
    with pytest.raises(RunError, match="too small"):
        interpreter.run(graph, sample(graph))


def test_a_constant_that_cannot_be_computed_is_left_to_fail_on_running():
    graph = build(lambda m: ops.gather(m.w(3, 99), m.b.constant(np.array([7]), I64)))
    assert kinds(optimize(graph)) == "gather"


@pytest.mark.parametrize(
    ("start", "step", "most"),
    [
        (lambda m: m.x(N, 2), lambda m, x: ops.transpose(-ops.transpose(x, (1, 0)), (1, 0)), 0),
        (lambda m: m.x(N), lambda m, x: ops.relu(x * 1), 1),
        (lambda m: m.w(99), lambda m, x: (x + x) * 0.5, 4000),
        (lambda m: m.conv(), lambda m, x: x * -1, 2000),
    ],
    ids=["transposes", "no-ops", "constants", "scales"],
)
def test_depth_costs_no_recursion(start, step, most):
    def model(m):
        x = start(m)
        for _ in range(2000):
            x = step(m, x)
        return x

    assert len(optimized(build(model)).nodes) <= most
