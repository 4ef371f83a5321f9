"""Lowers the tree ensembles of `ai.onnx.ml`. Their hit rates are speed hints, and are ignored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.lower.forest import Forest, leaves_reached
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, constant, one_of
from nnef_io.frontends.onnx.lower.scores import (
    DOMAIN,
    TRANSFORMS,
    Classified,
    ambiguity_error,
    apply_transform,
    class_labels,
    feature_rows,
    regressor_output,
)
from nnef_io.frontends.onnx.lower.votes import Votes
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF")


def _numbers(listed: Floats, tensor: Value | None) -> list[float]:
    return list(listed) if tensor is None else constant(tensor, "table").reshape(-1).tolist()


def _read_forest(
    ids: Sequence[tuple[int, int]],
    modes: Sequence[str],
    features: Ints,
    thresholds: Floats,
    children: tuple[Ints, Ints],
    nan_is_true: Ints,
    votes: Iterable[tuple[int, int, int, float]],
) -> tuple[Forest, list[tuple[int, int, float]]]:
    """Return the forest and its leaves' votes, from attributes that give nodes as (tree, node)."""
    row = {key: i for i, key in enumerate(ids)}
    tests = np.array([_MODES.index(one_of(mode, _MODES, "mode")) for mode in modes])
    is_leaf = tests == _MODES.index("LEAF")
    if_true, if_false = (
        np.array([i if is_leaf[i] else row[ids[i][0], child] for i, child in enumerate(side)])
        for side in children
    )
    roots = {tree: i for i, (tree, _) in reversed(list(enumerate(ids)))}
    forest = Forest(
        np.array(sorted(roots.values())),
        np.where(is_leaf, 0, features),
        tests,
        np.array(thresholds),
        if_true,
        if_false,
        np.array(nan_is_true or [0] * len(ids), bool),
        np.zeros(0),
    )
    return forest, [(row[tree, node], target, weight) for tree, node, target, weight in votes]


def _base_values(listed: Floats, tensor: Value | None, count: int) -> list[float]:
    base = _numbers(listed, tensor)
    if base and len(base) != count:
        raise GraphError(f"it has {len(base)} base values, and needs {count}")
    return base


@lowers("TreeEnsembleRegressor", domain=DOMAIN)
def tree_ensemble_regressor(
    b: Builder,
    x: Value,
    *,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Sequence[str],
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Value | None = None,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Value | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Value | None = None,
    post_transform: str = "NONE",
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    target_weights: Floats = (),
    target_weights_as_tensor: Value | None = None,
    aggregate_function: str = "SUM",
    n_targets: int = 1,
) -> Value:
    weights = _numbers(target_weights, target_weights_as_tensor)
    forest, leaf_votes = _read_forest(
        list(zip(nodes_treeids, nodes_nodeids, strict=True)), nodes_modes, nodes_featureids,
        _numbers(nodes_values, nodes_values_as_tensor), (nodes_truenodeids, nodes_falsenodeids),
        nodes_missing_value_tracks_true,
        zip(target_treeids, target_nodeids, target_ids, weights, strict=True),
    )  # fmt: skip
    x = feature_rows(x, keep_double=True)
    votes = Votes(forest, leaves_reached(forest, x), leaf_votes, n_targets)
    if n_targets == 1 and len(np.unique(votes.nodes)) < len(leaf_votes):
        raise ambiguity_error("a leaf that votes twice for the only target")
    scores = votes.scores(aggregate_function, x.dtype)
    if any(base := _base_values(base_values, base_values_as_tensor, n_targets)):
        if n_targets > 1 and not votes.are_always_cast():
            raise ambiguity_error("the base value of a target for which no leaf may vote")
        scores = scores + b.constant(base, x.dtype)
    return regressor_output(ops.cast(scores, F32), post_transform)


