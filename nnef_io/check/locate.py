"""Finds the first node of the reference whose result differs in the NNEF file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnef_io.backends.nnef.names import plain
from nnef_io.check.child import ConsumerError
from nnef_io.check.comparison import Comparison
from nnef_io.check.reference import Reference, Sample
from nnef_io.check.report import Divergence, Row, Verdict
from nnef_io.check.steps import Step, computed_from
from nnef_io.check.tolerance import Pair
from nnef_io.ir import dims
from nnef_io.model.opened import OpenedModel

_BYTES_AT_ONCE = 1 << 29
_UNKNOWN_BYTES = 1 << 20  # assumed for a tensor whose size depends on the data
_MOST_MERGED = 4


def first_divergence(
    comparison: Comparison, model: OpenedModel, path: Path, rows: Sequence[Row]
) -> Divergence | None:
    """Return the earliest node whose error exceeds rounding and reaches an output.

    Inner tensors are matched by name, made outputs of both models, and compared on the sample with
    the most wrong outputs. Rounding errors grow with depth, so a fault that they hide at the
    outputs can still stand out at its own node.
    """
    reference = comparison.reference
    failures = Counter(number for row in rows for number in row.samples)
    if not failures:
        return None
    number = max(sorted(failures), key=failures.__getitem__)
    sample = comparison.cases[number - 1].sample
    wrong = {row.output: row.verdict for row in rows if number in row.samples}
    verdicts: dict[str, Verdict] = dict.fromkeys(reference.outputs, "ok")
    verdicts |= wrong
    for group in _groups(model, _counterparts(reference.steps, model), sample):
        with suppress(ConsumerError):  # The tensors of this group stay unknown.
            verdicts = _compare_inner(comparison, model, path, sample, group) | verdicts
    for step in _upstream(reference.steps, wrong, lambda name: verdicts.get(name) != "ok"):
        if tensor := next((y for y in step.outputs if verdicts.get(y) == "differs"), None):
            return Divergence(step.name, step.operator, tensor, _merged(reference, step, verdicts))
    return None


def _upstream(
    steps: Sequence[Step], tensors: Collection[str], follow: Callable[[str], bool]
) -> list[Step]:
    """Return, in order, the steps that lead to `tensors` through tensors that `follow` accepts."""
    wanted, found = set(filter(follow, tensors)), []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            found.append(step)
            wanted.update(filter(follow, step.inputs))
    return found[::-1]


def _merged(reference: Reference, step: Step, compared: Collection[str]) -> tuple[str, ...]:
    """Name the nearest steps before this one that compute on data and could not be compared."""
    data = computed_from(reference.steps, reference.inputs, through_shapes=False)
    unseen = _upstream(reference.steps, step.inputs, lambda x: x in data and x not in compared)
    return tuple(step.name for step in unseen[-_MOST_MERGED:])


def _counterparts(steps: Sequence[Step], model: OpenedModel) -> dict[str, str]:
    """Map the reference's inner tensors to the file's identifiers, where the match is certain."""
    graph = model.document.graph
    inner = model.types.keys() - {x.name for x in (*graph.inputs, *graph.outputs)}
    identifiers = {name: plain(name) for step in steps for name in step.outputs if name}
    uses = Counter(identifiers.values())
    return {
        name: name if name in inner else identifier
        for name, identifier in identifiers.items()
        if uses[identifier] == 1 and (name in inner or identifier in inner)
    }


def _groups(
    model: OpenedModel, tensors: Mapping[str, str], sample: Sample
) -> Iterator[dict[str, str]]:
    """Split the tensors into groups that are small enough to hold in memory at once."""
    sizes = {
        symbol: actual
        for type, x in zip(model.inputs.values(), sample.values(), strict=True)
        for dim, actual in zip(type.shape, x.shape, strict=True)
        for symbol in dims.symbols_of([dim])
    }
    types, group, total = model.types, {}, 0
    for name, identifier in tensors.items():
        if type := types[identifier]:
            size = dims.substitute(type.size, sizes)
            group[name] = identifier
            total += size * type.dtype.itemsize if isinstance(size, int) else _UNKNOWN_BYTES
        if total > _BYTES_AT_ONCE:
            yield group
            group, total = {}, 0
    if group:
        yield group


def _compare_inner(
    comparison: Comparison, model: OpenedModel, path: Path, sample: Sample, group: Mapping[str, str]
) -> dict[str, Verdict]:
    """Return a verdict for each inner tensor, except those that the file holds in another shape."""
    names = list(group)
    with comparison.reference.open(names) as run:
        expected = run(sample)
    with comparison.runtime.open_with_outputs(model, path, list(group.values())) as child:
        results = child.run(sample)
    verdicts: dict[str, Verdict] = {}
    wrong: dict[int, Pair] = {}
    for i, (name, got, want) in enumerate(zip(names, results, expected, strict=False)):
        if got is not None and isinstance(want, np.ndarray) and got.shape == want.shape:
            pair, verdicts[name] = (got.astype(want.dtype), want), "ok"
            if comparison.compare_tensor(name, [pair]).verdict == "differs":
                wrong[i], verdicts[name] = pair, "differs"
    if wrong:
        with suppress(ConsumerError), comparison.measuring_sensitivity(names) as measure:
            found = measure(sample, wrong)
            verdicts |= {names[i]: "rounding" for i, x in found.items() if x.is_covered}
    return verdicts
