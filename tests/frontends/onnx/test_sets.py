"""Small models of the kinds that users bring, or that once failed. Each `case.json` says why."""

import json

import numpy as np
import onnx
import pytest

import nnef_io
from tests.consumers import assert_agree, in_child, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import FIXTURES, assert_converts

SETS = "faults", "hard", "contrib", "int8", "classic-ml"
FOLDERS = {path.name: path for name in SETS for path in sorted((FIXTURES / name).iterdir())}
NOTES = {
    name: json.loads((path / "case.json").read_text("utf-8")) for name, path in FOLDERS.items()
}
RANDOM = [name for name, notes in NOTES.items() if not notes.get("deterministic", True)]


def case(name):
    """The answers are onnxruntime's, unless the folder holds them."""
    source = FOLDERS[name] / "model.onnx"
    graph, samples, expected = onnx.load(source).graph, [], []
    for path in sorted(FOLDERS[name].glob("inputs*.npz")):
        with np.load(path) as given:
            samples.append({x.name: given[x.name] for x in graph.input if x.name in given})
        if (answer := path.with_name(path.name.replace("inputs", "expected"))).exists():
            with np.load(answer) as stored:
                expected.append([stored[y.name] for y in graph.output])
    return source, samples, expected or in_onnxruntime(source, samples)


@pytest.mark.parametrize("name", [name for name in FOLDERS if name not in RANDOM])
def test_round_trip(name, tmp_path):
    source, samples, expected = case(name)
    assert_converts(
        source, tmp_path, samples, expected, tolerance=NOTES[name].get("tolerance", 1e-3)
    )


@needs("tract")
@pytest.mark.parametrize("name", RANDOM)
def test_random_numbers_have_their_type_and_shape(name, tmp_path):
    source, samples, expected = case(name)
    nnef_io.convert(source, tmp_path / "m")
    for got, right in zip(in_tract(tmp_path / "m", samples, ["onnx"]), expected, strict=True):
        assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in right]


def with_fixed_symbols(path, sizes, inputs):
    import tract

    loaded = tract.nnef().load(path)
    loaded.transform(tract.SetSymbols(sizes))
    return [y.to_numpy() for y in loaded.into_runnable().run(inputs)]


@needs("tract")
@pytest.mark.parametrize("name", ["slice-around-centre-then-shift", "levels-concat-then-split"])
def test_the_host_can_fix_the_symbols_of_computed_sizes(name, tmp_path):
    source, (sample, *_), expected = case(name)
    types = nnef_io.convert(source, tmp_path / "m").inputs
    pairs = (
        pair for key, x in sample.items() for pair in zip(types[key].shape, x.shape, strict=True)
    )
    sizes = {str(extent): size for extent, size in pairs if not isinstance(extent, int)}
    got = in_child(with_fixed_symbols, str(tmp_path / "m"), sizes, list(sample.values()))
    assert_agree([got], expected[:1])
