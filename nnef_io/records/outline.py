"""Finds the records and statements that make up the model, and the digest that vouches for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2s

from nnef_io.records import PREFIX
from nnef_io.records.parsing import Record, parse_record, stored_label, tensor_name
from nnef_io.syntax import tree, walk
from nnef_io.syntax.digest import content
from nnef_io.weights.tensors import Weight

Step = Record | tree.Assignment

DIGEST = "digest == "
"""The last record starts with this."""

_INPUTS = ("external", "tract_core_external")


class Outline:
    """Finds the `steps` that restore the model: all records, and the statements still needed."""

    def __init__(self, document: tree.Document) -> None:
        self._document = document
        self._fragments = {fragment.name: fragment for fragment in document.fragments}
        steps = list(_steps(document.graph))
        self.records = [step for step in steps if isinstance(step, Record)]
        self.steps: list[Step] = []
        self._replaced: list[tree.Assignment] = []
        self._split(steps)

    def _split(self, steps: list[Step]) -> None:
        """Walk backwards from the outputs, and keep a statement only if its result is needed."""
        tensors = (record for record in self.records if record.function != "symbol")
        recorded = {name for record in tensors for name in record.targets}
        needed = {name.name for name in self._document.graph.outputs}
        for step in reversed(steps):
            if isinstance(step, Record):
                needed.update(filter(None, map(tensor_name, step.operands())))
            elif is_input(step) or any(
                name in needed and name not in recorded for name in walk.names(step.target)
            ):
                needed.update(walk.names(step.value))
            else:
                self._replaced.append(step)
                continue
            self.steps.append(step)
        self.steps.reverse()

    def digest(self, weight_of: Callable[[str], Weight | None]) -> str:
        """Return the digest of the text, and of the tensor files that only replaced statements use.

        Those files hold what the back end derived, such as a table of indices. An edit to one
        changes what the consumer computes, and restoring the model would ignore that edit.
        """
        graph = self._document.graph
        inputs, outputs = (
            tuple(tree.Parameter(name.name, tree.TensorOf("scalar")) for name in names)
            for names in (graph.inputs, graph.outputs)
        )
        text = content(tree.Fragment(graph.name, inputs, outputs, graph.body), self._fragments)
        lines = [text, *(record.text.strip() for record in self.records)]
        digest = blake2s("\n".join(lines).encode(errors="replace"), digest_size=8)
        for label in sorted(self._derived_labels()):
            if (weight := weight_of(label)) is not None:
                digest.update(weight.dtype.name.encode())
                for chunk in weight.chunks():
                    digest.update(chunk)
        return digest.hexdigest()

    def _derived_labels(self) -> set[str]:
        labels = self._labels(self._replaced)
        if labels:
            labels -= self._labels(x for x in self.steps if isinstance(x, tree.Assignment))
            operands = (x for record in self.records for x in record.operands())
            labels.difference_update(map(stored_label, operands))
        return labels

    def _labels(self, statements: Iterable[tree.Assignment]) -> set[str]:
        """Return the labels of the variables in these statements and in the fragments they use."""
        labels, unseen, pending = set(), dict(self._fragments), [list(statements)]
        while pending:
            for call in walk.calls(statement.value for statement in pending.pop()):
                texts = {
                    argument.name: str(argument.value.value)
                    for argument in call.arguments
                    if isinstance(argument.value, tree.Literal)
                }
                if call.name == "variable":
                    labels.add(texts.get("label", ""))
                elif fragment := unseen.pop(texts.get("body", call.name), None):
                    pending.append(list(fragment.body or ()))
        return labels


def stated_digest(document: tree.Document) -> str | None:
    """Return the digest that ends the graph's body, or None if the file has no records."""
    for comment in document.graph.layout.closing:
        if comment and comment.startswith(PREFIX + DIGEST):
            return comment.removeprefix(PREFIX + DIGEST).strip("' ")
    return None


def is_input(statement: tree.Assignment) -> bool:
    return isinstance(statement.value, tree.Call) and statement.value.name in _INPUTS


def _steps(graph: tree.GraphDefinition) -> Iterator[Step]:
    for statement in graph.body:
        yield from _records(statement.comments)
        yield statement
    yield from _records(graph.layout.closing)


def _records(comments: Iterable[str | None]) -> Iterator[Record]:
    for comment in comments:
        if comment and comment.startswith(PREFIX) and not comment.startswith(PREFIX + DIGEST):
            yield parse_record(comment.removeprefix(PREFIX))
