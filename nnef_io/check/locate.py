"""Finds the reference's first node whose result differs in the NNEF file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnef_io.backends.nnef.names import plain
from nnef_io.check.child import ConsumerError
from nnef_io.check.comparison import Comparison, Results
from nnef_io.check.reference import Step
from nnef_io.check.report import Divergence, Row, Verdict
from nnef_io.check.sensitivity import sensitivities
from nnef_io.ir import dims
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array

_BYTES_AT_ONCE = 1 << 29
_UNKNOWN_SIZE = 1 << 20
_MOST_MERGED = 4


def first_divergence(
    comparison: Comparison, model: OpenedModel, path: Path, results: Results, rows: Sequence[Row]
) -> Divergence | None:
    """The earliest node from which more than rounding reaches an output, in the worst sample.

    Inner tensors are matched by name, and made outputs of both models. Rounding grows from layer to
    layer, so a fault that it hides at the outputs can stand out where it is made.
    """
    faults = [comparison.wrong_outputs(number, got) for number, got in enumerate(results)]
    wrong = max(faults, key=len)
    sample = comparison.samples[faults.index(wrong)]
    tensors = _counterparts(comparison.reference.steps, model)
    verdicts: dict[str, Verdict] = dict.fromkeys(comparison.reference.outputs, "ok")
    verdicts |= {row.output: row.verdict for row in rows if row.output in wrong}
    for group in _groups(model, tensors, sample):
        with suppress(ConsumerError):  # the tensors of this group stay unknown
            verdicts = _compared(comparison, model, path, sample, group) | verdicts
    suspects = _upstream(comparison.reference.steps, wrong, lambda name: verdicts.get(name) != "ok")
    for node in suspects:
        if tensor := next((y for y in node.outputs if verdicts.get(y) == "differs"), None):
            return Divergence(node.name, node.operator, tensor, _merged(comparison, node, verdicts))
    return None


def _upstream(
    nodes: Sequence[Step], tensors: Sequence[str], follow: Callable[[str], bool]
) -> list[Step]:
    """In order, the nodes that lead to these tensors through those that may be followed."""
    wanted, found = set(filter(follow, tensors)), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            wanted.update(filter(follow, node.inputs))
    return found[::-1]


def _merged(comparison: Comparison, node: Step, compared: Collection[str]) -> tuple[str, ...]:
    """The nearest nodes before this one that compute on data, and could not be compared."""
    data = comparison.reference.data_tensors(through_sizes=False)
    unseen = _upstream(
        comparison.reference.steps, node.inputs, lambda x: x in data and x not in compared
    )
    return tuple(step.name for step in unseen[-_MOST_MERGED:])


def _counterparts(nodes: Sequence[Step], model: OpenedModel) -> dict[str, str]:
    """The inner NNEF tensor for each of the reference's whose name or spelling is unmistakable."""
    graph = model.document.graph
    inner = model.types.keys() - {end.name for end in (*graph.inputs, *graph.outputs)}
    written_as = {name: plain(name) for node in nodes for name in node.outputs if name}
    uses = Counter(written_as.values())
    return {
        name: name if name in inner else identifier
        for name, identifier in written_as.items()
        if uses[identifier] == 1 and (name in inner or identifier in inner)
    }


def _groups(
    model: OpenedModel, tensors: Mapping[str, str], sample: Mapping[str, Array]
) -> Iterator[dict[str, str]]:
    """As many tensors at a time as fit in memory."""
    sizes = {
        size: actual
        for type, x in zip(model.inputs.values(), sample.values(), strict=True)
        for dim, actual in zip(type.shape, x.shape, strict=True)
        for size in dims.symbols_of([dim])
    }
    types, group, total = model.types, {}, 0
    for name, identifier in tensors.items():
        if type := types[identifier]:
            size = dims.substitute(type.size, sizes)
            group[name] = identifier
            total += size * type.dtype.itemsize if isinstance(size, int) else _UNKNOWN_SIZE
        if total > _BYTES_AT_ONCE:
            yield group
            group, total = {}, 0
    if group:
        yield group


def _compared(
    comparison: Comparison,
    model: OpenedModel,
    path: Path,
    sample: dict[str, Array],
    group: Mapping[str, str],
) -> dict[str, Verdict]:
    """Whether each tensor agrees. One that the file holds in another shape is left out."""
    with comparison.reference.open(list(group)) as run:
        expected = run(sample)
    with comparison.runtime.open_with_outputs(model, path, list(group.values())) as child:
        results = child.run(sample)
    names = list(group)
    verdicts: dict[str, Verdict] = {}
    wrong: dict[int, tuple[Array, Array]] = {}
    for i, (name, got, want) in enumerate(zip(names, results, expected, strict=False)):
        if got is not None and isinstance(want, np.ndarray) and got.shape == want.shape:
            differs = comparison.row(name, [(got.astype(want.dtype), want)]).verdict == "differs"
            verdicts[name] = "differs" if differs else "ok"
            wrong |= {i: (got, want)} if differs else {}
    if wrong:
        with suppress(ConsumerError), comparison.perturbed(names) as run:
            found = sensitivities(run, sample, wrong)
            verdicts |= {names[i]: "rounding" for i, x in found.items() if x.is_covered}
    return verdicts
