"""How much work the expansion of a document may ask for. Real models stay far below."""

from __future__ import annotations

from nnef_io.errors import LimitError
from nnef_io.ir.builder import MOST_AXES
from nnef_io.ops.control import DEEPEST_SCANS
from nnef_io.syntax import tree
from nnef_io.syntax.limits import MAX_INLINED

CALL_DEPTH = 10_000
SCAN_DEPTH = DEEPEST_SCANS
RANK = MOST_AXES
INTEGER = 2**64

# Work is counted in array items. The other things cost about as much time as so many items.
STEP = 4
NODE = 80
WORK = 12_000_000
WORK_PER_STATEMENT = 500


class Work:
    """What one model, with its submodels, may still spend."""

    def __init__(self, document: tree.Document, records: int = 0) -> None:
        lengths = {fragment.name: len(fragment.body or ()) for fragment in document.fragments}
        body = document.graph.body
        inlined = sum(lengths.get(getattr(x.value, "name", ""), 0) for x in body)
        statements = len(body) + sum(lengths.values()) + (inlined if inlined <= MAX_INLINED else 0)
        self._left = WORK + WORK_PER_STATEMENT * (statements + records)

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise LimitError(
                "expanding the graph exceeds the limit on work: an array is too large,"
                " or fragments and comprehensions repeat too often"
            )
