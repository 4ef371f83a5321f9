"""Builds ONNX models from text, and holds a conversion to onnxruntime's answers."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nnef_io
from tests.consumers import assert_agree, has, in_onnxruntime, in_tract

FIXTURES = Path(__file__).parents[3] / "fixtures"
SIZES = [{"N": 1, "T": 1}, {"N": 2, "T": 5}, {"N": 3, "T": 8}]


def model(text, opset=21, functions="", **weights):
    """`text` is a graph in ONNX's syntax, from its inputs on. Keywords become initializers."""
    imports = f'"" : {opset}, "ai.onnx.ml" : 3, "custom" : 1'
    parsed = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g {text} {functions}"
    )
    arrays = (numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    parsed.graph.initializer.extend(arrays)
    return parsed


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def samples_for(source, sizes=SIZES):
    """Normal noise for floats, and 0 to 2 for integers, at each of the sizes."""
    random, samples = np.random.default_rng(0), []
    stored = {x.name for x in source.graph.initializer}
    for known in sizes:
        samples.append({})
        for x in (x for x in source.graph.input if x.name not in stored):
            shape = [known.get(n.dim_param, n.dim_value) for n in x.type.tensor_type.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
            drawn = random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 3, shape)
            samples[-1][x.name] = np.asarray(drawn).astype(dtype)
    return samples


def assert_converts(
    source, folder, samples=None, expected=None, back=True, tolerance=1e-3, **options
):
    """tract, `Model.run` and the way back to ONNX all give the right answers."""
    samples = samples or samples_for(source)
    expected = expected or in_onnxruntime(source, samples)
    path = folder / "model.nnef.tar"
    notes = nnef_io.convert(source, path, **options).notes
    if has("tract"):
        registries = ["onnx"] * any("tract_onnx" in note for note in notes)
        assert_agree(in_tract(path, samples, registries), expected, tolerance)
    loaded = nnef_io.load_nnef(path)
    assert_agree([loaded.run(x).values() for x in samples], expected, tolerance)
    if back:
        again = loaded.to_onnx()
        onnx.checker.check_model(again, full_check=True)
        assert_agree(in_onnxruntime(again, samples), expected, tolerance)
    return loaded


def assert_comes_back_alike(source, loaded, samples, tolerance=1e-3):
    """Compare the way back to ONNX with a source whose results onnxruntime's optimizer changes."""
    again = loaded.to_onnx()
    onnx.checker.check_model(again, full_check=True)
    for optimized in False, True:
        got, right = (in_onnxruntime(x, samples, optimized) for x in (again, source))
        assert_agree(got, right, tolerance)
