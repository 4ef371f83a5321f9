import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_khronos, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.examples import EXACT, RANDOM
from tests.frontends.onnx.support import assert_converts, model, noise, samples_for


@pytest.mark.parametrize("operator", EXACT)
def test_round_trip(operator, tmp_path):
    assert_converts(model(EXACT[operator]), tmp_path)


@needs("nnef")
@pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning")
@pytest.mark.parametrize("operator", EXACT)
def test_strict(operator, tmp_path):
    source = model(EXACT[operator])
    samples = samples_for(source, [{"N": 4}])
    nnef_io.convert(source, tmp_path / "m", target="khronos", symbols={"N": 4})
    assert_agree(in_khronos(tmp_path / "m", samples), in_onnxruntime(source, samples), typed=False)


def test_a_small_loss_keeps_its_digits_there_and_back(tmp_path):
    text = "(float[N,2] x, int64[N] label) => (float y) { y = SoftmaxCrossEntropyLoss(x, label) }"
    sample = {"x": np.float32([[30, 0]]), "label": np.int64([0])}
    loaded = nnef_io.convert(model(text))
    ((back,),) = in_onnxruntime(loaded.to_onnx(), [sample])
    np.testing.assert_allclose([loaded.run(sample)["y"], back], np.exp(-30), rtol=1e-4)


@needs("tract")
@pytest.mark.parametrize("operator", RANDOM)
def test_random_numbers_differ_between_runs_and_name_their_registry(operator, tmp_path):
    source, samples = model(RANDOM[operator]), [{"x": noise(50, 3)}] * 2
    assert "tract_onnx" in " ".join(nnef_io.convert(source, tmp_path / "m").notes)
    (first,), (second,) = in_tract(tmp_path / "m", samples, ["onnx"])
    ((like,),) = in_onnxruntime(source, samples[:1])
    assert (first.shape, first.dtype) == (like.shape, like.dtype)
    assert not np.array_equal(first, second)
