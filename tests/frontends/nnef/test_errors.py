"""A faulty graph is refused with its file, its line and its statement."""

import numpy as np
import pytest

from nnef_io import FileError, GraphError, LimitError, ShapeError, UnsupportedError, load_nnef
from tests.frontends.nnef.support import FIRST_LINE, KHRONOS, TRACT, given, load, write

ONE = "(x: tensor<scalar>) -> (y: tensor<scalar>)"
STANDARD = [
    ("y = rellu(x2);", GraphError, r"y = rellu\(...\): there is no .* did you mean 'relu'"),
    ("y = relu(x2) + yy;", GraphError, "y: 'yy' is not defined"),
    ("y = relu(x2); y = relu(x2);", GraphError, "'y' is already assigned"),
    ("y = add(x2);", GraphError, "add needs the argument 'y'"),
    ("y = relu(x2, x2);", GraphError, "relu takes 1 arguments, not 2"),
    ("y = relu(x2, axes = [0]);", GraphError, "relu has no parameter 'axes'; it has x"),
    ("y = add(x2, x = x2);", GraphError, "the argument 'x' is given twice"),
    ("y = add(x = x2, x = x2);", GraphError, "the argument 'x' is given twice"),
    ("y = add(x = x2, x2);", GraphError, "without a name follows"),
    ("y = softmax(x2, axes = [-1]);", GraphError, "'axes' must be an array .* none negative"),
    ("y = add(x2, x3);", ShapeError, r"y = add\(...\): .*\[2\].*\[3\]"),
    ("[y, z] = unstack(x3, axis = 0);", GraphError, "2 names are assigned 3 values"),
    ("y = x2 * scalar([1, 2][2]);", GraphError, "the index 2 is out of range"),
    ("y = x2 * scalar(1 / 0);", GraphError, "divided by zero"),
    ("y = x2 if 1 else x2;", GraphError, "a condition must be true or false"),
    ("y = variable(shape = [2], label = 'v');", FileError, "the tensor file 'v.dat' is missing"),
    ("y = concat([x2] * 1000000000, axis = 0);", LimitError, "limit on work"),
    (f"fragment f{ONE} {{ y = x * x; }} | y = f(k2);", GraphError, "'x' must be of type tensor<"),
    (f"fragment f{ONE} {{ t = x * x; }} | y = f(x2);", GraphError, "never assigns its result 'y'"),
]  # fmt: skip
FOR_TRACT = [
    ("y = ~cast(x2, to = 'float');", GraphError, "'float' is not a dtype"),
    ("y = ~cast('one', to = 'f32');", GraphError, "the arguments are invalid"),
    ("y = ~scan('f', [], [], [], []);", GraphError, "no fragment 'f'"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("header", "body", "kind", "message"),
    [*((KHRONOS, *case) for case in STANDARD), *((TRACT, *case) for case in FOR_TRACT)],
    ids=lambda x: x if isinstance(x, str) and x.endswith(";") and "extension" not in x else "",
)
def test_a_faulty_statement(header, body, kind, message, tmp_path):
    with pytest.raises(kind, match=message) as caught:
        load(tmp_path, body, header)
    assert str(caught.value).startswith(f"{tmp_path}: graph.nnef:{FIRST_LINE}: ")


def test_a_fault_in_a_fragment_names_the_call_too(tmp_path):
    body = f"fragment f{ONE} {{ y = reshape(x, shape = [5]); }} | y = f(x2);"
    with pytest.raises(ShapeError, match=rf"nnef:3: y = reshape.*reached from line {FIRST_LINE}"):
        load(tmp_path, body)


def test_endless_recursion(tmp_path):
    with pytest.raises(LimitError, match="the recursion of 'f' is too deep"):
        load(tmp_path, f"fragment f{ONE} {{ y = f(x); }} | y = f(x2);")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graph g(x) -> (y) { x = external(shape = [1]); }", "the output 'y' is never assigned"),
        ("graph g(x) -> (y) { y = constant(shape = [1], value = [1.0]); }", "input 'x' .*external"),
        ("graph g(x) -> (y) { y = external(shape = [1]); }", "'y' is not among the graph's inputs"),
        (f"fragment f{ONE}; fragment f{ONE}; graph g() -> () {{}}", "'f' is defined twice"),
    ],
)
def test_a_faulty_header(text, message, tmp_path):
    with pytest.raises(GraphError, match=f"graph.nnef:2: .*{message}"):
        load_nnef(write(tmp_path, f"version 1.0;\n{text}"))


def test_a_variable_of_another_shape(tmp_path):
    with pytest.raises(ShapeError, match=r"\[2\], but the tensor file 'v' has the shape \[3\]"):
        load(tmp_path, "y = variable(shape = [2], label = 'v');", files={"v.dat": np.zeros(3)})


def test_an_entry_that_tract_cannot_read_names_its_line(tmp_path):
    quant = '\n"y": logarithmic_quantize(max = 1.0, bits = 8);'
    with pytest.raises(GraphError, match=r"graph\.quant:2: tract does not read logarithmic"):
        load(tmp_path, "y = relu(x2);", TRACT, {"graph.quant": quant})


def test_an_operation_without_a_body_only_stops_a_run(tmp_path):
    body = f"fragment f{ONE}; | t = f(x2); y = t + 1.0; z = relu(x2);"
    model = load(tmp_path, body)
    assert [type and type.shape for type in model.outputs.values()] == [None, (2,)]
    with pytest.raises(UnsupportedError, match=f"graph.nnef:{FIRST_LINE}: f cannot be run"):
        model.run(given(body))


def test_what_tract_ignores_is_a_warning_for_the_caller(tmp_path):
    place = f"graph.nnef:{FIRST_LINE}: the argument 'axes' of sigmoid is ignored"
    with pytest.warns(UserWarning, match=place) as caught:
        load(tmp_path, "y = sigmoid(x2, axes = [0]);", TRACT)
    assert caught[0].filename.endswith("support.py")
