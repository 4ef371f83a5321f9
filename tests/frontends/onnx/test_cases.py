"""Faults that people reported against other converters. Each `case.json` names its report."""

import json

import numpy as np
import onnx
import pytest

import nnef_io
from tests.consumers import assert_agree, in_khronos, needs
from tests.frontends.onnx.support import FIXTURES, assert_converts

CASES = sorted(path.name for path in (FIXTURES / "cases").iterdir())
DATA_DEPENDENT = {"compress"}


def case(name):
    folder = FIXTURES / "cases" / name
    assert json.loads((folder / "case.json").read_text("utf-8"))["about"]
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    samples, expected = [], []
    for path in sorted(folder.glob("inputs*.npz")):
        with np.load(path) as given, np.load(folder / path.name.replace("inputs", "expected")) as y:
            samples.append({x.name: given[x.name] for x in graph.input if x.name in given})
            expected.append([y[x.name] for x in graph.output])
    return folder / "model.onnx", samples, expected, [x.name for x in graph.output]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, optimize, tmp_path):
    source, samples, expected, outputs = case(name)
    loaded = assert_converts(source, tmp_path, samples, expected, optimize=optimize)
    assert (list(loaded.inputs), list(loaded.outputs)) == (list(samples[0]), outputs)


@needs("nnef")
@pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning")
@pytest.mark.parametrize("name", CASES)
def test_strict(name, tmp_path):
    source, samples, expected, _ = case(name)
    specs = {k: ",".join([*map(str, x.shape), x.dtype.name]) for k, x in samples[0].items()}
    path = tmp_path / "model.nnef"
    if name in DATA_DEPENDENT:
        with pytest.raises(nnef_io.ConversionError):
            nnef_io.convert(source, path, target="khronos", inputs=specs)
        return
    nnef_io.convert(source, path, target="khronos", inputs=specs)
    assert_agree(in_khronos(path, samples[:1]), expected[:1], typed=False)
