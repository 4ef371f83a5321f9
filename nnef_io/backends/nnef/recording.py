"""Adds a record above the statements that stand for each operation that the back end changed.

See `nnef_io.records` for what a record is. This module decides which nodes need one, what their
results are called, and above which statement each record goes.
"""

from __future__ import annotations

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.nnef.printer import Printer
from nnef_io.container.dat import open_tensor
from nnef_io.container.paths import TENSOR_SUFFIX
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Nested, Node, Value, live_nodes
from nnef_io.ir.lineage import Lineage
from nnef_io.ir.rules import Rule
from nnef_io.ir.symbolic_values import SMALL, Dimensions
from nnef_io.records import PREFIX, formatting, operations
from nnef_io.records.formatting import format_name, format_record, format_text, format_tuple
from nnef_io.records.outline import DIGEST, Outline
from nnef_io.syntax import tree, walk

_MOST_COMPARED = 2**16  # a larger constant is not read in search of a way to record it
_READ_AS_OTHERS = Nested, ops.Coerce, ops.Require, ops.Iota, ops.Measure, Dimensions
_INTRODUCTION = (
    f"A comment that starts with '{PREFIX.strip()}' gives the operation of the model that the next"
    " statements stand for, and the rules that changed it. nnef_io restores these operations when"
    " it translates this file, unless the file has been edited."
)


class _NoNotation(Exception):
    """A node cannot be written as a record, so its statements will have to be read literally."""


def with_records(
    text: tree.Document, model: Graph, printer: Printer, keeps_dtypes: bool
) -> tree.Document:
    """Return the syntax tree with the comments from which `model`'s operations can be restored.

    If the file changes the model's dtypes, restored operations would not fit statements that are
    read literally. Such a file gets records only if every changed node can have one.
    """
    recorder = _Recorder(text.graph, printer.document.report.lineage, printer)
    try:
        recorder.record(model, allows_gaps=keeps_dtypes)
    except _NoNotation:
        return text
    if not recorder.comments:
        return text
    body = list(text.graph.body)
    comments = {at: tuple(PREFIX + x for x in lines) for at, lines in recorder.comments.items()}
    closing = comments.pop(len(body), ())
    for position, lines in comments.items():
        body[position] = replace(body[position], comments=lines)
    graph = replace(
        text.graph, body=tuple(body), comments=_legend(recorder.rules), layout=_ending(closing)
    )
    files = dict(printer.document.tensors)
    digest = Outline(replace(text, graph=graph)).digest(
        lambda label: open_tensor(files[label + TENSOR_SUFFIX], label)
    )
    layout = _ending([*closing, f"{PREFIX}{DIGEST}'{digest}'"])
    return replace(text, graph=replace(graph, layout=layout))


def _ending(comments: Sequence[str]) -> tree.Layout:
    return tree.Layout(closing=tuple(comments))


def _legend(rules: dict[Rule, None]) -> tuple[str, ...]:
    """Return a comment that explains records, and quotes the start of each rule's docstring."""
    lines = textwrap.wrap(_INTRODUCTION, 96)
    reasons = ((rule.name, (inspect.getdoc(rule.apply) or "").split("\n\n")[0]) for rule in rules)
    for name, reason in sorted(set(reasons)):
        if reason:
            lines += textwrap.wrap(f"- {name}: {reason}", 96, subsequent_indent="  ")
    return tuple(lines)


