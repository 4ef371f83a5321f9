"""Write ONNX's own operator tests as case folders for score.py.

python -m tests.tools.coverage.operators FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx

from tests.frontends.onnx.operators import operator_tests

if __name__ == "__main__":
    for name, (model, inputs, expected) in operator_tests().items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs0.npz", **inputs)
        answers = zip(model.graph.output, expected, strict=True)
        np.savez(folder / "expected0.npz", **{y.name: x for y, x in answers})
