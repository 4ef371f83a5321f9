"""Follows the streamed axis through the final graph, to find each delay and what cannot be pulsed.

An unknown operation is refused, because tract pulses many operations incorrectly without an error.
A delay counts frames of its own tensor. tract's may be smaller, as it fuses padding into windows.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from nnef_io import ops
from nnef_io.advice import Message, Option, either
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.operations import Barrier, Einsum, Native
from nnef_io.backends.tract.streaming.stream import Stream
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Node, Origin, Value, live_nodes
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.remedies import fixed_sizes, spec_of
from nnef_io.ir.report import RewriteReport
from nnef_io.ops.streams import Cache, Delay, StreamPad

_RUN_ON_HOST = "running this node on the host, outside the model"
_WHOLE_SIGNAL = Message("leave out ", Option("stream"))
_BY_FRAME = (
    ops.Reshape, ops.Transpose, ops.Concat, ops.Slice, ops.Reduce, ops.ArgReduce, ops.CumSum,
    ops.Gather, ops.Coerce, ops.Require, ops.Conv, ops.Deconv, ops.MatMul, Einsum, Barrier,
)  # fmt: skip
_ALONG_ONE_AXIS = (
    ops.Slice, ops.Reverse, ops.Coerce, ops.CumSum, ops.ArgReduce, ops.TopK, ops.Gather,
    ops.GatherElements, ops.ScatterElements, Cache, Delay, StreamPad,
)  # fmt: skip
_NATIVES_BY_FRAME = (
    "softmax", "leaky_relu", "tract_core_gelu_approx", "tract_core_hard_swish",
    "tract_core_rms_norm", "tract_core_fft", "tract_core_downsample", "matmul", "copy",
)  # fmt: skip


class Delays:
    """The number of frames by which each tensor of a pulsed graph lags behind the whole signal."""

    def __init__(self, stream: Stream, graph: Graph, report: RewriteReport | None = None) -> None:
        """Find the delays. Report each node that cannot be pulsed, or raise if `report` is None."""
        self.stream, self.report, self._graph = stream, report, graph
        self.of: dict[Value, int] = {}
        self.period = 1
        """The length of a pulse must be a multiple of this."""
        self.shortest = 1
        """The length of a pulse must be at least this."""
        self.has_late_deconv = False
        """Whether a strided transposed convolution reads a delayed tensor."""
        self._follow(graph, graph.outputs, None)

    def _follow(self, graph: Graph, wanted: Sequence[Value], outer: Origin | None) -> None:
        """Find the delays of the `wanted` values and their ancestors. An input's defaults to 0."""
        nodes = live_nodes(graph.nodes, wanted)
        read = {*wanted, *(x for node in nodes for x in node.inputs)}
        for node in nodes:
            origin, op = node.origin or outer, node.op
            try:
                if isinstance(op, FragmentCall):
                    self._follow_call(op.body, node, read, origin)
                elif self._is_streamed(node):
                    self.of |= dict.fromkeys(node.outputs, self._delay(node, read))
                elif isinstance(op, ops.Iota | ops.Measure) and not node.outputs[0].type.is_fixed:
                    raise UnsupportedError(
                        "tract cannot pulse a model that has a range of another symbolic length.",
                        fixed_sizes(node.outputs[0].shape),
                    )
            except UnsupportedError as error:
                if self.report is None:
                    raise
                self.report.block(node, origin, error)

    def _is_streamed(self, node: Node) -> bool:
        shapes = (size for x in (*node.inputs, *node.outputs) for size in x.shape)
        return any(map(self.stream.is_in, (*shapes, *node.op.expressions())))

    def _follow_call(
        self, body: Graph, node: Node, read: Collection[Value], outer: Origin | None
    ) -> None:
        """Pass the delays of a fragment call's operands through its body to its results."""
        self.of |= zip(body.inputs, [self.of.get(x, 0) for x in node.inputs], strict=True)
        results = dict(zip(node.outputs, body.outputs, strict=True))
        self._follow(body, [inner for y, inner in results.items() if y in read], outer)
        self.of |= {y: self.of.get(inner, 0) for y, inner in results.items()}

    def _delay(self, node: Node, read: Collection[Value]) -> int:
        """Return the delay of a node's results, or refuse the node if tract cannot pulse it."""
        stream, op, y = self.stream, node.op, node.outputs[0]
        streamed = [x for x in node.inputs if stream.axes(x)]
        delay = max((self.of.get(x, 0) for x in streamed), default=0)
        if isinstance(op, ops.Scan):
            self._check_scan(op, node, read)
            return delay
        if any(len(stream.axes(x)) > 1 for x in streamed):
            return delay  # the node that made it has been refused
        if len(stream.axes(y)) > 1:
            raise UnsupportedError(
                "It pairs every frame with every other. Only attention that is masked to a band "
                "of frames, or of chunks, can be streamed. A finite mask must leave each frame "
                "visible to itself.",
                "export the model with a cache as input and output, and " + _WHOLE_SIGNAL,
            )
        # tract evaluates every size for one pulse, not the whole signal, except a slice's end.
        sizes = filter(stream.is_in, op.expressions())
        if not isinstance(op, ops.Slice) and any(map(stream.is_clamped, sizes)):
            raise stream.varying("The formula for its size", self._graph)
        if not streamed:
            return self._of_source(node)
        x = streamed[0]
        (axis,), along = stream.axes(x), stream.axis(y)
        if along is None or not (growth := stream.growth(y.shape[along])).rate:
            raise UnsupportedError(
                "Its result needs the whole signal, or one end of it.", _RUN_ON_HOST
            )
        self.period = math.lcm(self.period, growth.period)
        if isinstance(op, ops.Conv | ops.Deconv | ops.Pool) and streamed != [node.inputs[0]]:
            raise UnsupportedError("tract cannot pulse a filter that changes.", _RUN_ON_HOST)
        if isinstance(op, ops.Conv | ops.Deconv | ops.Pool) and axis > 1:
            return self._of_window(op, axis - 2, delay)
        if isinstance(op, ops.Reshape) and delay:
            return math.ceil(delay * growth.rate / stream.growth(x.shape[axis]).rate)
        if isinstance(op, ops.Pad):
            return self._of_padding(op, x, axis, delay)
        if axis in _axes_worked_on(op) and x is node.inputs[0]:
            return self._of_op_along_stream(node, x, axis, delay)
        if isinstance(op, ops.Concat) and axis == op.axis:
            ahead = dims.total(part.shape[axis] for part in node.inputs[: node.inputs.index(x)])
            if len(streamed) > 1 or not isinstance(ahead, int):
                raise self.stream.varying("What it joins to the stream", self._graph)
            return max(delay - ahead, 0)
        if Trait.ELEMENTWISE in op.traits:
            self._check_broadcast(
                node, [other for other in node.inputs if other not in streamed], along
            )
        is_native = isinstance(op, Native) and op.name in _NATIVES_BY_FRAME
        if not (is_native or isinstance(op, _BY_FRAME) or Trait.ELEMENTWISE in op.traits):
            raise UnsupportedError("tract cannot pulse this operation.", _RUN_ON_HOST)
        return delay

    def _of_source(self, node: Node) -> int:
        """Return the delay of a range or broadcast that creates frames. Refuse other sources."""
        y, axis = node.outputs[0], self.stream.axis(node.outputs[0])
        if axis is not None and not self.stream.growth(y.shape[axis]).rate:
            raise self.stream.varying("Its padding", self._graph)
        if axis is None or not isinstance(node.op, ops.Iota | ops.Broadcast):
            raise UnsupportedError(
                "It needs the signal's length, which a stream lacks.", _RUN_ON_HOST
            )
        self._check_broadcast(node, node.inputs, axis)
        return 0

    def _of_op_along_stream(self, node: Node, x: Value, axis: int, delay: int) -> int:
        """Return the delay after a slice, stride or cumsum along the stream. Refuse all else."""
        op, rate = node.op, self.stream.growth(x.shape[axis]).rate
        if isinstance(op, Native) and op.name == "tract_core_downsample":
            steps = dict(op.attributes)
            return int((delay + steps["modulo"]) // steps["stride"])
        if isinstance(op, ops.CumSum) and not op.reverse:
            return delay
        if not isinstance(op, ops.Slice):
            raise UnsupportedError("Each frame of its result needs the whole signal.", _RUN_ON_HOST)
        if not isinstance(op.begin, int) or self.stream.growth(op.end).rate != rate:
            raise self.stream.varying("The part that it cuts off", self._graph)
        return delay + op.begin

    def _of_padding(self, op: ops.Pad, x: Value, axis: int, delay: int) -> int:
        before = op.amounts[axis][0]
        if op.mode == "constant" or not any(op.amounts[axis]):
            return max(delay - before, 0)
        if op.mode == "reflect":
            raise UnsupportedError(
                "tract cannot pulse padding by reflection.",
                "pad with a constant or with the edge, or cut the model at this node",
            )
        rate = self.stream.growth(x.shape[axis]).rate
        self.shortest = max(self.shortest, math.ceil((before + 1) / rate))
        return delay if delay > before else 0

    def _check_scan(self, op: ops.Scan, node: Node, read: Collection[Value]) -> None:
        """Refuse a scan unless it runs forwards, one step per frame, and keeps its state inside."""
        scanned = node.inputs[op.states : op.states + op.scanned]
        inner = (x for step in op.body.nodes for x in (*step.inputs, *step.outputs))
        named = (size for size in op.symbols() if self.stream.is_in(dims.of_atom(size)))
        if self.stream.axis(scanned[0]) != 0 or any(map(self.stream.axes, inner)) or any(named):
            raise UnsupportedError(
                "tract pulses a loop only if it has a step for each frame, or can be unrolled.",
                _RUN_ON_HOST,
            )
        if op.reverse:
            raise UnsupportedError("It runs backwards, from the signal's end.", _RUN_ON_HOST)
        if any(last in read for last in node.outputs[: op.states]):
            raise UnsupportedError(
                "Its last state is used, and a pulsed model keeps its states to itself.",
                either(
                    self._streamed_outputs(), _WHOLE_SIGNAL + " and feed the state back yourself"
                ),
            )
        if op.states and not op.keeps_state:
            raise UnsupportedError(
                "Its state would not last from pulse to pulse, as when any layer runs backwards.",
                _RUN_ON_HOST,
            )
        if len({self.of.get(x, 0) for x in scanned}) > 1:
            raise UnsupportedError(
                "tract would run its steps out of line with the frames.", _RUN_ON_HOST
            )

    def _streamed_outputs(self) -> str:
        """Return the advice to keep only the streamed outputs, if the model has others too."""
        named = zip(self._graph.output_names, self._graph.outputs, strict=True)
        names = [name for name, y in named if self.stream.axes(y)]
        is_subset = 0 < len(names) < len(self._graph.outputs)
        return Message(Option("output_nodes", names)) if is_subset else ""

    def _check_broadcast(self, node: Node, operands: Sequence[Value], axis: int) -> None:
        """Refuse an operand whose dimension on the result's streamed `axis` is fixed and not 1."""
        if all(x.shape[axis] == 1 for x in operands):
            return
        y, specs = node.outputs[0], {}
        if node.origin:
            for x in node.origin.inputs:
                along = axis - y.rank + x.rank
                has_axis = x.name and 0 <= along < x.rank
                if has_axis and dims.bounds(x.shape[along])[1] < math.inf and x.shape[along] != 1:
                    specs[x.name] = spec_of(x.type.with_extent(along, y.shape[axis]))
        options = Option("input_nodes", list(specs)), Option("inputs", specs)
        raise UnsupportedError(
            "It meets a tensor of a fixed length, such as a table of positions, which a stream "
            "would outlast.",
            Message("make that tensor a streamed input: ", *options) if specs else _RUN_ON_HOST,
        )

    def _of_window(self, op: ops.Conv | ops.Deconv | ops.Pool, axis: int, delay: int) -> int:
        """Return the delay after a convolution or pool that is streamed along this spatial axis."""
        stride, before = op.window.stride[axis], op.window.padding[axis][0]
        if not isinstance(before, int):
            raise self.stream.varying("Its padding", self._graph)
        if isinstance(op, ops.Deconv):
            self.has_late_deconv |= delay > 0 and stride > 1
            return delay * stride + before
        overlap = max(op.window.spans[axis] - stride, 0)
        return math.ceil(max(delay + overlap - before, 0) / stride)


def _axes_worked_on(op: Op) -> Sequence[int | None]:
    """Return the axes of its first operand along which an operation selects or combines."""
    if isinstance(op, Native):
        attributes = dict(op.attributes)
        return attributes.get("axes", [attributes.get("axis")])
    if isinstance(op, ops.Reduce):
        return op.axes
    return [op.axis] if isinstance(op, _ALONG_ONE_AXIS) else []
