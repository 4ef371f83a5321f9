from typing import NamedTuple

import onnx
import pytest

from nnef_io.cli import nnef2onnx, onnx2nnef, toolkit
from tests.frontends.onnx.support import model, noise

COMMANDS = {"onnx2nnef": onnx2nnef, "nnef2onnx": nnef2onnx, "nnef-io": toolkit}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a small `m.onnx`."""
    monkeypatch.chdir(tmp_path)
    text = "(float[N,4] x) => (float[N,3] y) { h = MatMul(x, w)  y = Relu(h) }"
    onnx.save(model(text, w=noise(4, 3)), "m.onnx")

    def run(line, *more):
        command, *arguments = line.split()
        try:
            status = COMMANDS[command].main([*arguments, *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
