import json
from pathlib import Path

import onnx
import pytest

import nnef_io
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import model, noise

BLOCKED = """(float[N,4] x) => (float[N,4] y) {
    a = Relu(x)  [first] b = custom.Odd(a)  [second] c = custom.Even(a)  y = Add(b, c) }"""


def test_there_and_back_with_no_flags(run):
    status, out, err = run("onnx2nnef m.onnx")
    assert (status, err) == (0, "")
    statements = len(nnef_io.load_nnef("m.nnef.tgz").document.graph.body)
    assert out.startswith(f"wrote m.nnef.tgz for tract: {statements} statements, 1 tensor, ")
    assert run("nnef2onnx m.nnef.tgz back.onnx").status == 0
    samples = [{"x": noise(5, 4)}]
    assert_agree(*(in_onnxruntime(Path(name), samples) for name in ("back.onnx", "m.onnx")))


def test_the_way_back_spares_the_original(run):
    before = Path("m.onnx").read_bytes()
    run("onnx2nnef m.onnx")
    status, _, err = run("nnef2onnx m.nnef.tgz")
    assert status and "--force" in err
    assert Path("m.onnx").read_bytes() == before


@pytest.mark.parametrize("command", ["onnx2nnef", "nnef2onnx", "nnef-io"])
def test_help_and_version(run, command):
    assert "examples:" in run(f"{command} --help").out
    assert run(f"{command} --version").out == f"nnef_io {nnef_io.__version__}\n"


@pytest.mark.parametrize(
    ("flags", "shape"),
    [("--set N=2", "(2, 4)"), ("-i x:7,4,float32", "(7, 4)"), ("-i 2*B,_", "(2*B, 4)")],
)
def test_shape_flags(run, flags, shape):
    assert run(f"onnx2nnef m.onnx {flags}").status == 0
    extents = nnef_io.load_nnef("m.nnef.tgz").inputs["x"].shape
    assert f"({', '.join(map(str, extents))})" == shape


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "name the ONNX model"),
        ("m.onnx --frobnicate", "unrecognized arguments"),
        ("m.onnx --set N", "such as N=4"),
        ("m.onnx --set M=3", "no such symbol"),
        ("m.onnx -i z:1,4", "its inputs are ['x']"),
        ("m.onnx -i 1x4", "try: -i 1,4"),
        (f"m.onnx -i 2{'x' * 80}*", "is not a size"),
        (f"m.onnx -i {'*'.join(['(a+b+c+d+e+f)'] * 12)},4", "is not a size"),
        ("m.onnx --skip nothing", "conv-bn"),
        ("m.onnx --rtol 1", "add --check"),
        ("m.onnx --output-node nowhere", "nowhere"),
        ("m.onnx m.zip", ".tgz"),
    ],
)
def test_wrong_usage(run, tmp_path, flags, words):
    status, out, err = run(f"onnx2nnef {flags}")
    assert (status, out) == (2, "")
    assert words in err
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_two_specs_in_one_flag_are_answered_with_two_flags(run):
    onnx.save(model("(int64[N,T] ids, int64[N,1] n) => (int64[N,T] y) {y = Add(ids, n)}"), "m.onnx")
    status, _, err = run("onnx2nnef m.onnx -i 1,300,int64,1,1,int64")
    flags = err.partition("try: ")[2].strip()
    assert (status, flags) == (2, "-i ids:1,300,i64 -i n:1,1,i64")
    assert run(f"onnx2nnef m.onnx {flags}").status == 0


def test_one_run_lists_every_blocker_and_its_advice_works(run):
    onnx.save(model(BLOCKED), "m.onnx")
    status, out, err = run("onnx2nnef m.onnx --json")
    blockers = json.loads(out)["blockers"]
    assert (status, [blocker["node"] for blocker in blockers]) == (1, ["first", "second"])
    assert "Odd" in err and "Even" in err and "f32[N, 4]" in err and "--output-node" in err
    assert not Path("m.nnef.tgz").exists()
    assert run("onnx2nnef m.onnx --output-node a").status == 0


def test_the_strict_target_names_the_flags_that_fix_the_shapes(run):
    status, _, err = run("onnx2nnef m.onnx --target khronos")
    assert status == 1 and "--set N=" in err
    assert run("onnx2nnef m.onnx --target khronos --set N=1").status == 0


def test_json_with_a_check(run):
    status, out, _ = run("onnx2nnef m.onnx --check --json")
    record = json.loads(out)
    assert (status, record["ok"], record["bytes"]) == (0, True, Path("m.nnef.tgz").stat().st_size)
    assert record["inputs"] == {"x": {"dtype": "float32", "shape": ["N", 4]}}
    assert record["check"]["passed"]


def test_quiet_verbose_and_the_list_of_passes(run):
    assert run("onnx2nnef m.onnx -q") == (0, "", "")
    text = "(float[N,4] x) => (float[N,4] y) { a = Transpose(x) b = Transpose(a) y = Relu(b) }"
    onnx.save(model(text), "m.onnx")
    assert "transpose" in run("onnx2nnef m.onnx -v").err
    assert "conv-bn" in run("onnx2nnef --list-passes").out


def test_a_folder_is_replaced_only_by_force(run):
    assert run("onnx2nnef m.onnx out").status == 0
    assert "--force" in run("onnx2nnef m.onnx out").err
    assert run("onnx2nnef m.onnx out --force").status == 0
