"""Faults that show only for missing values, or exactly on a threshold, are found."""

import numpy as np
import pytest

from nnef_io import verify
from tests.check.support import model_of, written

pytest.importorskip("tract")


def with_ml(model):
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def tree(mode="BRANCH_LEQ", nan_goes_left=0, dtype="float"):
    """Return a scaler and a decision tree, whose threshold lies far from normal noise."""
    text = f"""({dtype}[N, 3] x) => (int64[N] label, float[N, 3] scores) {{
        scaled = ai.onnx.ml.Scaler <offset = [5000.0], scale = [0.25]> (x)
        label, scores = ai.onnx.ml.TreeEnsembleClassifier <
            nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
            nodes_modes = ["{mode}", "LEAF", "LEAF"], nodes_values = [3.5, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
            nodes_missing_value_tracks_true = [{nan_goes_left}, 0, 0],
            class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 2],
            class_weights = [1.0, 1.0], classlabels_int64s = [7, 8, 9]
        > (scaled)
    }}"""
    return with_ml(model_of(text))


def failed_samples(report):
    return [report.samples[number - 1] for number in report.rows[0].samples]


def test_a_tree_is_tried_on_its_thresholds_and_with_missing_values(tmp_path):
    path = written(tree(), tmp_path)
    assert verify(tree(), path).passed
    for other, kind in (tree("BRANCH_LT"), "on thresholds"), (tree(nan_goes_left=1), "missing"):
        report = verify(other, path)
        assert [row.verdict for row in report.rows] == ["differs", "differs"]
        assert kind in failed_samples(report)[0]


def test_integer_features_are_tried_on_the_thresholds_too(tmp_path):
    report = verify(tree("BRANCH_LT", dtype="int64"), written(tree(dtype="int64"), tmp_path))
    assert failed_samples(report) == ["x i64[200, 3] (on thresholds)"]


def test_a_string_column_gets_each_category_and_another_string(tmp_path):
    def encoder(keys='"red", "blue"', default=0.5):
        text = f"""(string[N, 1] colour) => (float[N, 1] y) {{
            y = ai.onnx.ml.LabelEncoder <
                keys_strings = [{keys}], values_floats = [1.0, 2.0], default_float = {default}
            > (colour)
        }}"""
        return with_ml(model_of(text))

    path = written(encoder(), tmp_path)
    assert verify(encoder(), path).passed
    assert verify(encoder(default=0.25), path).rows[0].verdict == "differs"
    assert verify(encoder('"blue", "red"'), path, samples={"colour": [["green"]]}).passed
    assert not verify(encoder('"blue", "red"'), path, samples={"colour": [["red"]]}).passed
    assert "all the categories of 'colour'" in verify(encoder('"red", "tan"'), path).explanation


def test_a_wrong_label_is_not_rounding(tmp_path):
    rows = np.float32([[0, 5014.25, 0]] + [[0, 0, 0]] * 30)
    right, wrong = tree(), tree("BRANCH_LT")
    for model in right, wrong:
        (values,) = (x for x in model.graph.node[1].attribute if x.name == "nodes_values")
        values.floats[0] = 14.25 / 4
    report = verify(right, written(wrong, tmp_path), samples={"x": rows})
    assert [row.verdict for row in report.rows] == ["differs", "differs"]


@pytest.mark.parametrize(
    ("dtype", "right", "wrong", "k"),
    [
        ("float", "y = Less(x, k)", "y = LessOrEqual(x, k)", np.float32(0)),
        ("int64", "y = Less(x, k)", "y = LessOrEqual(x, k)", np.int64(500)),
        ("float", "a = Abs(x) y = Less(a, k)", "y = Equal(x, k)", np.float32(-999)),
    ],
)
def test_an_input_gets_the_constants_that_it_is_compared_with(tmp_path, dtype, right, wrong, k):
    right, wrong = (
        model_of(f"({dtype}[N] x) => (bool[N] y) {{ {x} }}", k=k) for x in (right, wrong)
    )
    report = verify(right, written(wrong, tmp_path))
    assert "on thresholds" in failed_samples(report)[0]


def test_a_quotient_that_is_off_in_the_last_bit_is_found(tmp_path):
    text = "(float[N, 40] x) => (float[N, 40] y) {{ q = {}(x, k) y = Floor(q) }}"
    k = np.linspace(0.03, 0.9, 40, dtype=np.float32)
    exact = model_of(text.format("Div"), k=k)
    report = verify(exact, written(model_of(text.format("Mul"), k=1 / k), tmp_path))
    assert report.rows[0].verdict == "differs"


def test_only_the_columns_that_are_filled_in_get_missing_values(tmp_path):
    text = """(float[N, 4] x) => (float[N, 4] y) {
        a, b = Split <axis = 1> (x) missing = IsNaN(a) filled = Where(missing, k, a)
        y = Concat <axis = 1> (filled, b)
    }"""
    path = written(model_of(text, k=np.float32(1)), tmp_path)
    report = verify(model_of(text, k=np.float32(2)), path)
    assert failed_samples(report) == ["x f32[200, 4] (missing values)"]


def test_a_model_that_passes_nan_on_gets_none(tmp_path):
    text = """(float[N, 4] x) => (float[N, 4] y) {
        s = Softmax(x) missing = IsNaN(s) filled = Where(missing, k, s) y = Add(filled, x)
    }"""
    model = model_of(text, k=np.float32(0))
    report = verify(model, written(model, tmp_path))
    assert report.passed
    assert not any("missing" in sample for sample in report.samples)
