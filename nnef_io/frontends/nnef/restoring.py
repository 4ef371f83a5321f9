"""Restores the model that a file was written from, by applying the records in its comments."""

from __future__ import annotations

import ast
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.errors import NnefError
from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.context import Shared
from nnef_io.frontends.nnef.expansion import Expansion
from nnef_io.frontends.nnef.reading import Reading, finish
from nnef_io.frontends.nnef.source import Source
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Node, Origin, Value, live_nodes
from nnef_io.ir.types import TensorType
from nnef_io.records import operations, parsing
from nnef_io.records.outline import Outline, is_input, stated_digest
from nnef_io.records.parsing import Record
from nnef_io.syntax import tree, walk
from nnef_io.weights.tensors import Recipe

_LOGGER = logging.getLogger("nnef_io.frontends")
_NOT_A_RECORD = (
    NnefError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError,
)  # fmt: skip


def restore(source: Source, literal: Reading, sizes: Mapping[str, int] | None = None) -> Reading:
    """Return the model without what the back end added, or `literal` if that is not possible.

    `literal` is the reading of the statements as they are written, with the same `sizes`.
    """
    stated = stated_digest(source.document)
    if stated is None or literal.obstacle or source.quant:
        return literal
    try:
        outline = Outline(source.document)
        if outline.digest(source.weight) != stated:
            raise ValueError("the file has been edited")
        shared = Shared(limits.Work(source.document, len(outline.records)), True, sizes or {})
        r = Expansion(source, shared, literal.dialect)
        restored = finish(r, r.outputs(_Restorer(r).statements(outline)))
        _check_interface(restored.graph, literal.graph)
    except _NOT_A_RECORD as error:  # a later release may have written operations that we lack
        _LOGGER.info("%s: reading the statements as they are written: %s", source.name, error)
        return literal
    return restored


def _check_interface(restored: Graph, literal: Graph) -> None:
    pairs = zip(restored.inputs + restored.outputs, literal.inputs + literal.outputs, strict=True)
    for ours, theirs in pairs:
        is_same_kind = (ours.dtype, ours.rank) == (theirs.dtype, theirs.rank)
        if not is_same_kind or any(map(dims.never_equal, ours.shape, theirs.shape)):
            raise ValueError(f"the records give {ours.type}, and the statements {theirs.type}")


class _Restorer:
    """Builds the operation of each record, in file order with the statements that remain needed."""

    def __init__(self, r: Expansion) -> None:
        self._r = r
        self._parser = parsing.AttributeParser()
        self._fixed: dict[Symbol, Dim] = {Symbol(name): n for name, n in r.shared.sizes.items()}
        self._open_bodies: list[tuple[list[Value], list[Node], ExitStack]] = []

    def statements(self, outline: Outline) -> Iterator[tree.Assignment]:
        """Yield the statements to expand, and apply each record when its turn comes."""
        r = self._r
        for step in outline.steps:
            if isinstance(step, Record):
                r.spend(limits.NODE + len(step.text))
                self._apply(step)
                continue
            yield step
            if is_input(step):  # records take an input in the model's own dtype
                r.scope.update((name, r.inputs[name]) for name in walk.names(step.target))

    def _apply(self, record: Record) -> None:
        r, value = self._r, record.value
        if record.function == "symbol":
            self._declare(self._parser.declare(record))
            return
        if record.function is None:
            results = [self._operand(value)]
        elif record.function == "body":
            results = self._open_body(value)
        else:
            results = self._call(record)
        for name, y in zip(record.targets, results, strict=True):
            y.name = y.name or name
            r.scope[name] = y

    def _declare(self, size: Symbol) -> None:
        """Reserve a recorded symbol's name, and restore its bounds if it is an input's symbol."""
        r = self._r
        r.b.symbol_names.add(size.name)
        if size.measured:
            return
        if (fixed := r.shared.sizes.get(size.name)) is not None:
            if not size.least <= fixed <= size.most:
                raise ValueError(f"the model does not accept {size.name} = {fixed}")
            self._fixed[size] = fixed
        for identifier, declared in r.symbols.items():
            if declared == dims.symbol(size.name):
                r.symbols[identifier] = dims.of_atom(size)

    def _open_body(self, call: Any) -> list[Value]:
        """Start collecting the nodes of a loop's body, and return the body's inputs."""
        if len(self._open_bodies) == limits.SCAN_DEPTH:
            raise ValueError("bodies nest too deeply")
        b, region = self._r.b, ExitStack()
        inputs = [b.input(self._type(x)) for x in call.args]
        self._open_bodies.append((inputs, region.enter_context(b.region()), region))
        return inputs

    def _close_body(self, results: ast.expr) -> Graph:
        inputs, nodes, region = self._open_bodies.pop()
        outputs = [self._operand(y) for y in parsing.elements(results)]
        region.close()
        return Graph(inputs, live_nodes(nodes, outputs), outputs)

    def _call(self, record: Record) -> list[Value]:
        b, call, function = self._r.b, record.value, str(record.function)
        assert isinstance(call, ast.Call)
        attributes = self._parser.keywords(call)
        for keyword in call.keywords:
            if keyword.arg == "body":
                attributes["body"] = self._close_body(keyword.value)
        if "window" in attributes:
            attributes["window"] = ops.Window(*attributes["window"])
        if function == "measure":
            attributes["measures"] = attributes["measures"].atom
        op = operations.class_named(function)(**attributes)
        operands = [self._operand(x) for x in call.args]
        b.origin = Origin(record.targets[0], function, tuple(operands))
        return list(b.apply_all(op.bound(self._fixed) if self._fixed else op, *operands))

    def _type(self, node: ast.expr) -> TensorType:
        type = self._parser.type(node)
        return type.with_shape(dims.substitute(size, self._fixed) for size in type.shape)

    def _operand(self, node: Any) -> Value:
        """Return a record's operand: a named tensor, a literal constant or a stored weight."""
        r = self._r
        if (name := parsing.tensor_name(node)) is not None:
            return r.tensor(r.scope[name])
        type = self._type(node.func)
        if (label := parsing.stored_label(node)) is None:
            r.spend(int(np.prod(type.fixed_shape, dtype=object)) // 1024)
            numbers = np.array([self._parser.attribute(x) for x in node.args], type.dtype)
            return r.b.constant(np.resize(numbers, type.fixed_shape))
        weight = r.source.weight(label)
        if weight is None or weight.size != type.size:
            raise ValueError(f"the tensor file {label!r} does not fit")
        if weight.dtype != type.dtype:
            weight = Recipe(np.asarray, [weight], type.dtype, weight.shape)
        return r.b.constant(weight.reshaped(type.fixed_shape), name=label)
