"""An NNEF model: look at it, run it, save it, or turn it into ONNX."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnef_io.advice import worded
from nnef_io.container.writer import check_destination, check_level, write_container
from nnef_io.errors import UnsupportedError, UsageError

if TYPE_CHECKING:  # a converted model that is only saved needs none of the reader
    from onnx import ModelProto

    from nnef_io.frontends.nnef.reading import Reading
    from nnef_io.frontends.nnef.source import Source
    from nnef_io.ir.graph import Graph, Value
    from nnef_io.ir.types import TensorType
    from nnef_io.syntax.tree import Document
    from nnef_io.weights.blobs import Blob, Progress
    from nnef_io.weights.tensors import Array, Weight


class Model:
    """What `load_nnef` and `convert` return. Weights are read only when they are needed.

    `notes` holds what the writer wants whoever deploys the model to know, and `report` what a
    conversion's check found.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.notes: list[str] = []
        self.report: Any = None
        self._members: list[tuple[str, Blob]] | None = None
        self._document: Document | None = None

    @classmethod
    def from_members(
        cls,
        name: str,
        members: Sequence[tuple[str, Blob]],
        document: Document | None = None,
        notes: Sequence[str] = (),
    ) -> Model:
        """The model with the files that the writer gave. Nothing is read until it is used."""
        model = cls(name)
        model._members, model._document = list(members), document
        model.notes = list(map(worded, notes))
        return model

    @classmethod
    def from_reading(cls, source: Source, reading: Reading) -> Model:
        """The model that has been read from a container."""
        model = cls(source.name)
        model.source, model._reading = source, reading
        return model

    @cached_property
    def source(self) -> Source:
        """The model's files. This is not part of the public interface."""
        from nnef_io.container.reader import container_of
        from nnef_io.frontends.nnef.source import Source

        return Source(container_of(self.name, self._members or ()), self._document)

    @cached_property
    def _reading(self) -> Reading:
        from nnef_io.frontends.nnef.reading import read

        return read(self.source)

    @property
    def document(self) -> Document:
        """The syntax tree of graph.nnef."""
        return self._document or self.source.document

    @property
    def dialect(self) -> str:
        """How the text is read: as "tract" or as "khronos" does."""
        return self._reading.dialect

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The type of each input, by name and in order."""
        graph = self._reading.graph
        return {name: x.type for name, x in zip(graph.input_names, graph.inputs, strict=True)}

    @property
    def outputs(self) -> dict[str, TensorType | None]:
        """A type is None only behind an operation that is not known; see `obstacle`."""
        return _types(self._reading.outputs)

    @property
    def types(self) -> dict[str, TensorType | None]:
        """The type of each tensor that the graph's body assigns, by its name in the text."""
        return _types(self._reading.named)

    @property
    def tensors(self) -> Mapping[str, Array]:
        """The variables by label, as read-only arrays."""
        return _Tensors(self._reading.weights)

    @property
    def metadata(self) -> dict[str, str]:
        """What was recorded of the ONNX model that this one was converted from."""
        return dict(self.source.originals.metadata)

    @property
    def obstacle(self) -> str | None:
        """Why the model cannot be run or translated, if it cannot."""
        return self._reading.obstacle

    @property
    def graph(self) -> Graph:
        """The model's meaning, with every fragment expanded or recognised."""
        if self.obstacle:
            raise UnsupportedError(self.obstacle)
        return self._reading.graph

    def run(
        self, inputs: Mapping[str, Any], observe: Callable[[str, Array], object] | None = None
    ) -> dict[str, Array]:
        """The outputs by name, computed in numpy.

        `observe` is given the name and the value of each tensor in `types` as it is computed.
        """
        from nnef_io.interpreter import run

        if not isinstance(inputs, Mapping):
            raise UsageError(f"the inputs must be a mapping with the keys {list(self.inputs)}")
        if observe is None:
            return run(self.graph, inputs)
        names: dict[Value | None, list[str]] = {}
        for name, value in self._reading.named.items():
            names.setdefault(value, []).append(name)

        def show(value: Value, array: Array) -> None:
            for name in names.get(value, ()):
                observe(name, array)

        return run(self.graph, inputs, show)

    def save(
        self,
        destination: str | os.PathLike[str],
        target: str | None = None,
        *,
        symbols: Mapping[str, int] | None = None,
        flat: bool = False,
        tract_version: str | None = None,
        force: bool = False,
        compression_level: int | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Write the container that the suffix names, and return its size in bytes.

        Without a `target` the text is kept as it is. With one, the graph is written anew for that
        consumer, as it is to fix `symbols`, to be `flat`, without fragments, or for a
        `tract_version`. `force` allows replacing another model's folder. `progress` is told the
        bytes written and their total.
        """
        path = Path(destination)
        container = self.source.container if self._members is None else None
        if container is not None and container.is_at(path):
            from nnef_io.api.repack import keeps_every_file

            force = force or keeps_every_file(self.source)
        check_level(compression_level)
        check_destination(path, force)
        replaces_source = container is not None and container.reads_from(path)
        return write_container(
            path,
            self.members(target, symbols=symbols, flat=flat, tract_version=tract_version),
            force=force,
            level=compression_level,
            progress=progress,
            before_publish=(lambda _: container.detach())
            if container and replaces_source
            else None,
        )

    def members(
        self,
        target: str | None = None,
        *,
        symbols: Mapping[str, int] | None = None,
        flat: bool = False,
        tract_version: str | None = None,
    ) -> list[tuple[str, Blob]]:
        """The paths and the unread contents of the files that `save` writes."""
        if target is None and tract_version is not None:
            target = "tract"
        if target is None and (symbols or flat):
            target = self.dialect
        if target is None and self._members is not None:
            return list(self._members)
        from nnef_io.api import repack

        if target is None:
            return repack.cleaned(self.source)
        from nnef_io.api.targets import target_named

        graph = repack.with_sizes(self.source, self.graph, symbols) if symbols else self.graph
        if target == "khronos" and self._reading.entries:
            from nnef_io.backends.khronos.quantization import with_entries

            graph = with_entries(graph, self._reading.entries)
        consumer = target_named(target, flat=flat, tract_version=tract_version)
        members, notes = repack.rewritten(self.source, graph, consumer)
        self.notes = list(map(worded, notes))
        return members

    def to_onnx(self) -> ModelProto:
        """The same model in ONNX."""
        from nnef_io.backends.onnx import to_onnx

        return to_onnx(self.graph, self.metadata)

    def save_onnx(
        self, destination: str | os.PathLike[str], progress: Progress | None = None
    ) -> list[Path]:
        """Stream the model to an ONNX file, and return the files: past 2 GB, also its `.data`."""
        from nnef_io.backends.onnx import save_onnx

        return save_onnx(self.graph, destination, self.metadata, progress)

    def close(self) -> None:
        """Let go of the model's files. Arrays that have been read stay valid."""
        if self._members is None:
            self.source.container.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {type or '?'}" for name, type in ends.items())
            for ends in (self.inputs, self.outputs)
        )
        return f"<Model {self.name!r} for {self.dialect} ({inputs}) -> ({outputs})>"


def _types(values: Mapping[str, Value | None]) -> dict[str, TensorType | None]:
    return {name: None if value is None else value.type for name, value in values.items()}


class _Tensors(Mapping[str, "Array"]):
    def __init__(self, weights: Mapping[str, Weight]) -> None:
        self._weights = weights

    def __getitem__(self, label: str) -> Array:
        return self._weights[label].read()

    def __contains__(self, label: object) -> bool:
        return label in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors, {sum(w.nbytes for w in self._weights.values()):,} bytes>"
