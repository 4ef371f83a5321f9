"""Rules that avoid defects of tract: wrong results, aborts, and files that load slowly or never.

A *workaround* is a rule that records which releases need it. Its docstring says what it does and
names the defect, and `graph.nnef` prints the first paragraph. Each has a reproducer in the tests.
Most defects lie in tract's optimizer, so many rules hide a value from it. A *barrier* is an
identity that the optimizer cannot see through. A gather or a scan often serves the same purpose.

- `arithmetic.py`, `division.py` and `functions.py` correct kernels that give other numbers.
- `barriers.py`, `constants.py`, `merging.py` and `strides.py` stop faulty optimizations.
- `dimensions.py` keeps tract's symbolic shapes equal to ours, and `loading.py` keeps loading fast.
- `scans.py` makes loops load and run correctly.
- `pulsed_scans.py` and `pulsing.py` keep a file correct when it is pulsed (see `streaming/`).
- `old_releases.py` avoids defects that tract has since fixed. Its rules apply to every file, and
  those of `old_sizes.py` only to files for 0.22 and older.
"""

from __future__ import annotations

from dataclasses import dataclass

from nnef_io.backends.target import Stage
from nnef_io.backends.tract.stages import RuleDecorator, StagedRule
from nnef_io.ir.rules import Root


@dataclass(frozen=True)
class Workaround(StagedRule):
    seen_in: str
    """The newest release of tract that is known to need it."""
    fixed_in: str = ""
    """The first release that does not need it, if there is one. Every file still gets the rule,
    because an older release could load that file and give a wrong result."""


def workaround(
    stage: Stage,
    name: str,
    *roots: Root,
    seen_in: str,
    fixed_in: str = "",
    needs: tuple[Root, ...] = (),
) -> RuleDecorator:
    """Make a function a workaround in this stage. Its docstring describes the defect."""
    return lambda function: Workaround(name, roots, function, stage, seen_in, fixed_in, needs=needs)
