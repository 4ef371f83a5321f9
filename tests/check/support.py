"""Small ONNX models to check."""

import numpy as np
import onnx
import pytest

import nnef_io

pytest.importorskip("onnxruntime")


def model_of(text, opset=17, **weights):
    """A model from ONNX's text syntax. A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.standard_normal(weight, np.float32) if type(weight) is tuple else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model


def layers():
    return model_of(
        """(float[N, 3, H, W] x) => (float[N, 4, H, W] y) {
            first = Conv <pads = [1, 1, 1, 1]> (x, w1)
            active = Tanh(first)
            second = Conv(active, w2)
            scaled = Mul(second, gain)
            y = Sin(scaled)
        }""",
        w1=(4, 3, 3, 3),
        w2=(4, 4, 1, 1),
        gain=(4, 1, 1),
    )


def written(model, folder, name="m.nnef", **options):
    nnef_io.convert(model, folder / name, **options)
    return folder / name


def tamper(folder, label):
    (path,) = folder.rglob(f"{label}.dat")
    nnef_io.write_tensor(path, nnef_io.read_tensor(path) * np.float32(1.05))
