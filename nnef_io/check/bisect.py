"""Finds the optimizer passes that break a conversion, by converting again without them."""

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
    """Write a conversion without its warnings, which the user has seen already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        write_container(path, write(conversion).members)


def faulty_passes(comparison: Comparison, conversion: Conversion) -> tuple[str, ...]:
    """Return the fewest passes that must be skipped for the check to pass, if skipping helps.

    If skipping either of two passes helps, the later is named: the earlier one only enables it.
    """
    if not conversion.optimize:
        return ()

    @cache
    def is_fixed_by(skip: frozenset[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.nnef.tar")
            try:
                write_variant(replace(conversion, skip=(*conversion.skip, *sorted(skip))), path)
                execution = comparison.run(path)
                if execution.raised:
                    return False
                rows = comparison.findings(execution.results).rows
                return all(row.verdict != "differs" for row in rows)
            except NnefError:
                return False

    suspects = enabled_passes(conversion.skip)[::-1]
    if not is_fixed_by(frozenset(suspects)):
        return ()
    guilty: list[str] = []
    while suspects and not (guilty and is_fixed_by(frozenset(guilty))):
        candidates = [frozenset([*guilty, *suspects[: i + 1]]) for i in range(len(suspects) - 1)]
        last = bisect_left(candidates, True, key=is_fixed_by)
        guilty.append(suspects[last])
        suspects = suspects[:last]
    return tuple(guilty)
