"""Models inside models, which only tract has."""

import numpy as np
import pytest

from nnef_io import FileError, GraphError, ShapeError, load_nnef
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import FIRST_LINE, TRACT, assert_same, given, load, write

INNER = """version 1.0; extension tract_symbol N;
graph inner(a, b) -> (c, d) {
    a = external(shape = [N, 3]); b = external(shape = [N, 3]);
    v = variable(shape = [1, 3], label = 'v');
    c = a * v + b; d = %s(a);
}"""
BODY = "v = variable(shape = [2, 3], label = 'v'); y, z = ~submodel([x2x3, v], label = 'inner');"


def nested(tmp_path, body=BODY, form="inner", operation="relu"):
    inner = write(tmp_path / "source", INNER % operation, {"v.dat": np.float32([[1, 2, 3]])})
    (tmp_path / "m").mkdir()
    if form == "inner":
        inner.rename(tmp_path / "m" / form)
    elif form:
        load_nnef(inner).save(tmp_path / "m" / form)
    return load(tmp_path / "m", body, TRACT, {"v.dat": np.full((2, 3), 10, "f4")})


@needs("tract")
@pytest.mark.parametrize("form", ["inner", "inner.nnef.tar", "inner.nnef.tgz"])
@pytest.mark.parametrize("target", [None, "tract"])
def test_a_submodel_has_its_own_tensors_and_is_saved(form, target, tmp_path):
    model, (x,) = nested(tmp_path, form=form), given(BODY).values()
    expected = [x * np.float32([1, 2, 3]) + 10, np.maximum(x, 0)]
    assert_same(list(model.run(given(BODY)).values()), expected)
    model.save(tmp_path / "copy", target)
    assert_same(outcome("tract", tmp_path / "copy", [x]), expected)
    assert (tmp_path / "copy" / form).exists() == (target is None)


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ("x2x3", GraphError, "has more inputs than it was given"),
        ("x2x3, x2x3, x2x3", GraphError, "has fewer than 3 inputs"),
        ("x2x3, k2x3", ShapeError, r"takes f32\[.*\], not i64\[2, 3\]"),
        ("x2x3, x4x3", ShapeError, "inner: graph.nnef:3: b = external"),
    ],
)
def test_inputs_that_do_not_fit(inputs, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        nested(tmp_path, f"y, z = ~submodel([{inputs}], label = 'inner');")


def test_a_fault_inside_names_both_places(tmp_path):
    with pytest.raises(GraphError, match=f"nnef:{FIRST_LINE}: .*inner: graph.nnef:5: d = rellu"):
        nested(tmp_path, operation="rellu")


def test_a_missing_submodel(tmp_path):
    with pytest.raises(FileError, match=r"there is no inner\.nnef\.tar"):
        nested(tmp_path, form=None)
