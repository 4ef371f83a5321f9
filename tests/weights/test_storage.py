"""`weights=` chooses how large weights are stored, and the file computes with the rounded ones."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_onnxruntime, needs
from tests.frontends.onnx.support import assert_converts, noise, samples_for
from tests.weights.support import SIZES, assert_right, levels, model, n_bits, scales, stored

LANGUAGE = """(int64[N,T] i) => (float[] y) {
    e = Gather(table, i)  h = MatMul(e, up)  r = Relu(h)  d = MatMul(r, down)  s = Add(e, d)
    y = MatMul(s, head) }"""


def on_the_grid(rows, columns):
    """Q4_0 and float16 hold these exactly."""
    items = levels(4, rows, columns // 32, 32).astype("f4") - 8
    items[..., 5] = -8
    return (items * np.round(scales(rows, columns // 32, 1) * 512) / 512).reshape(rows, columns)


def rounded(matrix, format):
    """Along the rows, and written apart from the converter's own rounding."""
    if format == "f16":
        return matrix.astype("f2").astype("f4")
    blocks = matrix.reshape(-1, 32)
    steps = np.float32([[np.float16(max(block, key=abs) / -8)] for block in blocks])
    return (np.floor(blocks / steps + 0.5).clip(-8, 7) * steps).reshape(matrix.shape)


def language(matrix, change=lambda x: x):
    table, up, down = (change(matrix(*shape)) for shape in [(50, 64), (96, 64), (64, 96)])
    return model(LANGUAGE, table=table, up=up.T, down=down.T, head=table.T)


def formats(converted):
    return [name for name, _ in stored(converted)]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("format", "bits"), [("f32", 32), ("f16", 16), ("q4_0", 4.5)])
def test_the_file_computes_with_the_rounded_weights(format, bits, optimize, tmp_path):
    source = language(noise)
    judged = source if format == "f32" else language(noise, lambda x: rounded(x, format))
    samples = samples_for(source, SIZES)
    check = assert_converts if format == "f16" else assert_right
    options = {"weights": format, "optimize": optimize}
    loaded = check(source, tmp_path, samples, in_onnxruntime(judged, samples), **options)
    items = [96 * 64, 96 * 64, *[50 * 64] * (1 if optimize else 2)]
    assert stored(loaded) == [(format, count * bits / 8) for count in items]


def test_saving_changes_the_storage_and_nothing_else(tmp_path):
    source = language(on_the_grid)
    samples = samples_for(source, SIZES)
    expected, current = in_onnxruntime(source, samples), nnef_io.convert(source)
    for step, format in enumerate(["q4_0", "q4_0", "f16", "q4_0", "f32", "f16", "f32"]):
        current.save(path := tmp_path / f"{step}.nnef.tar", weights=format)
        current = nnef_io.load_nnef(path)
        assert formats(current) == [format] * 3
        assert_agree([current.run(x).values() for x in samples], expected, 1e-5)


@pytest.mark.parametrize("options", [{}, {"bits": 8}, {"block": 16}, {"zeros": "packed"}], ids=str)
@pytest.mark.parametrize("format", ["f32", "f16"])
def test_packed_weights_become_floats(options, format, tmp_path):
    call, weights = n_bits(**options)
    weights["s"] = np.sign(weights["s"]) / 64
    text = f"(float[N,64] x) => (float[] y) {{ y = {call}(x, {', '.join(weights)}) }}"
    assert formats(assert_converts(model(text, **weights), tmp_path, weights=format)) == [format]


def test_4_bit_weights_keep_their_levels(tmp_path):
    call, weights = n_bits(zeros="packed", exact=False)
    text = f"(float[N,64] x) => (float[] y) {{ y = {call}(x, w, s, z) }}"
    source, judged = model(text, **weights), model(text, **weights | {"s": scales(40, 2)})
    samples = samples_for(source, SIZES)
    loaded = assert_right(
        source, tmp_path, samples, in_onnxruntime(judged, samples), weights="q4_0"
    )
    assert formats(loaded) == ["q4_0", "f32"]


@pytest.mark.parametrize(
    ("format", "weight", "reason"),
    [
        ("f16", noise(64, 40) * 1e5, "lacks the range"),
        ("f16", noise(64, 40) * 1e-7, "lacks the range"),
        ("q4_0", np.where(np.eye(64, 40), np.inf, noise(64, 40)), "infinities or NaN"),
        ("int8", np.where(np.eye(64, 40), np.nan, noise(64, 40)), "infinities or NaN"),
    ],
)
def test_weights_that_do_not_fit_keep_their_type(format, weight, reason):
    text = f"(float[N,{weight.shape[-2]}] x) => (float[] y) {{ y = MatMul(x, proj) }}"
    converted = nnef_io.convert(model(text, proj=weight), weights=format)
    assert formats(converted) == ["f32"]
    assert any(reason in note and "'proj'" in note for note in converted.notes)


