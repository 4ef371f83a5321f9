"""Packed weights stay packed in every file, in constant memory, and tract reads them rightly."""

import gc
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import nnef_io
from nnef_io.backends.tract import weights as tract_weights
from nnef_io.weights import rows
from nnef_io.weights.tensors import InMemory
from tests.backends.tract.streaming.support import assert_pulses
from tests.consumers import assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import assert_converts, noise, samples_for
from tests.weights.support import SIZES, levels, model, n_bits, scales, stored


def tied(**options):
    """One table for the embedding and the last product, as onnxruntime's model builder has it."""
    call, weights = n_bits(**options)
    rest = ", ".join(list(weights)[1:])
    block, bits = options.get("block", 32), options.get("bits", 4)
    return model(
        f"""(int64[N,T] i) => (float[] y) {{
            shape = Constant<value_ints=[40, -1]>()  table = Reshape(w, shape)
            e = ms.GatherBlockQuantized<block_size={block}, bits={bits}>(table, i, {rest})
            y = {call}(e, w, {rest}) }}""",
        **weights,
    )


@pytest.mark.parametrize(
    ("options", "formats"),
    [({}, "q4_0"), ({"exact": False, "zeros": "packed"}, "q4_0 q4_0 f32"), ({"bits": 8}, "u8 f32")],
    ids=str,
)
def test_a_tied_table_is_stored_once_through_every_conversion(options, formats, tmp_path):
    source = tied(**options)
    loaded = assert_converts(source, tmp_path, samples_for(source, SIZES))
    sizes = stored(loaded)
    assert [name for name, _ in sizes] == formats.split()
    for step, keywords in enumerate([{}, {"target": "tract"}, {"flat": True}]):
        loaded.save(tmp_path / f"{step}.tgz", **keywords)
        assert stored(nnef_io.load_nnef(tmp_path / f"{step}.tgz")) == sizes
    back = loaded.to_onnx()
    assert "MatMulNBits" in [node.op_type for node in back.graph.node]
    large = [x for x in back.graph.initializer if not x.name.startswith("int4")]
    assert sum(len(x.raw_data) for x in large) < 1.1 * sum(size for _, size in sizes)
    assert stored(nnef_io.convert(back))[0] == sizes[0]


def test_a_file_in_q4_0_stays_small_for_khronos(tmp_path):
    converted = nnef_io.convert(tied())
    converted.save(tmp_path / "strict", "khronos", symbols={"N": 2, "T": 5})
    strict, sample = nnef_io.load_nnef(tmp_path / "strict"), samples_for(tied(), SIZES)[1]
    assert set(stored(strict)) == {("u8", 40 * 32), ("f32", 40 * 2 * 4)}
    assert_agree([strict.run(sample).values()], in_onnxruntime(tied(), [sample]))


def test_the_summary_counts_packed_bytes():
    share = nnef_io.summarize(nnef_io.convert(tied()), from_text=True).parameters["q4_0"]
    assert (share.tensors, share.items, share.bytes) == (1, 40 * 64, 40 * 36)


@needs("tract")
@pytest.mark.parametrize("call", ["matmul(x, w)", "matmul(w, x, transposeA = true)"])
def test_q4_0_is_summed_along_its_blocks_whatever_the_text_says(call, tmp_path):
    product, weights = n_bits(N=64)
    source = model(f"(float[64,64] x) => (float[] y) {{ y = {product}(x, w, s) }}", **weights)
    nnef_io.convert(source, tmp_path / "m")
    text = tmp_path / "m/graph.nnef"
    text.write_text(re.sub(r"matmul\(.*\)", call, text.read_text()))
    sample = {"x": noise(64, 64)}
    ours = nnef_io.load_nnef(tmp_path / "m").run(sample).values()
    assert_agree([ours], in_tract(tmp_path / "m", [sample]))


