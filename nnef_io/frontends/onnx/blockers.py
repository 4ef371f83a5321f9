"""Describes the nodes that failed, with the reason and the advice, in the model's own names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from nnef_io.advice import Message, Option, edited, either
from nnef_io.errors import Blocker, ConversionError, NnefError
from nnef_io.frontends.onnx.context import BlockedError, OnnxBuilder
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.schedule import label
from nnef_io.frontends.onnx.scope import POISON, Scope
from nnef_io.frontends.onnx.suggestions import Suggestions
from nnef_io.ir.dims import SizeLimitError
from nnef_io.ir.graph import Origin, Value
from nnef_io.ir.remedies import fixed_sizes, spec_of

_MOST_SPECS = 8
_MOST_COMPLETED = 8  # how many blockers get input specs in their advice
_KINDS = {tuple: "(a sequence)", type(None): "(an empty optional)"}


def origin_of(
    node: messages.NodeMessage, scope: Scope, inputs: Sequence[Any], outer: Origin | None = None
) -> Origin:
    """Describe a node for messages, with the tensors at which to end the model to leave it out.

    A node in a subgraph gets those tensors from `outer`, the node that holds the subgraph.
    """
    operator = f"{node.domain}.{node.operator}" if node.domain else node.operator
    opset = f"opset {scope.opsets[node.domain]}" if node.domain in scope.opsets else "no opset"
    tensors = tuple([x for x in inputs if isinstance(x, Value)])
    cut = outer.cut if outer else ()
    if scope.is_main:
        named = zip(node.inputs, inputs, strict=False)
        cut = tuple({name: None for name, x in named if isinstance(x, Value) and x.producer})
    return Origin(label(node), f"{operator}, {opset}", tensors, cut)


def blockers_for(
    node: messages.NodeMessage, scope: Scope, inputs: Sequence[Any], error: Exception, invalid: bool
) -> list[Blocker]:
    """Describe why a node failed, or why the nodes in its subgraphs or its function did."""
    origin = origin_of(node, scope, inputs)
    cut = _cut(node, origin, scope)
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
    advice = error.advice if isinstance(error, NnefError) else ""
    if isinstance(error, SizeLimitError):
        advice = fixed_sizes(size for x in origin.inputs for size in x.shape)
    elif invalid:
        advice = _other_shapes(origin)
    return [Blocker(origin.name, origin.operator, shown, _sentence(reason), either(advice, cut))]


def refusal(
    source: str, found: Iterable[Blocker], sound: list[str], suggestions: Suggestions
) -> ConversionError:
    """Return the error that lists the failed nodes. `sound` names the outputs that did convert."""
    others = Message(Option("output_nodes", sound)) if sound else ""
    blockers = _with_advice(list(dict.fromkeys(found)), others)
    # Finding a spec takes time. A later node gets its own once the user has cut the model there.
    for position, x in enumerate(blockers[:_MOST_COMPLETED]):
        blockers[position] = replace(x, advice=edited(x.advice, suggestions.completed))
    count = f"{len(blockers):,} {'nodes' if len(blockers) > 1 else 'node'}"
    return ConversionError(f"{source}: {count} cannot be converted", blockers)


def _with_advice(blockers: Sequence[Blocker], advice: str) -> list[Blocker]:
    """Add advice that holds for all blockers to the first one only, since it can be very long."""
    return [*(replace(x, advice=either(x.advice, advice)) for x in blockers[:1]), *blockers[1:]]


def _cut(node: messages.NodeMessage, origin: Origin, scope: Scope) -> str:
    """Advise the options that end the model before a node of the main graph, or start after it."""
    if not scope.is_main:
        return ""
    ways = [Option("output_nodes", list(origin.cut))] if origin.cut else []
    used = [name for name in node.outputs if name in scope.needed]
    if used and not scope.wanted.intersection(used):
        ways.append(Option("input_nodes", used))
    return either(*ways)


def _other_shapes(origin: Origin) -> str:
    """Advise other shapes for the model's inputs, which an invalid node may need."""
    builders = (x.builder for x in origin.inputs)
    sources = next((b.given for b in builders if isinstance(b, OnnxBuilder)), set())
    specs = {x.name: spec_of(x.type) for x in sorted(sources, key=lambda x: x.name)}
    return (
        Message("other sizes in ", Option("inputs", specs)) if 0 < len(specs) <= _MOST_SPECS else ""
    )


def _sentence(text: str) -> str:
    starts_with_word = text.split(" ")[0].isalpha()
    return (text[:1].upper() + text[1:] if starts_with_word else text).removesuffix(".") + "."
