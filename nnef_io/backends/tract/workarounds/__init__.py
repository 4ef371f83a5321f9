"""Rules that write around a defect of tract's. Each has a reproducer in the tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nnef_io.backends.tract.releases import Release, ReleaseRule, release_named
from nnef_io.ir.rules import Outcome, Root, Rule, Rules


@dataclass(frozen=True)
class Workaround(ReleaseRule):
    seen_in: str
    """The newest release of tract that is known to need it."""
    fixed_in: str = ""
    """The first that does not, if there is one."""

    def is_for(self, release: Release | None) -> bool:
        return not (release and self.fixed_in) or release < release_named(self.fixed_in)


def workaround(
    rules: Rules,
    name: str,
    *roots: Root,
    seen_in: str,
    fixed_in: str = "",
    needs: tuple[Root, ...] = (),
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a function a workaround, at the end of these rules."""
    return lambda function: rules.listed(
        Workaround(name, roots, function, seen_in, fixed_in, needs=needs)
    )
