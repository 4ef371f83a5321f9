"""Extracts the part of an NNEF model that lies between named tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from nnef_io import ops
from nnef_io.advice import SIZE, Message, Option, either
from nnef_io.backends.nnef.names import plain
from nnef_io.errors import ShapeError, UnsupportedError, UsageError
from nnef_io.frontends.nnef.reading import Reading
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.namespace import Names


@dataclass(frozen=True)
class Cut:
    """Names the tensors that become new inputs of a model, and those that become its outputs."""

    inputs: Sequence[str]
    outputs: Sequence[str]

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)

    def is_within(self, reading: Reading) -> bool:
        """Tell whether `reading` has every tensor that this cut names."""
        known = _tensors(reading)
        return all(name in known or plain(name) in known for name in (*self.inputs, *self.outputs))

    def of(self, reading: Reading) -> Reading:
        """Return the subgraph. Its inputs are the old ones that it needs, then the new ones."""
        whole, known = reading.graph, _tensors(reading)
        starts = _looked_up(self.inputs, known, "input_nodes")
        outputs = _looked_up(self.outputs, known, "output_nodes") or reading.outputs
        results = [_require_known(name, y) for name, y in outputs.items()]
        given = {_require_known(name, x): name for name, x in starts.items()}
        if len(given) < len(starts):
            raise UsageError(Message(Option("input_nodes"), ": two names stand for one tensor"))

        nodes, needed = _required_nodes(whole, given, results)
        if unused := [name for x, name in given.items() if x not in needed]:
            raise UsageError(
                Message(Option("input_nodes"), f": no output depends on {unused[0]!r}")
            )
        own = dict(zip(whole.inputs, whole.input_names, strict=True))
        inputs = {x: name for x, name in own.items() if x in needed} | given
        return _rebuilt(reading, inputs, nodes, dict(zip(outputs, results, strict=True)))


def _tensors(reading: Reading) -> dict[str, Value | None]:
    graph = reading.graph
    return reading.named | dict(zip(graph.input_names, graph.inputs, strict=True)) | reading.outputs


def _looked_up(
    names: Sequence[str], known: Mapping[str, Value | None], keyword: str
) -> dict[str, Value | None]:
    """Find tensors by their NNEF identifiers, or by the ONNX names that those were made from."""
    found = {}
    for name in names:
        if name not in known and plain(name) not in known:
            import difflib

            near = " or ".join(map(repr, difflib.get_close_matches(name, known, 3)))
            hint = f"; did you mean {near}?" if near else ""
            raise UsageError(Message(Option(keyword), f": the model has no tensor {name!r}{hint}"))
        found[name] = known[name if name in known else plain(name)]
    return found


def _require_known(name: str, value: Value | None) -> Value:
    if value is None:
        raise UnsupportedError(f"{name!r} comes from an operation that is not known")
    return value


def _required_nodes(
    graph: Graph, starts: Collection[Value], results: Sequence[Value]
) -> tuple[list[Node], set[Value]]:
    """Return the nodes that compute `results` from `starts`, and every value that they need.

    Besides its operands, a node needs the input or `Measure` node that defines each symbol it uses.
    """
    definers = _symbol_definers(graph, starts)
    nodes: dict[Node, None] = {}
    needed: set[Value] = set()
    pending = [(y, False) for y in reversed(results)]
    while pending:
        value, is_ready = pending.pop()
        needed.add(value)
        if value in starts or (node := value.producer) is None or node in nodes:
            continue
        if is_ready:
            nodes[node] = None
            continue
        named = {source for size in node.op.symbols() for source in size.sources or [size]}
        if isinstance(node.op, ops.Measure):
            named.discard(node.op.measures)
        if lost := sorted(size.name for size in named - definers.keys()):
            raise _needs_fixed_sizes(graph, f"it uses {lost[0]}")
        operands = [*node.inputs, *(definers[size] for size in sorted(named, key=str))]
        pending += [(value, True), *((x, False) for x in reversed(operands))]
    return list(nodes), needed


def _symbol_definers(graph: Graph, starts: Collection[Value]) -> dict[Symbol, Value]:
    """Map each symbolic size to the tensor that defines it once `starts` have become inputs.

    A symbol is left out if a new input's shape has it only inside a formula, as in `T//2`.
    """
    definers = {size: x for x in reversed(graph.inputs) for size in dims.symbols_of(x.shape)}
    for node in graph.nodes:
        if isinstance(node.op, ops.Measure):
            definers[node.op.measures] = node.outputs[0]
    for size in dims.symbols_of(size for x in starts for size in x.shape):
        for source in size.sources or [size]:
            definers.pop(source, None)
    for x in starts:
        definers |= dict.fromkeys(dims.symbols_of(filter(_is_plain, x.shape)), x)
    return definers


def _rebuilt(
    reading: Reading, inputs: Mapping[Value, str], nodes: list[Node], outputs: Mapping[str, Value]
) -> Reading:
    """Copy the nodes into a new graph. A formula in a new input's shape becomes a new symbol."""
    b, names = Builder(), Names(_symbol_names(reading.graph))
    renamed: dict[Dim, Dim] = {}
    copies: dict[Value, Value] = {}
    for x, name in inputs.items():
        for axis, size in enumerate(x.shape):
            if size not in renamed and x not in reading.graph.inputs and not _is_plain(size):
                renamed[size] = dims.symbol(names.claim(f"{plain(name)}_{axis}"))
        copies[x] = b.input(x.type.with_shape(renamed.get(n, n) for n in x.shape), name)

    def copy_of(x: Value) -> Value:
        if x not in copies:
            if x.data is None:
                raise UnsupportedError(f"{x.name!r} comes from an operation that is not known")
            copies[x] = b.constant(x.data, name=x.name)
        return copies[x]

    for node in nodes:
        b.origin = node.origin
        try:
            results = b.apply_all(node.op, *map(copy_of, node.inputs))
        except ShapeError as error:
            raise _needs_fixed_sizes(reading.graph, str(error)) from None
        for old, new in zip(node.outputs, results, strict=True):
            new.name = new.name or old.name
            copies.setdefault(old, new)

    ys = [copy_of(y) for y in outputs.values()]
    xs, nodes = [copies[x] for x in inputs], live_nodes(b.nodes, ys)
    part = Graph(xs, nodes, ys, list(inputs.values()), list(outputs), reading.graph.name)
    entries = {copies[x]: entry for x, entry in reading.entries.items() if x in copies}
    return replace(reading, graph=part, entries=entries)


def _is_plain(size: Dim) -> bool:
    """Tell whether a size is a number or a symbol of the model's inputs."""
    return isinstance(size, int) or (isinstance(size.atom, Symbol) and not size.atom.measured)


def _symbol_names(graph: Graph) -> list[str]:
    return sorted(x.name for x in dims.symbols_of(n for x in graph.inputs for n in x.shape))


def _needs_fixed_sizes(whole: Graph, reason: str) -> UnsupportedError:
    fixed = Option("symbols", dict.fromkeys(_symbol_names(whole), SIZE))
    return UnsupportedError(
        f"The part needs sizes that its inputs do not give: {reason}.",
        either(fixed if fixed.value else "", "a cut at other tensors"),
    )