@pytest.mark.parametrize("format", [None, "f16"])
def test_no_rows(format, tmp_path):
    source, sizes = tied(gain=0), [{"N": 2, "T": 0}, {"N": 0, "T": 3}]
    expected = [[np.zeros((*size.values(), 40), "f4")] for size in sizes]
    assert_converts(source, tmp_path, samples_for(source, sizes), expected, weights=format)


def test_the_summary_names_the_release_that_brought_q4_0():
    call, weights = n_bits()
    source = model(f"(float[N,64] x) => (float[] y) {{ y = {call}(x, w, s) }}", **weights)
    assert nnef_io.summarize(nnef_io.convert(source), from_text=True).oldest_tract == "0.21.11"


@needs("tract")
def test_a_tract_without_q4_0_expands_the_blocks(tmp_path):
    converted = nnef_io.convert(tied(), tmp_path / "m", tract_version="0.21.10")
    assert stored(converted)[0] == ("u8", 40 * 32)
    samples = samples_for(tied(), SIZES)
    assert_agree(in_tract(tmp_path / "m", samples), in_onnxruntime(tied(), samples))


NEIGHBOURS = {
    "merged heads": """t = Constant<value_ints=[0, 0, 4, 16]>()  u = Reshape(x, t)
        v = Softmax(u)  m = Constant<value_ints=[0, 0, 64]>()  h = Reshape(v, m)
        y = PRODUCT(h, w, s)""",
    "merged rows": "h = Flatten<axis=2>(x)  y = PRODUCT(h, w, s)",
    "a concatenation": """a, b = Split<axis=2, num_outputs=2>(x)  h = Concat<axis=2>(b, a)
        y = PRODUCT(h, w, s)""",
    "a transpose": "h = Transpose<perm=[1, 0, 2]>(x)  p = PRODUCT(h, w, s)  y = Transpose(p)",
    "a broadcast": """a = Constant<value_ints=[2]>()  m = ReduceMax(x, a)  t = Shape(x)
        h = Expand(m, t)  y = PRODUCT(h, w, s)""",
    "slices": "p = PRODUCT(x, w, s)  a, b = Split<axis=2, num_outputs=2>(p)  y = Mul(a, b)",
    "factors": """c = Constant<value_float=0.3>()  h = Mul(x, c)  p = PRODUCT(h, w, s)
        q = Mul(p, bias)  y = Add(q, bias)""",
    "a constant": "p = PRODUCT(row, w, s)  q = PRODUCT(x, w, s)  y = Add(p, q)",
    "a recurrence": """a = Constant<value_ints=[0]>()  first = ReduceMax<keepdims=0>(x, a)
        y = Scan(first, x) <num_scan_inputs=1, body = step (float[T,64] c, float[T,64] h)
        => (float[T,64] n) { p = PRODUCT(c, w, s)  m = ReduceMax(p)  n = Add(m, h) }>""",
    "a loop": """y = Scan(x) <num_scan_inputs=1, body = step (float[T,64] h) => (float[T,40] p) {
        p = PRODUCT(h, w, s) }>""",
}


@pytest.mark.parametrize("name", NEIGHBOURS)
@pytest.mark.parametrize("format", [None, "f16"])
def test_whatever_surrounds_a_product(name, format, tmp_path):
    call, weights = n_bits()
    weights["s"] = np.sign(weights["s"]) / 64
    text = f"(float[N,T,64] x) => (float[] y) {{ {NEIGHBOURS[name].replace('PRODUCT', call)} }}"
    source = model(text, bias=noise(40), row=noise(1, 64), **weights)
    assert_converts(source, tmp_path, samples_for(source, SIZES), weights=format)


