"""Finds the optimizer passes that spoil a conversion, by converting again without them."""

from __future__ import annotations

import tempfile
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nnef_io.check.rounding import Rounded
from nnef_io.check.trial import Trial
from nnef_io.errors import NnefError
from nnef_io.passes import enabled_passes


@dataclass(frozen=True)
class Recipe:
    """How a file was made. `convert(path, skip)` makes it again, with other passes skipped.

    `rounded` is the same conversion with rounded weights, which is checked next.
    """

    convert: Callable[[Path, Sequence[str]], object]
    target: str = "tract"
    optimize: bool = True
    skip: tuple[str, ...] = ()
    rounded: Rounded | None = None


def curing_skip(trial: Trial, recipe: Recipe) -> tuple[str, ...]:
    """The fewest passes without which the check passes, or none if they are not to blame.

    Of two that each cure it the later is named, since an earlier one only prepares its ground.
    """
    if not recipe.optimize:
        return ()

    @cache
    def cures(skip: frozenset[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            path = Path(folder, "model.nnef.tar")
            try:
                recipe.convert(path, [*recipe.skip, *sorted(skip)])
                rows = trial.rows(trial.run(path).results)
                return all(row.verdict != "differs" for row in rows)
            except NnefError:
                return False

    suspects = enabled_passes(recipe.skip)[::-1]
    if not cures(frozenset(suspects)):
        return ()
    guilty: list[str] = []
    while suspects and not (guilty and cures(frozenset(guilty))):
        trials = [frozenset([*guilty, *suspects[: i + 1]]) for i in range(len(suspects) - 1)]
        last = bisect_left(trials, True, key=cures)
        guilty.append(suspects[last])
        suspects = suspects[:last]
    return tuple(guilty)
