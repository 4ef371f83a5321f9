"""The optimizer: named passes that make a graph smaller and faster, and keep its meaning.

A pass is the rewrite rules that share a name, and a *sweep* tries them on every node once.
`storage.py`, `int8.py` and `constant_sizes.py` are not passes: they run when a graph is written.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np

from nnef_io.errors import UsageError
from nnef_io.ir.graph import Graph
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rewrite import Sweep
from nnef_io.passes import (
    activations,
    attention,
    fold,
    layers,
    norms,
    redundancy,
    simplify,
    tied_embeddings,
    transposes,
)

PASSES = {
    "dead-code": "drop the nodes that no output needs",
    "dedupe": "store equal weights once, and a table and its transpose too",
    "fold": "compute the nodes whose operands are constant, unless that enlarges the file",
    "no-op": "drop operations that change nothing, such as x * 1",
    "merge-reshapes": "make one reshape of two",
    "merge-slices": "make one slice of two on the same axis",
    "merge-casts": "make one cast of two, where the first loses nothing",
    "transpose": "move transposes past element-wise and axis operations, and cancel them",
    "layer-norm": "recognise a layer normalization written as elementary operations",
    "rms-norm": "recognise an RMS normalization written as elementary operations",
    "gelu": "recognise a GELU written with erf or with tanh",
    "silu": "recognise x * sigmoid(x)",
    "pad-conv": "fold zero padding into the convolution after it",
    "conv-bn": "fold a batch normalization into the convolution before it",
    "conv-mul": "fold a factor for each channel into the convolution before it",
    "conv-add": "fold an addend for each channel into the convolution before it",
    "matmul-bn": "fold a batch normalization into the matmul before it",
    "matmul-mul": "fold a factor for each column into the matmul before it",
    "matmul-add": "fold an addend for each column into the bias of a matmul",
    "matmul-scales": "scale only the queries, where the keys are scaled too",
    "grouped-heads": "multiply by the keys and values that heads share, without repeating them",
    "cse": "compute equal nodes once",
}

RULES = [
    fold.fold,
    simplify.same_type, simplify.neutral_operand, simplify.own_inverse, simplify.idempotent,
    simplify.settled_choice, simplify.settled_check, simplify.implied_broadcast,
    simplify.merge_reshapes, simplify.merge_slices, simplify.merge_casts,
    transposes.merge_transposes, transposes.transposed_factor, tied_embeddings.tied_table,
    norms.layer_norm, norms.layer_norm_parameter, norms.rms_norm,
    activations.gelu, activations.silu,
    layers.pad_conv, layers.conv_bn, layers.conv_mul, layers.conv_add,
    layers.matmul_bn, layers.matmul_mul, layers.matmul_add,
    attention.matmul_scales, attention.grouped_heads,
]  # fmt: skip
"""The rules that need no state, in the order in which they are tried on a node."""

_MAX_SWEEPS = 6
_LOGGER = logging.getLogger(__name__)


def optimize(graph: Graph, skip: Iterable[str] = ()) -> Graph:
    """Return an equivalent graph, after every pass but those in `skip`. `graph` is not changed."""
    names = enabled_passes(skip)
    report, before = RewriteReport(), len(graph.nodes)
    if "dead-code" in names:
        graph = redundancy.without_dead_code(graph, report)
    duplicates = redundancy.duplicate_weights(graph, report) if "dedupe" in names else {}
    sink = None
    for _ in range(_MAX_SWEEPS):
        rules = [sink, *RULES, redundancy.common_subexpressions()]
        sweep = Sweep(graph, [rule for rule in rules if rule and rule.name in names], report)
        with np.errstate(all="ignore"):
            graph = sweep.run(duplicates)
        retry = sweep.changed and sweep.declined  # a value may have fewer users now
        duplicates = {}
        sink = transposes.sinking(graph, report) if "transpose" in names else None
        if not sink and not retry:
            break
    report.log(_LOGGER, names)
    _LOGGER.info("optimized %d nodes to %d", before, len(graph.nodes))
    return graph


def enabled_passes(skip: Iterable[str] = ()) -> list[str]:
    """Return the names of the passes that are not skipped. An unknown name is a `UsageError`."""
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        if name not in PASSES:
            raise UsageError(f"there is no pass {name!r}; the passes are {', '.join(PASSES)}")
    return [name for name in PASSES if name not in skipped]
