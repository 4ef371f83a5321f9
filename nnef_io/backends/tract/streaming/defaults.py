"""What pulsing adds to the stages of the tract target where no size is said to be streamed."""

from __future__ import annotations

from typing import NamedTuple

from nnef_io.backends.target import Stage
from nnef_io.backends.tract.data_sizes import check_bounds
from nnef_io.backends.tract.streaming import attention, guards
from nnef_io.ir.rules import Rule


class Stages(NamedTuple):
    """What goes before the target's stages, before its rules for kernels, and after its guards."""

    first: list[Stage]
    kernels: list[Rule]
    last: Stage


WITHOUT_STREAM = Stages([[attention.over_chunks]], [guards.begin_at_a_number], check_bounds)
