"""Speeds up recurrent layers and loops, with tract's fused cells and by hoisting matmuls.

A layer that uses a fused cell is still written as a fragment under the layer's name.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnef_io import ops
from nnef_io.backends.tract.native import as_fragment
from nnef_io.backends.tract.operations import native
from nnef_io.backends.tract.stages import SELECT, native_form, rule
from nnef_io.ir import dims
from nnef_io.ir.dims import Symbol
from nnef_io.ir.graph import Graph, Node, Value, ancestry, draws_numbers
from nnef_io.ir.rules import Declined, Outcome, Site
from nnef_io.ir.types import F32, I64
from nnef_io.ops.recurrent import Recurrence, checked_lengths
from nnef_io.passes.patterns import operands_of

_NOT_STANDARD = Declined("tract fuses only the standard cell, in f32")


def _is_standard(op: Recurrence, h0: Value) -> bool:
    """Tell whether a layer is f32, with a fixed hidden size, default activations and no clip."""
    gates, *others = (name for name, _, _ in op.activations)
    is_plain = h0.dtype == F32 and isinstance(h0.shape[2], int) and not op.clip
    return is_plain and gates == "Sigmoid" and set(others) == {"Tanh"}


def _projected(x: Value, weights: Value, bias: Value) -> Value:
    return ops.matmul(x, weights, transpose_b=True) + bias


@dataclass(frozen=True)
class _GruSequence(ops.Gru):
    """A GRU that runs all its steps in one call of tract's `tract_core_gru_seq`."""

    def decompose(
        self, x: Value, w: Value, r: Value, bias: Value, h0: Value, lengths: Value | None = None
    ) -> tuple[Value, ...]:
        """Call tract's GRU, which takes no lengths, with each row's real steps placed first."""
        rows, state = ops.move_axis(x, 1, 0), ops.move_axis(h0, 1, 0)
        if lengths is None:
            results = self._run(rows, w, r, bias, state, self.reverse)
            return tuple(ops.move_axis(y, 0, 1) for y in results)
        batch, time, _ = rows.shape
        lengths = ops.coerce(ops.on_axis(ops.cast(lengths, I64), 0, 2), 0, batch)
        lengths = checked_lengths(lengths, time)
        steps = ops.iota(x.builder, time, 1, 2)
        starts = ops.iota(x.builder, batch, 0, 2) * time
        last = ops.maximum(lengths, 1) - 1

        def at(y: Value, positions: Value) -> Value:
            return ops.gather(ops.flatten(y, 0, 2), starts + positions, 0)

        order = abs(last - steps)  # what follows a row's end is never read
        every, _ = self._run(at(rows, order) if self.reverse else rows, w, r, bias, state, False)
        in_order = at(every, order) if self.reverse else every
        results = (
            ops.where(ops.unsqueeze(steps < lengths, 2), in_order, 0),
            ops.where(ops.unsqueeze(lengths > 0, 2), at(every, last), 0),
        )
        return tuple(ops.move_axis(y, 0, 1) for y in results)

    @staticmethod
    def _run(
        rows: Value, w: Value, r: Value, bias: Value, state: Value, reverse: bool
    ) -> tuple[Value, ...]:
        """Run a batch-first sequence, and return the state after every step and after the last."""
        hidden = state.shape[2]
        like = [rows.builder.input(state.type.with_extent(1, rows.shape[1])), state]
        operands = [rows, w, r, ops.reshape(bias, [1, 6 * hidden]), state]
        flags = {"has_bias": 1, "reset_every_turn": 1, "emit_y": 1, "projected": 0}
        chunk = -1 if reverse else 1
        return native("tract_core_gru_seq", operands, like, hidden=hidden, chunk=chunk, **flags)


@native_form(SELECT, "native-gru", ops.Gru, calls="tract_core_gru_seq")
def gru_sequence(site: Site[ops.Gru], x: Value, *rest: Value) -> Outcome:
    """Run a whole GRU layer in one operation of tract's, which is faster than a loop."""
    op = site.op
    if type(op) is not ops.Gru or not (op.linear_before_reset and _is_standard(op, rest[3])):
        return None
    if not dims.at_least(x.shape[2], 2):
        return Declined("tract's whole-layer GRU fails on an input with one feature")
    steps = dims.symbols_of(x.shape[:1])
    if not x.type.is_fixed and steps.isdisjoint(site.analysis(_reversed_symbols)):
        return Declined("the model may be pulsed, which tract's whole-layer GRU cannot be")
    return site.b.apply_all(_GruSequence(**vars(op)), x, *rest)


