"""Faults that people reported against other converters. Each `case.json` names its report."""

import pytest

import nnef_io
from tests.cases import Case
from tests.consumers import assert_agree, in_khronos, needs
from tests.frontends.onnx.support import FIXTURES, assert_converts

CASES = sorted(path.name for path in (FIXTURES / "cases").iterdir())
DATA_DEPENDENT = {"compress"}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, optimize, tmp_path):
    case = Case(FIXTURES / "cases" / name)
    assert case.notes["about"]
    loaded = assert_converts(case.source, tmp_path, case.samples, case.expected, optimize=optimize)
    assert list(loaded.inputs) == list(case.samples[0])
    assert list(loaded.outputs) == [y.name for y in case.graph.output]


@needs("nnef")
@pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning")
@pytest.mark.parametrize("name", CASES)
def test_strict(name, tmp_path):
    case = Case(FIXTURES / "cases" / name)
    source, samples, expected = case.source, case.samples, case.expected
    specs = {k: ",".join([*map(str, x.shape), x.dtype.name]) for k, x in samples[0].items()}
    path = tmp_path / "model.nnef"
    if name in DATA_DEPENDENT:
        with pytest.raises(nnef_io.ConversionError):
            nnef_io.convert(source, path, target="khronos", inputs=specs)
        return
    nnef_io.convert(source, path, target="khronos", inputs=specs)
    assert_agree(in_khronos(path, samples[:1]), expected[:1], typed=False)
