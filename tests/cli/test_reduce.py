"""`nnef-io reduce` keeps a model's failure, and nothing that its owner would want to hide."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from nnef_io import ops, passes
from nnef_io.check.onnx_edits import graphs
from nnef_io.check.reduce.anonymize import anonymized
from nnef_io.ir.rules import Rule
from tests.cases import read_case
from tests.consumers import in_onnxruntime, needs
from tests.frontends.onnx.support import FIXTURES, model, noise

SECRET = b"secret"


def network(middle, **weights):
    """Save a model that has `middle` between other layers, and a secret wherever one fits."""
    source = model(
        f"""(float[secret_batch,8] secret_in) => (float[secret_batch,8] secret_out) {{
            secret_a = MatMul(secret_in, secret_u) secret_b = Relu(secret_a)
            {middle}
            secret_d = Sin(secret_c) secret_out = MatMul(secret_d, secret_u)
        }}""",
        secret_u=noise(8, 8),
        **weights,
    )
    source.producer_name = source.doc_string = source.domain = source.graph.name = "secret"
    source.metadata_props.add(key="secret", value="secret")
    for number, node in enumerate(source.graph.node):
        node.name, node.doc_string = f"secret_{number}", "secret"
        node.metadata_props.add(key="secret", value="secret")
    source.graph.input[0].type.tensor_type.shape.dim[0].denotation = "secret"
    onnx.save(source, "m.onnx")
    return source


def operators(path="small.onnx"):
    return [node.op_type for node in onnx.load(path).graph.node]


def learned_numbers(source):
    found = []
    for graph in graphs(source.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        for tensor in *graph.initializer, *(x.t for x in attributes if x.HasField("t")):
            values = onnx.numpy_helper.to_array(tensor)
            found += values.reshape(-1).tolist() if values.dtype.kind == "f" else []
        found += [x for attribute in attributes for x in attribute.floats]
    return set(found)


def assert_leaks_nothing(source):
    assert SECRET not in Path("small.onnx").read_bytes()
    assert learned_numbers(onnx.load("small.onnx")).isdisjoint(learned_numbers(source))


def paste(run, text):
    """Run the command that a message ends with."""
    return run(*shlex.split(text.rpartition("run: ")[2]))


def break_pass(monkeypatch, root, rewrite):
    monkeypatch.setattr(passes, "RULES", [*passes.RULES, Rule("silu", (root,), rewrite)])


def test_a_refusal_points_to_a_reduction_that_is_refused_alike(run):
    source = network('secret_c = Unheard <gain = 1.234, note = "secret"> (secret_b, w)', w=noise(8))
    refusal = run("onnx2nnef m.onnx")
    reduced = paste(run, refusal.err)
    assert (refusal.status, reduced.status) == (1, 0)
    Path("m.reduced.onnx").rename("small.onnx")
    assert operators() == ["Unheard"]
    assert_leaks_nothing(source)
    assert "(Unheard" in run("onnx2nnef small.onnx").err


def test_the_options_that_cause_a_refusal_are_kept(run):
    network("r = RandomNormalLike(secret_b) secret_c = Add(secret_b, r)")
    reduced = paste(run, run("onnx2nnef m.onnx --target khronos --set secret_batch=2").err)
    assert operators("m.reduced.onnx") == ["RandomNormalLike"]
    assert "has no random numbers" in paste(run, reduced.out).err


@needs("tract")
def test_a_fault_that_needs_two_nodes_keeps_both(run, monkeypatch):
    def after_product(site, x):
        return ops.sigmoid(x) if x.producer and x.producer.op == ops.Binary("mul") else None

    break_pass(monkeypatch, ops.Unary("tanh"), after_product)
    source = network("m = Mul(secret_b, w) secret_c = Tanh(m)", w=noise(8))
    status, out, _ = run("nnef-io reduce m.onnx -o small.onnx --json")
    assert (status, operators()) == (0, ["Mul", "Tanh"])
    assert json.loads(out)["command"] == "onnx2nnef small.onnx --check"
    assert_leaks_nothing(source)
    onnx.checker.check_model("small.onnx", full_check=True)
    failure = run("onnx2nnef small.onnx --check")
    assert failure.status == 1
    assert "nnef-io reduce small.onnx" in failure.err


@needs("tract")
def test_a_fault_that_needs_the_real_weights_writes_nothing(run, monkeypatch):
    weight = noise(8)

    def for_one_weight(site, x, y):
        return x * y if y.is_constant and np.array_equal(y.data.read().ravel(), weight) else None

    break_pass(monkeypatch, ops.Binary("pow"), for_one_weight)
    network("e = Sigmoid(secret_b) secret_c = Pow(e, w)", w=weight)
    status, _, err = run("nnef-io reduce m.onnx -o small.onnx")
    assert (status, Path("small.onnx").exists()) == (1, False)
    assert "fails only with its real weights" in err


def test_a_crash_that_needs_a_round_number_keeps_only_that(run, monkeypatch):
    break_pass(monkeypatch, ops.Binary("pow"), lambda site, x, y: {}[0] if y.scalar == 7 else None)
    network("secret_c = Pow(secret_b, k)", k=np.float32(7))
    status, out, _ = run("nnef-io reduce m.onnx -o small.onnx")
    assert (status, operators(), learned_numbers(onnx.load("small.onnx"))) == (0, ["Pow"], {7})
    assert "one round number" in out


@pytest.mark.parametrize(
    "case",
    [
        "classic-ml/xgboost",
        "classic-ml/forest-string-labels",
        "classic-ml/svc-probability",
        "cases/transformer",
        "cases/if-data-condition",
        "int8/convs-qop-tensor-u8",
    ],
)
def test_an_anonymous_model_is_valid_and_shares_no_weight(case, tmp_path):
    source = onnx.load(read_case(FIXTURES / case).file_in(tmp_path))
    small, _ = anonymized(source, 0, keeps_round_numbers=False)
    onnx.checker.check_model(small)
    assert len(learned_numbers(small) & learned_numbers(source)) <= 1  # an SVM's degree
    for old, new in zip(source.graph.initializer, small.graph.initializer, strict=True):
        old, new = map(onnx.numpy_helper.to_array, (old, new))
        assert (old.dtype, old.shape) == (new.dtype, new.shape)
        assert old.size <= 16 or not np.array_equal(old, new)


def test_functions_strings_and_tables_are_anonymous_too():
    source = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17, "secret.lib" : 1, "ai.onnx.ml" : 3]>
        secret (int64[N] i) => (string[N] y) <int64[3] secret_table = {70001, 70002, 70003}> {
            codes = Gather(secret_table, i)
            z = secret.lib.secret_layer <secret_offset = 123456> (codes)
            y = ai.onnx.ml.LabelEncoder <keys_int64s = [70001], values_strings = ["secret"]> (z)
        }
        <domain: "secret.lib", opset_import: ["" : 17]>
        secret_layer <secret_offset> (secret_x) => (secret_y) {
            k = Constant <value_int: int = @secret_offset> () secret_y = Add(secret_x, k)
        }"""
    )
    small, _ = anonymized(source, 0, keeps_round_numbers=True)
    text = onnx.printer.to_text(small)
    assert not any(secret in text for secret in ("secret", "7000", "123456"))
    assert in_onnxruntime(small, [{small.graph.input[0].name: np.int64([2])}])[0][0].shape == (1,)


