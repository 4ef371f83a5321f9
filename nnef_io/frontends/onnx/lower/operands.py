"""Reads and checks the inputs and attributes that configure an operator: axes, sizes, modes.

A `role` parameter is what error messages call the input or attribute.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnef_io import interpreter, ops
from nnef_io.errors import GraphError, ShapeError, UnsupportedError
from nnef_io.frontends.onnx.pins import pins
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value, ancestry
from nnef_io.ir.remedies import fixed_sizes
from nnef_io.ir.types import I64
from nnef_io.weights.tensors import Array

MAX_TABLE_SIZE = 2**24

Ints = Sequence[int]
Floats = Sequence[float]


def constant(x: Value, role: str) -> Array:
    """Return the value of `x` as an array, or refuse the node if it is only known at run time."""
    if x.data is not None:
        return x.data.read()
    nodes, sources = ancestry(x)
    if not sources and all(_is_fixed(node) for node in nodes):
        return interpreter.run(Graph([], nodes, [x], [], ["x"]), {})["x"]
    advice = pins(x, "fix what it comes from:")
    raise UnsupportedError(f"Its {role} must be known before the model runs.", advice)


def _is_fixed(node: Node) -> bool:
    return not isinstance(node.op, ops.Random) and not node.symbols()


def integers(x: Value, role: str) -> list[int]:
    return [int(value) for value in constant(x, role).reshape(-1).tolist()]


def integer(x: Value, role: str) -> int:
    values = integers(x, role)
    if len(values) != 1:
        raise ShapeError(f"its {role} must be one number, not {x.type}")
    return values[0]


def fixed_vector(x: Value, role: str) -> Value:
    """Flatten an input such as a shape or pads, or refuse the node if its length is dynamic."""
    if not x.type.is_fixed:
        raise UnsupportedError(
            f"The length of its {role} is not fixed, so neither is the rank of the result.",
            fixed_sizes(x.shape),
        )
    return ops.flatten(x)


def sizes(x: Value, role: str) -> list[Dim]:
    """Return the elements of `x` as dimensions. Data-dependent ones become nonnegative symbols."""
    return ops.measure(fixed_vector(x, role))


def require_nonnegative(y: Value, given: Value) -> Value:
    """Return `y` with a run-time check that no data-dependent size in `given` is negative."""
    if None not in ops.known_dims(given):
        return y
    return ops.require(y, ops.reduce("all", given >= 0), "a size is negative")


def size(x: Value, role: str) -> Dim:
    return ops.measure(ops.reshape(fixed_vector(x, role), []))[0]


def signed_sizes(x: Value, role: str) -> list[Dim]:
    """Return the elements of `x` as dimensions that may be negative, as Pad's amounts may."""
    x = ops.cast(fixed_vector(x, role), I64)
    known = ops.known_dims(x)
    if None not in known:
        return ops.measure(x)
    above, below = ops.measure(x), ops.measure(-x)
    return [a - b if n is None else n for n, a, b in zip(known, above, below, strict=True)]


def scalar(x: Value) -> Value:
    return ops.reshape(x, [])


def one_of(value: str, options: Collection[str], role: str) -> str:
    if value not in options:
        raise UnsupportedError(f"Its {role} {value!r} is not one of {', '.join(options)}.")
    return value


def refuse_if_set(advice: str, **options: object) -> None:
    """Refuse the node, with `advice`, if any of these inputs or attributes is set."""
    for name in filter(options.get, options):
        raise UnsupportedError(f"Its {name} is not handled.", advice)


def check_rank(x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        raise ShapeError(f"{x.type} must have {' or '.join(map(str, ranks))} axes")


def divide_size(dim: Dim, parts: int) -> Dim:
    """Return `dim // parts`. If there is a remainder, the reshape that uses the result fails."""
    if parts < 1:
        raise GraphError(f"an axis cannot be divided into {parts} parts")
    return dims.known_at_least(dim // parts, 0)


def broadcast_one_way(x: Value, like: Value) -> Value:
    """Give `x` the rank of `like`, and require each of its dimensions to be 1 or to match."""
    x = ops.with_rank(x, like.rank)
    shape = [1 if own == 1 else n for own, n in zip(x.shape, like.shape, strict=True)]
    return ops.broadcast_to(x, shape)


def gather_no_wrap(table: Value, indices: Value, axis: int = 0) -> Value:
    """Gather from `table`. A negative index is an error, and does not count from the end."""
    return ops.gather(table, forbid_negative(indices, table.shape[table.axis(axis)]), axis)


def forbid_negative(indices: Value, size: Dim) -> Value:
    """Replace negative indices by `size`, which is out of range, so that using them fails."""
    if indices.data is not None and indices.data.read().min(initial=0) >= 0:
        return indices
    return ops.where(indices < 0, size, indices)


def check_table_size(count: int) -> None:
    if count > MAX_TABLE_SIZE:
        raise UnsupportedError(
            f"It needs a table of {count:,} elements, where the limit is {MAX_TABLE_SIZE:,}."
        )
