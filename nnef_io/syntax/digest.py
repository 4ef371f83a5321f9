"""Computes the digests that show whether a composite's fragment has been edited.

A digest ends the comment above the fragment. It covers the signature, the statements, the fragments
that they call, and the operands' dtypes and ranks. While it matches, loading trusts the comment to
say what the fragment does. Stored files hold these digests, so what goes into one can never change.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import blake2s

from nnef_io.syntax import tree, walk
from nnef_io.syntax.printer import format_expr

MARK = " @"
"""Precedes each digest in a comment. A fragment has one for each set of operand types."""


def digest(signature: str, text: str, operands: Iterable[tuple[str, int]]) -> str:
    """Hash a fragment's signature, its `content`, and each operand's dtype name and rank."""
    parts = [signature, *(f"{dtype}:{rank}" for dtype, rank in operands), text]
    return blake2s("\n".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


def content(fragment: tree.Fragment, fragments: Mapping[str, tree.Fragment]) -> str:
    """Return the text of a fragment and of all that it calls, without comments or white space."""
    reached, lines = [fragment], []
    seen: set[str] = set()
    for part in reached:
        lines += [",".join(p.name for p in group) for group in (part.parameters, part.results)]
        for statement in part.body or ():
            lines.append(f"{format_expr(statement.target)}={format_expr(statement.value)}")
        if len(seen) == len(fragments):
            continue
        for expr in walk.subexpressions(statement.value for statement in part.body or ()):
            if not isinstance(expr, tree.Call | tree.Literal):  # a scan names its body in a string
                continue
            name = expr.name if isinstance(expr, tree.Call) else expr.value
            if isinstance(name, str) and name in fragments and name not in seen:
                seen.add(name)
                reached.append(fragments[name])
    return "".join(";".join(lines).split())
