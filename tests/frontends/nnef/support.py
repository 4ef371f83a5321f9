"""Builds small models from a few statements, and runs them in the real consumers."""

import re

import numpy as np

from nnef_io import load_nnef, write_tensor

KHRONOS = "extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
TRACT = "".join(
    f"extension tract_registry tract_{name}; "
    for name in ("core", "onnx", "transformers", "extra", "pulse")
)
FIRST_LINE = 6

# A name such as `x2x3` or `k4` is an input of that shape. Its letter gives the items.
_INPUT = re.compile(r"\b([xwpkcuihd])(\d+(?:x\d+)*)(_\w+)?\b(?<!')")
_TYPES = {"k": "i8", "c": "?", "u": "u1", "i": "i1", "h": "f2", "d": "f8"}


def inputs_of(body):
    """x, w: f32; p: positive f32; k: 0 or 1 as i64; c: bool; u, i: 8 bits; h: f16; d: f64."""
    inputs = {}
    for match in _INPUT.finditer(body):
        letter, shape = match[1], [int(n) for n in match[2].split("x")]
        random = np.random.default_rng(list(match[0].encode()))
        items = random.standard_normal(shape)
        items = {"p": abs(items) + 0.1, "k": items > 0, "c": items > 0}.get(letter, items)
        items = random.integers(0, 256, shape) if letter in "ui" else items
        inputs[match[0]] = items.astype(_TYPES.get(letter, "f4"))
    return inputs or {"unused": np.zeros(1, "f4")}


def _external(x):
    generic = {"float32": "scalar", "int64": "integer", "bool": "logical"}.get(x.dtype.name)
    if generic:
        return f"external<{generic}>(shape = {list(x.shape)})"
    name = f"{x.dtype.kind}{8 * x.itemsize}"
    return f"tract_core_external(datum_type = '{name}', shape = {list(x.shape)})"


def text_of(body, header=KHRONOS):
    """A model whose outputs are `y` and perhaps `z`. Fragments come before a `|`."""
    fragments, _, body = body.rpartition(" | ")
    inputs = inputs_of(body)
    outputs = "y, z" if re.search(r"\bz\]? =", body) else "y"
    externals = " ".join(f"{name} = {_external(x)};" for name, x in inputs.items())
    return (
        f"version 1.0;\n{header}\n{fragments}\ngraph g({', '.join(inputs)}) -> ({outputs}) {{\n"
        f"{externals}\n{body.replace('~', 'tract_core_')}\n}}\n"
    )


def write(folder, text, files=None):
    """A model's folder. An array among the files becomes a tensor file."""
    for name, content in {"graph.nnef": text, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            write_tensor(folder / name, content)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def given(body):
    return inputs_of(body.rpartition(" | ")[2])


def load(folder, body, header=KHRONOS, files=None, **options):
    return load_nnef(write(folder, text_of(body, header), files), **options)


def run(folder, body, header=KHRONOS, files=None, **options):
    """The output `y`."""
    return load(folder, body, header, files, **options).run(given(body))["y"]


def assert_same(got, expected, typed=True):
    assert not isinstance(expected, str), expected
    assert not isinstance(got, str), got
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.shape == theirs.shape
        assert ours.dtype == theirs.dtype or not typed
        tolerance = 1e-2 if theirs.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(ours.astype("f8"), theirs, rtol=tolerance, atol=tolerance)
