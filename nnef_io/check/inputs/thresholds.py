"""Makes samples whose values lie exactly on the thresholds that a model compares them with.

Random values never hit a threshold, so they cannot tell `<` from `<=`, or an exact division from
one that is off in the last bit. Real data hits thresholds all the time, since a decision tree
takes them from its training set. The thresholds are found by bisection on the reference, which
works through any scaling and needs no knowledge of how an operator stores them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from nnef_io.check.child import ConsumerError
from nnef_io.check.reference import Reference, Run
from nnef_io.check.steps import exact_decisions
from nnef_io.weights.tensors import Array

_RANGES = 4, 1e2, 1e4, 1e7  # The search looks this far from zero, nearest first.
_MOST_STEPS = 60
_MOST_ROUNDS = 8
_MOST_INPUTS = 16
_MOST_ELEMENTS = 1 << 16  # of an input that is searched, since each step copies it
_FEW_ROWS, _MOST_SAMPLES = 16, 8


def on_thresholds(reference: Reference, base: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Yield copies of a sample, with inputs moved onto the model's thresholds.

    Raises `ConsumerError` if the reference rejects a value that the search tries.
    """
    decisions = exact_decisions(reference.steps, reference.inputs)
    trees = [step for step in reference.steps if step.operator.startswith("TreeEnsemble")]
    from_trees = {name for step in trees for name in step.outputs}

    def is_searched(name: str) -> bool:
        """Integers are often indices or lengths, so they are moved only as a tree's features."""
        x = base[name]
        is_feature = x.dtype.kind == "i" and not from_trees.isdisjoint(decisions[name])
        return (x.dtype.kind == "f" or is_feature) and x.size <= _MOST_ELEMENTS

    names = list(filter(is_searched, decisions))[:_MOST_INPUTS]
    if not names:
        return
    tensors = sorted({tensor for name in names for tensor in decisions[name]})
    random, sample = np.random.default_rng(0), dict(base)
    with reference.open(tensors) as run:
        for _ in range(_MOST_SAMPLES):
            previous, fewest_rows = dict(sample), _FEW_ROWS
            for name in names:
                positions = [tensors.index(tensor) for tensor in decisions[name]]
                sample[name], rows = _moved(run, sample, name, positions, random)
                fewest_rows = min(fewest_rows, rows)
            if all(np.array_equal(sample[name], previous[name]) for name in names):
                return
            yield dict(sample)
            if fewest_rows >= _FEW_ROWS:
                return


def _moved(
    run: Run,
    sample: Mapping[str, Array],
    name: str,
    positions: Sequence[int],
    random: np.random.Generator,
) -> tuple[Array, int]:
    """Return one input with elements moved onto thresholds, and the number of its rows.

    `positions` picks the decisions (see `exact_decisions`) among the results of `run`. A row is a
    part of the input with decisions of its own: one element, a row of a table, or the whole input.
    All rows are searched at once, one column in each round.
    """
    x, results = sample[name], run(sample)
    positions = [i for i in positions if results[i].dtype != object and results[i].size]
    if not x.size or not positions:
        return x, _FEW_ROWS
    if all(results[i].size == x.size for i in positions):
        count = x.size
    elif all(results[i].shape[:1] == x.shape[:1] for i in positions):
        count = len(x)
    else:
        count = 1
    table, rows = x.reshape(count, -1).copy(), np.arange(count)
    order = random.random(table.shape).argsort(1)
    for columns in order.T[:_MOST_ROUNDS]:

        def decide(values: Array, columns: Array = columns) -> Array:
            changed = table.copy()
            changed[rows, columns] = values
            new = run({**sample, name: changed.reshape(x.shape)})
            if any(new[i].shape != results[i].shape for i in positions):
                raise ConsumerError(f"{name!r} sets the shape of a tensor")
            return np.hstack([new[i].reshape(count, -1) for i in positions])

        table[rows, columns] = _bisect(decide, table[rows, columns], random)
    return table.reshape(x.shape), count


def _bisect(decide: Callable[[Array], Array], start: Array, random: np.random.Generator) -> Array:
    """Return, for each row, one of two adjacent numbers between which its decisions change.

    A row whose decisions do not depend on its value keeps the value that it has in `start`.
    """
    is_float = start.dtype.kind == "f"
    largest = float(np.finfo(start.dtype).max if is_float else np.iinfo(start.dtype).max)
    low, high, found = start, start, np.zeros(len(start), bool)
    for reach in _RANGES:
        if reach < largest / 2 and not found.all():
            bounds = (reach * random.uniform(0.5, 1, len(start))).astype(start.dtype)
            is_new = ~found & _differ(decide(-bounds), decide(bounds))
            low, high = np.where(is_new, -bounds, low), np.where(is_new, bounds, high)
            found |= is_new
    at_low, at_high = decide(low), decide(high)
    for _ in range(_MOST_STEPS):
        middle = low / 2 + high / 2 if is_float else (low + high) // 2
        if ((middle == low) | (middle == high)).all():
            break
        at_middle = decide(middle)
        # If both halves hold a threshold, a coin chooses, so that the rows find different ones.
        prefers_upper = _differ(at_middle, at_high) & (random.random(len(start)) < 0.5)
        is_upper = prefers_upper | ~_differ(at_middle, at_low)
        low, high = np.where(is_upper, middle, low), np.where(is_upper, high, middle)
        at_low[is_upper], at_high[~is_upper] = at_middle[is_upper], at_middle[~is_upper]
    chosen = np.where(random.random(len(start)) < 0.5, low, high)
    is_at_zero = is_float & (np.sign(low) != np.sign(high))  # Its neighbours would be denormal.
    return np.where(found & is_at_zero, 0, chosen).astype(start.dtype)


def _differ(a: Array, b: Array) -> Array:
    """Return for each row whether any element differs, ignoring those that are NaN in `a`."""
    return ((a != b) & (a == a)).any(1)
