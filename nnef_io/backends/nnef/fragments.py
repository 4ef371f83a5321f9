"""Recognises the fragments that we wrote for composite operations."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from nnef_io import ops
from nnef_io.backends.nnef.module import Module
from nnef_io.backends.nnef.writer import body_class
from nnef_io.ir.composite import COMPOSITES, Composite
from nnef_io.ir.types import TensorType
from nnef_io.syntax import tree

_LONGEST_COMMENT = 2000


def recognise(
    fragment: tree.Fragment,
    fragments: Mapping[str, tree.Fragment],
    types: tuple[TensorType, ...],
    symbols: Mapping[str, str],
    target: str,
) -> Composite | None:
    """The composite that a fragment stands for, when called with operands of these types.

    The comment above the fragment proposes one. It is believed only if writing that composite
    for the target gives the same statements, so an edited fragment means what it says. `symbols`
    maps the spelling of a symbol to its name.
    """
    comment = fragment.comments[-1] if fragment.comments else ""
    if comment.partition("(")[0] not in COMPOSITES or len(comment) > _LONGEST_COMMENT:
        return None
    module = Module(symbols={name: spelling for spelling, name in symbols.items()})
    try:
        op = _proposed(comment)
        body_class(target)(module).fragment_for(op, types)
    except Exception:  # a comment may propose anything, and then it is only a comment
        return None
    ours = {written.name: written for written in module.fragments}
    same = not module.tensors and _text(module.fragments[-1], ours) == _text(fragment, fragments)
    return op if same else None


def _proposed(comment: str) -> Composite:
    proposal = ast.parse(comment, mode="eval").body
    if not isinstance(proposal, ast.Call):
        raise ValueError(comment)
    attributes: dict[str, Any] = {str(k.arg): ast.literal_eval(k.value) for k in proposal.keywords}
    if "window" in attributes:
        attributes["window"] = ops.Window(*attributes["window"])
    return COMPOSITES[comment.partition("(")[0]](**attributes)


def _text(fragment: tree.Fragment, fragments: Mapping[str, tree.Fragment], depth: int = 0) -> Any:
    """What a fragment says, with the fragments that it calls in place of their names."""

    def said(value: tree.Expr) -> Any:
        if not isinstance(value, tree.Call) or depth > 2:
            return value
        if value.name in fragments:
            return _text(fragments[value.name], fragments, depth + 1), value.arguments
        if value.name != "tract_core_scan" or not value.arguments:
            return value
        body = value.arguments[0].value
        step = fragments.get(str(body.value)) if isinstance(body, tree.Literal) else None
        return step and _text(step, fragments, depth + 1), value.arguments[1:]

    statements = [(statement.target, said(statement.value)) for statement in fragment.body or ()]
    return fragment.parameters, fragment.results, statements
