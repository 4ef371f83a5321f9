"""A string input that is only looked up becomes the index of each string among its categories."""

import json

import numpy as np
import pytest

import nnef_io
from tests.consumers import in_onnxruntime
from tests.frontends.onnx.support import assert_converts, model

COLUMNS = {
    "colour": np.array([["red"], ["mauve"], ["blue"], [""], ["Rome"]], object),
    "city": np.array([["Oslo"], ["Rome"], ["red"], ["Oslo"], [""]], object),
}
HOT = 'ai.onnx.ml.OneHotEncoder<cats_strings=["blue", "red"]>'
CODE = 'ai.onnx.ml.LabelEncoder<keys_strings=["Rome", "Oslo"], values_int64s=[7, 3]>'
PIPELINES = {
    "an encoder for each column": f"y = {HOT}(colour) z = {CODE}(city)",
    "two encoders for one column": f"y = {HOT}(colour) z = {CODE}(colour)",
    "columns that are joined first": f"""both = Concat<axis=1>(colour, city)
        a = Gather<axis=1>(both, first) y = {HOT}(a)
        b = ai.onnx.ml.ArrayFeatureExtractor(both, second) z = {CODE}(b)""",
    "a missing value that is filled in": f"""
        n = ai.onnx.ml.LabelEncoder<keys_strings=[""], values_int64s=[1], default_int64=0>(city)
        is_missing = Cast<to=9>(n) common = Constant<value_string="Rome">()
        filled = Where(is_missing, common, city) z = {CODE}(filled) y = {HOT}(colour)""",
    "strings that become other strings": f"""a = ai.onnx.ml.LabelEncoder
        <keys_strings=["Oslo", "Rome"], values_strings=["blue", "green"]>(city) y = {HOT}(a)
        z = ai.onnx.ml.CategoryMapper<cats_strings=["red"], cats_int64s=[4]>(colour)""",
    "a comparison": f'red = Constant<value_string="red">() y = Equal(colour, red) z = {CODE}(city)',
}


def pipeline(nodes):
    source = model(
        f"(string[N,1] colour, string[N,1] city) => (float[] y, float[] z) {{ {nodes} }}",
        first=np.int64([0]),
        second=np.int64([1]),
    )
    for output in source.graph.output:
        output.ClearField("type")
    return source


@pytest.mark.parametrize("name", PIPELINES)
def test_the_host_passes_indices(name, tmp_path):
    source = pipeline(PIPELINES[name])
    metadata, indices = nnef_io.convert(source).metadata, {}
    for column, texts in COLUMNS.items():
        known = json.loads(metadata[f"nnef_io.categories.{column}"])
        indices[column] = np.int64([[known.index(x) if x in known else -1] for x in texts.flat])
    assert_converts(source, tmp_path, [indices], in_onnxruntime(source, [COLUMNS]))


def test_the_summary_says_what_to_pass():
    colour, _ = nnef_io.convert(pipeline(PIPELINES["an encoder for each column"])).notes
    assert (
        "'colour' is i64. Pass each string's index among the categories ['blue', 'red']" in colour
    )


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("z = Equal(colour, city)", "It works on strings"),
        ("z = Identity(colour)", "holds strings of the model's inputs"),
        ("z = Cast<to=1>(colour)", "It works on strings"),
        (
            f"""yes = Constant<value=bool {{1}}>() z = If(yes) <
            then_branch = a () => (t) {{ t = {CODE}(colour) }},
            else_branch = b () => (e) {{ e = {CODE}(colour) }}>""",
            "It works on strings",
        ),
    ],
)
def test_strings_outside_the_categories_are_never_told_apart(node, reason):
    nodes = f"a = {HOT}(colour) b = {HOT}(city) y = Add(a, b) {node}"
    with pytest.raises(nnef_io.ConversionError, match=reason):
        nnef_io.convert(pipeline(nodes))