@needs("tract")
def test_a_model_that_does_not_fail_is_not_reduced(run):
    status, _, err = run("nnef-io reduce m.onnx -o small.onnx")
    assert (status, Path("small.onnx").exists()) == (1, False)
    assert "nothing to reduce" in err


@pytest.mark.parametrize("out", ["m.onnx", "./m.onnx", "link.onnx", "weights.onnx", "io.npz"])
def test_nothing_that_is_read_is_overwritten(run, out):
    source = network("secret_c = Unheard(secret_b)")
    onnx.save(
        source, "m.onnx", save_as_external_data=True, size_threshold=0, location="weights.onnx"
    )
    np.savez("io.npz", secret_in=noise(1, 8))
    Path("link.onnx").hardlink_to("m.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(f"nnef-io reduce m.onnx --inputs io.npz -o {out}").status
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_external_weights_are_replaced_too(run):
    source = network("secret_c = Unheard(secret_b, secret_u)")
    numbers = learned_numbers(source)
    onnx.save(source, "m.onnx", save_as_external_data=True, size_threshold=0, location="secret.bin")
    assert run("nnef-io reduce m.onnx -o small.onnx").status == 0
    assert SECRET not in Path("small.onnx").read_bytes()
    assert len(learned_numbers(onnx.load("small.onnx")) - numbers) == 64


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("m.onnx", 2, "-o"),
        ("gone.onnx -o small.onnx", 1, "gone.onnx"),
        ("text.onnx -o small.onnx", 1, "not an ONNX model"),
        ("cut.onnx -o small.onnx", 1, "truncated"),
        (". -o small.onnx", 1, "folder"),
        ("m.onnx -o small.onnx --skip nonsense", 2, "nonsense"),
        ("m.onnx -o small.onnx --output-node nonsense", 2, "nonsense"),
    ],
)
def test_bad_input(run, line, status, message):
    Path("text.onnx").write_text("hello")
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:60])
    outcome = run(f"nnef-io reduce {line}")
    assert (outcome.status, Path("small.onnx").exists()) == (status, False)
    assert message in outcome.err
