"""A refusal is short, and its advice works as it stands: in a shell, and in Python."""

import inspect
import json
import re
import shlex

import onnx
import pytest
from onnx import helper

import nnef_io
from nnef_io.advice import worded
from nnef_io.cli import onnx2nnef
from tests.frontends.onnx.support import model

ODD = "(float[2] x) => (float[2] y) { a = Neg(x)  b = custom.Odd(a)  y = Abs(b) }"
SPLIT = """(float[N] x) => (float[?] y) {
    s = SplitToSequence(x)  one = Constant<value_int = 1>()  t = SequenceInsert(s, x, one)
    y = ConcatFromSequence<axis = 0>(t) }"""
DYNAMIC = "(float[N,T] x) => (float[N,T] y) { y = Neg(x) }"
# A model, the target that refuses it, and the flag and the keyword of one way out.
WAYS_OUT = {
    "end before": (ODD, "tract", "--output-node", "output_nodes"),
    "start after": (
        "(float[2] x) => (float[2] y) <float[2] b> { b = custom.Odd(x)  y = Abs(b) }",
        *("tract", "--input-node", "input_nodes"),
    ),
    "keep the other outputs": (
        "(float[2] x) => (y, z, a) { y = custom.Odd(x)  z = custom.Even(x)  a = Abs(x) }",
        *("tract", "--output-node", "output_nodes"),
    ),
    "end before a branch": (
        """(float[2] x, bool c) => (float[2] y) { a = Neg(x)  b = Not(c)  y = If<
            then_branch = t () => (float[2] u) { u = custom.Odd(a) },
            else_branch = e () => (float[2] v) { v = Abs(a) }>(b) }""",
        *("tract", "--output-node", "output_nodes"),
    ),
    "fix a size": (SPLIT, "tract", "--set", "symbols"),
    "pin a value": (
        "(float[2,4,1] x, int64 a) => (y) { y = DFT(x, , a) }",
        *("tract", "-i", "inputs"),
    ),
    "give a shape": ("(float[] x) => (float[] y) { y = Neg(x) }", "tract", "-i", "inputs"),
    "fix every size": (DYNAMIC, "khronos", "--set", "symbols"),
    "restate every input": (DYNAMIC, "khronos", "-i", "inputs"),
    "another target": (
        "(float[4] x) => (int64[1,?] y) { y = NonZero(x) }",
        *("khronos", "--target", "target"),
    ),
}
NAMES = ["-x", "--x", "with", "a b", "it's", 'a"b\\', "out:", "x,y", "$HOME", "/é/0"]


def filled(advice):
    return advice.replace("SIZE", "2").replace("VALUES", "1")


def follow_in_a_shell(run, source, target, flag):
    onnx.save(source, "m.onnx")
    status, _, err = run(f"onnx2nnef m.onnx --target {target}")
    assert status == 1
    advice = re.search(rf"(?m)(?:: |, or |as in )({flag}[ =].*?)(?:, or |$)", err)[1]
    assert run(f"onnx2nnef m.onnx --target {target}", *shlex.split(filled(advice))).status == 0


def follow_in_python(source, target, keyword):
    with pytest.raises(nnef_io.ConversionError) as caught:
        nnef_io.convert(source, target=target)
    advice = re.search(rf"(?m)\b({keyword}=.*?)(?:, or |$)", str(caught.value))[1]
    return nnef_io.convert(source, **{"target": target} | eval(f"dict({filled(advice)})"))


@pytest.mark.parametrize("name", WAYS_OUT)
def test_advice_can_be_followed(run, name):
    text, target, flag, keyword = WAYS_OUT[name]
    follow_in_a_shell(run, model(text), target, flag)
    assert follow_in_python(model(text), target, keyword).outputs


@pytest.mark.parametrize("name", NAMES)
def test_advice_holds_any_name(run, name):
    source = model(ODD)
    source.graph.node[0].output[0] = source.graph.node[1].input[0] = name
    follow_in_a_shell(run, source, "tract", "--output-node")
    assert list(follow_in_python(source, "tract", "output_nodes").outputs) == [name]
    for text, target in (SPLIT, "tract"), (DYNAMIC, "khronos"):
        source = model(text)
        source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
        follow_in_a_shell(run, source, target, "--set")
        assert follow_in_python(source, target, "symbols").inputs["x"].is_fixed


