"""tract's `output_name` is the name of the output in the model."""

import pytest

import nnef_io
from tests.consumers import assert_agree, in_child, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import model, noise, samples_for

pytestmark = needs("tract")
CODES = {
    "float": 1, "double": 11, "float16": 10, "bool": 9, "int8": 3, "int16": 5, "int32": 6,
    "int64": 7, "uint8": 2, "uint16": 4, "uint32": 12, "uint64": 13,
}  # fmt: skip
GRAPHS = {
    "every dtype": "(float[N,4] x) => ({}) {{ a = Abs(x) {} }}".format(
        ", ".join(f"{dtype}[] as_{dtype}" for dtype in CODES),
        " ".join(f"as_{dtype} = Cast<to={code}>(a)" for dtype, code in CODES.items()),
    ),
    "names that extend each other": """(float[N,4] x) => (float[] y, float[] y_0, float[] y_1_0) {
        y_1 = MatMul(x, w)  y = Add(y_1, half)  y_0 = Softmax(y)  y_1_0 = Gelu(y_1) }""",
    "one value twice, and its negation": """(float[N,4] x) => (float[] a, float[] b, float[] c) {
        a = Tanh(x)  b = Identity(a)  c = Neg(a) }""",
    "an input, constants, sizes": """(float[N,4] x) => (float[] a, float[] b, float[] c, int64[] d,
        float[] e) { a = Identity(x)  b = Identity(w)  c = Identity(w)  d = Shape(x)
        e = Identity(half) }""",
    "a mask from sizes": """(float[N,4] x) => (bool[] mask, int64[] steps) {
        s = Shape<end=1>(x)  n = Squeeze(s)  steps = Range(zero, n, one)
        mask = Less(steps, one) }""",
    "a joined tensor that is split": """(float[N,4] x) => (float[] all, float[] a, float[] b) {
        t = Tanh(x)  all = Concat<axis=1>(x, t)  a, b = Split<axis=1, num_outputs=2>(all) }""",
    "the results of one node": """(float[N,4] x) => (float[] best, int64[] at) {
        best, at = TopK(x, two) }""",
}
CACHE = """(float[1,P,4] past, float[1,T,4] x) => (float[] y, float[] present) {
    k = MatMul(x, w)  present = Concat<axis=1>(past, k)
    keys = Transpose<perm=[0,2,1]>(present)  y = MatMul(x, keys) }"""


def source_of(text):
    return model(text, w=noise(4, 4), half=noise(1), zero=0, one=1, two=[2])


def names_in_tract(path, symbols):
    import tract

    loaded = tract.nnef().load(path)
    if symbols:
        loaded.transform(tract.SetSymbols(symbols))
    return [loaded.output_name(i) for i in range(loaded.output_count())]


@pytest.mark.parametrize("text", [*GRAPHS.values(), CACHE], ids=[*GRAPHS, "a cache"])
def test_tract_knows_each_output_by_its_name(text, tmp_path):
    source = source_of(text)
    nnef_io.convert(source, tmp_path / "m")
    names = [y.name for y in source.graph.output]
    assert in_child(names_in_tract, str(tmp_path / "m"), {}) == names
    if "Shape" not in text:  # whose outputs would become constants
        fixed = {"T" if text == CACHE else "N": 3}
        assert in_child(names_in_tract, str(tmp_path / "m"), fixed) == names
    samples = samples_for(source)
    assert_agree(in_tract(tmp_path / "m", samples), in_onnxruntime(source, samples))


def test_a_cache_is_not_copied_for_its_name():
    body = nnef_io.convert(source_of(CACHE)).document.graph.body
    assert [x.value.name for x in body if x.target.name == "present"] == ["concat"]
