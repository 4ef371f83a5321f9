"""The flags that make a tensor a constant."""

from __future__ import annotations

from nnef_io.advice import flags
from nnef_io.ir.graph import Value, ancestry
from nnef_io.ir.op import Trait
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import type_name


def pins(x: Value, lead: str = "") -> str:
    """The flags after the leading words, or nothing if `x` depends on more than they can give."""
    nodes, sources = ancestry(x)
    symbols = {found for node in nodes for found in node.symbols() if found.definition is None}
    given = getattr(x.builder, "given", ())
    if (
        x.is_constant
        or any(found.measured for found in symbols)
        or any(Trait.RANDOM in node.op.traits for node in nodes)
        or not all(source in given and is_small(source.type) for source in sources)
    ):
        return ""
    sizes = flags("--set", sorted(f"{found.name}=SIZE" for found in symbols))
    return " ".join(filter(None, [lead, sizes, flags("-i", map(_spec, sources))]))


def _spec(x: Value) -> str:
    value = "VALUES" if x.type.size != 1 else "VALUE"
    return f"{x.name}:{','.join([*map(str, x.shape), type_name(x.dtype)])}={value}"