@pytest.mark.parametrize(
    ("weight", "reason"),
    [
        (noise(64, 40) * 1e6, "lacks the range"),
        (noise(40, 64), "blocks of 32"),
        (noise(2, 64, 40), "matmuls and lookups"),
    ],
)
def test_what_q4_0_cannot_hold_is_stored_in_int8(weight, reason):
    text = f"(float[N,{weight.shape[-2]}] x) => (float[] y) {{ y = MatMul(x, proj) }}"
    converted = nnef_io.convert(model(text, proj=weight), weights="q4_0")
    assert stored(converted)[0] == ("u8", weight.size)
    assert any(
        "in int8" in note and reason in note and "'proj'" in note for note in converted.notes
    )


@pytest.mark.parametrize("format", ["f16", "q4_0"])
def test_tables_of_factors_are_no_weights(format):
    text = """(float[1,2,T,64] x, int64[1,T] at) => (float[] y) {
        r = RotaryEmbedding(x, cos, sin, at)  y = MatMul(r, w) }"""
    source = model(text, cos=noise(80, 32), sin=noise(80, 32, seed=1), w=noise(64, 20))
    assert formats(nnef_io.convert(source, weights=format)) == ["f32", "f32", format]


def test_filters_and_recurrent_weights_are_halved(tmp_path):
    text = """(float[N,16,T] x) => (float[] y) {
        c = Conv<pads=[1,1]>(x, filter)  t = Transpose<perm=[2,0,1]>(c)
        y = GRU<hidden_size=32>(t, w, r) }"""
    shapes = {"filter": (32, 16, 3), "w": (1, 96, 32), "r": (1, 96, 32)}
    weights = {
        k: rounded(noise(*shape, seed=len(k) + ord(k[0])) / 8, "f16") for k, shape in shapes.items()
    }
    assert set(formats(assert_converts(model(text, **weights), tmp_path, weights="f16"))) == {"f16"}


@pytest.mark.parametrize("format", ["f32", "q4_0"])
def test_a_model_in_half_precision_keeps_its_types(format, tmp_path):
    text = "(int64[N,T] i) => (float16[] y) { e = Gather(table, i)  y = MatMul(e, w) }"
    source = model(
        text, table=on_the_grid(40, 64).astype("f2"), w=on_the_grid(48, 64).T.astype("f2")
    )
    assert formats(assert_converts(source, tmp_path, weights=format)) == [format] * 2


def test_the_notes_give_the_sizes():
    notes = nnef_io.convert(language(noise), weights="q4_0").notes
    assert "The weights took 60.5 KiB, and are now 8.5 KiB of q4_0." in notes


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"weights": "q8"}, "f32, f16, int8, q4_0"),
        ({"weights": "f16", "target": "khronos"}, "aborts"),
    ],
)
def test_wrong_usage(options, reason):
    with pytest.raises(nnef_io.UsageError, match=reason):
        nnef_io.convert(language(noise), **options)


@needs("tract")
@pytest.mark.parametrize(("format", "least", "most"), [("f16", 1e-5, 1e-3), ("q4_0", 0.02, 0.4)])
def test_the_check_reports_the_cost_of_rounding_apart(format, least, most):
    report = nnef_io.convert(language(noise), weights=format, check=True).report
    assert report.passed
    assert report.rows[0].relative < 1e-4
    assert least < report.as_json()["rounding"]["y"] < most
    assert "Rounding" in str(report)


@needs("tract")
def test_the_check_catches_a_file_with_other_weights_than_the_rounded(monkeypatch, tmp_path):
    from nnef_io.backends.tract import q4

    of_constant = q4.of_constant

    def slightly_off(matrix):
        found = of_constant(matrix)
        return found and q4.MatrixSum([(packed, 1.01) for packed, _ in found.terms])

    monkeypatch.setattr(q4, "of_constant", slightly_off)
    with pytest.raises(nnef_io.CheckError, match="with rounded weights"):
        nnef_io.convert(language(noise), tmp_path / "m", weights="q4_0", check=True)
    assert not list(tmp_path.iterdir())
