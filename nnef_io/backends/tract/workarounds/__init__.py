"""Rules that write around a defect of tract's. Each has a reproducer in the tests."""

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
