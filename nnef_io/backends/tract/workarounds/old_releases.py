"""Avoids the defects of older tract releases in every file, since any release could load it."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.backends.shared import with_separate_padding
from nnef_io.backends.tract.operations import native
from nnef_io.backends.tract.releases import ALGEBRA, may_write
from nnef_io.backends.tract.stages import ANALYZE, EXPAND, FINISH
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir import dims
from nnef_io.ir.dims import Choice, Dim
from nnef_io.ir.graph import Graph, Nested, Node, Value, with_bodies
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F64


@workaround(EXPAND, "double-abs", ops.Unary("abs"), seen_in="0.23.3", fixed_in="0.23.5")
def abs_by_select(site: Site[Op], x: Value) -> Outcome:
    """Compute an f64 `abs` with a select, because older releases of tract have no `abs` in f64."""
    return ops.where(x > 0, x, 0 - x) if x.dtype == F64 else None


@workaround(EXPAND, "integer-sign", ops.Unary("sign"), seen_in="0.23.3", fixed_in="0.23.5")
def sign_by_clamp(site: Site[Op], x: Value) -> Outcome:
    """Compute an integer's sign with a clamp, as older releases of tract have no integer `sign`."""
    if x.dtype.kind == "f":
        return None
    return ops.clamp(x, -1, 1) if x.dtype.kind == "i" else ops.minimum(x, 1)


@workaround(EXPAND, "stretching-divisor", ops.Binary("div"), seen_in="0.23.8", fixed_in="0.23.9")
def divide_first(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Divide by a scalar, then broadcast. Older releases of tract turn an integer division by a
    tensor filled with one power of two into a shift, and forget that tensor's shape.
    """
    if x.dtype.kind == "f" or y.data is None or x.shape == site.result.shape:
        return None
    divisors = np.unique(y.data.read())
    return ops.broadcast_to(x / divisors.item(), site.result.shape) if divisors.size == 1 else None


@workaround(EXPAND, "counted-padding", ops.Pool, seen_in="0.23.5", fixed_in="0.23.6")
def pad_first(site: Site[ops.Pool], x: Value) -> Outcome:
    """Pad before an average pool, as older releases of tract never count padding in the mean."""
    op = site.op
    if op.name != "padded_mean" or op.window == op.window.unpadded():
        return None
    return with_separate_padding(op, x)


@workaround(
    EXPAND,
    "reducing-scatter",
    ops.ScatterElements,
    ops.ScatterND,
    seen_in="0.22.4",
    fixed_in="0.23.0",
)
def stop_older_releases(
    site: Site[ops.ScatterElements | ops.ScatterND], *operands: Value
) -> Outcome:
    """Add a `copy`, so that a tract that ignores a scatter's reduction cannot load the file."""
    if site.op.reduction == "none" or not may_write("copy", site.target.release):
        return None
    results = site.copied(operands)
    return native("copy", results, results)


@workaround(
    ANALYZE, "reshaped-steps", ops.Reshape, seen_in="0.23.8", fixed_in="0.23.9", needs=(ops.Scan,)
)
def pin_steps(site: Site[ops.Reshape], x: Value) -> Outcome:
    """Put an identity gather between a scan and a reshape that merges its axis of steps. Older
    releases of tract would move that reshape into the scan.
    """
    steps = site.analysis(_step_counts).get(site.original.inputs[0], 1)
    if isinstance(steps, int) or steps not in x.shape or steps in site.op.shape:
        return None
    if all(dims.exact_quotient(size, steps) is None for size in site.op.shape):
        return None
    axes = (axis for axis, n in enumerate(x.shape) if n not in (1, steps))
    axis = min(axes, key=lambda axis: not isinstance(x.shape[axis], int), default=0)
    return site.rebuilt([ops.gather(x, ops.iota(site.b, x.shape[axis]), axis)])


@workaround(EXPAND, "constant-choice", ops.Select, seen_in="0.23.0", fixed_in="0.23.8")
def choose_first(site: Site[ops.Select], condition: Value, x: Value, y: Value) -> Outcome:
    """Replace a select whose constant condition always picks one operand with a broadcast of it.
    Older releases of tract forget the other operand's shape.
    """
    if condition.data is None or not condition.data.size:
        return None
    mask = condition.data.read()
    chosen = x if mask.flat[0] else y
    if chosen.shape == site.result.shape or mask.any() != mask.all():
        return None
    return ops.broadcast_to(chosen, site.result.shape)


@workaround(FINISH, "clamped-slice", ops.Slice, seen_in="0.22.4", fixed_in="0.23.0")
def stop_before_clamped_slices(site: Site[ops.Slice], x: Value) -> Outcome:
    """Add a `copy`, so that tract before 0.23 rejects the file and does not hang on its slices."""
    if not may_write(ALGEBRA, site.target.release):
        return None
    if site.original is not site.analysis(_first_slice_if_clamped):
        return None
    return site.copied(native("copy", [x], [x]))


def _first_slice_if_clamped(graph: Graph) -> Node | None:
    """Return the first slice with symbolic bounds, if an older tract would nest clamps in them.

    Such a tract clamps every bound, so that takes three slices, or a bound that has a clamp.
    """
    slices = [node for node in graph.nodes if isinstance(node.op, ops.Slice) and node.op.symbols()]
    bounds = (bound for node in slices for bound in node.op.expressions())
    return slices[0] if len(slices) > 2 or any(map(_has_clamp, bounds)) else None


def _has_clamp(size: Dim) -> bool:
    atoms = (atom for monomial in dims.terms(size) for atom in monomial)
    return any(isinstance(x, Choice) or any(map(_has_clamp, dims.parts(x))) for x in atoms)


def _step_counts(graph: Graph) -> dict[Value, Dim]:
    """Map each scan result, and what is computed from it elementwise, to the number of steps."""
    found: dict[Value, Dim] = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Nested):
            inner = (n.op for body in with_bodies(op.body) for n in body.nodes)
            if any(isinstance(x, ops.Scan) for x in (op, *inner)):
                found.update((y, y.shape[0]) for y in node.outputs if y.rank)
        elif op.traits & (Trait.ELEMENTWISE | Trait.MOVES_ELEMENTS):
            found.update((node.outputs[0], found[x]) for x in node.inputs if x in found)
    return found
