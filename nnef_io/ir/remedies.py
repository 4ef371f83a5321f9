"""Builds the options that refusals advise, from the model's own symbols and tensors."""

from __future__ import annotations

from collections.abc import Iterable

from nnef_io.advice import SIZE, Message, Option
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.types import TensorType, type_name


def fixed_sizes(sizes: Iterable[Dim], lead: str = "", but: str = "") -> str:
    """Return the option that fixes these sizes, after the leading words.

    The symbol named `but` stays. The result is empty if a size depends on data or all are fixed.
    """
    found = {x for symbol in dims.symbols_of(sizes) for x in (symbol, *symbol.sources)}
    if any(symbol.measured and symbol.definition is None for symbol in found):
        return ""
    names = sorted({symbol.name for symbol in found if not symbol.measured} - {but})
    return Message(lead, Option("symbols", dict.fromkeys(names, SIZE))) if names else ""


def spec_of(type: TensorType) -> str:
    """Return the input spec of a type, such as `1,T,i64`.

    A dimension is `_`, which leaves it as it is, if a spec cannot hold the name of its symbol.
    """
    words = [
        str(size) if all(x.name.isidentifier() for x in dims.symbols_of([size])) else "_"
        for size in type.shape
    ]
    return ",".join([*words, type_name(type.dtype)])
