"""Decides whether tract and the Khronos tools accept a stored model as it is.

A small model is loaded in the consumer itself, if that is installed. Otherwise the verdict comes
from inspecting the model's text, which also explains a refusal better than the consumer does.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import zip_longest
from typing import NamedTuple

from nnef_io.advice import SIZE, Message, Option, with_flags
from nnef_io.api.model import Model
from nnef_io.errors import NnefError
from nnef_io.frontends.nnef.dialects import KHRONOS, MISSING_IN_TRACT, TRACT
from nnef_io.frontends.nnef.operations import OPERATIONS
from nnef_io.frontends.nnef.reading import read
from nnef_io.frontends.nnef.source import Source
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph
from nnef_io.model.repack import packing_problem
from nnef_io.syntax import tree, walk

MOST_BYTES = 64 << 20
MOST_STATEMENTS = 10_000

_MODULES = {TRACT: "tract", KHRONOS: "nnef"}


class Verdict(NamedTuple):
    refusal: str | None
    caveat: str | None = None  # why the model was not tried in the consumer itself


def verdict(model: Model, consumer: str, from_text: bool) -> Verdict:
    """Tell whether `consumer` accepts a model. With `from_text`, the consumer is never run."""
    source = model.source
    if source.missing:
        return Verdict(f"the tensor {source.missing[0]!r} has no file")
    reason = _tract_refusal(model) if consumer == TRACT else _khronos_refusal(model)
    if consumer == KHRONOS and (model.dialect == TRACT or source.container.incompatibility):
        # Khronos's parser reads only standard NNEF, and we try it on an unpacked folder, which
        # would hide a problem with the archive.
        return Verdict(reason)
    if untried := "as asked" if from_text else _reason_not_to_load(source, _MODULES[consumer]):
        return Verdict(reason, f"from the text alone: {untried}")
    from nnef_io.check import probe

    try:
        fault = (probe.probe_tract if consumer == TRACT else probe.probe_khronos)(model)
    except probe.InconclusiveError as error:
        return Verdict(reason, f"from the text alone: {error}")
    if fault is None:
        return Verdict(None)
    return Verdict(reason or _with_advice(fault, model, consumer))


def _reason_not_to_load(source: Source, module: str) -> str | None:
    if not find_spec(module):
        return f"the package {module} is not installed"
    size = sum(blob.size for blob in source.container.members.values())
    if size > MOST_BYTES or len(source.document.graph.body) > MOST_STATEMENTS:
        return "the model is too large to try quickly"
    return None


def _with_advice(reason: str, model: Model, consumer: str) -> str:
    """Append to a refusal the `nnef-io pack` command that rewrites the model for the consumer."""
    if model.obstacle:
        return reason
    options = [Option("target", consumer)]
    sizes = (size for type in model.inputs.values() if type for size in type.shape)
    if consumer == KHRONOS and (names := sorted(x.name for x in dims.symbols_of(sizes))):
        options.append(Option("symbols", dict.fromkeys(names, SIZE)))
    command = shlex.join(["nnef-io", "pack", model.name, "OUT"])
    return f"{reason}; try: {command} {with_flags(Message(*options))}"


def _tract_refusal(model: Model) -> str | None:
    document = model.document
    declared = {f.name for f in document.fragments if f.body is None} - OPERATIONS.keys()
    called = [x.name for x in walk.reached(document) if isinstance(x, tree.Call)]
    if custom := next((name for name in called if name in declared), None):
        return f"`{custom}` is declared without a body"
    missing = MISSING_IN_TRACT - ({"nearest_upsample"} if model.source.registries else set())
    reason = next((f"tract has no `{name}`" for name in called if name in missing), None)
    if reason := reason or _dialect_difference(model):
        return _with_advice(reason, model, TRACT)
    return _packing_refusal(model.source)


def _dialect_difference(model: Model) -> str | None:
    """Describe how tract would misread a model in standard NNEF, or return None if it would not."""
    if model.dialect == TRACT or model.obstacle:
        return None
    if model.source.quant:
        return "tract changes the dtype of the tensors in graph.quant"
    try:
        theirs = read(model.source, TRACT).graph
    except NnefError as error:
        return f"it is invalid in tract's dialect: {str(error).removeprefix(f'{model.name}: ')}"
    if theirs.input_names != model.graph.input_names:
        return "tract takes the inputs in the order of their `external` statements"
    for one, other in zip_longest(_steps(model.graph), _steps(theirs), fillvalue=("", None)):
        if one[1] != other[1]:
            return f"tract reads `{one[0] or other[0]}` in another way"
    return None


def _steps(graph: Graph) -> Iterator[tuple[str, object]]:
    """Yield a name and a comparable description for each node and each output of a graph."""
    for node in graph.nodes:
        operands = [(x.type, repr(x.scalar)) for x in node.inputs]
        yield node.origin.name if node.origin else graph.name, (node.op, operands)
    yield from zip(graph.output_names, (y.type for y in graph.outputs), strict=True)


def _khronos_refusal(model: Model) -> str | None:
    source = model.source
    if model.dialect != TRACT:
        return _packing_refusal(source)
    reason = "it is in tract's dialect"
    if source.registries:
        reason = f"it needs {' and '.join(sorted(source.registries))}"
    if any(extension.name == "tract_symbol" for extension in source.document.extensions):
        reason += " and has symbolic sizes"
    return _with_advice(reason, model, KHRONOS)


def _packing_refusal(source: Source) -> str | None:
    reason = packing_problem(source)
    return reason and f"{reason}; try: nnef-io pack"