class _Recorder:
    """Finds the nodes that the back end changed, and builds a record for each at its statement."""

    def __init__(self, graph: tree.GraphDefinition, lineage: Lineage, printer: Printer) -> None:
        self.comments: dict[int, list[str]] = defaultdict(list)  # by the statement's position
        self.rules: dict[Rule, None] = {}
        self._graph, self._lineage, self._printer = graph, lineage, printer
        self._positions = {
            name: position
            for position, statement in enumerate(graph.body)
            for name in walk.names(statement.target)
        }
        self._attributes = formatting.AttributeFormatter()
        self._names: dict[Value, str] = {}  # the identifier of each model value so far
        self._owners: dict[Value, Value] = {}  # the model's value for each printed value
        self._cursor = 0  # the position of the first statement after all handled nodes
        self._explained: set[int] = set()  # the ids of the origins whose rules have been listed

    def record(self, model: Graph, allows_gaps: bool) -> None:
        for x, name in zip(model.inputs, self._graph.inputs, strict=True):
            self._names[x], self._owners[self._lineage.current(x)] = name.name, x
            self._cursor = max(self._cursor, self._positions[name.name] + 1)
            for size in sorted(dims.symbols_of(x.shape), key=str):
                self._attributes.symbol(size)
        for node in live_nodes(model.nodes, model.outputs):
            self._add(node, allows_gaps)
        for y, name in zip(model.outputs, self._graph.outputs, strict=True):
            if self._names.get(y) != name.name:
                self._add_output(y, name.name, allows_gaps)
        if self.comments and self._attributes.declarations:
            self.comments[0][:0] = self._attributes.declarations

    def _add(self, node: Node, allows_gaps: bool) -> None:
        """Name a model node's results, and add its record unless its statement reads back as it."""
        printed = [self._lineage.current(y) for y in node.outputs]
        owners = [self._owners.get(y) for y in printed]
        if len(owners) == 1 and owners[0] and owners[0].type == node.outputs[0].type:
            self._names[node.outputs[0]] = self._names[owners[0]]  # a rule found them equal
            return
        found = [self._later_statement(y) for y in printed]
        if len(set(found)) < len(found):
            found = [None] * len(found)
        names = found
        if None in found or not self._is_unchanged(node, printed):
            try:
                lines, names = self._lines(node, found)
                self.comments[self._cursor] += [*lines[:-1], lines[-1] + self._reasons(node)]
            except _NoNotation:
                if not allows_gaps or isinstance(node.op, ops.Measure):
                    raise
        for y, standing, name in zip(node.outputs, printed, names, strict=True):
            if name is not None:
                self._names[y], self._owners[standing] = name, y
        positions = [self._positions[name] + 1 for name in found if name is not None]
        self._cursor = max([self._cursor, *positions])

    def _add_output(self, y: Value, name: str, allows_gaps: bool) -> None:
        """Record that the output `name` is the model's value `y`, whatever statements wrap it."""
        try:
            line = format_record([name], self._operand(y))
        except _NoNotation:
            if not allows_gaps:
                raise
        else:
            if self._positions[name] >= self._cursor or name not in self._names.values():
                self.comments[self._cursor].append(line)

    def _identifier(self, printed: Value) -> str | None:
        written = self._printer.written.get(printed)
        return written.name if isinstance(written, tree.Identifier) else None

    def _later_statement(self, printed: Value) -> str | None:
        """Return a value's identifier if its statement follows all handled nodes, else None."""
        name = None if printed.is_constant else self._identifier(printed)
        return name if name and self._positions[name] >= self._cursor else None

    def _is_unchanged(self, node: Node, printed: Sequence[Value]) -> bool:
        """Tell whether loading the printed statement gives this node, so it needs no record."""
        legal = printed[0].producer
        if legal is None or legal.outputs != tuple(printed) or not _reads_back(node):
            return False
        if isinstance(node.op, Composite) and isinstance(legal.op, FragmentCall):
            _, passed_constants = self._printer.document.printed[legal.op.body]
            is_same = legal.op.comment == node.op.signature() and not passed_constants
        else:
            is_same = legal.op == node.op
        pairs = zip(node.inputs, legal.inputs, strict=False)
        return is_same and len(node.inputs) == len(legal.inputs) and all(map(self._is_same, pairs))

    def _is_same(self, pair: tuple[Value, Value]) -> bool:
        x, printed = pair
        if x.is_constant:
            return x is printed
        is_named_alike = x in self._names and self._names[x] == self._identifier(printed)
        return is_named_alike and x.type == printed.type

    def _reasons(self, node: Node) -> str:
        """Return a comment that lists the rules that changed a node, once for each origin."""
        if id(node.origin) in self._explained:
            return ""
        self._explained.add(id(node.origin))
        rules = self._lineage.rules_of(node)
        self.rules.update(dict.fromkeys(rules))
        return f"  # {', '.join(dict.fromkeys(rule.name for rule in rules))}" if rules else ""

    def _lines(self, node: Node, found: Sequence[str | None]) -> tuple[list[str], list[str | None]]:
        """Return the lines of a node's record, those of its body first, and its results' names."""
        op, function = node.op, operations.name_of(node.op)
        if function is None:
            raise _NoNotation
        arguments, lines = [self._operand(x) for x in node.inputs], []
        attributes = dict(vars(op))
        if isinstance(op, Nested):
            lines = self._body_lines(attributes.pop("body"))
            arguments.append(f"body={format_tuple(map(self._operand, op.body.outputs))}")
        try:
            arguments += [f"{k}={self._attributes.attribute(v)}" for k, v in attributes.items()]
        except TypeError:
            raise _NoNotation from None
        pairs = zip(found, node.outputs, strict=True)
        names = [name or self._new_name(y.name or function) for name, y in pairs]
        return [*lines, format_record(names, f"{function}({', '.join(arguments)})")], [*names]

    def _body_lines(self, body: Graph) -> list[str]:
        names = [self._new_name(x.name or "parameter") for x in body.inputs]
        self._names.update(zip(body.inputs, names, strict=True))
        types = ", ".join(self._attributes.type(x.type) for x in body.inputs)
        lines = [format_record(names, f"body({types})")]
        for node in body.nodes:
            inner, results = self._lines(node, [None] * len(node.outputs))
            self._names.update(zip(node.outputs, map(str, results), strict=True))
            lines += [f"    {line}" for line in inner]
        return lines

    def _new_name(self, hint: str) -> str:
        return self._printer.names.claim(plain(hint))

    def _operand(self, x: Value) -> str:
        if x.data is None:
            if x not in self._names:
                raise _NoNotation
            return format_name(self._names[x])
        document, type = self._printer.document, self._attributes.type(x.type)
        if x.data.size > 1 and (label := document.label_of(x.data)):
            return f"{type}({format_text(label)})"
        if x.data.size > _MOST_COMPARED:
            raise _NoNotation
        array = x.data.read()
        if array.size <= SMALL or formatting.is_uniform(array):
            return f"{type}({formatting.format_elements(array)})"
        for label, stored in document.stored_under(x.name):  # perhaps in another dtype
            if stored.size == array.size and _is_exact_copy(stored.read(), array):
                return f"{type}({format_text(label)})"
        raise _NoNotation


def _is_exact_copy(stored: np.ndarray, array: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return stored.astype(array.dtype).tobytes() == array.tobytes()


def _reads_back(node: Node) -> bool:
    """Tell whether loading the statement that prints a node gives the same operation again.

    Loading clamps the bounds of a slice, and derives sizes other than the inputs' from the
    statements that compute them, so it would arrive at different expressions for those.
    """
    op = node.op
    if isinstance(op, _READ_AS_OTHERS):
        return False
    if isinstance(op, ops.Slice):
        return not op.symbols() and isinstance(node.inputs[0].shape[op.axis], int)
    sizes = list(op.expressions())
    if not isinstance(op, ops.Reshape | ops.Broadcast):
        return not sizes
    return all(_is_product_of_inputs(size) for size in sizes)


def _is_product_of_inputs(size: dims.Expr) -> bool:
    atoms = (atom for monomial in size.terms for atom in monomial)
    is_plain = all(isinstance(atom, dims.Symbol) and not atom.measured for atom in atoms)
    return is_plain and min(size.terms.values()) > 0
