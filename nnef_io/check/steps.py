"""Describes ONNX nodes and NNEF statements alike, as *steps*, and follows data through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

# Both tables hold ONNX's operators and NNEF's operations, in lower case.
_EXACT = """
    abs add and arrayfeatureextractor cast castlike clamp clip concat constant constantofshape copy
    div expand external featurevectorizer flatten gather gatherelements gathernd identity imputer
    isnan max min mul neg not or pad range reducemax reducemin relu reshape scaler select slice
    split squeeze sub tile transpose unsqueeze variable where xor tract_core_broadcast
    tract_core_cast tract_core_gather tract_core_gather_elements tract_core_is_nan
"""
_DISCONTINUOUS = """
    binarizer ceil equal floor greater greaterorequal less lessorequal onehotencoder round sign
    thresholdedrelu treeensemble treeensembleclassifier treeensembleregressor eq ge gt le lt ne
"""


class Step(NamedTuple):
    """An ONNX node or an NNEF statement. `truncates` marks a cast to an integer or a bool."""

    name: str
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    truncates: bool = False

    @property
    def reads_only_shape(self) -> bool:
        return self.operator in ("Shape", "Size", "tract_core_shape_of")


def computed_from(steps: Iterable[Step], inputs: Collection[str], through_shapes: bool) -> set[str]:
    """Return the inputs and the tensors that depend on their values, or also on their shapes."""
    reached = set(inputs)
    for step in steps:
        if (through_shapes or not step.reads_only_shape) and not reached.isdisjoint(step.inputs):
            reached.update(filter(None, step.outputs))
    return reached


def exact_decisions(steps: Iterable[Step], inputs: Collection[str]) -> dict[str, list[str]]:
    """Map inputs to the decisions that every correct runtime computes from them identically.

    A decision is the result of a discontinuous operator, such as a comparison or a tree. IEEE 754
    fixes every bit of a sum, product or quotient of two numbers. So if only such steps lie between
    an input and a decision, runtimes agree even exactly on a threshold.
    """
    exact, discontinuous = set(_EXACT.split()), set(_DISCONTINUOUS.split())
    sources = {name: {name} for name in inputs}
    rounded: set[str] = set()
    decisions: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        if step.reads_only_shape:
            continue
        operator, outputs = step.operator.lower(), [name for name in step.outputs if name]
        decides = step.truncates or operator in discontinuous
        if not (decides or operator in exact) or not rounded.isdisjoint(step.inputs):
            rounded.update(outputs)
            continue
        reached = {source for name in step.inputs for source in sources.get(name, ())}
        if decides:
            for source in reached:
                decisions[source] += outputs
        elif reached:
            sources.update(dict.fromkeys(outputs, reached))
    return {name: decisions[name] for name in inputs if name in decisions}
