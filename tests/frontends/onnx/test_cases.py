"""Faults that people reported against other converters. Each one's notes name its report."""

import pytest

import nnef_io
from tests.cases import cases_in
from tests.consumers import assert_agree, in_khronos, in_onnxruntime, needs
from tests.frontends.onnx.support import FIXTURES, assert_converts

CASES = cases_in(FIXTURES / "cases")
DATA_DEPENDENT = {"compress"}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, optimize, tmp_path):
    case = CASES[name]
    assert case.notes["about"]
    loaded = assert_converts(case.source, tmp_path, case.samples, case.expected, optimize=optimize)
    assert list(loaded.inputs) == list(case.samples[0])
    assert list(loaded.outputs) == [y.name for y in case.graph.output]


@needs("nnef")
@pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning")
@pytest.mark.parametrize("name", CASES)
def test_strict(name, tmp_path):
    case = CASES[name]
    source, samples, expected = case.source, case.samples, case.expected
    specs = {k: ",".join([*map(str, x.shape), x.dtype.name]) for k, x in samples[0].items()}
    path = tmp_path / "model.nnef"
    if name in DATA_DEPENDENT:
        with pytest.raises(nnef_io.ConversionError):
            nnef_io.convert(source, path, target="khronos", inputs=specs)
        return
    nnef_io.convert(source, path, target="khronos", inputs=specs)
    assert_agree(in_khronos(path, samples[:1]), expected[:1], typed=False)


def test_the_transformer_of_the_manual_is_the_case_of_that_name():
    case = CASES["transformer"]
    assert_agree(in_onnxruntime(FIXTURES / "transformer.onnx", case.samples), case.expected, 0)
