"""`tract_obstacle` against what the two consumers do with a standard file."""

import numpy as np
import pytest

from nnef_io.syntax.parser import parse_nnef, parse_quant
from nnef_io.syntax.tract_compatibility import tract_obstacle
from tests.khronos.support import run_all

POOL = "size = [1, 1, 2, 2], padding = [(0, 0), (0, 0), (1, 1), (1, 1)]"
BODIES = {
    "y = relu(x);": None,
    "y = elu(x, alpha = 1.0);": None,
    "y = gelu_of_ours(x);": None,
    "y = x * 2.0 + x;": None,
    f"y = max_pool(x, {POOL}, border = 'ignore');": None,
    f"y = avg_pool(x, {POOL});": None,
    "y = slice(x, axes = [2], begin = [1], end = [0]);": None,
    "y = conv(x, x, padding = [(1, 1), (1, 1)]);": None,
    "[y, z] = split(x, axis = 1, ratios = [1, 1]);": "`split`",
    "y = inverse(x);": "`rcp`",
    "y = relu(silu(x));": "`silu`",
    "y = deconv(x, x, padding = [(0, 0), (0, 0)]);": "`deconv`",
    "y = elu(x, alpha = 2.0);": "`alpha`",
    f"y = max_pool(x, {POOL});": "`border`",
    "y = pad(x, padding = [(0, 0), (0, 0), (1, 1), (0, 0)], border = 'replicate');": "`border`",
    "y = box(x, size = [1, 2, 1, 1]);": "`size`",
    "y = slice(x, axes = [2], begin = [0], end = [0]);": "`end`",
    "y = slice(x, axes = [2], begin = [-2], end = [-1]);": "`begin`",
    "y = slice(x, axes = [2], begin = [2], end = [0], stride = [-1]);": "`stride`",
    "y = sum_reduce(x, axes = [2, 1]);": "`axes`",
    "info = relu(x); y = exp(info);": "`info`",
    "y = -x;": "operator",
    "y = -1.0 + x;": "sign",
}
DOCUMENT = """version 1.0;
extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;
fragment gelu_of_ours(x: tensor<scalar>) -> (y: tensor<scalar>) { y = tanh(x); }
fragment inverse(x: tensor<scalar>) -> (y: tensor<scalar>) { y = rcp(x); }
graph g(x) -> (y) { x = external<scalar>(shape = [2, 2, 3, 3]); BODY }
"""


@pytest.mark.parametrize("body", BODIES)
def test_the_reason_names_the_cause(body):
    reason = tract_obstacle(parse_nnef(DOCUMENT.replace("BODY", body)))
    assert reason is None if BODIES[body] is None else BODIES[body] in reason


def test_the_consumers_differ_just_where_there_is_a_reason(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 2, 3, 3)).astype("f4") - 1
    jobs = [(tmp_path / str(i), [x]) for i in range(len(BODIES))]
    for body, (folder, _) in zip(BODIES, jobs, strict=True):
        folder.mkdir()
        (folder / "graph.nnef").write_text(DOCUMENT.replace("BODY", body))
    for body, right, got in zip(BODIES, run_all("nnef", jobs), run_all("tract", jobs), strict=True):
        assert not isinstance(right, str), body
        same = np.shape(got) == np.shape(right) and np.allclose(got, right, atol=1e-5)
        assert same == (BODIES[body] is None), body


def test_the_order_of_inputs_and_graph_quant():
    text = """version 1.0; graph g({}) -> (y) {{
        a = external(shape = [1]); b = external(shape = [1]); y = sub(a, b); }}"""
    assert "order" in tract_obstacle(parse_nnef(text.format("b, a")))
    entries = parse_quant('"y": linear_quantize(min = 0.0, max = 1.0, bits = 8);')
    assert tract_obstacle(parse_nnef(text.format("a, b"))) is None
    assert "graph.quant" in tract_obstacle(parse_nnef(text.format("a, b")), entries)
