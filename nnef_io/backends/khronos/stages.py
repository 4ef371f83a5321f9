"""The order in which a graph is rewritten for Khronos, with the reason for each stage's place."""

from __future__ import annotations

from functools import partial

from nnef_io.backends.khronos import (
    annotation,
    constants,
    dtypes,
    elementwise,
    fragments,
    growth,
    guards,
    indexing,
    integers,
    layout,
    limits,
    linear_algebra,
    outputs,
    reductions,
    upsampling,
)
from nnef_io.backends.nnef.fragments import inline
from nnef_io.backends.packed import explicit_blocks, gather_first
from nnef_io.backends.qlinear import in_floats, in_integers
from nnef_io.backends.target import Stage
from nnef_io.ir.report import RewriteReport

# The first rule that gives a result wins. Refusals come first, then constants, which are folded in
# the model's own dtypes. The rules after those of `dtypes` see only the standard's dtypes.
_EXPANSIONS = [
    outputs.check_output, *limits.RULES, constants.empty_result, growth.count_tables,
    upsampling.upsample, *fragments.RULES, *constants.RULES, *dtypes.RULES, *elementwise.RULES,
    *layout.RULES, *indexing.RULES, *reductions.RULES, *linear_algebra.RULES,
]  # fmt: skip


def stages(report: RewriteReport, *, annotates: bool, flat: bool) -> list[Stage]:
    """Return the stages for a file with these options."""
    annotate = [partial(annotation.annotated, report)] if annotates else []
    flatten = [inline] if flat else []
    return [
        Stage(
            "qlinear",
            "Expand quantized matmuls and convolutions, so that the next stage sees their parts.",
            [in_floats if annotates else in_integers],
        ),
        Stage(
            "quantization",
            "Choose how quantized tensors are written, while their operations are still whole and"
            " before loops are unrolled.",
            [gather_first, integers.float_accumulator, *(annotation.RULES if annotates else [])],
            [explicit_blocks, *annotate],
        ),
        Stage(
            "nan",
            "Keep NaN in the model's own minima and maxima, before expansions add others.",
            [] if annotates else [reductions.keep_nan],
        ),
        Stage(
            "unroll",
            "Unroll loops. A sweep rewrites a body before its loop, so this cannot share a sweep"
            " with the rules that change dtypes.",
            fragments.LOOPS,
        ),
        Stage(
            "expand",
            "Build every operation from the standard's operations and dtypes, or refuse it. What"
            " cannot be proved correct gets a guard.",
            _EXPANSIONS,
            [partial(outputs.with_output_nodes, report)],
        ),
        Stage(
            "finish",
            "Make the outputs depend on all the guards, inline fragments and place literals."
            " Nothing is folded after this, so a flat file computes the same bits as any other.",
            [*flatten, guards.drop_guard, elementwise.literal_beside_broadcast],
            [
                outputs.with_physical_outputs,
                partial(guards.with_marked_outputs, report),
                partial(growth.check_inlined, report),
            ],
        ),
    ]
