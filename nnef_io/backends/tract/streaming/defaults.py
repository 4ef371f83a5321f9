"""What pulsing adds to the stages of the tract target where no size is said to be streamed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnef_io.backends.tract.data_sizes import check_bounds
from nnef_io.backends.tract.streaming import attention, guards
from nnef_io.ir.graph import Graph
from nnef_io.ir.rules import Rule

Step = Sequence[Rule] | Callable[[Graph], Graph]


class Stages(NamedTuple):
    """What goes before the target's stages, before its rules for kernels, and after its guards."""

    first: list[Step]
    kernels: list[Rule]
    last: Step


WITHOUT_STREAM = Stages([[attention.over_chunks]], [guards.begin_at_a_number], check_bounds)
