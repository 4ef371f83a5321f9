"""Stores a graph's large weights as the user asks: as floats of one width, in int8 or in Q4_0."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.advice import Message, Option
from nnef_io.errors import UsageError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Nested, Node, Value, with_bodies
from nnef_io.ir.op import Trait
from nnef_io.ir.report import listed
from nnef_io.ir.rules import Outcome, Rule, Site
from nnef_io.ir.types import DTYPES, F16, F32
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.ops.elementwise import MUL
from nnef_io.passes.int8 import Channels, Int8Weight, channels_of, rounded_to_int8
from nnef_io.passes.matrices import Matrix, blocks_of, matrix_of, with_expressions
from nnef_io.weights.packed import BLOCK_SIZE, LARGE, BlockQuantized, rounded_to_q4
from nnef_io.weights.rows import Rowwise, Transposed, peak
from nnef_io.weights.tensors import Weight

FORMATS = "f32", "f16", "int8", "q4_0"
_RANGE = "as float16 lacks the range for them"


class Stored(NamedTuple):
    graph: Graph
    is_rounded: bool
    exceptions: dict[str, list[str]]
    """The names of the weights that did not get the format, under a phrase that says why."""


def with_weights(graph: Graph, format: str, keep: Sequence[str] = ()) -> Stored:
    """Store the large weights in `format`, except those that a pattern in `keep` matches.

    Every value keeps its dtype, and all users of a weight see the same rounded elements.
    """
    store = _Store(graph, format, keep)

    def blocks(site: Site[DequantizeBlocks], *operands: Value) -> Outcome:
        new = store.expression(site.result)
        return new and ops.cast(ops.reshape(new, site.result.shape), F32)

    graph = with_expressions(graph, store.expression, [Rule("blocks", (DequantizeBlocks,), blocks)])
    return Stored(graph, store.is_rounded, store.exceptions)


class _Store:
    """Converts each large weight of a graph once, and notes those that cannot be converted."""

    def __init__(self, graph: Graph, format: str, keep: Sequence[str]) -> None:
        self.is_rounded = False
        self.exceptions: dict[str, list[str]] = defaultdict(list)
        self._format = format
        weights = _uses(graph, {}).weights
        self._matrices: dict[Hashable, Matrix] = {}
        self._channels: dict[Hashable, Channels] = {}
        for node in (node for inner in with_bodies(graph) for node in inner.nodes):
            if (matrix := matrix_of(node)) and node.inputs[matrix.position] in weights:
                is_table = isinstance(node.op, ops.Gather)
                if not (is_table and matrix.transposed):
                    self._matrices.setdefault(_key(matrix.source), matrix)
                channels = Channels.along(matrix.source.type.fixed_shape, matrix.transposed)
                self._channels.setdefault(_key(matrix.source), channels)
            elif found := channels_of(node):
                self._channels.setdefault(_key(found[0]), found[1])
        self._sources = {_key(x): x for x in weights if _is_large(x)}
        self._kept = _matching(graph, keep, self._sources) if keep else set()
        self._stored: dict[Hashable, Weight | Int8Weight | None] = {}

    def expression(self, x: Value) -> Value | None:
        """Return what replaces a constant or the result of `DequantizeBlocks`, if anything does."""
        if (key := _key(x)) not in self._sources:
            return None
        b, matrix, node, name = x.builder, self._matrices.get(key), x.producer, _name(x)
        if key not in self._stored:
            self._stored[key] = self._converted(key, name)
        if (weight := self._stored[key]) is None:
            return None
        self.is_rounded |= self._format != "f32"
        if isinstance(weight, Int8Weight):
            return weight.dequantized(b, name)
        if node and self._format == "q4_0" and _fits_q4_blocks(node):
            codes, scales, *rest = node.inputs
            return b.apply(node.op, codes, b.constant(weight, name=scales.name), *rest)
        y = b.constant(weight, name=name)
        is_transposed = self._format == "q4_0" and matrix and matrix.transposed
        return ops.transpose(y, [1, 0]) if is_transposed else y

    def _converted(self, key: Hashable, name: str) -> Weight | Int8Weight | None:
        """Return a weight in its new storage, or None if it stays as it is."""
        source = self._sources[key]
        new: Weight | Int8Weight | str | None
        if key in self._kept:
            new = "as you asked"
        elif self._format == "int8":
            new = self._as_int8(key)
        elif self._format != "q4_0":
            new = _as_floats(_as_weight(source), self._format, source.producer is not None)
        elif source.producer and _fits_q4_blocks(source.producer):
            new = _as_floats(blocks_of(source)[1], "f16")
        elif isinstance(new := _as_q4(self._matrices.get(key)), str):
            reason, new = new, self._as_int8(key) or new
            if isinstance(new, Int8Weight):
                self.exceptions[f"are stored in int8, {reason}"].append(name)
        if isinstance(new, str):
            self.exceptions[f"keep their type, {new}"].append(name)
            return None
        return new

    def _as_int8(self, key: Hashable) -> Int8Weight | str | None:
        """Return a weight in int8, the reason why it cannot be, or None if it is packed already."""
        weight = self._sources[key].data
        if weight is None or isinstance(weight.storage, BlockQuantized):
            return None
        channels = self._channels.get(key) or Channels.guessed(_as_weight(self._sources[key]).shape)
        return rounded_to_int8(weight, channels) or "as they hold infinities or NaN"


def _name(x: Value) -> str:
    return x.producer.inputs[0].name if x.producer else x.name


def _matching(
    graph: Graph, patterns: Sequence[str], weights: dict[Hashable, Value]
) -> set[Hashable]:
    """Return the constants whose name, or the name of a node that reads them, matches a pattern."""
    named: dict[str, set[Hashable]] = defaultdict(set)
    for node in (node for inner in with_bodies(graph) for node in inner.nodes):
        for x in (x for x in node.inputs if x.is_constant or blocks_of(x)):
            named[_name(x)].add(_key(x))
            if node.origin:
                named[node.origin.name].add(_key(x))
    matches = {p: [name for name in named if name == p or fnmatchcase(name, p)] for p in patterns}
    if unmatched := [pattern for pattern, names in matches.items() if not names]:
        known = listed(sorted(map(_name, weights.values()))) if weights else "none"
        problem = f": nothing matches {listed(unmatched)}; the large weights are: {known}"
        raise UsageError(Message(Option("keep_weights"), problem))
    return {key for names in matches.values() for name in names for key in named[name]}


def _key(x: Value) -> Hashable:
    if x.data is not None:
        return x.data.storage
    weights = blocks_of(x)
    return (x.producer.op, x.shape, *(w.storage for w in weights)) if weights and x.producer else x


def _is_large(x: Value) -> bool:
    """Tell whether `x` is a float weight that is large enough to convert, and not a vector."""
    if x.dtype not in (F16, F32) or not (x.is_constant or blocks_of(x)):
        return False
    shape = x.type.fixed_shape
    return LARGE <= int(np.prod(shape)) > max(shape, default=0)


def _as_weight(x: Value) -> Weight:
    """Return a value's elements as a lazy weight without axes of size 1, to be read by rows."""
    if x.data is not None:
        return x.data.reshaped([n for n in x.data.shape if n != 1])
    assert x.producer is not None and isinstance(x.producer.op, DequantizeBlocks)
    return Rowwise(x.producer.op.evaluate, blocks_of(x), F32, x.type.fixed_shape)


