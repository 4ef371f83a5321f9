"""Finds the sum of data-dependent integers whose unknown terms cancel, as in `n + (T - n)`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.symbolic_values import Place, Unknown, elements_of, is_small
from nnef_io.ir.types import I32, I64
from nnef_io.ops.elementwise import ADD, SUB, Cast, Unary

_MOST_TERMS = 64


def known_sum(x: Value, positions: Sequence[int]) -> Dim | None:
    """Return the sum of these elements of a small tensor, or None if it depends on data."""
    total: Dim = 0
    unknown: Counter[Place] = Counter()
    pending = [(Place(x, position), 1) for position in positions]
    for _ in range(_MOST_TERMS):
        if not pending:
            return None if any(unknown.values()) else total
        place, sign = pending.pop()
        element = elements_of(place.value).flat[place.position]
        if isinstance(element, Dim):
            total += element * sign
        elif isinstance(element, Unknown) and element.place != place:
            pending.append((element.place, sign))
        elif terms := _terms(place):
            pending += [(term, sign * own_sign) for term, own_sign in terms]
        else:
            unknown[place] += sign
    return None


def _terms(place: Place) -> list[tuple[Place, int]]:
    """Return the elements that one operation added or subtracted to make this one, with signs."""
    node = place.value.producer
    if node is None or any(x.dtype not in (I32, I64) for x in (place.value, *node.inputs)):
        return []
    signs = {ADD: (1, 1), SUB: (1, -1), Unary("neg"): (-1,), Cast(place.value.dtype): (1,)}
    is_aligned = all(x.shape == place.value.shape or x.type.size == 1 for x in node.inputs)
    if node.op not in signs or not is_aligned or not is_small(place.value.type):
        return []
    places = (Place(x, 0 if x.type.size == 1 else place.position) for x in node.inputs)
    return list(zip(places, signs[node.op], strict=True))
