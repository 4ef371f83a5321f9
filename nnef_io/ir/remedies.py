"""Builds the options that refusals advise, from the model's own symbols and tensors."""

from __future__ import annotations

from collections.abc import Iterable

from nnef_io.advice import SIZE, Message, Option
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.types import TensorType, type_name


def fixed_sizes(sizes: Iterable[Dim], lead: str = "", but: str = "") -> str:
    """Return the advice to give the symbols in these sizes fixed values, after the text `lead`.

    It omits the symbol named `but`, and is empty if no symbol is left or one depends on data.
    """
    found = {x for symbol in dims.symbols_of(sizes) for x in (symbol, *symbol.sources)}
    if any(symbol.measured and symbol.definition is None for symbol in found):
        return ""
    names = sorted({symbol.name for symbol in found if not symbol.measured} - {but})
    return Message(lead, Option("symbols", dict.fromkeys(names, SIZE))) if names else ""


def spec_of(type: TensorType) -> str:
    """Return a type as the `inputs` option takes it, such as `1,T,i64`.

    A dimension whose symbols are not identifiers is written `_`, which means "unchanged".
    """
    words = [
        str(size) if all(x.name.isidentifier() for x in dims.symbols_of([size])) else "_"
        for size in type.shape
    ]
    return ",".join([*words, type_name(type.dtype)])
