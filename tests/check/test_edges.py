"""Faults that show only at a size of 1, with an empty cache or in one branch are found."""

import numpy as np
import pytest

from nnef_io import verify
from tests.check.support import model_of, written

pytest.importorskip("tract")

CONDITIONS = {
    "a size of 1": ("", "n = Size(x) c = Equal(n, k)", np.int64(1)),
    "a long input": ("", "n = Size(x) c = Greater(n, k)", np.int64(700)),
    "two switches": (", bool a, int64 b", "e = Equal(b, k) n = Not(a) c = And(n, e)", np.int64(9)),
    "a sum": ("", "s = ReduceMean <keepdims = 0> (x) c = Less(s, k)", np.float32(-3)),
    "an empty cache": (
        ", float[P] p",
        "j = Concat <axis = 0> (p, x) n = Size(p) c = Equal(n, k)",
        np.int64(0),
    ),
}


@pytest.mark.parametrize(("inputs", "condition", "k"), CONDITIONS.values(), ids=CONDITIONS)
def test_a_fault_in_one_branch_is_found(tmp_path, inputs, condition, k):
    x = "j" if "j =" in condition else "x"
    right, wrong = (
        model_of(
            f"""(float[N] x{inputs}) => (float[?] y) {{
                {condition}
                y = If(c) <
                    then_branch = t () => (float[?] u) {{ u = {rare}({x}) }},
                    else_branch = e () => (float[?] v) {{ v = Tanh({x}) }}
                >
            }}""",
            k=k,
        )
        for rare in ("Sin", "Cos")
    )
    report = verify(right, written(wrong, tmp_path))
    assert [row.verdict for row in report.rows] == ["differs"]
    assert ", in sample" in report.rows[0].detail


def test_an_edge_at_which_the_model_computes_nan_is_no_fault(tmp_path):
    """One item has no spread, and a comparison with NaN differs from its negated opposite."""
    text = """(float[N] x) => (bool[N] y) {{
        low = ReduceMin(x) high = ReduceMax(x) above = Sub(x, low) spread = Sub(high, low)
        scaled = Div(above, spread) {}
    }}"""
    model, other = (
        model_of(text.format(end), half=np.float32(0.5))
        for end in ("y = Less(scaled, half)", "n = GreaterOrEqual(scaled, half) y = Not(n)")
    )
    report = verify(model, written(other, tmp_path, optimize=False))
    assert report.passed
    assert all(sample.startswith("x f32[") for sample in report.samples)


def test_the_mean_of_an_empty_selection_is_onnxruntimes(tmp_path):
    model = model_of(
        """(float[N] x) => (float[1] y) {
            keep = Greater(x, limit) kept = Compress(x, keep) y = ReduceMean(kept)
        }""",
        limit=np.float32(1),
    )
    samples = [{"x": [0.0, 1.0]}, {"x": [2.0, 0.0, 4.0]}]
    assert verify(model, written(model, tmp_path), samples=samples).passed
