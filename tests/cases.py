"""Reads a case: a folder that holds `model.onnx`, sample inputs, and notes in `case.json`."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from tests.consumers import in_onnxruntime


@dataclass
class Case:
    """The samples are in `inputsN.npz`, and the correct outputs may be in `expectedN.npz`."""

    folder: Path

    @property
    def source(self):
        return self.folder / "model.onnx"

    @cached_property
    def graph(self):
        return onnx.load(self.source, load_external_data=False).graph

    @cached_property
    def notes(self):
        path = self.folder / "case.json"
        return json.loads(path.read_text("utf-8")) if path.exists() else {}

    @cached_property
    def samples(self):
        """Return the inputs of each sample by name, in the model's order."""
        return [_arrays(path, self.graph.input) for path in sorted(self.folder.glob("inputs*.npz"))]

    @cached_property
    def expected(self):
        """Return the stored outputs of each sample, or onnxruntime's if none are stored."""
        paths = sorted(self.folder.glob("expected*.npz"))
        stored = [list(_arrays(path, self.graph.output).values()) for path in paths]
        return stored or in_onnxruntime(self.source, self.samples)


def _arrays(path, declared):
    with np.load(path) as stored:
        return {x.name: stored[x.name] for x in declared if x.name in stored}
