"""Each workaround fires on its reproducers, and tract then gets them right."""

import logging

import numpy as np
import pytest

import nnef_io
from nnef_io.backends.tract.stages import STAGES
from tests.backends.tract.reproducers import REPRODUCERS, assert_right_in_tract, source_of
from tests.consumers import assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import FIXTURES, model
from tests.tools.workarounds import workarounds

pytestmark = needs("tract")
CASES = [(name, title) for name, graphs in REPRODUCERS.items() for title in graphs]


def test_every_workaround_has_a_reproducer():
    assert set(workarounds()) == {name for name, _ in CASES}


@pytest.mark.parametrize(("name", "title"), CASES)
def test_written_around(name, title, tmp_path, caplog):
    source = source_of(REPRODUCERS[name][title])
    with caplog.at_level(logging.INFO, "nnef_io"):
        nnef_io.convert(source, tmp_path / "m")
    assert any(line.startswith(f"{name}: applied to ") for line in caplog.messages)
    assert_right_in_tract(title, source, tmp_path / "m")


@pytest.mark.parametrize("flat", [False, True])
def test_ties_are_quantized_alike_with_and_without_fragments(flat, tmp_path):
    scale = np.float32(0.0235294)
    source = model("(float[N] x) => (uint8[] y) { y = QuantizeLinear(x, scale) }", scale=scale)
    ties = [{"x": (np.arange(250, dtype=np.float32) + 0.5) * scale}]
    nnef_io.convert(source, tmp_path / "m", flat=flat)
    assert_agree(in_tract(tmp_path / "m", ties), in_onnxruntime(source, ties))


def test_a_flat_file_gives_the_same_bits(tmp_path):
    sample = {"char_inputs": np.int64([[3, 1, 4, 1, 5]]), "input_lengths": np.int64([4])}
    results = []
    for flat in False, True:
        path = tmp_path / f"{flat}.nnef"
        document = nnef_io.convert(FIXTURES / "transformer.onnx", path, flat=flat).document
        assert any(fragment.comments for fragment in document.fragments) != flat
        results.append([y.tobytes() for y in in_tract(path, [sample])[0]])
    assert results[0] == results[1]


def test_the_manual_lists_every_stage_with_its_reason():
    page = (FIXTURES.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
    assert "\n".join(f"| `{stage.name}` | {stage.reason} |" for stage in STAGES) in page
