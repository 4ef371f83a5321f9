"""Turns an ONNX model, or a part of it, into a graph."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nnef_io.advice import Message, Option, either
from nnef_io.errors import ConversionError, GraphError, UnsupportedError, UsageError
from nnef_io.frontends.onnx import categories, classes, elements, kept_axes
from nnef_io.frontends.onnx.blockers import refusal
from nnef_io.frontends.onnx.classes import StandIn
from nnef_io.frontends.onnx.inputs import ShapelessInputError, UnusableInputError, input_types
from nnef_io.frontends.onnx.merged_decoders import with_separate_cache_lengths
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.wire import MalformedError
from nnef_io.frontends.onnx.schedule import reads, schedule
from nnef_io.frontends.onnx.scope import POISON, Scope
from nnef_io.frontends.onnx.source import OpenedOnnx
from nnef_io.frontends.onnx.specs import Specs, assign
from nnef_io.frontends.onnx.suggestions import Suggestions, end_at_tensors
from nnef_io.frontends.onnx.translate import Translator
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.types import I64, type_name
from nnef_io.ops.conditions import clamped_symbols, conditions, lower_bounds

PINNED = "nnef_io.pinned."
"""The prefix of the metadata key that records the constant to which the user fixed an input."""
_MOST_LOWERINGS = 3
_RANKS = range(7)  # the ranks to try for an input that has no declared shape


class Imported(NamedTuple):
    graph: Graph
    metadata: dict[str, str]
    notes: list[str]


def import_model(
    source: OpenedOnnx,
    inputs: Specs | None = None,
    symbols: Mapping[str, int] | None = None,
    input_nodes: Sequence[str] = (),
    output_nodes: Sequence[str] = (),
) -> Imported:
    """Convert an ONNX model to a graph, or raise `ConversionError` with every node that fails.

    A graph can imply lower bounds for its symbols, as a convolution without padding does. Where
    they would avoid clamping a size, the model is lowered again with them.
    """
    least: dict[str, int] = {}
    for _ in range(_MOST_LOWERINGS):
        imported = _lower_once(source, inputs, symbols or {}, input_nodes, output_nodes, least)
        nodes = imported.graph.nodes
        if not (clamped := clamped_symbols(nodes)):
            break
        if not (raised := lower_bounds(conditions(nodes), clamped)):
            break
        least |= {symbol.name: symbol.least for symbol in raised.values()}
    return imported


def _lower_once(
    source: OpenedOnnx,
    inputs: Specs | None,
    symbols: Mapping[str, int],
    input_nodes: Sequence[str],
    output_nodes: Sequence[str],
    least: Mapping[str, int],
) -> Imported:
    graph = source.model.graph
    translator = Translator(source)
    try:
        outputs = tensors_named(graph, output_nodes, "output_nodes") or [
            x.name for x in graph.outputs
        ]
        if not outputs:
            raise _without_outputs(source)
        suggestions = _suggestions(source, outputs)
        cuts = tensors_named(graph, input_nodes, "input_nodes")
        declared = _cut_inputs(source, inputs, cuts, outputs) if cuts or output_nodes else None
        if declared is None and not inputs:
            declared = _with_inferred_rank(source, outputs)
        scope, pinned = bind_inputs(translator, inputs, symbols, declared, least=least)
        given = {name: x for name, x in scope.values.items() if name not in pinned}
        results = translator.lower(scope, outputs, set(scope.values))
    except UnusableInputError as error:
        raise _advised(str(error), suggestions.start_after_inputs()) from None
    except ShapelessInputError as error:
        raise _advised(str(error), suggestions.missing_specs()) from None
    except (GraphError, UnsupportedError, MalformedError) as error:
        raise ConversionError(f"{source.name}: {error}") from None
    stand_ins = {k: y for k, y in zip(outputs, results, strict=True) if isinstance(y, StandIn)}
    columns = {name: x.classes for name, x in given.items() if isinstance(x, StandIn)}
    given = {name: x.tensor if isinstance(x, StandIn) else x for name, x in given.items()}
    results = [y.tensor if isinstance(y, StandIn) else y for y in results]
    if translator.blockers:
        sound = [name for name, y in zip(outputs, results, strict=True) if isinstance(y, Value)]
        raise refusal(
            source.name, (blocker for blocker, _ in translator.blockers), sound, suggestions
        )
    for name, result in zip(outputs, results, strict=True):
        if not isinstance(result, Value):
            raise _advised(
                f"{source.name}: the output {name!r} is a sequence or an empty optional, and NNEF "
                "has only tensors",
                end_at_tensors(dict(zip(outputs, results, strict=True)), scope.values),
            )
        if name in stand_ins and stand_ins[name].categories is not None:
            others = [k for k in outputs if k not in stand_ins or stand_ins[k].categories is None]
            raise _advised(
                f"{source.name}: the output {name!r} holds strings of the model's inputs, and NNEF "
                "has no tensors of strings",
                Message(Option("output_nodes", others)) if others else "",
            )
    b = translator.b
    notes = [
        f"NNEF lacks {elements.NARROW[b.narrow[x]].name}, so {name!r} is {type_name(x.dtype)}."
        for name, x in [*given.items(), *zip(outputs, results, strict=True)]
        if x in b.narrow
    ]
    notes += [y.note(name) for name, y in stand_ins.items()]
    notes += [categories.note(name, own) for name, own in columns.items()]
    squeezed = [*translator.squeezed_sizes, *kept_axes.kept_sizes(b, results)]
    results[0] = kept_axes.checked(b, results[0], squeezed)
    notes += dict.fromkeys(b.notes)
    nodes = live_nodes(b.nodes, results)
    lowered = Graph(list(given.values()), nodes, results, list(given), outputs, graph.name)
    recorded = {PINNED + name: values for name, values in pinned.items()}
    for name, own in columns.items():
        recorded[categories.CATEGORIES + name] = json.dumps(own, ensure_ascii=False)
    return Imported(lowered, source.model.metadata | recorded | classes.recorded(stand_ins), notes)


def _advised(message: str, advice: str) -> ConversionError:
    return ConversionError(message + either(advice, lead="\n  try: "))


def _without_outputs(source: OpenedOnnx) -> ConversionError:
    nodes = source.model.graph.nodes
    read = {name for node in nodes for name in reads(node)}
    last = [name for node in nodes for name in node.outputs if name and name not in read]
    advice = Message(Option("output_nodes", last)) if last else ""
    return _advised(f"{source.name}: the model has no output", advice)


def _suggestions(source: OpenedOnnx, outputs: Sequence[str]) -> Suggestions:
    def attempt(declared: Sequence[messages.ValueInfo]) -> list[Any] | None:
        translator = Translator(source)
        scope, _ = bind_inputs(translator, None, {}, declared, tolerant=True)
        results = translator.lower(scope, outputs, set(scope.values))
        return None if any(invalid for _, invalid in translator.blockers) else results

    return Suggestions(source, outputs, attempt)


def bind_inputs(
    translator: Translator,
    specs: Specs | None,
    symbols: Mapping[str, int],
    declared: Sequence[messages.ValueInfo] | None = None,
    tolerant: bool = False,
    least: Mapping[str, int] | None = None,
) -> tuple[Scope, dict[str, str]]:
    """Create the graph's inputs. Return the main scope, and the pinned inputs' values as JSON.

    An input that has an initializer is a constant, unless a spec names it. If `tolerant`, an input
    without a usable type is poisoned, and raises no error. `least` gives symbols' lower bounds.
    """
    b, graph, scope = translator.b, translator.source.model.graph, translator.main_scope()
    declared = with_separate_cache_lengths(graph, graph.inputs if declared is None else declared)
    names = [x.name for x in declared]
    given = assign(specs, [name for name in names if name not in graph.initializers], names)
    live = [x for x in declared if x.name in given or x.name not in graph.initializers]
    texts = [x.name for x in live if x.element == elements.STRING]
    listed = categories.categories_of(graph, texts)
    live = [x._replace(element=elements.CODES[I64]) if x.name in listed else x for x in live]
    if tolerant:
        held = elements.PLAIN.keys() | elements.NARROW.keys()
        unknown = [
            x for x in live if x.name not in given and (x.shape is None or x.element not in held)
        ]
        scope.values.update(dict.fromkeys((x.name for x in unknown), POISON))
        live = [x for x in live if x not in unknown]
    pinned = {}
    for x, type in zip(
        live, input_types(translator.source.name, live, given, symbols, least or {}), strict=True
    ):
        if x.name in given and given[x.name].values is not None:
            values = given[x.name].pinned(type.dtype, type.shape)
            value, pinned[x.name] = b.constant(values, name=x.name), json.dumps(values.tolist())
        else:
            b.given.add(value := b.input(type, x.name))
        if x.element in elements.NARROW:
            b.narrow[value] = x.element
        scope.values[x.name] = value
        if (own := listed.get(x.name)) is not None:
            scope.values[x.name] = StandIn(value, own, categories=frozenset(own))
    return scope, pinned


def _with_inferred_rank(
    source: OpenedOnnx, outputs: Sequence[str]
) -> list[messages.ValueInfo] | None:
    """Return the inputs with a rank for the one that has no shape, if only one rank is valid."""
    graph = source.model.graph
    shapeless = [x for x in graph.inputs if x.shape is None and x.name not in graph.initializers]
    if len(shapeless) != 1 or shapeless[0].kind != "tensor":
        return None
    possible = []
    for rank in _RANKS:
        declared = [x._replace(shape=[""] * rank) if x in shapeless else x for x in graph.inputs]
        translator = Translator(source)
        translator.lower(bind_inputs(translator, None, {}, declared)[0], outputs)
        if not any(invalid for _, invalid in translator.blockers):
            possible.append(declared)
    return possible[0] if len(possible) == 1 else None


def tensors_named(graph: messages.GraphMessage, names: Sequence[str], keyword: str) -> list[str]:
    """Resolve the user's names to tensors. The name of a node stands for all its outputs."""
    if not names:
        return []
    known = {node.name: list(filter(None, node.outputs)) for node in graph.nodes if node.name}
    tensors = [x.name for x in graph.inputs] + [x for node in graph.nodes for x in node.outputs]
    known |= {name: [name] for name in (*tensors, *graph.initializers) if name}
    for name in names:
        if name not in known:
            import difflib

            near = " or ".join(map(repr, difflib.get_close_matches(name, known, 3)))
            hint = f"; did you mean {near}?" if near else ""
            raise UsageError(
                Message(Option(keyword), f": the model has no tensor or node {name!r}{hint}")
            )
    return list(dict.fromkeys(tensor for name in names for tensor in known[name]))


