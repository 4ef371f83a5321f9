"""Classifiers as they are exported, support vector machines and n-gram counts."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import nnef_io
from tests.consumers import ConsumerError, in_tract, needs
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
    label, maps, *_ = nnef_io.convert(FIXTURES / "iris.onnx").notes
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
        (helper.make_node("Max", ["label", "label"], ["y"]), "strings"),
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


def stumps(role, votes, trees=1, **attributes):
    """Trees of one branch each. A vote is a tree, a leaf (1 or 2), a target and a weight."""
    tree, leaf, target, weight = map(list, zip(*votes, strict=True))
    tables = {"treeids": tree, "nodeids": leaf, "ids": target, "weights": weight}
    operator, outputs = ("Classifier", "label y") if role == "class" else ("Regressor", "y")
    node = ml(
        f"TreeEnsemble{operator}", "x", outputs, nodes_treeids=np.arange(trees).repeat(3),
        nodes_nodeids=[0, 1, 2] * trees, nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        nodes_featureids=np.arange(trees).repeat(3) % 3, nodes_values=noise(3 * trees),
        nodes_truenodeids=[1, 0, 0] * trees, nodes_falsenodeids=[2, 0, 0] * trees,
        **{f"{role}_{name}": column for name, column in tables.items()}, **attributes,
    )  # fmt: skip
    return of_rows(outputs, node)


def largest_tensor(source, rows):
    types = nnef_io.convert(source, symbols={"N": rows}).types
    return max(np.prod(type.shape) for type in types.values())


LAYOUTS = {
    "a booster": lambda tree, leaf: [tree % 40],
    "a booster with uneven classes": lambda tree, leaf: [tree * tree % 40],
    "a few classes in each leaf": lambda tree, leaf: range(tree % 30 + leaf, 40, 17),
}


@pytest.mark.parametrize("aggregate", ["SUM", "MIN", "class"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_votes_need_no_tensor_of_trees_times_classes(tmp_path, layout, aggregate):
    weights = iter(noise(1000).tolist())
    votes = [
        (tree, leaf, target, next(weights))
        for tree in range(90)
        for leaf in (1, 2)
        for target in LAYOUTS[layout](tree, leaf)
    ]
    if aggregate == "class":
        source = stumps("class", votes, 90, classlabels_int64s=list(range(40)))
    else:
        source = stumps("target", votes, 90, n_targets=40, aggregate_function=aggregate)
    assert_converts(source, tmp_path, ROWS)
    assert largest_tensor(source, 100) <= 100 * 90 * 4


FIRST, SECOND = ([(0, 1, target, -0.25), (0, 2, target, 0.75)] for target in (0, 1))
OPPOSITE = [*FIRST, (0, 1, 1, 0.25), (0, 2, 1, -0.75)]
TWO = {"classlabels_int64s": [0, 1]}
DISPUTED = {
    "one class": stumps("class", FIRST, classlabels_int64s=[1]),
    "only the second class": stumps("class", SECOND, **TWO),
    "two base values": stumps("class", FIRST, base_values=[0.5, 0.5], **TWO),
    "both classes and a base": stumps("class", OPPOSITE, base_values=[0.5, 0.5], **TWO),
    "both classes and other labels": stumps("class", OPPOSITE, classlabels_int64s=[5, 7]),
    "both classes": stumps("class", FIRST + SECOND, **TWO),
    "a base without a vote": stumps("target", FIRST, n_targets=2, base_values=[1.0, 1.0]),
    "two votes for the only target": stumps("target", FIRST * 2, n_targets=1),
    "the only target transformed": stumps("target", FIRST, n_targets=1, post_transform="LOGISTIC"),
    "the only linear target transformed": of_rows(
        "y", ml("LinearRegressor", "x", "y", coefficients=noise(3), post_transform="SOFTMAX")
    ),
    "a scaler of unequal axes": model(
        "(float[N,2,3] x) => (float[] y) { y = ai.onnx.ml.Scaler<offset=[1.0, 2.0]>(x) }"
    ),
    "a key listed twice": of_rows(
        "y", ml("LabelEncoder", "x", "y", keys_floats=[1.0, 1.0], values_int64s=[2, 3])
    ),
}


@pytest.mark.parametrize("form", DISPUTED)
def test_a_form_on_which_runtimes_disagree_is_refused(form):
    with pytest.raises(nnef_io.ConversionError, match="Runtimes disagree"):
        nnef_io.convert(DISPUTED[form])


def test_two_classes_with_opposite_votes(tmp_path):
    assert_converts(stumps("class", OPPOSITE, post_transform="LOGISTIC", **TWO), tmp_path, ROWS)


def test_a_scaler_of_three_axes_scales_the_last(tmp_path):
    scaler = "ai.onnx.ml.Scaler<offset=[1.0, 2.0, 3.0], scale=[4.0, 5.0, 6.0]>"
    assert_converts(model(f"(float[N,3,3] x) => (float[] y) {{ y = {scaler}(x) }}"), tmp_path)


ODD_ROWS = [{"x": np.float32([[np.nan, 1, 0.5], [np.inf, -np.inf, 2], [-0.0, 40, 99]])}]


def test_nan_is_in_no_category(tmp_path):
    source = of_rows("y", ml("OneHotEncoder", "x", "y", cats_int64s=[0, 1, 2]))
    assert_converts(source, tmp_path, ODD_ROWS)


@needs("tract")
def test_a_binarizer_fails_on_nan(tmp_path):
    assert_converts(of_rows("y", ml("Binarizer", "x", "y")), tmp_path, ROWS)
    with pytest.raises(ConsumerError):
        in_tract(tmp_path / "model.nnef.tar", ODD_ROWS)


@pytest.mark.parametrize("count", [5, 1000])
def test_a_label_encoder_searches_its_keys(tmp_path, count):
    keys = np.random.default_rng(0).permutation([np.nan, np.inf, *range(count)])
    node = ml("LabelEncoder", "x", "y", keys_floats=keys, values_floats=noise(count + 2))
    every = np.arange(-1, 1001, dtype=np.float32).reshape(-1, 3)
    source = of_rows("y", node)
    with pytest.raises(nnef_io.ConversionError, match="a key that is NaN"):
        nnef_io.convert(source)
    source.opset_import[1].version = 4
    assert_converts(source, tmp_path, [*ODD_ROWS, {"x": every}])
    assert largest_tensor(source, 100) <= 3000


def test_a_sharp_kernel_needs_no_tensor_of_all_differences():
    node = ml(
        "SVMRegressor", "x", "y", n_supports=50, support_vectors=noise(50, 3), rho=[0.1],
        coefficients=noise(50), kernel_type="RBF", kernel_params=[30.0, 0.0, 0.0],
    )  # fmt: skip
    assert largest_tensor(of_rows("y", node), 100) == 100 * 50


def test_many_n_grams_are_searched(tmp_path):
    random = np.random.default_rng(0)
    pools = [np.unique(random.integers(0, 12, (80, n)), axis=0) for n in (1, 2, 3)]
    node = helper.make_node(
        "TfIdfVectorizer", ["x"], ["y"], mode="TF", min_gram_length=1, max_gram_length=3,
        max_skip_count=1, ngram_counts=[0, pools[0].size, pools[0].size + pools[1].size],
        ngram_indexes=range(sum(map(len, pools))),
        pool_int64s=np.concatenate([pool.ravel() for pool in pools]).tolist(),
    )  # fmt: skip
    source = model("(int64[N,T] x) => (float[] y) {}")
    source.graph.node.append(node)
    assert_converts(source, tmp_path, [{"x": random.integers(0, 14, (3, n))} for n in (1, 200)])


def test_probabilities_of_a_row_with_nan_are_equal(tmp_path):
    rows = [{"x": np.float32([[np.nan, 1, 0.5], [1, 2, 3], [np.inf, 0, 1]])}]
    assert_converts(of_rows("label y", machine([2, 1, 3], "RBF", True)), tmp_path, rows)
