"""Builds the elementwise functions that the standard lacks, and turns checks into guards."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.khronos import formulas
from nnef_io.backends.khronos.guards import RuntimeGuard
from nnef_io.backends.khronos.operations import literal_of
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site, rewrite
from nnef_io.ir.types import BOOL

RULES = Rules()


@RULES.add("functions", *map(ops.Unary, ("recip", "is_nan", "erf", "round_even")))
def function(site: Site[ops.Unary], x: Value) -> Outcome:
    """Build a function that the standard or tract lacks from simpler operations."""
    if site.op.name == "recip":  # tract has no `rcp`
        return 1 / x
    if site.op.name == "is_nan":
        return ops.differ(x, x)
    return formulas.call(formulas.erf if site.op.name == "erf" else formulas.round_even, x)


@RULES.add("functions", *map(ops.Binary, ("eq", "ne", "xor")))
def compare_bools(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Compare bools with `select`, since the standard compares only floats."""
    if x.dtype != BOOL:
        return None
    return ops.where(x, y, ~y) if site.op == ops.Binary("eq") else ops.where(x, ~y, y)


@RULES.add("keep-nan", ops.Binary("min"), ops.Binary("max"))
def keep_nan(site: Site[ops.Binary], x: Value, y: Value) -> Outcome:
    """Keep a NaN in the second operand of `min` or `max`, which Khronos's executor would drop."""
    if y.is_constant or x is y or site.target.annotates:
        return None
    if x.is_constant:
        return site.rebuilt([y, x])
    return ops.where(ops.equal(y, y), site.rebuilt([x, y])[0], y)


@RULES.add("keep-nan", ops.Unary("sign"))
def sign(site: Site[ops.Unary], x: Value) -> Outcome:
    """Keep a NaN in `sign`, which Khronos's executor would turn into 0."""
    return ops.where(ops.equal(x, x), site.rebuilt([x])[0], x)


@rewrite("literal-beside-broadcast", ops.Binary, ops.Select)
def literal_beside_broadcast(site: Site[Op], *operands: Value) -> Outcome:
    """Turn literals into tensors of the result's rank, where the other operands broadcast.

    Khronos's executor crashes on a literal beside two tensors that broadcast each other.
    """
    shape, shapes = site.result.shape, {x.shape for x in operands if literal_of(x) is None}
    only_scalars_broadcast = shape in shapes and all(s == shape or set(s) == {1} for s in shapes)
    if not shape or only_scalars_broadcast or not any(map(literal_of, operands)):
        return None

    def as_tensor(x: Value) -> Value:
        number = site.b.constant(x.scalar, x.dtype)
        return site.b.add(ops.Reshape(x.shape), (number,), [x.type])[0]

    return site.copied(as_tensor(x) if literal_of(x) else x for x in operands)


@RULES.add("require", ops.Require)
def require(site: Site[ops.Require], x: Value, condition: Value) -> Outcome:
    """Turn a check into a guard, since a standard model cannot raise an error."""
    if condition.scalar:
        return x
    return site.b.apply(RuntimeGuard(f"this does not hold: {site.op.reason}"), x, condition)
