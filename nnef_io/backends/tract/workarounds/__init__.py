"""Rules that write around a defect of tract's. Each has a reproducer in the tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nnef_io.ir.rules import Outcome, Root, Rule, Rules


@dataclass(frozen=True)
class Workaround(Rule):
    seen_in: str
    """The newest release of tract that is known to need it."""


def workaround(
    rules: Rules, name: str, *roots: Root, seen_in: str, needs: tuple[Root, ...] = ()
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a function a workaround, at the end of these rules."""
    return lambda function: rules.listed(Workaround(name, roots, function, seen_in, needs=needs))
