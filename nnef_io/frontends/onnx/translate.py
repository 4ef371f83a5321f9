"""Lowers the nodes of ONNX graphs. A failed node's outputs are marked, and the rest go on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from nnef_io.errors import (
    Blocker,
    FileError,
    GraphError,
    LimitError,
    NnefError,
    RunError,
    ShapeError,
    UnsupportedError,
)
from nnef_io.frontends.onnx import classes, elements, kept_axes, registry
from nnef_io.frontends.onnx.blockers import blockers_for, origin_of
from nnef_io.frontends.onnx.budget import DEEPEST, GrowthBudget
from nnef_io.frontends.onnx.classes import StandIn
from nnef_io.frontends.onnx.context import (
    BlockedError,
    Branch,
    ForkError,
    Held,
    OnnxBuilder,
    Subgraph,
)
from nnef_io.frontends.onnx.control_flow.branches import either
from nnef_io.frontends.onnx.control_flow.stacks import listed
from nnef_io.frontends.onnx.pins import pins
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.schedule import label, reads, schedule
from nnef_io.frontends.onnx.scope import POISON, Scope
from nnef_io.frontends.onnx.source import OpenedOnnx
from nnef_io.ir import dims
from nnef_io.ir.graph import Origin, Value
from nnef_io.ops.layout import coerce
from nnef_io.ops.qlinear import QLinearConv
from nnef_io.ops.quantized import IntegerConv
from nnef_io.ops.window import Conv, Deconv, Pool

_MOST_FORKS = 256
_WINDOWS = Conv, Deconv, Pool, IntegerConv, QLinearConv
_HINTS = ("consumed_inputs",)  # opsets before 6 list the inputs that may be overwritten
_CONVERTERS = (
    "Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized",
    "If",
)  # fmt: skip
# A lowering can raise these on a node whose attributes or ranks break the standard.
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)


class Translator:
    """Lowers the graphs of one ONNX model, node by node, into the builder `b`.

    `blockers` collects the nodes that fail, each with whether it is invalid in ONNX too.
    """

    def __init__(self, source: OpenedOnnx) -> None:
        registry.load_built_ins()
        self.source = source
        self.b = OnnxBuilder()
        self.blockers: list[tuple[Blocker, bool]] = []
        self.squeezed_sizes: list[dims.Dim] = []  # the model must fail where one of them is 1
        self._depth = self._forks = 0
        self._budget = GrowthBudget(source.model)
        self._keeps_ranks = False  # if true, outputs must have their declared ranks

    def main_scope(self) -> Scope:
        model = self.source.model
        return Scope(model.graph, self._initializer, model.opsets)

    def constant(self, tensor: messages.Tensor | messages.SparseTensor) -> Value:
        dense = tensor if isinstance(tensor, messages.Tensor) else tensor.values
        value = self.b.constant(self.source.weights.open(tensor), name=dense.name)
        if dense.element in elements.NARROW:
            self.b.narrow[value] = dense.element
        return value

    def _initializer(self, tensor: messages.Tensor | messages.SparseTensor) -> Value | StandIn:
        if isinstance(tensor, messages.Tensor) and tensor.element == elements.STRING:
            return classes.strings(self.b, messages.strings(tensor), tensor.shape)
        return self.constant(tensor)

    def lower(self, scope: Scope, wanted: Sequence[str], given: Collection[str] = ()) -> list[Any]:
        """Lower the nodes that `wanted` need, and return their values, or `POISON` on failure."""
        return self._lower_nodes(schedule(scope.graph, wanted, given), scope, wanted)

    def define(self, scope: Scope, name: str, held: Held) -> None:
        """Bind a name in a scope. A dimension with too many terms is replaced by a symbol."""
        if not isinstance(held, Value):
            scope.values[name] = held
            return
        for axis, size in enumerate(held.shape):
            if not isinstance(size, int):
                before, held = held, coerce(held, axis, dims.within_budget(size))
                if before in self.b.kept_axes:
                    self.b.kept_axes[held] = self.b.kept_axes[before]
        scope.values[name] = held
        if held.producer and isinstance(held.producer.op, _WINDOWS):
            self.b.window_counts.update(held.shape[2:])
        if not held.name and scope.keeps_names:
            held.name = name

    def give_up(self, node: messages.NodeMessage, scope: Scope, inputs: Sequence[Any]) -> None:
        """Mark as failed the outputs of a node that has failed, or that reads a failed result."""
        for name in node.outputs:
            scope.values.setdefault(name, POISON)

    def _lower_nodes(
        self, nodes: Sequence[messages.NodeMessage], scope: Scope, wanted: Sequence[str]
    ) -> list[Any]:
        self._budget.spend(len(nodes))
        scope.wanted = set(wanted)
        scope.needed = {*wanted, *(name for node in nodes for name in reads(node))}
        outer = self.b.origin
        try:
            for position, node in enumerate(nodes):
                if fork := self._lower_node(node, scope, outer):
                    rest = partial(self._continue_with, node, nodes[position + 1 :], scope, wanted)
                    if (results := self._fork(fork, rest, node, scope)) is not None:
                        return results
        finally:
            self.b.origin = outer
        return [scope.find(name) for name in wanted]

    def _lower_node(
        self, node: messages.NodeMessage, scope: Scope, outer: Origin | None
    ) -> ForkError | None:
        inputs: list[Any] = []
        try:
            inputs.extend(scope.find(name) if name else None for name in node.inputs)
            self.b.origin = origin_of(node, scope, inputs, outer) if scope.keeps_names else outer
            self._bind(node, scope, self._results(node, scope, inputs))
        except ForkError as fork:
            return fork
        except dims.SizeLimitError as error:
            self._block(node, scope, inputs, error)
        except (FileError, LimitError):
            raise
        except (NnefError, *_MALFORMED) as error:
            self._block(node, scope, inputs, error)
        if POISON in inputs or not all(map(scope.values.__contains__, filter(None, node.outputs))):
            self.give_up(node, scope, inputs)
        return None

    def _results(
        self, node: messages.NodeMessage, scope: Scope, inputs: list[Any]
    ) -> Sequence[Any] | None:
        """Lower one node and return its results, or None if one of its inputs has failed."""
        given_attributes = scope.resolve(node.attributes).items()
        attributes = {k: x for k, x in given_attributes if k not in _HINTS and k[:2] != "__"}
        opset = scope.opsets.get(node.domain, registry.NEWEST.get(node.domain, 1))
        lowering = registry.find(node.domain, node.operator, opset)
        function = self.source.model.functions.get((node.domain, node.operator, node.overload))
        if lowering and lowering.is_built_in and opset > registry.NEWEST.get(node.domain, opset):
            lowering = lowering if _is_unchanged(node, opset) else None
        if lowering is None:
            if function is None:
                raise registry.refusal(node.domain, node.operator, opset)
            return self._call(node, function, attributes, scope, inputs)
        lowering.check(node.inputs, attributes)
        if POISON in inputs:
            return None
        takes_strings = lowering.is_built_in and node.operator in classes.LOOKUPS
        if not takes_strings and any(isinstance(x, StandIn) for x in inputs):
            return classes.passed_on(node, inputs, partial(self._results, node, scope))
        if not lowering.any_values:
            for name, x in zip(node.inputs, inputs, strict=True):
                if name and not isinstance(x, Value | StandIn):
                    raise GraphError(f"Its input {name!r} is not a tensor.")
        elif not lowering.is_built_in:
            inputs = [listed(x) if isinstance(x, tuple) else x for x in inputs]
        keywords = {lowering.attributes[k]: self._argument(x, scope) for k, x in attributes.items()}
        for key in lowering.reserved:
            keywords.setdefault(key, opset if key == "opset" else _output_count(node))
        given = inputs if lowering.variadic else inputs[: len(lowering.inputs)]
        results = lowering.function(self.b, *given, **keywords)
        single = isinstance(results, Value | StandIn) or (
            lowering.any_values and not isinstance(results, list)
        )
        results = [results] if single else results
        if self.b.kept_axes and kept_axes.kept_sizes(self.b, inputs):
            resolved = node._replace(attributes=attributes)
            results = self._with_kept_axes(resolved, inputs, results, opset)
        if self.b.narrow and node.operator not in _CONVERTERS:
            self._pass_on_narrowness(inputs, results)
        return results

    def _with_kept_axes(
        self, node: messages.NodeMessage, inputs: Sequence[Any], results: Sequence[Any], opset: int
    ) -> Sequence[Any]:
        """Return the results of a node that reads an axis which a Squeeze has kept.

        If the axis matters, the model must check that its size is not 1. The main graph puts that
        check on its first output, so that it does not hide values that are known in advance.
        """
        if kept_axes.is_harmless(self.b, node, inputs, opset):
            return [kept_axes.pass_on(self.b, node, inputs, y) for y in results]
        sizes = kept_axes.kept_sizes(self.b, inputs)
        if self._depth:
            return [kept_axes.checked(self.b, y, sizes) for y in results]
        self.squeezed_sizes += sizes
        return results

    def _pass_on_narrowness(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Give the first narrow input's ONNX type to the new results that have its dtype."""
        source = next((x for x in inputs if isinstance(x, Value) and x in self.b.narrow), None)
        if source is None:
            return
        for y in results:
            if isinstance(y, Value) and y.dtype == source.dtype and y not in inputs:
                self.b.narrow.setdefault(y, self.b.narrow[source])

    def _bind(
        self, node: messages.NodeMessage, scope: Scope, results: Sequence[Any] | None
    ) -> None:
        """Name a node's results. A result may be an error, raised only if that output is used."""
        if results is None:
            return
        for name, result in zip(node.outputs, results, strict=False):
            if name and not isinstance(result, UnsupportedError):
                self.define(scope, name, result)
        for position, name in enumerate(node.outputs):
            if name not in scope.values and name in scope.needed:
                unhandled = UnsupportedError(f"Its output {name!r} is not handled.")
                raise results[position] if position < len(results) else unhandled

    def _argument(self, attribute: messages.Attribute, scope: Scope) -> Any:
        value = attribute.value
        if isinstance(value, messages.Tensor | messages.SparseTensor):
            return self._initializer(value)
        if isinstance(value, messages.GraphMessage):
            run = partial(self._run_subgraph, value, scope)
            return Subgraph(run, len(value.inputs), len(value.outputs))
        return value

    def _run_subgraph(
        self, graph: messages.GraphMessage, outer: Scope, *arguments: Held
    ) -> list[Held]:
        self._budget.enter()
        scope = outer.nested(graph)
        formal = [x.name for x in graph.inputs]
        omitted = set(formal[len(arguments) :])
        if len(arguments) > len(formal) or not omitted.issubset(graph.initializers):
            raise GraphError(f"Its subgraph takes {len(formal)} inputs, not {len(arguments)}.")
        for name, argument in zip(formal, arguments, strict=False):
            self.define(scope, name, argument)
        results = self._lower_nested(partial(self.lower, scope, [x.name for x in graph.outputs]))
        return [kept_axes.checked(self.b, y, kept_axes.kept_sizes(self.b, [y])) for y in results]

    def described(self, inputs: Sequence[Any]) -> list[tuple[int, list[int | str | None]] | None]:
        """Return the ONNX element type and the shape of each input, or None for a non-tensor."""
        return [
            (self.b.element(x), [n if isinstance(n, int) else str(n) for n in x.shape])
            if isinstance(x, Value)
            else None
            for x in inputs
        ]

    def _call(
        self,
        node: messages.NodeMessage,
        function: messages.Function,
        attributes: Mapping[str, messages.Attribute],
        caller: Scope,
        inputs: Sequence[Any],
    ) -> list[Held] | None:
        body = function.body
        if any(x is not None for x in inputs[len(body.inputs) :]):
            raise GraphError(
                f"It has {len(inputs)} inputs, but its function takes {len(body.inputs)}."
            )
        if POISON in inputs:
            return None
        given = {k: x for k, x in {**function.defaults, **attributes}.items() if x is not None}
        scope = Scope(body, self.constant, {**caller.opsets, **function.opsets}, given)
        for position, formal in enumerate(body.inputs):
            scope.values[formal.name] = inputs[position] if position < len(inputs) else None
        absent = {name for name, held in scope.values.items() if held is None}
        scope.graph = _without_inputs(body, absent)
        pairs = list(zip(node.outputs, body.outputs, strict=False))
        results = iter(
            self._lower_nested(partial(self.lower, scope, [x.name for name, x in pairs if name]))
        )
        return [next(results) if name else None for name, _ in pairs]

    def _lower_nested(self, lower: Callable[[], list[Any]]) -> list[Held]:
        """Lower a subgraph or function body, and raise its failed nodes as one `BlockedError`."""
        if self._depth >= DEEPEST:
            raise LimitError(f"the model's functions and subgraphs nest more than {DEEPEST} deep")
        outer, self.blockers = self.blockers, []
        self._depth += 1
        try:
            results, found = lower(), self.blockers
        finally:
            self.blockers = outer
            self._depth -= 1
        if found or POISON in results:
            raise BlockedError([x for x, _ in found], any(invalid for _, invalid in found))
        if any(isinstance(y, StandIn) for y in results):
            raise classes.refusal(results)
        return results

    def _continue_with(
        self,
        node: messages.NodeMessage,
        rest: Sequence[messages.NodeMessage],
        scope: Scope,
        wanted: Sequence[str],
        branch: Branch,
    ) -> list[Held]:
        """Lower the `rest` of a graph as if the If `node` took `branch`, and return `wanted`."""
        own = scope.copy()
        self._bind(node, own, branch())
        results = self._lower_nested(partial(self._lower_nodes, rest, own, wanted))
        if not (self._keeps_ranks and scope.is_main):
            return results
        declared = {x.name: x.shape for x in scope.graph.outputs}
        for name, y in zip(wanted, results, strict=True):
            if isinstance(y, Value) and (shape := declared.get(name)) and len(shape) != y.rank:
                reason = f"The output {name!r} would have {y.rank} axes, and not {len(shape)}."
                raise BlockedError([Blocker(label(node), node.operator, (), reason, "")], True)
        return results

    def _fork(
        self,
        fork: ForkError,
        rest: Callable[[Branch], list[Held]],
        node: messages.NodeMessage,
        scope: Scope,
    ) -> list[Held] | None:
        """Lower the rest of a graph once per branch of an If whose results cannot be merged."""
        self._forks += 1
        try:
            if self._forks > _MOST_FORKS:
                raise UnsupportedError(str(fork))
            ways = partial(rest, fork.then), partial(rest, fork.otherwise)
            return list(either(self.b, fork.condition, *ways))
        except ForkError:
            if self._depth:
                raise
            if results := self._as_declared(fork, ways, node):
                return results
            error: UnsupportedError | BlockedError = UnsupportedError(str(fork))
        except (UnsupportedError, BlockedError) as failure:
            error = failure
        if isinstance(error, UnsupportedError):
            error.advice = pins(fork.condition, "fix what decides it:")
        else:
            error.is_continuation = True
        inputs = [scope.find(name) if name else None for name in node.inputs]
        self._block(node, scope, inputs, error)
        self.give_up(node, scope, inputs)
        return None

    def _as_declared(
        self, fork: ForkError, ways: tuple[Branch, Branch], node: messages.NodeMessage
    ) -> list[Held] | None:
        """Return the results of the one branch that gives the declared output ranks, or None."""
        self._keeps_ranks = True
        try:
            results = list(either(self.b, fork.condition, *ways))
        except (ForkError, BlockedError, UnsupportedError):
            return None
        finally:
            self._keeps_ranks = False
        self.b.notes.append(
            f"The branches of {label(node)!r} give an output different ranks. The file has the one "
            "that the model declares, and fails on an input that takes the other."
        )
        return results

    def _block(
        self, node: messages.NodeMessage, scope: Scope, inputs: Sequence[Any], error: Exception
    ) -> None:
        invalid = isinstance(error, ShapeError | RunError)
        if isinstance(error, BlockedError):
            invalid = error.invalid
        found = blockers_for(node, scope, inputs, error, invalid)
        self.blockers += [(blocker, invalid) for blocker in found]