def test_the_advice_of_a_note_can_be_followed(run):
    source = model("(float[1,1,T] x, float[1,1,3] w) => (float[1,1,?] y) { y = Conv(x, w) }")
    (note,) = nnef_io.convert(source).notes
    assert "symbols={'T': SIZE}" in note
    assert nnef_io.convert(source, symbols={"T": 8}).notes == []
    onnx.save(source, "m.onnx")
    assert "--set T=SIZE" in run("onnx2nnef m.onnx").out


def test_a_forced_replacement_can_be_followed(run):
    nnef_io.convert("m.onnx", "out")
    with pytest.raises(nnef_io.FileError) as caught:
        nnef_io.convert("m.onnx", "out")
    keyword = re.search(r"use (\S+)", str(caught.value))[1]
    assert nnef_io.convert("m.onnx", "out", **eval(f"dict({keyword})")).outputs


def many_blockers(count):
    source = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    for i in range(count):
        nodes = [("Abs", {}), ("Odd", {}), ("Even", {}), ("Relu", {f"slope{i}": 1})]
        for operator, attributes in nodes:
            name = f"{operator}{i}"
            source.graph.node.append(helper.make_node(operator, ["x"], [name], **attributes))
            source.graph.output.append(helper.make_empty_tensor_value_info(name))
    return source


def test_like_nodes_are_counted_and_not_listed(run):
    onnx.save(many_blockers(100), "m.onnx")
    _, out, err = run("onnx2nnef m.onnx --json")
    assert "300 nodes cannot" in err and err.count("the first of 100 such nodes") == 3
    assert re.findall(r"node '(\w+)'", err) == ["Odd0", "Even0", "Relu0"]
    assert len(json.loads(out)["blockers"]) == 300
    assert len(re.findall(r"node '(\w+)'", run("onnx2nnef m.onnx -v").err)) == 300


def test_a_refusal_grows_no_faster_than_the_model():
    sizes = []
    for count in 100, 200:
        with pytest.raises(nnef_io.ConversionError, match="`blockers` lists") as caught:
            nnef_io.convert(many_blockers(count))
        sizes.append(len(repr(caught.value.blockers)))
    assert sizes[1] < 2.1 * sizes[0]


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("add --set N=SIZE --set T=8.", "add symbols={'N': SIZE, 'T': 8}."),
        ("fix it with -i or --set", "fix it with inputs=... or symbols=..."),
        ("--output-node to end it (--skip a)", "output_nodes=... to end it (skip=['a'])"),
        ("--target tract --flat, or --force", "target='tract', flat=True, or force=True"),
        ("--weights is f16, --weights q4_0", "weights=... is f16, weights='q4_0'"),
        ("--metadata a=b=c; --set helps", "metadata={'a': 'b=c'}; symbols=... helps"),
        ("--tract-version 0.22.4.", "tract_version='0.22.4'."),
        ("--timeout 600, or --rtol helps", "timeout=600, or rtol=... helps"),
        ("--inputs IO.npz, with arrays", "samples='IO.npz', with arrays"),
        (
            "the model's input '--set N=1' needs --check",
            "the model's input '--set N=1' needs check=True",
        ),
        ("try: nnef-io pack --target khronos --set N=1", None),
        ("a--force, N-i, pip --upgrade, --forced", None),
    ],
)
def test_flags_become_keywords(text, keywords):
    assert worded(text) == worded(worded(text)) == (keywords or text)


def test_every_flag_of_a_conversion_has_its_keyword():
    own = {"help", "version", "quiet", "verbose", "json", "list_passes"}
    for action in onnx2nnef.build_parser()._actions:
        for flag in () if action.dest in own else action.option_strings:
            assert worded(flag).partition("=")[0] in inspect.signature(nnef_io.convert).parameters


def test_a_quoted_line_of_text_is_not_advice():
    with pytest.raises(nnef_io.ParseError, match="y = x -i"):
        nnef_io.parse_nnef("version 1.0; graph g(x) -> (y) { y = x -i x; }")
