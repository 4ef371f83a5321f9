"""Metadata reaches tract, and stays text whatever it holds."""

from pathlib import Path

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnef_io
from nnef_io.syntax import limits, properties
from tests.consumers import in_child, in_khronos, needs
from tests.container.support import quick
from tests.frontends.onnx.support import model, noise

TEXTS = {
    "rate": "16000",
    "nothing": "",
    "a 'key' \"é\"\n": "')]; } graph g() -> () { # \\",
    "template": "{{ x }} {% if %} {# {{{",
    "lines": "one\r\n  two\n\n\n\\n模型\u2028",
}
FOREIGN = """version 1.0;
extension tract_registry tract_core;
fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])
{ properties = [('n', tract_core_cast(3, to = 'i64')), ('tract_nnef_ser_version', '0'),
    ('a', 'b')]; }
graph g(x) -> (y) { x = external<scalar>(shape = [2]); y = relu(x); }"""


def _properties(path):
    import tract

    loaded = tract.nnef().load(path)
    keys = set(loaded.property_keys()) - {"tract.name"}
    return {key: str(loaded.property(key)).partition(" ")[2][:-1] for key in keys}


def in_tract(path):
    return in_child(_properties, str(Path(path).absolute()))


def described(**metadata):
    source = model("(float[2] x) => (float[2] y) { y = Softplus(x) }")
    onnx.helper.set_model_props(source, metadata)
    return source


@needs("tract")
@pytest.mark.parametrize("flags", ["", "--flat", "--tract-version 0.21"])
def test_tract_reads_the_models_own_and_the_added(run, flags):
    source = described(**TEXTS)
    source.graph.input[0].name = source.graph.node[0].input[0] = "{{ x }}"
    onnx.save(source, "m.onnx")
    assert run(f"onnx2nnef m.onnx m {flags} --metadata rate=8000 --metadata x=y=z").status == 0
    expected = TEXTS | {"rate": "8000", "x": "y=z"}
    assert in_tract("m") == nnef_io.load_nnef("m").metadata == expected
    assert "{{" not in Path("m/graph.nnef").read_text("utf-8")
    assert run("nnef-io fmt --check m").status == 0
    for line in "m kept.tar", "m again.tar --target tract":
        assert run(f"nnef-io pack {line} --metadata more=1").status == 0
        assert in_tract(line.split()[1]) == expected | {"more": "1"}


@settings(quick, max_examples=50)
@given(st.dictionaries(*[st.text("'\"\\{%#;}\n\r\0 aé")] * 2))
def test_any_text_survives_the_printer_and_the_parser(metadata):
    document, _ = properties.with_metadata(nnef_io.parse_nnef(FOREIGN), metadata)
    assert properties.read_metadata(nnef_io.parse_nnef(nnef_io.format_nnef(document))) == metadata


@needs("nnef")
@needs("tract")
def test_the_strict_target_keeps_it_aside(run):
    nnef_io.convert(described(**TEXTS), "k", target="khronos")
    _, out, _ = run("nnef-io pack k k --metadata a=b")
    assert "--target tract" in out and in_khronos(Path("k").absolute(), [{"x": noise(2)}])
    assert run("nnef-io pack k t --target tract").status == 0
    assert in_tract("t") == TEXTS | {"a": "b"}


@needs("tract")
@pytest.mark.parametrize("target", [None, "tract"])
@pytest.mark.parametrize("loaded", [False, True])
def test_assignments_count(tmp_path, target, loaded):
    converted = nnef_io.convert(described(a="1", b="2"), tmp_path / "m.tar")
    edited = nnef_io.load_nnef(tmp_path / "m.tar") if loaded else converted
    edited.metadata["c"] = "3"
    del edited.metadata["a"]
    for expected in {"b": "2", "c": "3"}, {}:
        edited.save(tmp_path / "m.tar", target)
        assert in_tract(tmp_path / "m.tar") == expected
        assert nnef_io.load_nnef(tmp_path / "m.tar").metadata == expected
        assert {x.key: x.value for x in edited.to_onnx().metadata_props} == expected
        edited.metadata = {}


@needs("tract")
@pytest.mark.parametrize("target", [None, "tract"])
def test_other_properties_stay(tmp_path, target):
    foreign = nnef_io.save_nnef(tmp_path / "m", FOREIGN, {})
    assert foreign.metadata == {"a": "b"}
    foreign.save(tmp_path / "m.tar", target, metadata={"c": "d"})
    assert in_tract(tmp_path / "m.tar") == {
        "n": "3",
        "tract_nnef_ser_version": "0",
        "a": "b",
        "c": "d",
    }
    assert foreign.metadata == {"a": "b"}


@pytest.mark.parametrize("metadata", [{"rate": 16000}, {1: "a"}, {"a": "\udc80"}, ["a=b"]])
def test_what_is_not_text_is_refused(tmp_path, metadata):
    with pytest.raises(nnef_io.UsageError, match="metadata"):
        nnef_io.convert(described(), metadata=metadata)
    converted = nnef_io.convert(described())
    with pytest.raises(nnef_io.UsageError, match="metadata"):
        converted.metadata = metadata
    converted.metadata["rate"] = 16000
    with pytest.raises(nnef_io.UsageError, match="'rate' must be text, not int"):
        converted.save(tmp_path / "m")


def test_a_text_past_the_parsers_limits_is_kept_aside(tmp_path):
    metadata = {"vocabulary": "{" * (limits.MAX_COUNTS["statements"][1] + 1), "a": "b"}
    (note,) = nnef_io.convert(described(**metadata), tmp_path / "m.tar").notes
    loaded = nnef_io.load_nnef(tmp_path / "m.tar")
    assert "'vocabulary' is too long" in note and loaded.metadata == metadata
    assert properties.read_metadata(loaded.document) == {"a": "b"}


def test_notes_are_those_of_the_last_file(tmp_path):
    text = "(bfloat16[1,1,4,T] h, float[1,1,3,3] w) => (y) { x = Cast<to = 1>(h)  y = Conv(x, w) }"
    converted = nnef_io.convert(model(text))
    of_the_model, of_the_file = converted.notes
    converted.save(tmp_path / "fixed.tar", symbols={"T": 8})
    assert converted.notes == [of_the_model]
    converted.save(tmp_path / "same.tar")
    assert converted.notes == [of_the_model, of_the_file]
