"""Says which node failed, why, and what to try, in the model's own names."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from nnef_io.errors import Blocker, NnefError
from nnef_io.frontends.onnx.context import BlockedError
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.schedule import label
from nnef_io.frontends.onnx.scope import POISON, Scope
from nnef_io.ir.graph import Origin, Value

_KINDS = {tuple: "(a sequence)", type(None): "(an empty optional)"}


def origin_of(node: messages.Node, scope: Scope, inputs: Sequence[Any]) -> Origin:
    operator = f"{node.domain}.{node.operator}" if node.domain else node.operator
    opset = f"opset {scope.opsets[node.domain]}" if node.domain in scope.opsets else "no opset"
    tensors = tuple([x for x in inputs if isinstance(x, Value)])
    return Origin(label(node), f"{operator}, {opset}", tensors)


def blockers_for(
    node: messages.Node, scope: Scope, inputs: Sequence[Any], error: Exception, invalid: bool
) -> list[Blocker]:
    """The node itself, or the nodes that failed inside it."""
    origin, cut = origin_of(node, scope, inputs), _cut(node, scope)
    if isinstance(error, BlockedError):
        inside = "" if error.is_continuation else f", inside {origin.name!r}"
        return [
            replace(x, operator=x.operator + inside, advice=_either(x.advice, inside and cut))
            for x in error.blockers
        ]
    reason = str(error)
    if not isinstance(error, NnefError):
        reason = f"Its inputs or attributes are not what the operator takes ({error!r})."
    shown = tuple(
        f"{name!r} {x.type if isinstance(x, Value) else _KINDS.get(type(x), '(not converted)')}"
        for name, x in zip_longest(node.inputs, inputs, fillvalue=POISON)
        if name
    )
    advice = "other input shapes, with -i" if invalid else getattr(error, "advice", "")
    return [Blocker(origin.name, origin.operator, shown, _sentence(reason), _either(advice, cut))]


def _cut(node: messages.Node, scope: Scope) -> str:
    """The flags that leave a node of the main graph out."""
    if not scope.is_main:
        return ""
    made = [x for x in node.inputs if isinstance(v := scope.values.get(x), Value) and v.producer]
    used = [name for name in node.outputs if name in scope.needed]
    outputs = [x.name for x in scope.graph.outputs]
    if lost := [name for name in used if name in outputs and name not in scope.values]:
        return _flags("--output-node", [name for name in outputs if name not in lost] + made)
    return _either(_flags("--output-node", made), _flags("--input-node", used))


def _flags(flag: str, names: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(name)}" for name in dict.fromkeys(names))


def _either(*advice: str) -> str:
    return ", or ".join(filter(None, advice))


def _sentence(text: str) -> str:
    starts_with_word = text.split(" ")[0].isalpha()
    return (text[:1].upper() + text[1:] if starts_with_word else text).removesuffix(".") + "."