def _cut_inputs(
    source: OpenedOnnx, specs: Specs | None, cuts: Sequence[str], outputs: Sequence[str]
) -> list[messages.ValueInfo]:
    """Return the inputs of a cut model: the original ones still needed, then the `cuts`."""
    graph = source.model.graph
    needed = {*outputs, *(x for node in schedule(graph, outputs, cuts) for x in reads(node))}
    kept = [x for x in graph.inputs if x.name in needed or x.name in cuts]
    if unused := [name for name in cuts if name not in needed]:
        raise UsageError(Message(Option("input_nodes"), f": no output depends on {unused[0]!r}"))
    inner = [name for name in cuts if all(name != x.name for x in kept)]
    known = {x.name: x for x in (*map(messages.read_value_info, graph.declared), *graph.outputs)}
    known |= _inferred(source, inner)
    found = [known.get(name, messages.ValueInfo(name, "tensor", 0, None)) for name in inner]
    given = assign(
        specs, [x.name for x in (*kept, *found) if x.name not in graph.initializers], [*needed]
    )
    unknown = [x.name for x in found if x.name not in given and (x.shape is None or not x.element)]
    if unknown:
        guessed = _suggestions(source, outputs).specs(inner)
        option = Option("inputs", {name: guessed[name] for name in unknown})
        raise UsageError(Message(f"the type of {unknown[0]!r} is unknown; add it: ", option))
    return [*kept, *found]


def _inferred(source: OpenedOnnx, names: Sequence[str]) -> dict[str, messages.ValueInfo]:
    """Lower the model up to the named tensors, and return the types of those that succeed."""
    translator = Translator(source)
    scope, _ = bind_inputs(translator, None, {}, tolerant=True)
    results = translator.lower(scope, names)

    def declared_size(dim: dims.Dim) -> int | str:
        if isinstance(dim, int):
            return dim
        return str(dim) if isinstance(dim.atom, dims.Symbol) else ""

    return {
        name: messages.ValueInfo(
            name, "tensor", translator.b.element(x), [*map(declared_size, x.shape)]
        )
        for name, x in zip(names, results, strict=True)
        if isinstance(x, Value)
    }
