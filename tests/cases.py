"""Reads a case: a model with its notes, its sample inputs and their correct outputs.

A case is a file of ONNX text, or a folder with a binary model. fixtures/README.md describes both.
"""

import itertools
import json
import re
import tomllib
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.consumers import in_onnxruntime

SUFFIX = ".onnxtxt"
_TENSOR = re.compile(r"(?s)(\w+)(\[.*?\]) +(?:normal\((.*), (.*)\)|= (.*))")


def read_case(path):
    """Return the case at a path, which leaves out the suffix of a text file."""
    return FolderCase(path) if path.is_dir() else TextCase(path.with_name(path.name + SUFFIX))


def cases_in(folder):
    """Return the cases of both kinds in a folder, by name."""
    names = [path.parent.name for path in folder.glob("*/model.onnx")]
    names += [path.stem for path in folder.glob(f"*{SUFFIX}")]
    return {name: read_case(folder / name) for name in sorted(names)}


@dataclass
class Case:
    """A subclass supplies `source`, `graph`, `notes`, `file_in` and the arrays of each sample."""

    path: Path

    @cached_property
    def samples(self):
        """Return the inputs of each sample by name, in the model's order."""
        return [_in_order(arrays, self.graph.input) for arrays in self._arrays("inputs")]

    @cached_property
    def expected(self):
        """Return the stored outputs of each sample, or onnxruntime's if none are stored."""
        stored = [list(_in_order(x, self.graph.output).values()) for x in self._arrays("expected")]
        return stored or in_onnxruntime(self.source, self.samples)


class FolderCase(Case):
    """A folder holds `model.onnx`, `case.json`, `inputsN.npz` and perhaps `expectedN.npz`."""

    @property
    def source(self):
        return self.path / "model.onnx"

    @cached_property
    def graph(self):
        return onnx.load(self.source, load_external_data=False).graph

    @cached_property
    def notes(self):
        path = self.path / "case.json"
        return json.loads(path.read_text("utf-8")) if path.exists() else {}

    def file_in(self, folder):
        """Return the model's own file, since it needs no copy in the folder."""
        return self.source

    def _arrays(self, kind):
        for path in sorted(self.path.glob(f"{kind}*.npz")):
            with np.load(path) as stored:
                yield dict(stored)


class TextCase(Case):
    """A file of ONNX text starts with comments that hold the notes and the samples as TOML."""

    @cached_property
    def source(self):
        model = onnx.parser.parse_model(self.path.read_text("utf-8"))
        weights = self._tensors(self.notes.get("weights", {}), "weights")
        model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in weights.items())
        return model

    @property
    def graph(self):
        return self.source.graph

    @cached_property
    def notes(self):
        lines = self.path.read_text("utf-8").splitlines()
        comments = itertools.takewhile(lambda line: line.startswith("#"), lines)
        return tomllib.loads("\n".join(line[2:] for line in comments))

    def file_in(self, folder):
        """Write the model into the folder as a binary file, and return its path."""
        onnx.save(self.source, folder / "model.onnx")
        return folder / "model.onnx"

    def _arrays(self, kind):
        return [self._tensors(x, f"{kind}{i}") for i, x in enumerate(self.notes.get(kind, []))]

    def _tensors(self, table, label):
        return {k: _tensor(text, f"{self.path.stem}/{label}/{k}") for k, text in table.items()}


def _tensor(text, seed):
    """Read `int64[2] = [3, 4]`, or draw `float32[2, 3] normal(0, 1)` from the seed."""
    dtype, shape, mean, deviation, elements = _TENSOR.fullmatch(text).groups()
    if elements:
        return np.array(json.loads(elements), dtype).reshape(json.loads(shape))
    random = np.random.RandomState(zlib.crc32(seed.encode()))  # numpy never changes this stream
    return random.normal(float(mean), float(deviation), json.loads(shape)).astype(dtype)


def _in_order(arrays, declared):
    return {x.name: arrays[x.name] for x in declared if x.name in arrays}
