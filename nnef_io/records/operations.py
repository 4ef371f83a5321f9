"""The names in records of the *neutral* operations, which are those that belong to no back end.

Stored files hold these names and the names of each operation's fields. If the meaning of an
operation changes, it needs a new name here, so that older records are not misread.
"""

from __future__ import annotations

from nnef_io import ops
from nnef_io.ir.composite import COMPOSITES, Composite
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ops.streams import Cache, Delay, StreamPad

PRIMITIVES: dict[str, type[Op]] = {
    "arg_reduce": ops.ArgReduce,
    "binary": ops.Binary,
    "broadcast": ops.Broadcast,
    "cache": Cache,
    "cast": ops.Cast,
    "coerce": ops.Coerce,
    "concat": ops.Concat,
    "conv": ops.Conv,
    "cumsum": ops.CumSum,
    "deconv": ops.Deconv,
    "delay": Delay,
    "dimensions": Dimensions,
    "gather": ops.Gather,
    "gather_elements": ops.GatherElements,
    "gather_nd": ops.GatherND,
    "iota": ops.Iota,
    "matmul": ops.MatMul,
    "measure": ops.Measure,
    "pad": ops.Pad,
    "pool": ops.Pool,
    "random": ops.Random,
    "reduce": ops.Reduce,
    "require": ops.Require,
    "reshape": ops.Reshape,
    "reverse": ops.Reverse,
    "scan": ops.Scan,
    "scatter_elements": ops.ScatterElements,
    "scatter_nd": ops.ScatterND,
    "select": ops.Select,
    "slice": ops.Slice,
    "stream_pad": StreamPad,
    "tile": ops.Tile,
    "top_k": ops.TopK,
    "transpose": ops.Transpose,
    "unary": ops.Unary,
}
_NAMES = {kind: name for name, kind in PRIMITIVES.items()}


def name_of(op: Op) -> str | None:
    """Return the operation's name in a record, or None for one of a back end or a plug-in."""
    if not isinstance(op, Composite):
        return _NAMES.get(type(op))
    is_built_in = type(op).__module__.startswith("nnef_io.ops.")
    return op.name if is_built_in and COMPOSITES.get(op.name) is type(op) else None


def class_named(name: str) -> type[Op]:
    """Return the operation's class for a name in a record. An unknown name raises `KeyError`."""
    return PRIMITIVES.get(name) or COMPOSITES[name]
