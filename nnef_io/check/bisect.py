"""Finds the optimizer passes that spoil a conversion, by converting again without them."""

from __future__ import annotations

import tempfile
import warnings
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from pathlib import Path

from nnef_io.check.comparison import Comparison
from nnef_io.container.writer import write_container
from nnef_io.errors import NnefError
from nnef_io.model.write import Conversion, write
from nnef_io.passes import enabled_passes


def write_variant(conversion: Conversion, path: Path) -> None:
    """Write a variant of the checked conversion, whose warnings the user has seen already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        write_container(path, write(conversion).members)


def faulty_passes(comparison: Comparison, conversion: Conversion) -> tuple[str, ...]:
    """The fewest passes without which the check passes, or none if they are not to blame.

    Of two that each cure it the later is named, since an earlier one only prepares its ground.
    """
    if not conversion.optimize:
        return ()

    @cache
    def cures(skip: frozenset[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.nnef.tar")
            try:
                write_variant(replace(conversion, skip=(*conversion.skip, *sorted(skip))), path)
                rows = comparison.rows(comparison.run(path).results)
                return all(row.verdict != "differs" for row in rows)
            except NnefError:
                return False

    suspects = enabled_passes(conversion.skip)[::-1]
    if not cures(frozenset(suspects)):
        return ()
    guilty: list[str] = []
    while suspects and not (guilty and cures(frozenset(guilty))):
        trials = [frozenset([*guilty, *suspects[: i + 1]]) for i in range(len(suspects) - 1)]
        last = bisect_left(trials, True, key=cures)
        guilty.append(suspects[last])
        suspects = suspects[:last]
    return tuple(guilty)
