"""Who runs the NNEF file."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from nnef_io.api.load import load_nnef
from nnef_io.check.child import Child, ConsumerError
from nnef_io.container.reader import open_container
from nnef_io.container.writer import write_container
from nnef_io.errors import NnefError
from nnef_io.weights.tensors import Array

Judge = Literal["tract", "Khronos nnef", "Model.run"]


def judge_for(target: str) -> Judge:
    """The consumer that a file is meant for, or our own interpreter where that is missing."""
    if target == "khronos":
        return "Khronos nnef" if find_spec("nnef") else "Model.run"
    return "tract" if find_spec("tract") else "Model.run"


def run_file(judge: Judge, path: Path, samples: Sequence[Mapping[str, Array]]) -> list[list[Array]]:
    """The outputs for each sample, whose inputs are in the file's order. Raises `ConsumerError`."""
    if judge == "tract":
        return _run_in_child("tract", path, samples)
    if judge == "Model.run":
        try:
            with load_nnef(path) as model:
                named = (dict(zip(model.inputs, x.values(), strict=True)) for x in samples)
                return [list(model.run(inputs).values()) for inputs in named]
        except NnefError as error:
            raise ConsumerError(str(error)) from None
    if path.is_dir():
        return _run_in_child("nnef", path, samples)
    with tempfile.TemporaryDirectory() as folder, closing(open_container(path)) as archive:
        write_container(Path(folder, "model"), list(archive.members.items()))
        return _run_in_child("nnef", Path(folder, "model"), samples)


def _run_in_child(
    consumer: str, path: Path, samples: Sequence[Mapping[str, Array]]
) -> list[list[Array]]:
    with closing(Child(consumer, str(path))) as child:
        return [child.run(sample) for sample in samples]
