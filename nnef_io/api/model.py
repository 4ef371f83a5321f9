"""Defines `Model`, through which users inspect, run and save a model, or export it to ONNX."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from nnef_io.advice import Message, Option
from nnef_io.check.options import CheckOptions
from nnef_io.container.originals import checked_metadata
from nnef_io.container.writer import Members, check_level
from nnef_io.errors import FileError, UnsupportedError, UsageError, advises_own_options
from nnef_io.model.opened import OpenedModel
from nnef_io.model.options import WriteOptions, as_names
from nnef_io.model.storage import Storage

if TYPE_CHECKING:  # converting and saving a model must not import the NNEF front end
    from onnx import ModelProto

    from nnef_io.check.inputs.user import Samples
    from nnef_io.interpreter import State
    from nnef_io.ir.graph import Value
    from nnef_io.model.write import Conversion
    from nnef_io.weights.blobs import Progress
    from nnef_io.weights.tensors import Array


class Model(OpenedModel):
    """An NNEF model, as `load_nnef` and `convert` return it. Weights are read only when needed.

    `notes` lists what you should know to deploy the file that was written last. `report` holds the
    result of the last check.
    """

    def __init__(
        self, storage: Storage, notes: Sequence[str] = (), writers_notes: Sequence[str] = ()
    ) -> None:
        """Wrap stored files. `notes` hold for every save, and `writers_notes` only for copies."""
        super().__init__(storage)
        self.notes = list(dict.fromkeys([*notes, *writers_notes]))
        self.report: Any = None
        self._lasting_notes, self._own_notes = list(notes), list(self.notes)

    @property
    def tensors(self) -> Mapping[str, Array]:
        """The model's weights as read-only numpy arrays, by the label of their NNEF variable."""
        return Tensors(self)

    def run(
        self, inputs: Mapping[str, Any], observe: Callable[[str, Array], object] | None = None
    ) -> dict[str, Array]:
        """Run the model in numpy and return its outputs by name. No state is kept between calls.

        `observe` is called with the name and the array of each tensor in `types` as it is computed.
        """
        from nnef_io.interpreter import run

        if observe is None:
            return run(self.graph, inputs)
        names: dict[Value | None, list[str]] = {}
        for name, value in self._reading.named.items():
            names.setdefault(value, []).append(name)

        def show(value: Value, array: Array) -> None:
            for name in names.get(value, ()):
                observe(name, array)

        return run(self.graph, inputs, show)

    def spawn_state(self) -> State:
        """Return an object whose `run(inputs)` carries the model's state from call to call."""
        from nnef_io.interpreter import State

        if self._reading.update:
            raise UnsupportedError(
                f"{self._reading.update}: a state cannot keep this update of a variable;"
                " make the variable an input and its new value an output"
            )
        return State(self.graph)

    @advises_own_options
    def save(
        self,
        destination: str | os.PathLike[str],
        target: str | None = None,
        *,
        symbols: Mapping[str, int] | None = None,
        flat: bool | None = None,
        allow_narrowing: bool | None = None,
        tract_version: str | None = None,
        stream: str | Literal[False] | None = None,
        weights: str | None = None,
        keep_weights: Sequence[str] | None = None,
        quantization: str | None = None,
        extended_identifiers: bool | None = None,
        input_nodes: Sequence[str] = (),
        output_nodes: Sequence[str] = (),
        check: bool = False,
        samples: Samples | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        timeout: float | None = None,
        max_error: float | None = None,
        metadata: Mapping[str, str] | None = None,
        force: bool = False,
        compression_level: int | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Write the model to an archive or a folder, chosen by suffix. Return its size in bytes.

        With no option the files are copied as they are. With a `target`, `symbols` or another of
        `convert`'s options, the graph is written again. It then keeps the options that made this
        model unless you override them; `stream=False` turns streaming off. `metadata` is added to
        the model's own, in this file only. `force` allows replacing another model's folder.
        `progress` is called with the number of bytes written so far and their total.

        `input_nodes` and `output_nodes` cut the model at the named tensors. With `check`, the
        destination is written only if the new file and this model agree, each run in its consumer.
        """
        given = WriteOptions.given(locals())
        checking = CheckOptions.requested(locals())
        input_nodes, output_nodes = as_names(input_nodes), as_names(output_nodes)
        is_cut = bool(input_nodes or output_nodes)
        path = Path(destination)
        check_level(compression_level)
        added = checked_metadata({} if metadata is None else metadata)
        guard = self._storage.guard(path, force, checking.reads() if checking else ())
        is_copy = not (symbols or is_cut or self._changes_options(given))
        if is_copy:
            conversion, (members, notes) = None, self._with_text_kept(added)
        else:
            conversion = self._conversion(given, symbols or {}, input_nodes, output_nodes, added)
            members, notes = self._rewritten(conversion)

        def check_draft(draft: Path) -> None:
            from nnef_io.check.stored import prove_saved

            assert checking is not None
            self.report = prove_saved(self, self.members(), draft, checking, conversion, is_cut)

        size = self._storage.write(
            path, members, guard, compression_level, progress, check_draft if checking else None
        )
        self.notes = list(dict.fromkeys(notes))
        if is_copy and not added:
            self._storage.note_copy(path, members)
        return size

    def members(self) -> Members:
        """Return the path and lazy content of each file that `save` writes without options."""
        return self._storage.members_to_copy()

    def reads(self) -> list[Path]:
        """Return the model's source files, which no output may overwrite. This is not public."""
        return self._storage.reads()

    def _with_text_kept(self, added: dict[str, str]) -> tuple[Members, list[str]]:
        """Return the files and notes for a copy of the model in which only the metadata changes."""
        if self._metadata is None and not added:
            return self.members(), self._own_notes
        from nnef_io.model import repack

        metadata = checked_metadata(self.metadata) | added
        if metadata == repack.recorded_metadata(self.source):
            return self.members(), self._own_notes
        members, notes = repack.with_metadata(self.source, self.dialect, metadata)
        return members, [*self._own_notes, *notes]

    def _changes_options(self, given: Mapping[str, Any]) -> bool:
        """Tell whether these options require rewriting the graph, so that a copy will not do."""
        if not given:
            return False
        if any(value is not False for value in given.values()):
            return True
        return WriteOptions.of(given, self.options) != self.options

    def _conversion(
        self,
        given: Mapping[str, Any],
        symbols: Mapping[str, int],
        input_nodes: Sequence[str],
        output_nodes: Sequence[str],
        added: dict[str, str],
    ) -> Conversion:
        from nnef_io.ir.dims import symbols_of
        from nnef_io.model.cut import Cut
        from nnef_io.model.repack import graph_to_write
        from nnef_io.model.write import Conversion

        options, cut = WriteOptions.of(given, self.options), Cut(input_nodes, output_nodes)
        if given.get("keep_weights") and "weights" not in given:
            raise UsageError(Message(Option("keep_weights"), " needs ", Option("weights")))
        graph = graph_to_write(self.source, self._reading, options, symbols, cut)
        left = {symbol.name for symbol in symbols_of(n for x in graph.inputs for n in x.shape)}
        if options.stream not in left and "stream" not in given:
            options = replace(options, stream=None)
        return Conversion(
            graph,
            options,
            self.source.name,
            checked_metadata(self.metadata) | added,
            stores_weights="weights" in given,
            earlier=self.source.document,
        )

    def _rewritten(self, conversion: Conversion) -> tuple[Members, list[str]]:
        from nnef_io.model import repack
        from nnef_io.model.write import write

        source, earlier, options = self.source, self.options, conversion.options
        written = write(conversion)
        notes = [*self._lasting_notes, *written.notes]
        if earlier.stream and not options.stream:
            notes.append(f"Unlike its source, this file does not stream along {earlier.stream}.")
        return repack.with_side_files(source, written.members), notes

    def to_onnx(self, *, opset: int | None = None) -> ModelProto:
        """Convert the model to an ONNX `ModelProto`, at any `opset` from 17 to 23."""
        from nnef_io.backends.onnx import to_onnx

        return to_onnx(self._restored_graph, checked_metadata(self.metadata), opset)

    def save_onnx(
        self,
        destination: str | os.PathLike[str],
        progress: Progress | None = None,
        *,
        opset: int | None = None,
    ) -> list[Path]:
        """Write the model as ONNX and return the paths. Above 2 GB, a `.data` file is added."""
        from nnef_io.backends.onnx import save_onnx

        return save_onnx(
            self._restored_graph,
            destination,
            checked_metadata(self.metadata),
            progress,
            self.reads(),
            opset,
        )

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {type or '?'}" for name, type in types.items())
            for types in (self.inputs, self.outputs)
        )
        return f"<Model {self.name!r} for {self.dialect} ({inputs}) -> ({outputs})>"


class Tensors(Mapping[str, "Array"]):
    """Maps the labels of a model's weights to arrays, and reads each only when it is looked up."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._weights = (model._storage.read or model._reading).weights

    def __getitem__(self, label: str) -> Array:
        with suppress(FileError):
            return self._weights[label].read()
        self._weights = self.model._reading.weights  # the source changed, so use a saved copy
        return self._weights[label].read()

    def __contains__(self, label: object) -> bool:
        return label in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors, {sum(w.nbytes for w in self._weights.values()):,} bytes>"
