"""tract's ensembles of decision trees, against tract."""

import numpy as np
import pytest

from nnef_io import GraphError, LimitError
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import TRACT, assert_same, load

CLASSES = 3


def forest(trees=4, depth=3):
    """Every comparison that tract knows occurs, with and without the flag for NaN."""
    random, nodes, leaves = np.random.default_rng(0), [], []

    def bits(number):
        return int(np.float32(number).view("u4"))

    def grow(levels):
        if levels == 0 or (levels < depth and random.random() < 0.2):
            first = len(leaves)
            leaves.extend([c, bits(random.normal())] for c in random.permutation(CLASSES)[:2])
            nodes.append([first, len(leaves), 0, 0, 0])
        else:
            branches = grow(levels - 1), grow(levels - 1)
            flags = len(nodes) % 5 + 1 | 0x100 * random.integers(2)
            nodes.append([random.integers(4), *branches, bits(random.integers(-1, 2)), flags])
        return len(nodes) - 1

    roots = [grow(depth) for _ in range(trees)]
    return {"trees": np.uint32(roots), "nodes": np.uint32(nodes), "leaves": np.uint32(leaves)}


def ensemble(folder, tables, aggregate="SUM"):
    body = "".join(
        f"{name} = variable(label = '{name}', shape = {list(x.shape)});"
        for name, x in tables.items()
    )
    body += (
        "y = tract_onnx_ml_tree_ensemble_classifier(x200x4, trees, nodes, leaves,"
        f" max_used_feature = 3, n_classes = {CLASSES}, aggregate_fn = '{aggregate}');"
    )
    return load(folder, body, TRACT, {f"{name}.dat": x for name, x in tables.items()})


@needs("tract")
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MAX", "MIN"])
def test_agrees_with_tract(aggregate, tmp_path):
    x = np.random.default_rng(1).choice(np.float32([-1, 0, 0.5, 1, np.nan]), (200, 4))
    got = ensemble(tmp_path, forest(), aggregate).run({"x200x4": x})
    assert_same(list(got.values()), outcome("tract", tmp_path, [x]))


def test_the_comparison_that_tract_misreads(tmp_path):
    one = np.float32(1).view("u4")
    nodes = [[0, 1, 2, 0, 6], [0, 1, 0, 0, 0], [1, 2, 0, 0, 0]]
    tables = {"trees": [0], "nodes": nodes, "leaves": [[0, one], [1, one]]}
    with pytest.warns(UserWarning, match=">="):
        model = ensemble(tmp_path, {name: np.uint32(x) for name, x in tables.items()})
    x = np.resize(np.float32([-1, 0, 1]), (200, 4))
    np.testing.assert_array_equal(model.run({"x200x4": x})["y"][:, 0], x[:, 0] >= 0)


@pytest.mark.parametrize(
    ("node", "kind", "message"),
    [
        ([0, 0, 0, 0, 3], LimitError, "limit on work"),
        ([0, 1, 1, 0, 9], GraphError, "unknown comparison"),
        ([0, 7, 7, 0, 3], GraphError, "out of bounds"),
    ],
    ids=["a cycle", "a comparison", "a missing node"],
)
def test_a_faulty_tree(node, kind, message, tmp_path):
    tables = {"trees": [0], "nodes": [node, [0, 1, 0, 0, 0]], "leaves": [[0, 0]]}
    with pytest.raises(kind, match=message):
        ensemble(tmp_path, {name: np.uint32(x) for name, x in tables.items()})
