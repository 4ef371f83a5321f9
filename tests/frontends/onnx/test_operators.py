"""Every operator test of ONNX is right in tract and in `Model.run`, or is a known refusal."""

import fnmatch

import onnx
import pytest

import nnef_io
from nnef_io.frontends.onnx.registry import NEWEST
from tests.consumers import ConsumerError, assert_agree, has, in_tract
from tests.frontends.onnx.operators import operator_tests

SHARDS = 16
REFUSED = {
    "image_decoder_*": "decodes an image file",
    "melweightmatrix": "must be known before the model runs",
    "dequantizepacked_empty": "gguf:q2_k",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "disagree",
}

pytestmark = [
    pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning"),
    pytest.mark.skipif(
        onnx.defs.onnx_opset_version() < NEWEST[""],
        reason="older releases of onnx have other tests, some with wrong expectations",
    ),
]


def reason_to_refuse(name):
    return next((why for glob, why in REFUSED.items() if fnmatch.fnmatchcase(name, glob)), None)


def is_too_new(source):
    """A later release of onnx moves the tests of the operators that it changes to its own opset."""
    return any(x.version > NEWEST.get(x.domain, x.version) for x in source.opset_import)


def try_case(name, path):
    source, inputs, expected = operator_tests()[name]
    if is_too_new(source):
        return
    if (reason := reason_to_refuse(name)) is not None:
        with pytest.raises(nnef_io.ConversionError, match=reason):
            nnef_io.convert(source, path)
        return
    converted = nnef_io.convert(source, path)
    if has("tract"):
        registries = ["onnx"] * any("tract_onnx" in note for note in converted.notes)
        assert_agree(in_tract(path, [inputs], registries), [expected])
    with nnef_io.load_nnef(path) as loaded:
        assert_agree([loaded.run(inputs).values()], [expected])


@pytest.mark.parametrize("shard", range(SHARDS))
def test_operators(shard, tmp_path):
    # Making the cases takes many seconds, so they are not listed while tests are collected.
    faults = {}
    for name in list(operator_tests())[shard::SHARDS]:
        try:
            try_case(name, tmp_path / "model.nnef.tar")
        except (AssertionError, ConsumerError, nnef_io.NnefError, pytest.fail.Exception) as error:
            faults[name] = str(error)[:300]
    assert faults == {}


def test_each_known_refusal_is_an_operator_test():
    assert sum(not is_too_new(source) for source, _, _ in operator_tests().values()) > 1800
    assert [glob for glob in REFUSED if not fnmatch.filter(operator_tests(), glob)] == []
