"""Classifiers as they are exported, support vector machines and n-gram counts."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import nnef_io
from tests.consumers import needs
from tests.frontends.onnx.support import FIXTURES, assert_converts, model, noise

NAMES = ["zebra", 'it\'s "é"', "a\nb"]
ROWS = [{"x": noise(40, 3)}]


def ml(operator, inputs, outputs, **attributes):
    plain = {
        k: x.ravel().tolist() if isinstance(x, np.ndarray) else x for k, x in attributes.items()
    }
    return helper.make_node(operator, inputs.split(), outputs.split(), domain="ai.onnx.ml", **plain)


def of_rows(outputs, *nodes, **weights):
    source = model("(float[N, 3] x) => (float[] y) {}", **weights)
    source.graph.node.extend(nodes)
    del source.graph.output[:]
    source.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return source


def machine(counts, kernel, probabilities):
    """A classifier with so many support vectors for each class."""
    pairs = len(counts) * (len(counts) - 1) // 2
    odds = (
        {"prob_a": -1 - abs(noise(pairs)), "prob_b": noise(pairs, seed=1)} if probabilities else {}
    )
    return ml(
        "SVMClassifier", "x", "label y", classlabels_ints=[7 - 2 * i for i in range(len(counts))],
        vectors_per_class=counts, support_vectors=noise(sum(counts), 3), rho=noise(pairs) / 4,
        coefficients=noise(len(counts) - 1, sum(counts)), kernel_type=kernel,
        kernel_params=[0.4, 0.5, 3.0], **odds,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("counts", "kernel", "probabilities"),
    [
        ([3, 2], "RBF", False),
        ([3, 2], "SIGMOID", True),
        ([2, 1, 3, 2], "POLY", False),
        ([2, 1, 3, 2], "LINEAR", True),
    ],
)
def test_support_vector_classifiers(tmp_path, counts, kernel, probabilities):
    assert_converts(of_rows("label y", machine(counts, kernel, probabilities)), tmp_path, ROWS)


def test_a_classifier_without_support_vectors(tmp_path):
    linear = {"coefficients": noise(3, 3), "rho": [0.5], "post_transform": "SOFTMAX"}
    linear["kernel_params"] = [0.0] * 3
    node = ml("SVMClassifier", "x", "label y", classlabels_ints=[4, 2, 9], **linear)
    assert_converts(of_rows("label y", node), tmp_path, ROWS)


@pytest.mark.parametrize(("spread", "one_class"), [(1, 1), (1, 0), (1000, 0)])
def test_an_rbf_kernel_far_from_the_origin(tmp_path, spread, one_class):
    vectors = noise(40, 3, seed=1) * spread + 5000
    node = ml(
        "SVMRegressor", "x", "y", n_supports=40, support_vectors=vectors, coefficients=noise(40),
        rho=[0.1], kernel_type="RBF", kernel_params=[0.5, 0.0, 0.0], one_class=one_class,
    )  # fmt: skip
    assert_converts(of_rows("y", node), tmp_path, [{"x": vectors + noise(40, 3)}])


def classifier(way):
    """One that scores each class by a feature, and gives its name in one of the exporters' ways."""
    weights = {"coefficients": np.eye(3), "intercepts": [0.0] * 3}
    best = helper.make_node("ArgMax", ["x"], ["best"], axis=1)
    nodes = {
        "attribute": [ml("LinearClassifier", "x", "name z", classlabels_strings=NAMES, **weights)],
        "table": [best, ml("ArrayFeatureExtractor", "names best", "name")],
        "encoder": [
            best,
            ml("LabelEncoder", "best", "name", keys_int64s=[0, 1, 2], values_strings=NAMES),
        ],
    }
    flat = helper.make_node("Reshape", ["name", "flat"], ["label"])
    maps = ml("ZipMap", "x", "maps", classlabels_strings=NAMES)
    tables = {"names": np.array(NAMES, object), "flat": np.int64([-1])}
    return of_rows("label maps", *nodes[way], flat, maps, **tables)


@pytest.mark.parametrize("way", ["attribute", "table", "encoder"])
def test_labels_become_positions_and_maps_a_matrix(tmp_path, way):
    x = ROWS[0]["x"]
    loaded = assert_converts(classifier(way), tmp_path, ROWS, [[x.argmax(1), x]])
    assert list(loaded.outputs) == ["label", "maps"]
    for name in loaded.outputs:
        assert json.loads(loaded.metadata[f"nnef_io.classes.{name}"])[:3] == NAMES


def test_the_summary_says_what_stands_in():
    label, maps = nnef_io.convert(FIXTURES / "iris.onnx").notes
    assert "'output_label' holds each label's position among the classes 'setosa'" in label
    assert "'output_probability' is a matrix with a column for each" in maps


@needs("tract")
def test_the_check_compares_by_the_recorded_classes(tmp_path):
    source, path = classifier("attribute"), tmp_path / "m.nnef.tar"
    converted = nnef_io.convert(source, path, check=True)
    assert [row.verdict for row in converted.report.rows] == ["ok", "ok"]
    converted.metadata = {key: json.dumps(NAMES[::-1]) for key in converted.metadata}
    converted.save(path)
    assert [row.verdict for row in nnef_io.verify(source, path).rows] == ["differs", "differs"]


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        (helper.make_node("Equal", ["label", "label"], ["y"]), "strings"),
        (helper.make_node("Cast", ["label"], ["y"], to=onnx.TensorProto.INT64), "strings"),
        (helper.make_node("SequenceLength", ["maps"], ["y"]), "maps"),
    ],
)
def test_nothing_is_computed_on_what_stands_in(node, kind):
    source = classifier("table")
    source.graph.node.append(node)
    source.graph.output[0].name = "y"
    with pytest.raises(nnef_io.ConversionError, match=f"It works on {kind}"):
        nnef_io.convert(source)


@pytest.mark.parametrize(("mode", "y"), [("IDF", [20, 30, 0, 10]), ("TFIDF", [40, 90, 0, 10])])
def test_the_weights_of_n_grams_follow_the_pool(tmp_path, mode, y):
    source = model(
        f"""(int64[N] x) => (float[4] y) {{ y = TfIdfVectorizer <mode = "{mode}",
            min_gram_length = 1, max_gram_length = 1, max_skip_count = 0, ngram_counts = [0],
            ngram_indexes = [3, 0, 1], pool_int64s = [5, 6, 7], weights = [10.0, 20.0, 30.0]> (x)
        }}"""
    )
    assert_converts(source, tmp_path, [{"x": np.int64([5, 6, 6, 7, 7, 7])}], [[np.float32(y)]])
