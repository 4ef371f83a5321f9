"""Opening ONNX files, restating their inputs, cutting them, and refusing them."""

import gc

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io import ops
from nnef_io.frontends.onnx import registry
from nnef_io.ir.graph import Value
from tests.frontends.onnx.support import (
    FIXTURES,
    assert_comes_back_alike,
    assert_converts,
    model,
    noise,
    samples_for,
)

WHOLE = (FIXTURES / "transformer.onnx").read_bytes()
CHAIN = "(float[N,3] x) => (float[N,3] y) { a = Neg(x)  [odd] b = custom.Odd(a)  y = Relu(b) }"


def blockers(source, **options):
    with pytest.raises(nnef_io.ConversionError) as caught:
        nnef_io.convert(source, **options)
    return caught.value.blockers


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (WHOLE[: len(WHOLE) // 2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
        (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort"),
        (b"version 1.0;\ngraph g(x) -> (x) {}", "NNEF already"),
        (b"\xff" * 99, "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impostors_are_named(tmp_path, content, words):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(nnef_io.NnefError, match=rf"m\.onnx: .*{words}"):
        nnef_io.convert(tmp_path / "m.onnx", tmp_path / "m.tgz")
    assert not (tmp_path / "m.tgz").exists()


@pytest.mark.parametrize("location", ["absent.data", "../outside.data", "short.data"])
def test_external_data_must_be_whole_and_beside_the_model(tmp_path, location):
    source = onnx.load(FIXTURES / "cases/external-data/model.onnx", load_external_data=False)
    data = (FIXTURES / "cases/external-data/model.onnx.data").read_bytes()
    for entry in (entry for x in source.graph.initializer for entry in x.external_data):
        entry.value = location if entry.key == "location" else entry.value
    (folder := tmp_path / "model").mkdir()
    (folder / "m.onnx").write_bytes(source.SerializeToString())
    (folder / "short.data").write_bytes(data[:-1])
    (tmp_path / "outside.data").write_bytes(data)
    with pytest.raises(nnef_io.NnefError, match=location):
        nnef_io.convert(folder / "m.onnx", tmp_path / "m.tgz")


def test_the_same_bytes_from_a_path_and_from_a_message(tmp_path):
    nnef_io.convert(FIXTURES / "transformer.onnx", tmp_path / "a.tgz")
    nnef_io.convert(onnx.load_from_string(WHOLE), tmp_path / "b.tgz")
    assert (tmp_path / "a.tgz").read_bytes() == (tmp_path / "b.tgz").read_bytes()


def test_an_unknown_attribute_is_refused():
    (blocker,) = blockers(model("(float[2] x) => (float[2] y) { y = Relu<leak=0.1>(x) }"))
    assert "'leak' is not handled" in blocker.reason


@pytest.mark.parametrize("call", ["Relu(x)", "Attention(x, x, x)"])
def test_an_opset_from_the_future_is_refused(call):
    (blocker,) = blockers(model(f"(float[1,2,3,4] x) => (float[] y) {{ y = {call} }}", opset=99))
    assert "Opset 99" in blocker.reason


def test_attention_does_not_depend_on_the_onnx_package(monkeypatch):
    """Up to onnx 1.22, the package's function for it is wrong."""
    source = model("(float[1,2,3,4] x) => (float[] y) { y = Attention(x, x, x) }", opset=23)
    monkeypatch.delattr(onnx.defs, "get_schema")
    assert nnef_io.convert(source).outputs["y"].shape == (1, 2, 3, 4)


def test_every_operator_that_the_standard_defines_by_a_function_is_lowered():
    registry.load_built_ins()
    schemas = onnx.defs.get_all_schemas_with_history()
    defined = [x for x in schemas if x.has_function or x.has_context_dependent_function]
    known = [x for x in defined if x.since_version <= registry.NEWEST.get(x.domain, 1)]
    assert [x.name for x in known if not registry.find(x.domain, x.name, x.since_version)] == []


def test_a_shape_conflict_names_the_node_and_both_shapes():
    (blocker,) = blockers(
        model("(float[2,3] x, float[4] z) => (float[] y) { [sum] y = Add(x, z) }")
    )
    assert blocker.node == "sum"
    assert "[2, 3]" in str(blocker) and "[4]" in str(blocker)


def test_a_pool_window_longer_than_a_fixed_input_is_refused():
    text = "(float[1,2,2] x) => (float[] y) { y = MaxPool<kernel_shape=[3], strides=[3]>(x) }"
    with pytest.raises(nnef_io.ConversionError, match="longer than"):
        nnef_io.convert(model(text))


def test_a_pinned_input_becomes_a_constant():
    source = model("(float[N,3] x, int64[1] k) => (float[] y, int64[] i) { y, i = TopK(x, k) }")
    converted = nnef_io.convert(source, inputs={"k": "1,i64=2"})
    assert (list(converted.inputs), str(converted.outputs["y"])) == (["x"], "f32[N, 2]")


def test_cutting_around_a_node():
    x = noise(2, 3)
    before = nnef_io.convert(model(CHAIN), output_nodes=["a"])
    after = nnef_io.convert(model(CHAIN), input_nodes=["odd"], inputs={"b": "N,3,f32"})
    np.testing.assert_array_equal(before.run({"x": x})["a"], -x)
    np.testing.assert_array_equal(after.run({"b": x})["y"], np.maximum(x, 0))


def test_a_lowering_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.LOWERINGS, ("custom", "Odd"), [])

    @nnef_io.lowers("Odd", domain="custom")
    def odd(b, x, *, power=3):
        return ops.binary("pow", x, power)

    x = noise(2, 3)
    assert_converts(model(CHAIN), tmp_path, [{"x": x}], [[np.maximum(-(x**3), 0)]])


@pytest.mark.parametrize(("attributes", "added"), [("<opset=13>", 13), ("", 1)])
def test_a_users_lowering_takes_an_attribute_named_opset(attributes, added, monkeypatch):
    monkeypatch.setitem(registry.LOWERINGS, ("custom", "Odd"), [])

    @nnef_io.lowers("Odd", domain="custom")
    def odd(b, absent: Value | None, x, *, opset):
        return x + opset

    source = model(f'(float[1] x) => (float[1] y) {{ y = custom.Odd{attributes}("", x) }}')
    assert nnef_io.convert(source).run({"x": np.float32([0])})["y"] == added


def test_local_functions_take_their_attributes(tmp_path):
    function = """<domain: "custom", opset_import: ["" : 21]>
        Leak <slope> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }"""
    text = "(float[N] x) => (float[N] y) { y = custom.Leak<slope=0.3>(x) }"
    assert_converts(model(text, functions=function), tmp_path)


def test_quantized_weights_stay_in_8_bits(tmp_path):
    text = """(float[N,32] x) => (float[N,16] y) {
        real = DequantizeLinear<axis=1>(w, scale)  y = MatMul(x, real) }"""
    source = model(text, w=(noise(32, 16) * 30).astype(np.int8), scale=np.abs(noise(16)))
    loaded = assert_converts(source, tmp_path, back=False)
    assert loaded.tensors["w"].dtype == np.int8
    assert_comes_back_alike(source, loaded, samples_for(source))


def test_symbolic_shapes_go_on_past_a_node_that_cannot_be_exported():
    text = """(float[N,1,T] x) => (float[] y, float[] z) {
        z = custom.Odd(x)  p = MaxPool<kernel_shape=[2], strides=[2]>(x)
        a = Constant<value_ints=[0]>()  b = Constant<value_ints=[512]>()
        c = Constant<value_ints=[2]>()  y = Slice(x, a, b, c) }"""
    types = nnef_io.infer_shapes(model(text))
    assert [str(types[name]) for name in "zpy"] == [
        "None",
        "f32[N, 1, T//2]",
        "f32[N, 1, min(T, 512)]",
    ]


def test_a_conversion_leaves_no_graph_behind(tmp_path):
    def values_after_one():
        nnef_io.convert(FIXTURES / "transformer.onnx", tmp_path / "m.tar")
        nnef_io.load_nnef(tmp_path / "m.tar").to_onnx()
        gc.collect()
        return sum(type(x) is nnef_io.Value for x in gc.get_objects())

    assert values_after_one() >= values_after_one()


def test_too_many_axes_are_refused():
    (blocker,) = blockers(model("(float[1] x, int64[66] s) => (float[] y) { y = Reshape(x, s) }"))
    assert "too many axes" in blocker.reason


def test_a_scan_over_an_empty_constant():
    text = """(float[2] x) => (float[] y, float[] all) {
        y, all = Scan<num_scan_inputs=1, body = b (float[2] h, float[0] v)
            => (float[2] g, float[0] o) { g = Neg(h)  o = Identity(v) }>(x, items) }"""
    converted = nnef_io.convert(model(text, items=noise(3, 0)))
    np.testing.assert_array_equal(converted.run({"x": noise(2)})["y"], -noise(2))


def test_a_comment_that_proposes_nonsense_is_only_a_comment(tmp_path):
    text = '(float[1,1,N,2] x) => (float[] y) { y = Resize<mode="linear">(x, , , sizes) }'
    sample = {"x": noise(1, 1, 3, 2)}
    right = nnef_io.convert(model(text, sizes=np.int64([1, 1, 5, 4])), tmp_path / "m").run(sample)
    graph = tmp_path / "m" / "graph.nnef"
    assert b"sizes=(1, 1, 5, 4)" in graph.read_bytes()
    graph.write_bytes(graph.read_bytes().replace(b"sizes=(1, 1, 5, 4)", b"sizes=(1, 1, 5.5, 4)"))
    np.testing.assert_allclose(nnef_io.load_nnef(tmp_path / "m").run(sample)["y"], right["y"], 1e-5)


@pytest.mark.parametrize("opset", [9, 13])
def test_the_absent_bound_of_a_clip_is_finite(opset, tmp_path):
    source = model("(float[3] x) => (float[] y) { y = Clip(x) }", opset)
    assert_converts(source, tmp_path, [{"x": np.array([-np.inf, 1, np.inf], np.float32)}])


@pytest.mark.parametrize(("mask", "fill"), [("N,T,3", ()), ("N,T", (3,))])
def test_filling_through_a_mask_needs_no_size_from_data(mask, fill, tmp_path):
    source = model(
        f"""(float[N,T,3] x, int64[{mask}] m) => (float[] y) {{
            found = NonZero(m)  rows = Transpose(found)  count = Shape<end=1>(rows)
            shape = Concat<axis=0>(count, rest)  updates = Expand(c, shape)
            y = ScatterND(x, rows, updates) }}""",
        c=noise(*fill),
        rest=np.array(fill, np.int64),
    )
    assert_converts(source, tmp_path)
    assert "select" in nnef_io.format_nnef(
        nnef_io.convert(source, target="khronos", symbols={"N": 2, "T": 3}).document
    )


def test_an_operator_of_a_domain_that_is_not_imported_has_its_newest_meaning(tmp_path):
    source = model("(float[N,T,4] x) => (float[] y) { y = Softmax<axis=1>(x) }")
    del source.opset_import[0]
    assert_converts(source, tmp_path)


def test_an_input_without_a_shape_takes_the_only_rank_that_is_valid(tmp_path):
    source = model("(float[] x) => (float[] y) { y = Conv(x, w) }", w=noise(2, 3, 1))
    assert_converts(source, tmp_path, [{"x": noise(2, 3, 5)}])
    with pytest.raises(nnef_io.ConversionError, match="no declared shape"):
        nnef_io.convert(model("(float[] x) => (float[] y) { y = Relu(x) }"))


@pytest.mark.parametrize("first", [-1, 3])
def test_a_computed_0_in_a_reshape_copies_the_axis(first, tmp_path):
    source = model(
        """(float[3,N] x, float[T] z) => (float[] y) {
            t = Shape(z)  half = Div(t, two)  shape = Concat<axis=0>(first, half)
            y = Reshape(x, shape) }""",
        two=[2],
        first=[first],
    )
    assert_converts(source, tmp_path, [{"x": noise(3, 4), "z": noise(t)} for t in (1, 8)])


def test_two_shapes_of_one_empty_constant(tmp_path):
    source = model(
        "(float[N] x) => (float[] y, float[] z) { y = Identity(w)  z = Reshape(w, flat) }",
        w=noise(3, 0, 3),
        flat=[-1],
    )
    assert_converts(source, tmp_path)
