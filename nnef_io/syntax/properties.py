"""Stores a model's metadata in the fragment that tract's `property()` method reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nnef_io.errors import UnsupportedError
from nnef_io.syntax import tree
from nnef_io.syntax.limits import MAX_COUNTS, MAX_TEXT_SIZE
from nnef_io.syntax.tokens import escape_for_tract

_PAIRS = tree.ArrayOf(tree.TupleOf((tree.PrimitiveType("string"), tree.TensorOf("scalar"))))
_EMPTY = tree.Fragment(
    "tract_core_properties",
    (),
    (tree.Parameter("properties", _PAIRS),),
    (tree.Assignment(tree.Identifier("properties"), tree.ArrayExpr(())),),
)
_TRACTS_OWN = ("tract_", "tract.")


def read_metadata(document: tree.Document) -> dict[str, str]:
    """Return a model's string properties by key, except those that tract adds by itself."""
    pairs = filter(None, map(_as_metadata, _entries(_fragment(document)) or ()))
    return dict(pairs)


def with_metadata(
    document: tree.Document, metadata: Mapping[str, str], earlier: tree.Document | None = None
) -> tuple[tree.Document, list[str]]:
    """Return the document with its string properties set to `metadata`, and notes for the user.

    Other properties are kept, from the `earlier` document if one is given.
    """
    old = _fragment(earlier or document)
    if old is None and not metadata:
        return document, []
    fragment = old or _EMPTY
    if (entries := _entries(fragment)) is None or not fragment.body:
        raise UnsupportedError(f"{_EMPTY.name} does not start with a list of properties")
    kept = [x for x in entries if not _as_metadata(x) and _key(x) not in metadata]
    added, too_long = _within_limits(metadata)
    first = replace(fragment.body[0], value=tree.ArrayExpr((*kept, *added)))
    fragment = replace(fragment, body=(first, *fragment.body[1:]))
    others = (x for x in document.fragments if x.name != fragment.name)
    notes = [f"The metadata {key!r} is too long to be a property for tract." for key in too_long]
    return replace(document, fragments=(fragment, *others)), notes


def _within_limits(metadata: Mapping[str, str]) -> tuple[list[tree.Expr], list[str]]:
    """Return the entries that fit into half of the parser's limits, and the keys that do not."""
    room = [MAX_TEXT_SIZE // 2, *(limit // 2 for _, limit in MAX_COUNTS.values())]
    entries: list[tree.Expr] = []
    too_long = []
    for key, value in metadata.items():
        pair = _literal(key), _literal(value)
        text = f"({pair[0].spelling}, {pair[1].spelling}), "
        counts = (sum(map(text.count, marks)) for marks, _ in MAX_COUNTS.values())
        left = [a - b for a, b in zip(room, [len(text.encode()), *counts], strict=True)]
        if min(left) < 0:
            too_long.append(key)
        else:
            room = left
            entries.append(tree.TupleExpr(pair))
    return entries, too_long


def _literal(text: str) -> tree.Literal:
    return tree.Literal(text, f"'{escape_for_tract(text)}'")


def _fragment(document: tree.Document) -> tree.Fragment | None:
    return next((x for x in document.fragments if x.name == _EMPTY.name and x.body), None)


def _entries(fragment: tree.Fragment | None) -> tuple[tree.Expr, ...] | None:
    value = fragment.body[0].value if fragment and fragment.body else None
    return value.items if isinstance(value, tree.ArrayExpr) else None


def _key(entry: tree.Expr) -> object:
    match entry:
        case tree.TupleExpr((tree.Literal(key), _)):
            return key
    return None


def _as_metadata(entry: tree.Expr) -> tuple[str, str] | None:
    match entry:
        case tree.TupleExpr((tree.Literal(str(key)), tree.Literal(str(value)))):
            return None if key.startswith(_TRACTS_OWN) else (key, value)
    return None
