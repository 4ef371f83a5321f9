"""A refusal is short, and its advice works as it stands: in a shell, and in Python."""

import ast
import inspect
import json
import pickle
import re
import shlex
from pathlib import Path

import onnx
import pytest
from onnx import helper

import nnef_io
from nnef_io.advice import SIZE, Message, Option, options_in, with_flags
from nnef_io.cli import onnx2nnef
from tests.frontends.onnx.support import model

ODD = "(float[2] x) => (float[2] y) { a = Neg(x)  b = custom.Odd(a)  y = Abs(b) }"
SPLIT = """(float[N] x) => (float[?] y) {
    s = SplitToSequence(x)  one = Constant<value_int = 1>()  t = SequenceInsert(s, x, one)
    y = ConcatFromSequence<axis = 0>(t) }"""
DYNAMIC = "(float[N,T] x) => (float[N,T] y) { y = Neg(x) }"
TEXT = """(string[N] text) => (float[N,3] y) {
    words = com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "a">(text)
    counts = TfIdfVectorizer<max_gram_length = 1, max_skip_count = 0, min_gram_length = 1,
        mode = "TF", ngram_counts = [0], ngram_indexes = [0, 1, 2], pool_strings = ["a", "b", "c"]
    >(words)
    y = Sqrt(counts) }"""
SEQUENCE = """(float[N] x) => (float[N] z, seq(float[N]) y) {
    a = Neg(x)  b = Abs(x)  y = SequenceConstruct(a, b)  z = Exp(x) }"""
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
    "start after an operator of unknown result": (ODD, "tract", "--input-node", "input_nodes"),
    "start after the strings": (TEXT, "tract", "--input-node", "input_nodes"),
    "end at the tensors of a sequence": (SEQUENCE, "tract", "--output-node", "output_nodes"),
    "name the outputs": (
        "(float[2] x) => () { y = Neg(x) }",
        "tract",
        "--output-node",
        "output_nodes",
    ),
    "fix the size of a filter": (
        "(float[1,1,8] x, float[1,1,K] w) => (y) { y = Conv(x, w) }",
        *("tract", "--set", "symbols"),
    ),
    "fix a number of axes": (
        "(float[6] x, int64[K] shape) => (y) { y = Reshape(x, shape) }",
        *("tract", "--set", "symbols"),
    ),
    "end before what the target lacks": (
        "(float[4] x) => (int64[1,?] y) { a = Neg(x)  y = NonZero(a) }",
        *("khronos", "--output-node", "output_nodes"),
    ),
    "fix every size": (DYNAMIC, "khronos", "--set", "symbols"),
    "restate every input": (DYNAMIC, "khronos", "-i", "inputs"),
    "another target": (
        "(float[4] x) => (int64[1,?] y) { y = NonZero(x) }",
        *("khronos", "--target", "target"),
    ),
}
NAMES = ["-x", "--x", "with", "a b", "it's", 'a"b\\', "out:", "x,y", "$HOME", "/é/0"]


def filled(advice):
    return advice.replace("SIZE", "2").replace("VALUES", "1").replace("VALUE", "1")


def follow_in_a_shell(run, source, target, flag):
    onnx.save(source, "m.onnx")
    status, _, err = run(f"onnx2nnef m.onnx --target {target}")
    assert status == 1
    advice = re.search(rf"(?m)(?:: |, or |such as )({flag}[ =].*?)(?:, or |$)", err)[1]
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


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (TEXT, "input_nodes=['counts'], inputs={'counts': 'N,3,f32'}"),
        (SEQUENCE, "output_nodes=['z', 'a', 'b']"),
        (
            "(float[2] x) => (int64[2,3,4] y) { b = custom.Odd(x)  y = Abs(b) }",
            "input_nodes=['b'], inputs={'b': 'D0,D1,D2,i64'}",
        ),
        ("(int32[] x) => (int32[A,B,C,D] y) { y = Neg(x) }", "inputs={'x': 'D0,D1,D2,D3,i32'}"),
    ],
)
def test_advice_has_the_real_tensors_and_types(text, advice):
    with pytest.raises(nnef_io.ConversionError) as caught:
        nnef_io.convert(model(text))
    assert str(caught.value).endswith(advice)


def test_a_cut_of_unknown_type_gets_its_spec():
    source = model("(float[2] x) => (bool[2,3,4] y) { b = custom.Odd(x)  y = Not(b) }")
    with pytest.raises(nnef_io.UsageError) as caught:
        nnef_io.convert(source, input_nodes=["b"])
    (option,) = options_in(str(caught.value))
    converted = nnef_io.convert(source, input_nodes=["b"], inputs=option.value)
    assert str(converted.inputs["b"]) == "bool[D0, D1, D2]"


