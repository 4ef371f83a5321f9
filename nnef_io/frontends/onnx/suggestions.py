"""Finds the tensors and the input specs that a refusal advises.

A tensor that follows an unknown operator has no type until the user gives it one. To suggest the
real one, this asks the file and the onnx package, and then tries which ranks and dtypes make the
rest of the model valid.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from nnef_io.advice import Message, Option, either
from nnef_io.errors import NnefError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.messages import ValueInfo
from nnef_io.frontends.onnx.schedule import reads, schedule
from nnef_io.frontends.onnx.source import OpenedOnnx
from nnef_io.ir.graph import Value
from nnef_io.ir.types import type_name

Attempt = Callable[[Sequence[ValueInfo]], list[Any] | None]
"""Lowers the outputs from the given inputs. It returns None if a node is invalid."""

_RANKS = (2, 3, 4, 1, 5, 0, 6)  # the most usual first
_ELEMENTS = (1, 7, 9, 6, 10, 11)  # ONNX's numbers for f32, i64, bool, i32, f16 and f64
_MOST_NODES_TRIED = 50_000


class Suggestions:
    """Suggests how to convert a part of a model, which ends in the tensors `outputs`."""

    def __init__(self, source: OpenedOnnx, outputs: Sequence[str], attempt: Attempt) -> None:
        self._source, self._graph, self._outputs = source, source.model.graph, outputs
        self._attempt = attempt
        self._attempts_left = _MOST_NODES_TRIED // max(len(self._graph.nodes), 1)

    def completed(self, option: Option) -> str:
        """Return an advised option as text. `input_nodes` gets the specs that its tensors need."""
        if option.keyword == "input_nodes" and isinstance(option.value, list):
            return self.start_at(option.value)
        return Message(option)

    def start_at(self, names: Sequence[str]) -> str:
        """Return the options that make these tensors inputs, with the specs that they need."""
        unknown = [name for name in names if not _is_complete(self._declared.get(name))]
        if not unknown:
            return Message(Option("input_nodes", list(names))) if names else ""
        specs = self.specs(names)
        given = {name: specs[name] for name in unknown}
        return Message(Option("input_nodes", list(names)), Option("inputs", given))

    def start_after_inputs(self) -> str:
        """Return the options that start the model at the first tensors that NNEF can hold."""
        unusable = {x.name for x in self._graph.inputs if not _is_usable(x)}
        first: dict[str, None] = {}
        for node in schedule(self._graph, self._outputs):
            if unusable.intersection(reads(node)):
                for name in filter(None, node.outputs):
                    known = self._known.get(name)
                    if known is None or _is_usable(known):
                        first[name] = None
                    else:
                        unusable.add(name)
        if unusable.intersection(self._outputs) or first.keys() & set(self._outputs):
            return ""
        needed = {x for node in schedule(self._graph, self._outputs, first) for x in reads(node)}
        return self.start_at([name for name in first if name in needed])

    def missing_specs(self) -> str:
        """Return the option that gives a type to each input for which the model declares none."""
        inputs = (x for x in self._graph.inputs if x.name not in self._graph.initializers)
        names = [
            x.name for x in inputs if x.kind == "tensor" and (x.shape is None or not x.element)
        ]
        return Message("a spec with your sizes, such as ", Option("inputs", self.specs(names)))

    def specs(self, names: Sequence[str]) -> dict[str, str]:
        """Return an input spec for each tensor. One without a known type gets the best guess."""
        chosen = {name: next(self._candidates(name)) for name in names}
        for name in names:
            if not _is_complete(self._known.get(name)):
                chosen[name] = self._best(name, chosen)
        return {name: _spec(info, position) for position, (name, info) in enumerate(chosen.items())}

    def _best(self, name: str, chosen: Mapping[str, ValueInfo]) -> ValueInfo:
        """Return the type for a tensor that makes the outputs most like their declarations."""
        best, fewest = chosen[name], None
        nodes = schedule(self._graph, self._outputs, chosen)
        needed = {x for node in nodes for x in reads(node)} - chosen.keys()
        others = [x for x in self._graph.inputs if x.name in needed]
        for candidate in self._candidates(name):
            if self._attempts_left < 0 or fewest == 0:
                break
            self._attempts_left -= 1
            results = None
            with suppress(NnefError):
                inputs = [*others, *{**chosen, name: candidate}.values()]
                results = self._attempt(inputs)
            if results is not None:
                declared = map(self._declared.get, self._outputs)
                count = sum(map(_differences, results, declared))
                if fewest is None or count < fewest:
                    best, fewest = candidate, count
        return best

    def _candidates(self, name: str) -> Iterator[ValueInfo]:
        known = self._known.get(name) or ValueInfo(name, "tensor", 0, None)
        shapes: list[list[int | str]] = [[""] * rank for rank in _RANKS]
        for element in [known.element] if _is_usable(known) else _ELEMENTS:
            for shape in shapes if known.shape is None else [known.shape]:
                yield ValueInfo(name, "tensor", element, shape)

    @cached_property
    def _declared(self) -> dict[str, ValueInfo]:
        graph = self._graph
        infos = (*map(messages.read_value_info, graph.declared), *graph.outputs, *graph.inputs)
        return {x.name: x for x in infos}

    @cached_property
    def _known(self) -> dict[str, ValueInfo]:
        """Return the tensors' declared types, completed by onnx's inference node by node."""
        from nnef_io.frontends.onnx import schemas

        known = dict(self._declared)
        for name, tensor in self._graph.initializers.items():
            if isinstance(tensor, messages.Tensor):
                known[name] = ValueInfo(name, "tensor", tensor.element, list(tensor.shape))
        for node in schedule(self._graph, self._outputs):
            opset = self._source.model.opsets.get(node.domain, 1)
            operands = [known.get(name) for name in node.inputs]
            if node.operator == "Tokenizer" and node.outputs and operands and operands[0]:
                # onnx does not know this operator, which adds an axis of tokens to its strings.
                text, name = operands[0], node.outputs[0]
                known[name] = text._replace(name=name, shape=[*(text.shape or ()), ""])
            for name, info in schemas.inferred_from(node, opset, operands).items():
                if not _is_complete(known.get(name)) and (info.element or info.kind != "tensor"):
                    known[name] = info
        return known


def end_at_tensors(outputs: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    """Return advice for outputs that are sequences: to make their tensors the outputs instead."""
    names = {x: name for name, x in values.items() if isinstance(x, Value)}
    advised: list[str] = []
    is_whole = True
    for name, held in outputs.items():
        if isinstance(held, Value):
            advised.append(name)
        elif isinstance(held, tuple) and all(isinstance(x, Value) and x in names for x in held):
            advised += [names[x] for x in held]
        else:
            is_whole = False
    return either(
        Option("output_nodes", list(dict.fromkeys(advised))) if advised else "",
        "" if is_whole else "export the model with a ConcatFromSequence or SequenceAt at its end",
    )


def _is_usable(x: ValueInfo | None) -> bool:
    return bool(x and x.kind == "tensor" and x.element in elements.PLAIN.keys() | elements.NARROW)


def _is_complete(x: ValueInfo | None) -> bool:
    return x is not None and _is_usable(x) and x.shape is not None


def _differences(result: object, declared: ValueInfo | None) -> int:
    """Count the ways in which an output is not what the model declares."""
    if not isinstance(result, Value) or declared is None or not _is_usable(declared):
        return 0
    count = int(result.dtype != elements.holder(declared.element))
    if declared.shape is None:
        return count
    if len(declared.shape) != result.rank:
        return count + 1
    pairs = zip(declared.shape, result.shape, strict=True)
    return count + sum(isinstance(found, int) and found != size for size, found in pairs)


def _spec(x: ValueInfo, position: int) -> str:
    """Return the spec of a type. An unknown dimension gets a symbol that no other tensor has."""
    prefix = f"D{position}_" if position else "D"
    sizes = [
        str(size) if str(size).isdigit() or str(size).isidentifier() else f"{prefix}{axis}"
        for axis, size in enumerate(x.shape or ())
    ]
    return ",".join([*sizes, type_name(elements.holder(x.element))])
