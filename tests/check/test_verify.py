"""Whole checks, with the real consumers."""

import os
import re
from contextlib import closing

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io import CheckError, ops, passes, verify
from nnef_io.check import onnx_reference, runtimes
from nnef_io.check.child import ChildProcess, CrashError, HangError
from nnef_io.ir.rules import Rule
from tests.check.support import layers, model_of, tamper, written

pytest.importorskip("tract")

FIXED = {"x": "1,3,5,6"}


def test_a_correct_file_passes(tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx")
    report = verify(tmp_path / "m.onnx", written(layers(), tmp_path, "m.nnef.tgz"))
    assert (report.passed, report.judge, len(set(report.samples))) == (True, "tract", 6)
    assert [(row.output, row.verdict) for row in report.rows] == [("y", "ok")]
    assert report.rows[0].absolute < 1e-4
    assert report.load_seconds > 0
    assert len(report.run_seconds) == len(report.samples)


@pytest.mark.parametrize("judge", ["tract", "Khronos nnef", "Model.run"])
@pytest.mark.parametrize(("label", "node"), [("w1", "/first/Conv"), ("w2", "/second/Conv")])
def test_a_tampered_weight_is_traced_to_its_node(tmp_path, monkeypatch, judge, label, node):
    options = {}
    if judge == "Khronos nnef":
        pytest.importorskip("nnef")
        options = {"target": "khronos", "inputs": FIXED}
    elif judge == "Model.run":
        monkeypatch.setattr(runtimes, "find_spec", lambda name: None)
    path = written(layers(), tmp_path, optimize=False, **options)
    tamper(path, label)
    report = verify(layers(), path)
    assert (report.passed, report.judge, report.skip) == (False, judge, ())
    assert (report.divergence.node, report.divergence.merged) == (node, ())


def test_nodes_that_were_merged_are_named_too(tmp_path):
    path = written(layers(), tmp_path)
    tamper(path, "w2*")
    divergence = verify(layers(), path).divergence
    assert (divergence.node, divergence.merged) == ("/scaled/Mul", ("/second/Conv",))


def test_a_faulty_pass_is_named_and_nothing_is_published(tmp_path, monkeypatch):
    faulty = Rule("silu", (ops.Unary("tanh"),), lambda site, x: ops.sigmoid(x))
    monkeypatch.setattr(passes, "RULES", [*passes.RULES, faulty])
    with pytest.raises(CheckError, match=r"try: skip=\['silu'\]") as caught:
        nnef_io.convert(layers(), tmp_path / "m.nnef.tgz", check=True)
    assert caught.value.report.divergence.node == "/active/Tanh"
    assert not list(tmp_path.iterdir())
    nnef_io.convert(layers(), tmp_path / "m.nnef.tgz", check=True, skip=["silu"])
    assert (tmp_path / "m.nnef.tgz").exists()


def test_a_strict_archive_runs_in_the_khronos_executor(tmp_path):
    pytest.importorskip("nnef")
    report = verify(layers(), written(layers(), tmp_path, "m.tgz", target="khronos", inputs=FIXED))
    assert (report.passed, report.judge) == (True, "Khronos nnef")


def test_cuts_and_fixed_symbols_are_read_from_the_file(tmp_path):
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "m.data"}
    onnx.save(layers(), tmp_path / "m.onnx", **external)
    options = {"input_nodes": ["active"], "output_nodes": ["scaled"], "symbols": {"N": 5}}
    report = verify(tmp_path / "m.onnx", written(layers(), tmp_path, **options))
    assert (report.passed, report.rows[0].output) == (True, "scaled")
    assert all(sample.startswith("active f32[5, 4, ") for sample in report.samples)


def test_pinned_inputs_are_read_from_the_file(tmp_path):
    model = model_of("(float[N] x, float k) => (float[N] y) { y = Mul(x, k) }")
    path = written(model, tmp_path, inputs={"k": "f32=2.5"})
    assert verify(model, path).passed
    with pytest.raises(nnef_io.NnefError, match="differs from its pinned value"):
        verify(model, path, samples={"x": [1.0], "k": 3.0})


def test_renamed_inputs_and_outputs_are_matched_by_position(tmp_path):
    model = model_of("(float[N] a, float[N] b) => (float[N] c) { c = Sub(a, b) }")
    other = model_of("(float[N] p, float[N] q) => (float[N] r) { r = Sub(p, q) }")
    assert verify(model, written(other, tmp_path)).passed
    assert "has the inputs ['p', 'q']" in verify(layers(), tmp_path / "m.nnef").explanation


def test_a_check_that_compared_nothing_fails(tmp_path):
    model = model_of("(float[N] x) => (float[N] y) { y = Add(x, k) }", k=np.float32([np.nan]))
    report = verify(model, written(model, tmp_path))
    assert (report.passed, report.rows[0].verdict) == (False, "no numbers")
    assert "Nothing was compared" in report.explanation


def test_random_outputs_are_reported_as_such(tmp_path):
    model = model_of(
        "(float[N] x) => (float[N] y, float[N] z)"
        "{ n = RandomNormalLike(x) y = Add(x, n) z = Neg(x) }"
    )
    report = verify(model, written(model, tmp_path))
    assert (report.passed, [row.verdict for row in report.rows]) == (True, ["random", "ok"])
    report = verify(model, written(model, tmp_path, "y.nnef", output_nodes=["y"]))
    assert not report.passed
    assert "random, from node '/n/RandomNormalLike'" in report.explanation


