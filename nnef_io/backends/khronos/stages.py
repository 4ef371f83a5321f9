"""The order in which a graph is rewritten for Khronos, with the reason for each stage's place."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from nnef_io.backends.khronos import (
    annotation,
    constants,
    dtypes,
    elementwise,
    fragments,
    growth,
    indexing,
    layout,
    limits,
    linear_algebra,
    reductions,
)
from nnef_io.backends.nnef.fragments import inline
from nnef_io.backends.packed import explicit_blocks, gather_first
from nnef_io.backends.qlinear import in_floats, in_integers
from nnef_io.backends.target import Stage
from nnef_io.ir.report import Report

if TYPE_CHECKING:
    from nnef_io.backends.khronos.target import Khronos

# The first rule that gives a result wins. Refusals come first, then constants, which are folded in
# the model's own dtypes. The rules after those of `dtypes` see only the standard's dtypes.
_EXPANSIONS = [
    *limits.RULES, constants.empty_result, growth.count_tables, *fragments.RULES, *constants.RULES,
    *dtypes.RULES, *elementwise.RULES, *layout.RULES, *indexing.RULES, *reductions.RULES,
    *linear_algebra.RULES,
]  # fmt: skip


def stages(target: Khronos, report: Report) -> list[Stage]:
    """Return the stages for a file with the target's options."""
    return [
        Stage(
            "qlinear",
            "Expand quantized matmuls and convolutions, so that the next stage sees their parts.",
            [in_floats if target.annotates else in_integers],
        ),
        Stage(
            "quantization",
            "Choose how quantized tensors are written, while their operations are still whole and"
            " before loops are unrolled.",
            [gather_first, *(annotation.RULES if target.annotates else [])],
            [
                explicit_blocks,
                *([partial(annotation.annotated, report)] if target.annotates else []),
            ],
        ),
        Stage(
            "unroll",
            "Unroll loops. A sweep rewrites a body before its loop, so this cannot share a sweep"
            " with the rules that change dtypes.",
            fragments.LOOPS,
        ),
        Stage(
            "expand",
            "Build every operation from the standard's operations and dtypes, or refuse it.",
            _EXPANSIONS,
        ),
        Stage(
            "finish",
            "Convert the outputs, inline fragments and place literals. Nothing is folded after"
            " this, so a flat file computes the same bits as one with fragments.",
            [*([inline] if target.flat else []), elementwise.literal_beside_broadcast],
            [partial(dtypes.with_standard_outputs, report), partial(growth.check_inlined, report)],
        ),
    ]