def _is_unchanged(node: messages.NodeMessage, opset: int) -> bool:
    """Ask the onnx package whether an operator is still defined as in the newest known opset."""
    from nnef_io.frontends.onnx import schemas

    version = schemas.version_in_force(node.domain, node.operator, opset)
    return version <= registry.NEWEST[node.domain]


def _output_count(node: messages.NodeMessage) -> int:
    """Count a node's outputs, ignoring unnamed ones at the end. Split's all count, as parts."""
    given = (i + 1 for i, name in enumerate(node.outputs) if name or node.operator == "Split")
    return max(given, default=0)


def _without_inputs(graph: messages.GraphMessage, absent: set[str]) -> messages.GraphMessage:
    """Return a function's body in which the inputs that a call leaves out have empty names."""

    def attribute(x: messages.Attribute) -> messages.Attribute:
        if not isinstance(inner := x.value, messages.GraphMessage):
            return x
        own = {*inner.initializers, *(formal.name for formal in inner.inputs)}
        return x._replace(value=_without_inputs(inner, absent - own))

    nodes = (
        node._replace(
            inputs=["" if name in absent else name for name in node.inputs],
            attributes={name: attribute(x) for name, x in node.attributes.items()},
        )
        for node in graph.nodes
    )
    return graph._replace(nodes=list(nodes)) if absent else graph