def test_the_command_that_info_advises_can_be_run(run):
    nnef_io.convert(model(DYNAMIC), "a b.tar")
    command = re.search(r"try: (nnef-io pack .*)", run("nnef-io info", "a b.tar").out)[1]
    name, *arguments = shlex.split(filled(command))
    assert run(name, *arguments).status == 0
    with nnef_io.load_nnef("OUT") as written:
        assert written.dialect == "khronos"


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
    source = model("(float[1,1,4,T] x, float[1,1,3,3] w) => (y) { y = Conv(x, w) }")
    (note,) = nnef_io.convert(source).notes
    assert "symbols={'T': SIZE}" in note
    assert nnef_io.convert(source, symbols={"T": 8}).notes == []
    onnx.save(source, "m.onnx")
    assert "--set T=SIZE" in run("onnx2nnef m.onnx").out


def keywords_of(text):
    return {x.keyword: x.value for x in options_in(text)}


def test_advice_on_the_release_of_tract_can_be_followed():
    scatter = model("""(float[3] x, int64[2] i, float[2] u) => (y) {
        y = ScatterElements<reduction = "add">(x, i, u) }""")
    with pytest.raises(nnef_io.ConversionError) as caught:
        nnef_io.convert(scatter, tract_version="0.21")
    assert nnef_io.convert(scatter, **keywords_of(caught.value.blockers[0].advice)).outputs
    gru = model(
        """(float[T,1,2] x, float[1,6,2] w) => (y) {
        y = GRU<hidden_size = 2, linear_before_reset = 1>(x, w, w) }"""
    )
    (note,) = (x for x in nnef_io.convert(gru).notes if "needs tract" in x)
    assert not any("needs tract" in x for x in nnef_io.convert(gru, **keywords_of(note)).notes)


def test_advice_on_weights_can_be_followed():
    source, options = model(DYNAMIC.replace("N,T", "2")), {"target": "khronos", "weights": "f16"}
    with pytest.raises(nnef_io.UsageError) as caught:
        nnef_io.convert(source, **options)
    ways = keywords_of(str(caught.value))
    assert list(ways) == ["weights", "target"]
    for keyword, value in ways.items():
        assert nnef_io.convert(source, **options | {keyword: value}).outputs


def test_no_message_below_the_commands_holds_a_flag():
    package = Path(nnef_io.__file__).parent
    for path in package.rglob("*.py"):
        if path.parent.name != "cli" and path.name != "advice.py":
            nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
            exempt = {x.value for x in nodes if isinstance(x, ast.Expr)}  # docstrings
            for call in (x for x in nodes if isinstance(x, ast.Call)):
                if ast.unparse(call.func) == "Wording":
                    exempt.update(call.args)
            texts = (x.value for x in nodes if isinstance(x, ast.Constant) and x not in exempt)
            flags = [x for x in texts if re.search(r"(?<![^ '(])(--[a-z]|-i )", str(x))]
            assert not flags, path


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
    ("options", "keywords", "flags"),
    [
        ({"symbols": {"N": SIZE, "T": 8}}, "symbols={'N': SIZE, 'T': 8}", "--set N=SIZE --set T=8"),
        ({"inputs": {"a b": "1,f32"}}, "inputs={'a b': '1,f32'}", "-i 'a b:1,f32'"),
        ({"skip": ["a", "-b"]}, "skip=['a', '-b']", "--skip a --skip=-b"),
        ({"flat": False, "force": True}, "flat=False, force=True", "--no-flat --force"),
        ({"samples": None}, "`samples`", "--inputs"),
    ],
)
def test_options_are_formatted_last(options, keywords, flags):
    message = "add " + Message(*(Option(*item) for item in options.items())) + "."
    for copy in message, pickle.loads(pickle.dumps(message)), str(nnef_io.UsageError(message)):
        assert (copy, with_flags(copy)) == (f"add {keywords}.", f"add {flags}.")


def test_every_keyword_of_a_conversion_has_its_flag():
    flags = {flag for action in onnx2nnef.build_parser()._actions for flag in action.option_strings}
    for name, parameter in inspect.signature(nnef_io.convert).parameters.items():
        if name not in ("source", "destination", "progress"):
            assert Option(name, parameter.default is not True).as_flag() in flags


def test_a_path_is_not_advice():
    with pytest.raises(nnef_io.FileError, match=r"^my model -i v2\.onnx --force: "):
        nnef_io.convert("my model -i v2.onnx --force")


def test_a_quoted_line_of_text_is_not_advice():
    with pytest.raises(nnef_io.ParseError, match="y = x -i"):
        nnef_io.parse_nnef("version 1.0; graph g(x) -> (y) { y = x -i x; }")
