"""Streaming models, as exporters write them and at random, are right when tract pulses them."""

import json
import os

import onnx
import pytest

import nnef_io
from tests.backends.tract.streaming.networks import LAYERS, random_network
from tests.backends.tract.streaming.support import assert_pulses, assert_streams, signal
from tests.consumers import ConsumerError, needs
from tests.frontends.onnx.support import FIXTURES

pytestmark = needs("tract")
CASES = json.loads((FIXTURES / "streaming/cases.json").read_text("utf-8"))
SEEDS = range(*map(int, os.environ.get("NNEF_IO_SEEDS", f"0:{len(LAYERS)}").split(":")))
NEED_THE_FLAG = (
    "edge-pad", "frame-skip", "stft", "tc-resnet", "upsample", "unet-skip", "codec",
    "band-attention",
)  # fmt: skip


def assert_in_time(name, folder, **options):
    source, case = onnx.load(FIXTURES / f"streaming/{name}.onnx"), CASES[name]
    nnef_io.convert(source, folder / "m", **options)
    sample = signal(source, case["pulse"] * 40)
    (delay,) = assert_pulses(source, folder / "m", sample, case["pulse"])
    assert delay <= case.get("delay", delay)


@pytest.mark.parametrize("name", CASES)
def test_with_the_flag(name, tmp_path):
    assert_in_time(name, tmp_path, stream="T")


@pytest.mark.parametrize("name", CASES)
def test_without_the_flag(name, tmp_path):
    if not name.startswith(NEED_THE_FLAG):
        return assert_in_time(name, tmp_path)
    with pytest.raises(ConsumerError, match="to_pulse_convert_with_stream"):
        assert_in_time(name, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network_without_the_flag_pulses_correctly_or_not_at_all(seed, tmp_path):
    source = random_network(seed)
    nnef_io.convert(source, tmp_path / "m")
    try:
        assert_pulses(source, tmp_path / "m", signal(source, 480), 12)
    except ConsumerError as error:
        assert "Pulsifier" in str(error)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(seed, tmp_path):
    try:
        assert_streams(random_network(seed), tmp_path / "m")
    except nnef_io.ConversionError as error:
        assert all("padding varies" in blocker.reason for blocker in error.blockers)


@pytest.mark.parametrize(
    "name",
    ["stft-script", "edge-pad-script", "tc-resnet-script", "upsample-script", "codec-script",
     "band-attention-script", "chunk-attention", "wavenet-script", "subsampled-gru"],
)  # fmt: skip
@pytest.mark.parametrize("first", [None, "T"])
def test_a_file_is_saved_for_streaming(name, first, tmp_path):
    source, pulse = onnx.load(FIXTURES / f"streaming/{name}.onnx"), CASES[name]["pulse"]
    nnef_io.convert(source, stream=first).save(tmp_path / "m", stream="T")
    assert_pulses(source, tmp_path / "m", signal(source, pulse * 40), pulse)
