"""Chooses the runtime for an NNEF file, and loads the file in it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from nnef_io.check.child import ChildProcess
from nnef_io.container.paths import GRAPH
from nnef_io.container.reader import open_container
from nnef_io.container.writer import write_container
from nnef_io.model.opened import OpenedModel
from nnef_io.syntax import tree
from nnef_io.syntax.printer import format_nnef
from nnef_io.weights.blobs import Blob, MemoryBlob

TRACT, KHRONOS, INTERPRETER = "tract", "Khronos nnef", "Model.run"
PARSER = "Khronos parser and Model.run"
"""The runtime for a file that needs its graph.quant, which Khronos's executor ignores."""
SYMBOLIC_OUTPUT = "an output is a symbolic size, which Python cannot receive"


@dataclass(frozen=True)
class Runtime:
    """A program that runs NNEF files, and the seconds that it may take for a load or a run."""

    name: str
    timeout: float

    @staticmethod
    def of(model: OpenedModel, target: str, timeout: float) -> Runtime:
        """Return the consumer that a file is meant for, or `Model.run` if it is not installed."""
        name, module = (KHRONOS, "nnef") if target == "khronos" else (TRACT, "tract")
        name = PARSER if name == KHRONOS and model.source.is_quantized else name
        return Runtime(name if find_spec(module) else INTERPRETER, timeout)

    @contextmanager
    def open(self, path: Path, text: Blob | None = None) -> Iterator[ChildProcess]:
        """Load a file, with `text` in place of its graph.nnef if given. Raises `ConsumerError`."""
        path = path.parent if path.name == GRAPH and path.is_file() else path
        with ExitStack() as resources:
            needs_folder = self.name in (KHRONOS, PARSER)
            if text is not None or (needs_folder and not path.is_dir()):
                folder = resources.enter_context(tempfile.TemporaryDirectory())
                with closing(open_container(path)) as container:
                    members = container.members | ({} if text is None else {GRAPH: text})
                    path = Path(folder, "model.nnef" if needs_folder else "model.nnef.tar")
                    write_container(path, list(members.items()))
            with closing(ChildProcess(self.name, str(path), timeout=self.timeout)) as child:
                yield child

    @contextmanager
    def open_with_outputs(
        self, model: OpenedModel, path: Path, tensors: Sequence[str]
    ) -> Iterator[ChildProcess]:
        """Load a file so that it returns these inner tensors before its own outputs."""
        graph = model.document.graph
        graph = replace(graph, outputs=(*map(tree.Identifier, tensors), *graph.outputs))
        document = replace(model.document, graph=graph)
        text = MemoryBlob(format_nnef(document).encode()) if tensors else None
        with self.open(path, text) as child:
            yield child