@lowers("TreeEnsembleClassifier", domain=DOMAIN)
def tree_ensemble_classifier(
    b: Builder,
    x: Value,
    *,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Sequence[str],
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Value | None = None,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Value | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Value | None = None,
    post_transform: str = "NONE",
    class_ids: Ints,
    class_nodeids: Ints,
    class_treeids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: Value | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
) -> Classified:
    weights = _numbers(class_weights, class_weights_as_tensor)
    forest, leaf_votes = _read_forest(
        list(zip(nodes_treeids, nodes_nodeids, strict=True)), nodes_modes, nodes_featureids,
        _numbers(nodes_values, nodes_values_as_tensor), (nodes_truenodeids, nodes_falsenodeids),
        nodes_missing_value_tracks_true,
        zip(class_treeids, class_nodeids, class_ids, weights, strict=True),
    )  # fmt: skip
    x, classes = feature_rows(x, keep_double=True), len(classlabels_int64s or classlabels_strings)
    if classes < 2:
        raise ambiguity_error("a classifier with one class")
    leaves = leaves_reached(forest, x)
    if classes == 2 and not any(class_ids):
        score = Votes(forest, leaves, leaf_votes, 1).scores("SUM", x.dtype)
        base = _numbers(base_values, base_values_as_tensor)
        winners, scores = _binary_outputs(score, base, min(weights) >= 0, post_transform)
        return [
            class_labels(winners, classlabels_int64s, classlabels_strings),
            ops.cast(scores, F32),
        ]
    votes = Votes(forest, leaves, leaf_votes, classes)
    scores = votes.scores("SUM", x.dtype)
    has_base = base_values or base_values_as_tensor
    if classes == 2 and (has_base or not votes.are_always_cast()):
        raise ambiguity_error("two classes with base values, or with votes for only the second")
    if base := _base_values(base_values, base_values_as_tensor, classes):
        scores = eligible = scores + b.constant(base, x.dtype)
    else:
        eligible = ops.where(votes.are_cast(), scores, -math.inf)
    label = class_labels(
        ops.arg_reduce("max", eligible, 1), classlabels_int64s, classlabels_strings
    )
    scores = ops.cast(apply_transform(scores, post_transform), F32)
    if classes == 2:  # onnxruntime gives 1 where the second score is positive, and else 0
        are_opposite = not np.bincount(votes.nodes, votes.weights).any()
        if not are_opposite or list(classlabels_int64s) not in ([], [0, 1]):
            return [ambiguity_error("the label of two classes that both get votes"), scores]
    return [label, scores]


def _binary_outputs(
    score: Value, base: Floats, is_probability: bool, transform: str
) -> tuple[Value, Value]:
    """Return the winning class and both classes' scores, given the score of the second class.

    Exporters write that score as votes for the first class.
    """
    if transform not in ("NONE", "LOGISTIC") or len(base) > 1:
        raise ambiguity_error("this form of one score for two classes")
    score = score + base[0] if base else score
    winners = score > (0.5 if is_probability else 0)
    if is_probability and transform == "NONE":
        return winners, ops.concat([1 - score, score], 1)
    return winners, apply_transform(ops.concat([-score, score], 1), transform)


@lowers("TreeEnsemble", domain=DOMAIN)
def tree_ensemble(
    b: Builder,
    x: Value,
    *,
    leaf_targetids: Ints,
    leaf_weights: Value,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Value,
    nodes_splits: Value,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    aggregate_function: int = 1,
    membership_values: Value | None = None,
    n_targets: int = 1,
    nodes_hitrates: Value | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: int = 0,
) -> Value:
    """Lower TreeEnsemble. It lists leaves apart from branches, so they are numbered after them."""
    branches, weights = len(nodes_featureids), _numbers((), leaf_weights)
    leaves = np.arange(len(weights)) + branches
    columns = nodes_featureids, _numbers((), nodes_modes), _numbers((), nodes_splits)
    features, tests, thresholds, nan_is_true = (
        np.pad(column, (0, len(weights)))
        for column in (*columns, nodes_missing_value_tracks_true or [0] * branches)
    )
    if_true, if_false = (
        np.concatenate([np.add(ids, np.array(is_leaf, bool) * branches), leaves])
        for ids, is_leaf in (
            (nodes_truenodeids, nodes_trueleafs),
            (nodes_falsenodeids, nodes_falseleafs),
        )
    )
    members = np.array(_numbers((), membership_values))
    forest = Forest(
        np.array(tree_roots), features, tests, thresholds, if_true, if_false, nan_is_true, members
    )
    rows = feature_rows(x, keep_double=True)
    leaf_votes = list(zip(leaves.tolist(), leaf_targetids, weights, strict=True))
    votes = Votes(forest, leaves_reached(forest, rows), leaf_votes, n_targets)
    scores = votes.scores(("AVERAGE", "SUM", "MIN", "MAX")[aggregate_function], rows.dtype)
    return ops.cast(regressor_output(scores, TRANSFORMS[post_transform]), x.dtype)
