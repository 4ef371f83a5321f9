"""The digests that end the comment above a composite's fragment.

Each covers the signature, the statements, the fragments that they call, and the operands' item
types and ranks. A reader that finds one intact may take the comment's word for what the fragment
does. Stored files hold these digests, so what goes into one can never change.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import blake2s

from nnef_io.syntax import tree, walk
from nnef_io.syntax.printer import format_expr

MARK = " @"
"""Comes before each digest. A fragment that serves operands of several ranks has several."""


def digest(signature: str, text: str, operands: Iterable[tuple[str, int]]) -> str:
    """For a fragment's `content`, and the numpy type name and the rank of each operand."""
    parts = [signature, *(f"{dtype}:{rank}" for dtype, rank in operands), text]
    return blake2s("\n".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


def content(fragment: tree.Fragment, fragments: Mapping[str, tree.Fragment]) -> str:
    """What a fragment and those that it reaches say, without comments or white space."""
    reached, lines = [fragment], []
    seen = set()
    for part in reached:
        lines += [",".join(p.name for p in group) for group in (part.parameters, part.results)]
        for statement in part.body or ():
            lines.append(f"{format_expr(statement.target)}={format_expr(statement.value)}")
        for expr in walk.subexpressions(statement.value for statement in part.body or ()):
            name = expr.name if isinstance(expr, tree.Call) else getattr(expr, "value", None)
            if isinstance(name, str) and name in fragments and name not in seen:
                seen.add(name)  # a scan names its body in a string
                reached.append(fragments[name])
    return "".join(";".join(lines).split())
