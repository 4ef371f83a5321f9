"""Small models of the kinds that users bring, or that once failed. Each one's notes say why."""

import pytest

import nnef_io
from tests.cases import cases_in
from tests.consumers import assert_agree, in_child, in_tract, needs
from tests.frontends.onnx.support import FIXTURES, assert_comes_back_alike, assert_converts

SETS = "faults", "hard", "contrib", "int8", "classic-ml"
CASES = {name: case for folder in SETS for name, case in cases_in(FIXTURES / folder).items()}
RANDOM = [name for name, case in CASES.items() if not case.notes.get("deterministic", True)]


@pytest.mark.parametrize("name", [name for name in CASES if name not in RANDOM])
def test_round_trip(name, tmp_path):
    case = CASES[name]
    tolerance = case.notes.get("tolerance", 1e-3)
    moves = case.notes.get("optimizer_changes_results", False)
    loaded = assert_converts(
        case.source, tmp_path, case.samples, case.expected, back=not moves, tolerance=tolerance
    )
    if moves:
        assert_comes_back_alike(case.source, loaded, case.samples, tolerance)


@needs("tract")
@pytest.mark.parametrize("name", RANDOM)
def test_random_numbers_have_their_type_and_shape(name, tmp_path):
    case = CASES[name]
    nnef_io.convert(case.source, tmp_path / "m")
    results = in_tract(tmp_path / "m", case.samples, ["onnx"])
    for got, right in zip(results, case.expected, strict=True):
        assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in right]


def with_fixed_symbols(path, sizes, inputs):
    import tract

    loaded = tract.nnef().load(path)
    loaded.transform(tract.SetSymbols(sizes))
    return [y.to_numpy() for y in loaded.into_runnable().run(inputs)]


@needs("tract")
@pytest.mark.parametrize("name", ["slice-around-centre-then-shift", "levels-concat-then-split"])
def test_the_host_can_fix_the_symbols_of_computed_sizes(name, tmp_path):
    case = CASES[name]
    sample = case.samples[0]
    types = nnef_io.convert(case.source, tmp_path / "m").inputs
    pairs = (
        pair for key, x in sample.items() for pair in zip(types[key].shape, x.shape, strict=True)
    )
    sizes = {str(extent): size for extent, size in pairs if not isinstance(extent, int)}
    got = in_child(with_fixed_symbols, str(tmp_path / "m"), sizes, list(sample.values()))
    assert_agree([got], case.expected[:1])
