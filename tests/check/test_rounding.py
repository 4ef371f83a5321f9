"""The check tells rounded weights from a fault, and says what the rounding costs."""

import numpy as np
import pytest

import nnef_io
from nnef_io import verify
from tests.check.support import model_of, written
from tests.consumers import in_onnxruntime, in_tract

pytest.importorskip("tract")

SAMPLE = {"x": np.random.default_rng(1).standard_normal((100, 64), np.float32)}


def classifier():
    text = """(float[N, 64] x, float k) => (float[N, 96] y) {
        a = MatMul(x, u) b = Mul(a, k) h = Relu(b) y = MatMul(h, v)
    }"""
    return model_of(text, u=(64, 128), v=(128, 96))


@pytest.fixture(scope="module")
def rounded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rounded")
    return written(classifier(), folder, weights="q4_0", inputs={"k": "f32=0.5"})


def test_a_rounded_file_reports_its_cost_and_blames_no_node(rounded):
    report = verify(classifier(), rounded, samples=SAMPLE)
    assert (report.passed, report.divergence, report.made_up) == (True, None, False)
    ((got,),) = in_tract(rounded, [SAMPLE], ["tract_transformers"])
    ((want,),) = in_onnxruntime(classifier(), [SAMPLE | {"k": np.array(0.5, np.float32)}])
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert report.rounding == {"y": pytest.approx(error, rel=1e-3)}
    assert report.cost.top_choices == {"y": ((got.argmax(1) == want.argmax(1)).sum(), 100)}
    assert report.cost.bytes_after < report.cost.bytes_before / 5
    assert min(report.cost.seconds_before, report.cost.seconds_after) > 0


@pytest.mark.parametrize(("limit", "passes"), [(0.01, False), (0.5, True)])
def test_the_largest_error_can_be_limited(rounded, limit, passes):
    report = verify(classifier(), rounded, max_error=limit)
    assert (report.passed, report.divergence) == (passes, None)
    assert passes or f"more than max_error={limit} allows" in report.explanation
    assert "on made-up inputs" in str(report)


@pytest.mark.parametrize("limit", [-1, float("nan"), "1"])
def test_a_bad_limit_is_a_usage_error(limit):
    with pytest.raises(nnef_io.UsageError, match="max_error"):
        verify("m.onnx", "m.nnef", max_error=limit)


def test_rounding_does_not_excuse_a_smaller_fault(tmp_path):
    path = written(classifier(), tmp_path, weights="q4_0", inputs={"k": "f32=0.5"})
    other = classifier()
    other.graph.node[2].op_type = "LeakyRelu"
    report = verify(other, path, samples=SAMPLE)
    assert not report.passed
    assert "The file records weights='q4_0'" in report.explanation


def test_a_file_that_was_rounded_later_is_checked_against_the_earlier_one(tmp_path):
    earlier = written(classifier(), tmp_path, inputs={"k": "f32=0.5"})
    with nnef_io.load_nnef(earlier) as model:
        model.save(tmp_path / "half.nnef", weights="f16")
    report = verify(earlier, tmp_path / "half.nnef", samples=SAMPLE)
    assert report.passed
    assert 1e-5 < report.rounding["y"] < 1e-3
