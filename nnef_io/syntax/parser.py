"""Parses the text of graph.nnef or graph.quant to a syntax tree."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from nnef_io.syntax.faults import Fault, LimitFault
from nnef_io.syntax.flat_statements import FlatStatements
from nnef_io.syntax.grammar import parse_piece
from nnef_io.syntax.limits import check_text
from nnef_io.syntax.scanner import Piece, Scanner
from nnef_io.syntax.tree import (
    Assignment,
    Document,
    Extension,
    Fragment,
    GraphDefinition,
    QuantEntry,
)

T = TypeVar("T")
Block = TypeVar("Block", Fragment, GraphDefinition)
Placed = TypeVar("Placed", Assignment, Fragment, GraphDefinition, QuantEntry)


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, UTF-16 or UTF-32. JSON's detection works, since NNEF also starts with ASCII."""
    return data.decode(json.detect_encoding(data), errors)


def parse_nnef(text: str, filename: str = "graph.nnef") -> Document:
    """Parse the text of a graph.nnef, in the Khronos dialect or tract's.

    Raises `ParseError` or `LimitError`, which give `filename` and the line.
    """
    return _parse(text, filename, _Parser.document)


def parse_quant(text: str, filename: str = "graph.quant") -> tuple[QuantEntry, ...]:
    """Parse the text of a graph.quant. Raises as `parse_nnef` does."""
    return _parse(text, filename, _Parser.quant)


def _parse(text: str, filename: str, read: Callable[[_Parser], T]) -> T:
    """Parse a file with tract's string escapes, and if that fails, without them as Khronos does."""
    check_text(text, filename)
    text = text.removeprefix("\ufeff")
    faults = []
    for escapes in (True, False):
        try:
            return read(_Parser(text, escapes=escapes))
        except Fault as fault:
            faults.append(fault)
        if isinstance(faults[-1], LimitFault) or ("\\'" not in text and '\\"' not in text):
            break
    raise max(faults, key=lambda fault: fault.offset).located(text, filename)


class _Parser:
    """Parses a whole file, one statement or heading at a time, and attaches the comments."""

    def __init__(self, text: str, *, escapes: bool) -> None:
        self._escapes = escapes
        self._scanner = Scanner(text, escapes=escapes)
        self._cache = FlatStatements(escapes=escapes)

    def document(self) -> Document:
        first = self._scanner.next()
        version = self._node(first, "version")
        if version.partition(".")[0] == "2":
            raise Fault("this is an NNEF 2.0 model, and only NNEF 1.0 can be read", first.offset)
        extensions: list[Extension] = []
        fragments: list[Fragment] = []
        while True:
            piece = self._scanner.next(in_header=not fragments)
            node = self._node(piece, "definition" if fragments else "after_version")
            if isinstance(node, Extension):
                extensions.append(replace(node, comments=piece.comments, layout=piece.layout))
            elif isinstance(node, Fragment):
                fragments.append(self._with_body(node, piece))
            else:
                graph = self._with_body(node, piece)
                break
        last = self._scanner.next()
        if last.code:
            raise Fault("expected the end of the file after the graph", last.offset)
        layout = replace(first.layout, closing=last.closing())
        return Document(version, tuple(extensions), tuple(fragments), graph, first.comments, layout)

    def quant(self) -> tuple[QuantEntry, ...]:
        entries: list[QuantEntry] = []
        while (piece := self._scanner.next()).code:
            entries.append(_placed(self._node(piece, "quant_entry"), piece))
        if entries:
            layout = replace(entries[-1].layout, closing=piece.closing())
            entries[-1] = replace(entries[-1], layout=layout)
        return tuple(entries)

    def _with_body(self, node: Block, heading: Piece) -> Block:
        node = _placed(node, heading)
        if node.body is None:
            return node
        body: list[Assignment] = []
        while True:
            self._cache.take(self._scanner, body)
            piece = self._scanner.next()
            statement = self._node(piece, "block_item")
            if statement is None:
                break
            body.append(_placed(statement, piece))
        layout = replace(
            heading.layout,
            opening=heading.layout.trailing,
            closing=piece.closing(),
            trailing=piece.layout.trailing,
        )
        return replace(node, body=tuple(body), layout=layout)

    def _node(self, piece: Piece, rule: str) -> Any:
        try:
            cached = self._cache.get(piece.code, rule)
            return cached or parse_piece(piece.code, rule, escapes=self._escapes)
        except Fault as fault:
            fault.offset += piece.offset
            raise


def _placed(node: Placed, piece: Piece) -> Placed:
    return replace(node, line=piece.line, comments=piece.comments, layout=piece.layout)
