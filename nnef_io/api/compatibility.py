"""Whether each consumer takes a loaded model as it is, judged from its files alone."""

from __future__ import annotations

from nnef_io.api.repack import repair
from nnef_io.frontends.nnef.dialects import TRACT
from nnef_io.frontends.nnef.operations import OPERATIONS
from nnef_io.frontends.nnef.source import Source
from nnef_io.syntax import tree, walk
from nnef_io.syntax.tract_compatibility import MISSING, tract_obstacle


def tract_refusal(source: Source, dialect: str) -> str | None:
    """Why tract would refuse or miscompute the model, with the command that helps."""
    document = source.document
    if dialect == TRACT:
        called = (x.name for x in walk.reached(document) if isinstance(x, tree.Call))
        reason = next((f"tract has no `{name}`" for name in called if name in MISSING), None)
    else:
        reason = tract_obstacle(document, list(source.quant.values()))
    if reason:
        return f"{reason}; try: nnef-io pack --target tract"
    declared = (f.name for f in document.fragments if f.body is None)
    if custom := next((name for name in declared if name not in OPERATIONS), None):
        return f"`{custom}` is declared without a body"
    return _packing_refusal(source)


def strict_refusal(source: Source, dialect: str) -> str | None:
    """Why a consumer of the Khronos standard would refuse it, with the command that helps."""
    if dialect != TRACT:
        return _packing_refusal(source)
    reason = "it is in tract's dialect"
    if source.registries:
        reason = f"it needs {' and '.join(sorted(source.registries))}"
    if any(extension.name == "tract_symbol" for extension in source.document.extensions):
        return f"{reason} and has symbolic sizes; try: nnef-io pack --target khronos --set ..."
    return f"{reason}; try: nnef-io pack --target khronos"


def _packing_refusal(source: Source) -> str | None:
    if source.missing:
        return f"the tensor {source.missing[0]!r} has no file"
    reason = repair(source)
    return reason and f"{reason}; try: nnef-io pack"
