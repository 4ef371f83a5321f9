"""`Model.save` and `nnef-io pack` cut a stored model, and check what they write."""

import numpy as np
import pytest

import nnef_io
from nnef_io import CheckError, FileError, UnsupportedError, UsageError
from nnef_io.cli import toolkit
from nnef_io.model import repack
from tests.consumers import assert_agree, has, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import FIXTURES, model, noise, samples_for

NETWORK = """(float[N,4,T] x, float[N,1,1] gain) => (float[] y) {
    "/first/out" = Conv<strides=[2], pads=[1,1]>(x, w)  r = Relu("/first/out")
    a, b = Split<axis=1, num_outputs=2>(r)  s = Sub(a, b)  t = Tanh(s)  y = Mul(t, gain) }"""
SIZES = [{"N": 2, "T": 9}]


@pytest.fixture(scope="module")
def source():
    return model(NETWORK, w=noise(6, 4, 3))


@pytest.fixture(scope="module")
def stored(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "m.nnef.tar"
    nnef_io.convert(source, path, optimize=False)
    return path


@pytest.mark.parametrize(
    ("cut", "inputs", "outputs"),
    [
        ({"output_nodes": ["r", "/first/out"]}, ["x"], ["r", "/first/out"]),
        ({"input_nodes": "r"}, ["gain", "r"], ["y"]),
        ({"input_nodes": ["first_out"], "output_nodes": ["t"]}, ["first_out"], ["t"]),
        ({"output_nodes": ["t"], "symbols": {"N": 2, "T": 9}, "target": "khronos"}, ["x"], ["t"]),
    ],
)
def test_a_part_computes_what_the_whole_does(stored, source, cut, inputs, outputs, tmp_path):
    values = dict(samples_for(source, SIZES)[0])
    with nnef_io.load_nnef(stored) as whole:
        whole.run(dict(values), values.__setitem__)
        whole.save(tmp_path / "part.nnef", check=has("tract"), **cut)
    values["/first/out"] = values["first_out"]
    with nnef_io.load_nnef(tmp_path / "part.nnef") as part:
        assert (list(part.inputs), list(part.outputs)) == (inputs, outputs)
        assert_agree(
            [part.run({x: values[x] for x in inputs}).values()], [map(values.get, outputs)]
        )
        assert bool(part.tensors) == ("x" in inputs)


@needs("tract")
def test_two_parts_in_a_row_give_the_whole(stored, source, tmp_path):
    (sample,) = samples_for(source, SIZES)
    with nnef_io.load_nnef(stored) as whole:
        whole.save(tmp_path / "front.nnef", output_nodes=["r"])
        whole.save(tmp_path / "back.nnef", input_nodes=["r"])
    [[r]] = in_tract(tmp_path / "front.nnef", [{"x": sample["x"]}])
    got = in_tract(tmp_path / "back.nnef", [{"gain": sample["gain"], "r": r}])
    assert_agree(got, in_onnxruntime(source, [sample]))


def test_a_size_that_the_part_cannot_know_is_refused(tmp_path):
    text = """(float[1,4,T] x) => (float[] y) { c = Conv<strides=[2]>(x, w)  n = Shape(x)
        f = Cast<to=1>(n)  m = ReduceSum(f)  y = Mul(c, m) }"""
    whole = nnef_io.convert(model(text, w=noise(6, 4, 3)))
    with pytest.raises(UnsupportedError, match="it uses T") as caught:
        whole.save(tmp_path / "part.nnef", input_nodes=["c"])
    assert "symbols={'T': SIZE}" in caught.value.advice
    whole.save(tmp_path / "part.nnef", input_nodes=["c"], symbols={"T": 9})
    y = nnef_io.load_nnef(tmp_path / "part.nnef").run({"c": np.ones((1, 6, 4), "f4")})["y"]
    assert (y == 1 + 4 + 9).all()


def test_a_data_dependent_size_is_kept(tmp_path):
    text = """(float[N] x) => (float[] y) { i = NonZero(x)  f = Cast<to=1>(i)  y = Exp(f) }"""
    nnef_io.convert(model(text)).save(tmp_path / "part.nnef", output_nodes=["f"])
    part = nnef_io.load_nnef(tmp_path / "part.nnef")
    assert part.run({"x": np.float32([0, 3, 0, 1])})["f"].tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"output_nodes": ["first_oat"]}, "no tensor 'first_oat'; did you mean 'first_out'"),
        ({"input_nodes": ["t"], "output_nodes": ["r"]}, "no output depends on 't'"),
        ({"input_nodes": ["first_out", "/first/out"]}, "two names"),
        ({"rtol": 0.1}, "check"),
    ],
)
def test_wrong_usage(stored, options, reason, tmp_path):
    with nnef_io.load_nnef(stored) as whole, pytest.raises(UsageError, match=reason):
        whole.save(tmp_path / "part.nnef", **options)
    assert not list(tmp_path.iterdir())


@needs("nnef")
def test_an_annotated_model_keeps_its_entries(tmp_path):
    with nnef_io.load_nnef(FIXTURES / "archives" / "0.2.0_annotated_khronos.nnef.tgz") as whole:
        whole.save(tmp_path / "part.nnef", output_nodes=["y"], check=True)
        assert nnef_io.load_nnef(tmp_path / "part.nnef").source.quant.keys() >= {"x", "y"}


@needs("tract")
def test_a_failed_check_in_place_leaves_the_model_as_it_was(source, tmp_path, monkeypatch):
    path = tmp_path / "m.nnef.tar"
    nnef_io.convert(source, path)
    before, other = path.read_bytes(), nnef_io.convert(model(NETWORK, w=noise(6, 4, 3, seed=1)))
    monkeypatch.setattr(repack, "graph_to_write", lambda *_: other.graph)
    with nnef_io.load_nnef(path) as whole, pytest.raises(CheckError):
        whole.save(path, flat=True, check=True)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@needs("tract")
def test_pack_checks_rounded_weights(tmp_path, capsys):
    text = "(float[N,64] x) => (float[] y) { y = MatMul(x, w) }"
    nnef_io.convert(model(text, w=noise(64, 32)), path := tmp_path / "m.nnef")
    words = ["pack", str(path), str(tmp_path / "small.nnef"), "--weights", "q4_0", "--check"]
    assert toolkit.main([*words, "--max-error", "0.001"]) == 1
    assert not (tmp_path / "small.nnef").exists()
    assert toolkit.main(words) == 0
    assert "check passed" in capsys.readouterr().out


def test_the_samples_are_never_replaced(source, tmp_path):
    nnef_io.convert(source, out := tmp_path / "out.nnef")
    np.savez(out / "io.npz", **samples_for(source, SIZES)[0])
    with pytest.raises(FileError, match="is being read"):
        nnef_io.convert(source).save(out, force=True, check=True, samples=out / "io.npz")
