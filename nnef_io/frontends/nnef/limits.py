"""Limits the work of expanding a graph.nnef. Real models stay far below these limits."""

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

# A unit of work is the time to handle one array element. STEP is the cost of evaluating an
# expression, and NODE that of adding a node.
STEP = 4
NODE = 80
WORK = 12_000_000
WORK_PER_STATEMENT = 500


class Work:
    """Counts down the work allowed for a model and its submodels. A longer text gets more."""

    def __init__(self, document: tree.Document, records: int = 0) -> None:
        lengths = {fragment.name: len(fragment.body or ()) for fragment in document.fragments}
        body = document.graph.body
        inlined = sum(lengths.get(x.value.name, 0) for x in body if isinstance(x.value, tree.Call))
        statements = len(body) + sum(lengths.values()) + (inlined if inlined <= MAX_INLINED else 0)
        self._left = WORK + WORK_PER_STATEMENT * (statements + records)

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise LimitError(
                "expanding the graph exceeds the limit on work: an array is too large,"
                " or fragments and comprehensions repeat too often"
            )
