import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnef_io
from tests.consumers import ConsumerError, assert_agree, in_tract, needs
from tests.container import archives
from tests.frontends.onnx.support import FIXTURES, model, noise


def test_info(run):
    run("onnx2nnef m.onnx")
    record = json.loads(run("nnef-io info m.nnef.tgz --json").out)
    assert record["symbols"] == ["N"]
    assert record["outputs"] == {"y": {"dtype": "float32", "shape": ["N", 3]}}
    assert record["parameters"] == {"f32": {"tensors": 1, "items": 12, "bytes": 48}}
    assert record["tract"] == {"ok": True, "reason": None}
    assert "--target khronos" in record["khronos"]["reason"]
    out = run("nnef-io info m.nnef.tgz --from-text").out
    assert "x  f32[N, 4]" in out and "tract    probably (from the text alone" in out


def test_pack_moves_a_model_to_the_strict_dialect(run):
    run("onnx2nnef m.onnx")
    assert run("nnef-io pack m.nnef.tgz strict --target khronos --set N=2").status == 0
    assert json.loads(run("nnef-io info strict --json").out)["khronos"]["ok"]
    assert run("nnef-io check m.onnx strict").status == 0


@needs("tract")
def test_the_text_foretells_tract_and_pack_repairs_every_ordinary_form(run, tmp_path):
    def loads(path):
        try:
            answers = in_tract(path, [{"x": archives.INPUT}])
        except ConsumerError:
            return False
        assert_agree(answers, [[archives.EXPECTED]])
        return True

    forms = [case for case in archives.make(tmp_path / "forms") if case.ordinary]
    assert len(forms) == 43
    promised_in_vain = []
    for case in forms:
        verdict = json.loads(run("nnef-io info --json --from-text", case.path).out)["tract"]
        if verdict["ok"] and not loads(case.path):
            promised_in_vain.append(case.name)
        assert run("nnef-io pack", case.path, "packed.nnef.tgz").status == 0
        assert loads(tmp_path / "packed.nnef.tgz"), case.name
    assert promised_in_vain == []


def test_run(run):
    run("onnx2nnef m.onnx")
    np.savez("in.npz", x=noise(2, 4))
    assert run("nnef-io run m.nnef.tgz --inputs in.npz -o out.npz") == (0, "y  f32[2, 3]\n", "")
    with np.load("out.npz") as outputs:
        assert_agree([[outputs["y"]]], [[np.maximum(noise(2, 4) @ noise(4, 3), 0)]])


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"z": noise(2, 4)}, "there is no 'x'"),
        ({"x": noise(2, 5)}, "f32[N, 4]"),
        ({"x": np.array([None])}, "in.npz"),
    ],
)
def test_run_with_wrong_inputs(run, arrays, words):
    run("onnx2nnef m.onnx")
    np.savez("in.npz", **arrays)
    status, _, err = run("nnef-io run m.nnef.tgz --inputs in.npz -o out.npz")
    assert status == 1 and words in err
    assert not Path("out.npz").exists()


def test_check_exits_1_on_a_changed_weight(run):
    run("onnx2nnef m.onnx out")
    assert json.loads(run("nnef-io check m.onnx out --json").out)["ok"]
    nnef_io.write_tensor("out/w.dat", noise(4, 3, seed=1))
    status, out, _ = run("nnef-io check m.onnx out")
    assert status == 1 and "MatMul" in out


def test_fmt_keeps_comments_and_is_idempotent(run):
    path = Path("graph.nnef")
    text = b"version 1.0; # why\ngraph g(x)->(y){x=external(shape=[1]);\n# how\ny=relu( x );}"
    path.write_bytes(text)
    assert run("nnef-io fmt --check graph.nnef")[:2] == (1, "not formatted: graph.nnef\n")
    assert path.read_bytes() == text
    assert run("nnef-io fmt graph.nnef").status == 0
    assert b"# why" in path.read_bytes() and b"    # how\n    y = relu(x);\n" in path.read_bytes()
    assert run("nnef-io fmt --check graph.nnef") == (0, "", "")


def test_fmt_goes_on_past_a_broken_file(run):
    Path("bad.nnef").write_bytes(b"version 1.0; graph g(")
    Path("good.nnef").write_bytes(b"version 1.0; graph g(x)->(x){x=external(shape=[1]);}")
    status, out, err = run("nnef-io fmt bad.nnef good.nnef")
    assert (status, out) == (1, "formatted good.nnef\n")
    assert "bad.nnef:1:" in err


@pytest.mark.parametrize("flags", ["", "--extended-identifiers", "--flat"])
def test_exports_are_formatted(run, flags):
    assert run(f"onnx2nnef {flags}", FIXTURES / "transformer.onnx", "out").status == 0
    assert run("nnef-io fmt --check out") == (0, "", "")


def test_shapes(run):
    assert "h  f32[N, 3]" in run("nnef-io shapes m.onnx").out
    assert json.loads(run("nnef-io shapes m.onnx --json --set N=2").out)["h"]["shape"] == [2, 3]
    assert run("nnef-io shapes m.onnx -o annotated.onnx").status == 0
    (h,) = (x for x in onnx.load("annotated.onnx").graph.value_info if x.name == "h")
    assert [n.dim_param or n.dim_value for n in h.type.tensor_type.shape.dim] == ["N", 3]


@pytest.mark.parametrize("command", ["info", "run", "fmt", "shapes", "view"])
def test_a_missing_file(run, command):
    status, out, err = run(f"nnef-io {command} nowhere")
    assert (status, out) == (1, "")
    assert err.startswith("error: nowhere") and "Traceback" not in err


def test_shapes_refuses_to_store_a_size_beyond_64_bits(run):
    text = "(float[A,B,C] x) => (float[?] y) { y = Reshape(x, flat) }"
    onnx.save(model(text, flat=np.int64([-1])), "wide.onnx")
    status, _, err = run("nnef-io shapes wide.onnx -o out.onnx -i", ",".join(["2000000000"] * 3))
    assert status == 1 and "'y'" in err and "beyond 64 bits" in err
    assert not Path("out.onnx").exists()


def test_a_repeated_inputs_flag_adds_a_sample(run):
    np.savez("a.npz", x=np.ones((1, 4), "f4"))
    np.savez("b.npz", x=np.ones((5, 4), "f4"))
    status, out, _ = run("onnx2nnef m.onnx --check --json --inputs a.npz --inputs b.npz")
    assert status == 0 and len(json.loads(out)["check"]["samples"]) == 2
    status, _, err = run("nnef-io check m.onnx m.nnef.tgz --inputs gone.npz --inputs a.npz")
    assert status == 1 and "gone.npz" in err