@pytest.mark.parametrize("length", ["n = Shape(x)", "s = ReduceMax(x) n = Cast <to = 7> (s)"])
def test_a_length_beside_a_random_output_is_no_proof(tmp_path, length):
    text = f"""(float[N, 8] x) => (float[N, 8] y, int64[] n) {{
        a = MatMul(x, w) r = RandomNormalLike <scale = 0.001> (a) y = Add(a, r) {length}
    }}"""
    path = written(model_of(text, w=(8, 8)), tmp_path)
    report = verify(model_of(text, w=(8, 8)), path)
    assert (report.passed, [row.verdict for row in report.rows]) == (False, ["random", "ok"])
    assert "The main output could not be compared" in report.explanation
    other = model_of(text, w=np.eye(8, dtype=np.float32))
    assert verify(other, path).rows[0].verdict == "differs"


def test_an_error_is_allowed_only_for_a_made_up_edge_case(tmp_path):
    model = model_of("(float[N] x) => (float[N] y) { y = Neg(x) }")
    path = needing_two_elements(tmp_path, aborts=False)
    report = verify(model, path)
    assert report.passed
    assert "tract raises an error for an edge case (x = " in report.explanation
    report = verify(model, path, samples={"x": [1.0]})
    assert not report.passed
    assert "tract cannot run the file: on sample 1" in report.explanation


def test_an_abort_fails_the_check_even_for_an_edge_case(tmp_path):
    model = model_of("(float[N] x) => (float[N] y) { y = Neg(x) }")
    report = verify(model, needing_two_elements(tmp_path, aborts=True))
    assert not report.passed
    assert re.search(r"on sample 4 \(x = .*it died", report.explanation)


def needing_two_elements(folder, aborts):
    """Write a file that negates its input, and raises or aborts if that has only one element."""
    indices = [1, 0, 1] if aborts else [1]  # tract turns a single index into a checked slice.
    (folder / "graph.nnef").write_text(
        f"""version 1.0;
        extension tract_registry tract_core;
        extension tract_symbol N;
        graph g(x) -> (y) {{
            x = external<scalar>(shape = [N]);
            some = tract_core_gather(x, tract_core_cast({indices}, to = 'i64'), axis = 0);
            total = sum_reduce(some, axes = [0]);
            y = sub(sub(total, total), x);
        }}"""
    )
    return folder


def test_a_model_that_amplifies_rounding_is_told_apart(tmp_path):
    text = "(float[N] x) => (float[N] y) { e = Exp(x) s = Mul(e, k) y = Sin(s) }"
    model, rounded = (model_of(text, k=np.float32([k])) for k in (1e7, 1e7 + 1))
    report = verify(model, written(rounded, tmp_path))
    assert not report.passed
    assert "amplifies rounding" in report.explanation


def test_a_model_that_onnxruntime_cannot_load_is_not_checked(tmp_path, monkeypatch):
    model = model_of("(double[N] x) => (double[N] y) { y = Atan(x) }")
    path = written(model, tmp_path)
    report = verify(model, path)
    assert not report.passed
    assert "could not be checked. onnxruntime cannot load the ONNX" in report.explanation
    monkeypatch.setattr(onnx_reference, "find_spec", lambda name: None)
    assert "pip install" in verify(model, path).explanation


def test_a_file_that_the_runtime_cannot_run_fails(tmp_path):
    path = written(layers(), tmp_path)
    (path / "unused.dat").write_bytes(b"tract reads every tensor file")
    report = verify(layers(), path)
    assert (report.passed, report.rows) == (False, ())
    assert report.explanation.startswith("tract cannot run the file")


def test_a_consumer_that_aborts_is_started_again(tmp_path):
    with closing(ChildProcess("tract", str(needing_two_elements(tmp_path, aborts=True)))) as child:
        with pytest.raises(CrashError, match="died"):
            child.run({"x": np.float32([5])})
        assert child.run({"x": np.float32([1, 2])})[0].tolist() == [-1, -2]


def test_a_consumer_that_hangs_while_running_is_stopped(tmp_path):
    products = " ".join(f"p{i + 1} = MatMul(p{i}, p{i})" for i in range(200))
    text = f"(float[1] x) => (float[1, 1] y) {{ p0 = Expand(x, s) {products} y = ReduceMax(p200) }}"
    slow = written(model_of(text, s=np.int64([2048, 2048])), tmp_path)
    report = verify(model_of("(float[1] x) => (float[1] y) { y = Neg(x) }"), slow, timeout=2)
    assert not report.passed
    assert re.search("tract cannot run the file: on sample 1 .* hung while running", str(report))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_consumer_that_hangs_while_loading_is_stopped(tmp_path):
    os.mkfifo(tmp_path / "m.onnx")  # Opening a pipe blocks until someone writes to it.
    with pytest.raises(HangError, match=r"hung while loading.* 0\.1 s"):
        ChildProcess("onnxruntime", str(tmp_path / "m.onnx"), "", timeout=0.1)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1"])
def test_a_bad_timeout_is_a_usage_error(timeout):
    with pytest.raises(nnef_io.UsageError, match="timeout"):
        verify("m.onnx", "m.nnef", timeout=timeout)
