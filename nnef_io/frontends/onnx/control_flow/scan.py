"""Lowers Scan, in its forms before and since opset 9."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.context import OnnxBuilder, Subgraph, tensors
from nnef_io.frontends.onnx.control_flow.ragged import run_padded
from nnef_io.frontends.onnx.control_flow.steps import Trips, traced
from nnef_io.frontends.onnx.lower.operands import Ints
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.graph import Value
from nnef_io.ops.control import coerce_states


@lowers("Scan", since=9)
def scan(
    b: OnnxBuilder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    count = len(inputs) - num_scan_inputs
    if not 0 <= count <= body.outputs:
        raise GraphError(f"{num_scan_inputs} of its {len(inputs)} inputs cannot be scanned")

    scanned = [
        ops.move_axis(ops.reverse(x, axis) if backwards else x, axis, 0)
        for x, axis, backwards in _with_axes(inputs[count:], scan_input_axes, scan_input_directions)
    ]
    last, joined = _scanned(b, inputs[:count], scanned, body)
    return last + [
        ops.move_axis(ops.reverse(y, 0) if backwards else y, 0, axis)
        for y, axis, backwards in _with_axes(joined, scan_output_axes, scan_output_directions)
    ]


def _scanned(
    b: OnnxBuilder, first: Sequence[Value], scanned: Sequence[Value], body: Subgraph
) -> tuple[list[Value], list[Value]]:
    count, scanned = len(first), ops.agree(*((x, 0) for x in scanned))
    types = [*(x.type for x in first), *(x.type.with_shape(x.shape[1:]) for x in scanned)]
    trips = Trips.exactly(b, scanned[0].shape[0])
    with b.inside_loop(trips.bound):
        graph, outer = b.trace(types, lambda *given: tensors(body.run(*given)))

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        results = b.inline(graph, [*states, *(ops.squeeze(x, 0) for x in slices), *outer])
        return results[:count], [ops.unsqueeze(piece, 0) for piece in results[count:]]

    def by_index(index: Value, *states: Value) -> list[Value]:
        results = b.inline(graph, [*states, *(ops.gather(x, index) for x in scanned), *outer])
        return [b.constant(True), *coerce_states(states, results[:count]), *results[count:]]

    if not any(isinstance(node.op, ops.Measure) for node in graph.nodes):
        return ops.scan(step, first, scanned)
    last, pieces = run_padded(traced(b, by_index, first).hoisted(trips.starts, b.facts), trips, {})
    return last, [piece.whole() for piece in pieces]


def _with_axes(
    values: Sequence[Value], axes: Ints, directions: Ints
) -> Iterator[tuple[Value, int, int]]:
    zeros = [0] * len(values)
    return zip(values, axes or zeros, directions or zeros, strict=True)


@lowers("Scan", since=8)
def scan_in_batches(
    b: OnnxBuilder,
    lengths: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> list[Value]:
    """Lower opset 8's Scan, whose tensors have a leading batch axis, one batch row at a time."""
    if lengths is not None:
        raise UnsupportedError(
            "Its sequence lengths are not handled.", "export at opset 9 or later"
        )

    def row(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        own = (ops.squeeze(x, 0) for x in slices)
        results = scan(
            b, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        return [], [ops.unsqueeze(result, 0) for result in results]

    return ops.scan(row, [], inputs)[1]
