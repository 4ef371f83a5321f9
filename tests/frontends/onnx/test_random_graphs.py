"""`NNEF_IO_SEEDS=0:5000 pytest tests/frontends/onnx/test_random_graphs.py` runs it for longer."""

import os

import pytest

from tests.frontends.onnx.graphs import random_graph
from tests.frontends.onnx.support import assert_converts

SEEDS = range(*map(int, os.environ.get("NNEF_IO_SEEDS", "0:150").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_gives_the_same_with_and_without_passes(tmp_path, seed):
    source, samples = random_graph(seed)
    assert_converts(source, tmp_path, samples)
    assert_converts(source, tmp_path, samples, back=False, optimize=False)
