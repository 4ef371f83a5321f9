"""Says which node failed, why, and what to try, in the model's own names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from nnef_io.advice import flags
from nnef_io.errors import Blocker, ConversionError, NnefError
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
        found = [replace(x, operator=x.operator + inside) for x in error.blockers]
        return _with_advice(found, inside and cut)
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


def refusal(source: str, found: Iterable[Blocker], sound: Sequence[str]) -> ConversionError:
    """The error for a whole model, whose `sound` outputs need none of the nodes that failed."""
    blockers = _with_advice(list(dict.fromkeys(found)), flags("--output-node", sound))
    count = f"{len(blockers):,} node{'s' * (len(blockers) > 1)}"
    return ConversionError(f"{source}: {count} cannot be converted", blockers)


def _with_advice(blockers: Sequence[Blocker], advice: str) -> list[Blocker]:
    """Only the first gets advice that holds for all, since it may be as long as their list."""
    return [*(replace(x, advice=_either(x.advice, advice)) for x in blockers[:1]), *blockers[1:]]


def _cut(node: messages.Node, scope: Scope) -> str:
    """The flags that leave a node of the main graph out."""
    if not scope.is_main:
        return ""
    made = [x for x in node.inputs if isinstance(v := scope.values.get(x), Value) and v.producer]
    used = [name for name in node.outputs if name in scope.needed]
    after = "" if scope.wanted.intersection(used) else flags("--input-node", used)
    return _either(flags("--output-node", dict.fromkeys(made)), after)


def _either(*advice: str) -> str:
    return ", or ".join(filter(None, dict.fromkeys(advice)))


def _sentence(text: str) -> str:
    starts_with_word = text.split(" ")[0].isalpha()
    return (text[:1].upper() + text[1:] if starts_with_word else text).removesuffix(".") + "."