@pytest.mark.parametrize(
    "use",
    [
        "y = MatMul(x, d)",
        "t = Transpose<perm=[0, 2, 1]>(x)  u = Transpose(d)  y = MatMul(u, t)",
        "p = MatMul(x, d)  u = Transpose(d)  y = MatMul(p, u)",
        "a = Constant<value_ints=[1]>()  m = ReduceMax<keepdims=0>(d, a)  y = Add(x, m)",
        "y = Identity(d)",
    ],
)
def test_whatever_reads_the_blocks(use, tmp_path):
    text = f"""(float[N,T,64] x) => (float[] y) {{
        d = DequantizeLinear<axis=0, block_size=32>(w, s)  {use} }}"""
    source = model(text, w=levels(3, 64, 40).astype(ml_dtypes.int4), s=scales(2, 40))
    loaded = assert_converts(source, tmp_path, samples_for(source, SIZES))
    assert stored(loaded)[0][0] in ("q4_0", "u8")


@needs("tract")
@pytest.mark.parametrize("format", [None, "f16"])
def test_a_stream_of_tokens(format, tmp_path):
    source = tied(gain=1)
    nnef_io.convert(source, tmp_path / "m", weights=format, stream="T", symbols={"N": 1})
    assert_pulses(source, tmp_path / "m", {"i": np.arange(16)[None]}, 2)


def test_large_weights_are_prepared_while_tract_loads(monkeypatch, tmp_path):
    """In pieces that it folds, and a tied table as a copy."""
    monkeypatch.setattr(tract_weights, "LARGEST_FOLDED", 1024)
    call, weights = n_bits(bits=8)
    text = f"""(int64[N,T] i) => (float[] y, float[] z) {{
        e = Gather(table, i)  y = {call}(e, w, s)  z = MatMul(e, head) }}"""
    table = levels(4, 50, 64).astype("f4")
    source = model(text, table=table, head=table.T, **weights)
    loaded = assert_converts(source, tmp_path)
    assert nnef_io.format_nnef(loaded.document).count("slice(codes") == 3
    assert nnef_io.summarize(loaded).operations["concat"] == 1
    assert "MatMulNBits" in [node.op_type for node in loaded.to_onnx().graph.node]
    loaded.save(tmp_path / "q4", weights="q4_0")
    assert [name for name, _ in stored(nnef_io.load_nnef(tmp_path / "q4"))] == ["q4_0"] * 2


def test_a_table_that_differs_in_one_item_is_not_tied():
    head = noise(50, 64).T.copy()
    head[13, 17] += 1
    text = "(int64[N] i) => (float[] y) { e = Gather(table, i)  y = MatMul(e, head) }"
    assert len(stored(nnef_io.convert(model(text, table=noise(50, 64), head=head)))) == 2


@pytest.mark.parametrize("skipped", [0, 2**16])
def test_a_transpose_in_several_passes(skipped, monkeypatch):
    for name, limit in ("_SLAB", 100), ("_PANEL", 1000), ("_SKIPPED", skipped):
        monkeypatch.setattr(rows, name, limit)
    matrix = noise(23, 37)
    transposed = rows.Transposed(InMemory(matrix))
    assert b"".join(transposed.chunks()) == matrix.T.tobytes()
    np.testing.assert_array_equal(transposed.items(30, 700), matrix.T.reshape(-1)[30:700])


def test_memory_does_not_grow_with_a_weight(monkeypatch, tmp_path):
    monkeypatch.setattr(rows, "_SLAB", 2**14)
    monkeypatch.setattr(rows, "_PANEL", 2**20)
    weight = noise(1024, 4096)
    source = model("(float[N,1024] x) => (float[] y) { y = MatMul(x, w) }", w=weight)
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    nnef_io.convert(tied()).to_onnx()  # imports are not to be counted
    tracemalloc.start()
    try:
        nnef_io.convert(tmp_path / "m.onnx", tmp_path / "m.tar", weights="q4_0")
        nnef_io.load_nnef(tmp_path / "m.tar").save_onnx(tmp_path / "back.onnx")
        gc.collect()  # the closed model's graph has cycles, and holds the whole small archive
        nnef_io.convert(tmp_path / "back.onnx", tmp_path / "again.tar")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes / 4
    assert (tmp_path / "again.tar").stat().st_size < weight.nbytes / 7
