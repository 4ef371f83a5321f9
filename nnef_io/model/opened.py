"""Gives read-only access to a model's syntax tree, tensor types, metadata and graph."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from nnef_io.container.originals import checked_metadata
from nnef_io.errors import UnsupportedError
from nnef_io.model.options import WriteOptions
from nnef_io.model.storage import Storage

if TYPE_CHECKING:  # converting and saving a model must not import the NNEF front end
    from nnef_io.frontends.nnef.reading import Reading
    from nnef_io.frontends.nnef.source import Source
    from nnef_io.ir.graph import Graph, Value
    from nnef_io.ir.types import TensorType
    from nnef_io.syntax.tree import Document


def open_model(path: str | os.PathLike[str]) -> OpenedModel:
    """Open the NNEF model at `path` for inspection, detecting its dialect."""
    storage = Storage.open(path)
    for message in storage.reading().warnings:
        warnings.warn(message, stacklevel=2)
    return OpenedModel(storage)


class OpenedModel:
    """An NNEF model that can be inspected. The public `Model` adds running and saving to it."""

    def __init__(self, storage: Storage) -> None:
        self.name = storage.name
        self._storage = storage
        self._metadata: dict[str, str] | None = None  # once it has been asked for

    @property
    def source(self) -> Source:
        """The model's parsed text and tensor files. This is not part of the public interface."""
        return self._storage.source()

    @property
    def _reading(self) -> Reading:
        return self._storage.reading()

    @property
    def document(self) -> Document:
        """The syntax tree of graph.nnef."""
        return self._storage.document or self.source.document

    @property
    def dialect(self) -> str:
        """Either "tract" or "khronos": the consumer whose interpretation of NNEF is applied."""
        return self._reading.dialect

    @property
    def options(self) -> WriteOptions:
        """The options that the file was written with. This is not part of the public interface."""
        return WriteOptions.recorded(self.source, self.dialect)

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The type of each input, by name and in order."""
        graph = self._reading.graph
        return {name: x.type for name, x in zip(graph.input_names, graph.inputs, strict=True)}

    @property
    def outputs(self) -> dict[str, TensorType | None]:
        """The type of each output by name, or None after an unknown operation (see `obstacle`)."""
        return _types(self._reading.outputs)

    @property
    def types(self) -> dict[str, TensorType | None]:
        """The type of each tensor that the graph's body assigns, by its name in the text."""
        return _types(self._reading.named)

    @property
    def metadata(self) -> dict[str, str]:
        """Strings by key, such as ONNX's `metadata_props`. Changes apply to every later save."""
        if self._metadata is None:
            from nnef_io.model.repack import recorded_metadata

            self._metadata = recorded_metadata(self.source)
        return self._metadata

    @metadata.setter
    def metadata(self, metadata: Mapping[str, str]) -> None:
        self._metadata = checked_metadata(metadata)

    @property
    def obstacle(self) -> str | None:
        """The reason why the model cannot be run or converted, or None if it can."""
        return self._reading.obstacle

    @property
    def graph(self) -> Graph:
        """The computation graph, in which each fragment is inlined or is a known operation."""
        if self.obstacle:
            raise UnsupportedError(self.obstacle)
        return self._reading.graph

    @property
    def _restored_graph(self) -> Graph:
        """The graph without the guards and workarounds that were added for the file's consumer.

        A conversion to another format starts from this graph.
        """
        from nnef_io.frontends.nnef.restoring import restore

        self._reading.check_translatable()
        return restore(self.source, self._reading).graph

    def close(self) -> None:
        """Close the model's files. Arrays that have already been read stay valid."""
        self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _types(values: Mapping[str, Value | None]) -> dict[str, TensorType | None]:
    return {name: None if value is None else value.type for name, value in values.items()}