def _reversed_symbols(graph: Graph) -> set[Symbol]:
    """Return the symbols in the lengths of reversed recurrences, which cannot be pulsed."""
    layers = (node for node in graph.nodes if isinstance(node.op, Recurrence) and node.op.reverse)
    return dims.symbols_of(node.inputs[0].shape[0] for node in layers)


@dataclass(frozen=True)
class _FusedGru(ops.Gru):
    """A GRU whose loop computes the gates with tract's fused kernel."""

    def decompose(
        self, x: Value, w: Value, r: Value, bias: Value, h0: Value, lengths: Value | None = None
    ) -> tuple[Value, ...]:
        of_x, of_h = (ops.unsqueeze(half, 0) for half in ops.split(bias, 0, [1, 1]))

        def cell(projected: Value, h: Value) -> tuple[Value, ...]:
            operands = [projected, _projected(h, r, of_h), h]
            return native("tract_core_gru_epilogue", operands, [h], hidden=h.shape[2])

        return self.unfold(cell, _projected(x, w, of_x), [h0], lengths)


@native_form(SELECT, "native-gru", ops.Gru, calls="tract_core_gru_epilogue")
def gru_cell(site: Site[ops.Gru], *operands: Value) -> Outcome:
    """Compute the gates of each GRU step with tract's fused kernel, which is faster."""
    op = site.op
    if type(op) is not ops.Gru:
        return None
    if not (op.linear_before_reset and _is_standard(op, operands[4])):
        return _NOT_STANDARD
    return as_fragment(site, _FusedGru(**vars(op)), operands)


@dataclass(frozen=True)
class _FusedLstm(ops.Lstm):
    """An LSTM whose loop computes the gates with tract's fused kernel."""

    def decompose(
        self, x: Value, w: Value, r: Value, bias: Value, h0: Value, c0: Value, *rest: Value
    ) -> tuple[Value, ...]:
        of_x, of_h = (ops.unsqueeze(half, 0) for half in ops.split(bias, 0, [1, 1]))

        def cell(projected: Value, h: Value, c: Value) -> tuple[Value, ...]:
            operands = [_projected(h, r, projected), c]
            return native("tract_core_lstm_epilogue", operands, [h, c], hidden=h.shape[2])

        return self.unfold(cell, _projected(x, w, of_x + of_h), [h0, c0], next(iter(rest), None))


@native_form(SELECT, "native-lstm", ops.Lstm, calls="tract_core_lstm_epilogue")
def lstm_cell(site: Site[ops.Lstm], *operands: Value) -> Outcome:
    """Compute the gates of each LSTM step with tract's fused kernel, which is faster."""
    op = site.op
    if type(op) is not ops.Lstm:
        return None
    if op.peepholes or op.input_forget or not _is_standard(op, operands[4]):
        return _NOT_STANDARD
    return as_fragment(site, _FusedLstm(**vars(op)), operands)


@rule(SELECT, "hoisted-product", ops.Scan)
def hoist_matmuls(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Move a matmul out of a loop, so that it reads its weights once for all steps.

    matmul(x[i], w)  ->  matmul(x, w)[i]
    """
    op, b = site.op, site.b
    first_fixed = op.states + op.scanned
    outer = dict(zip(op.body.inputs[first_fixed:], operands[first_fixed:], strict=True))
    hoisted: dict[Node, Value] = {}
    for node in op.body.nodes:
        if not isinstance(node.op, ops.MatMul):
            continue
        lookup = operands_of(node.inputs[0], ops.Gather(0))
        x = outer.get(lookup[0]) if lookup and not lookup[1].rank else None
        if x is None or x.is_constant or x.shape[0] != operands[op.states].shape[0]:
            continue
        if constant := _constant_expression(node.inputs[1]):
            hoisted[node] = b.apply(node.op, x, ops.unsqueeze(b.inline(constant, [])[0], 0))
    if not hoisted or op.measures_sizes:
        return None

    def look_up(node: Node, inputs: Sequence[Value]) -> list[Value] | None:
        if node not in hoisted:
            return None
        return [ops.gather(hoisted[node], operands_of(inputs[0], ops.Gather(0))[1], 0)]

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        results = b.inline(op.body, [*states, *slices, *operands[first_fixed:]], look_up)
        return results[: op.states], results[op.states :]

    scanned = operands[op.states : first_fixed]
    last, joined = ops.scan(step, operands[: op.states], scanned, op.reverse, op.keeps_state)
    return [*last, *joined]


def _constant_expression(x: Value) -> Graph | None:
    """Return the graph that computes `x` from constants alone, or None if there is none."""
    nodes, sources = ancestry(x)
    if sources or any(draws_numbers(node.op) or node.symbols() for node in nodes):
        return None
    return Graph([], nodes, [x])