def _fits_q4_blocks(node: Node) -> bool:
    op = node.op
    assert isinstance(op, DequantizeBlocks)
    block = node.inputs[0].type.fixed_shape[-1] * 8 // op.bits
    return op.bits <= 4 and not op.codebook and block % BLOCK_SIZE == 0


def _as_floats(weight: Weight, format: str, is_packed: bool = False) -> Weight | str | None:
    """Return a weight in a float format, the reason why it does not fit, or None if unchanged."""
    dtype = DTYPES[format]
    if weight.dtype == dtype and not (is_packed or isinstance(weight.storage, BlockQuantized)):
        return None
    if dtype == F16 and not _fits_half(peak(weight)):
        return _RANGE
    return Rowwise(np.asarray, [weight], dtype, weight.shape)


def _as_q4(matrix: Matrix | None) -> Weight | str | None:
    if matrix is None:
        return "as Q4_0 is only for matmuls and lookups"
    weight = _as_weight(matrix.source)
    if isinstance(weight.storage, BlockQuantized) and weight.storage.layout.bits == 4:
        return None
    if weight.shape[not matrix.transposed] % BLOCK_SIZE:
        return f"as their rows do not divide into blocks of {BLOCK_SIZE}"
    if not _fits_half(peak(weight) / 8):
        return _RANGE
    return rounded_to_q4(Transposed(weight) if matrix.transposed else weight)


def _fits_half(largest: float) -> bool:
    limits = np.finfo(F16)
    return largest == 0 or float(limits.smallest_normal) <= largest <= float(limits.max)


class _Uses(NamedTuple):
    weights: set[Value]
    """The values that a matmul, convolution or gather reads, directly or after moves and casts."""
    signals: set[Value]
    """The values with a use besides multiplying an activation, which rotary cosine tables lack."""


def _uses(graph: Graph, known: dict[Graph, _Uses]) -> _Uses:
    if graph in known:
        return known[graph]
    uses = weights, signals = _Uses(set(), set(graph.outputs))
    for node in reversed(graph.nodes):
        op, operands = node.op, node.inputs
        if isinstance(op, Composite | Nested) and not isinstance(op, DequantizeBlocks):
            body = op.body if isinstance(op, Nested) else op.body(*(x.type for x in operands))
            for own, inner in zip(uses, _uses(body, known), strict=True):
                own.update(x for x, y in zip(operands, body.inputs, strict=False) if y in inner)
                if isinstance(op, Nested):
                    own.update(inner)
        elif isinstance(op, ops.Gather):
            if node.outputs[0] in signals:
                weights.add(operands[0])
                signals.add(operands[0])
        elif Trait.MOVES_ELEMENTS in op.traits or isinstance(op, ops.Cast):
            for own in uses:
                if node.outputs[0] in own:
                    own.update(operands)
        elif op != MUL or operands[0] is operands[1] or any(x.is_constant for x in operands):
            signals.update(operands)
            if isinstance(op, ops.MatMul | ops.Conv | ops.Deconv):
                weights.update(operands[:2])
    known[graph] = uses
    return uses
