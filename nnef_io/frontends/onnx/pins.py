"""Finds the options that would make a tensor a constant."""

from __future__ import annotations

from nnef_io.advice import SIZE, Message, Option
from nnef_io.ir.graph import Value, ancestry
from nnef_io.ir.op import Trait
from nnef_io.ir.remedies import spec_of
from nnef_io.ir.symbolic_values import is_small


def pins(x: Value, lead: str = "") -> str:
    """Return advice, starting with `lead`, on the options that make `x` constant, or else ""."""
    nodes, sources = ancestry(x)
    symbols = {found for node in nodes for found in node.symbols() if found.definition is None}
    given = getattr(x.builder, "given", ())
    has_data_dependent_size = any(found.measured for found in symbols)
    is_random = any(Trait.RANDOM in node.op.traits for node in nodes)
    reads_only_small_inputs = all(source in given and is_small(source.type) for source in sources)
    if x.is_constant or has_data_dependent_size or is_random or not reads_only_small_inputs:
        return ""
    options = []
    if symbols:
        names = sorted(found.name for found in symbols)
        options.append(Option("symbols", dict.fromkeys(names, SIZE)))
    if sources:
        options.append(Option("inputs", [_spec(source) for source in sources]))
    return Message(f"{lead} " if lead else "", *options) if options else ""


def _spec(x: Value) -> str:
    value = "VALUES" if x.type.size != 1 else "VALUE"
    return f"{x.name}:{spec_of(x.type)}={value}"
