"""What cannot be run or translated is refused by name, and can still be inspected and copied."""

import pytest

from nnef_io import NnefError, UnsupportedError, load_nnef
from tests.frontends.nnef.support import TRACT, given, load

SKRIPT = "import nn;\ngraph G {\n    @input { x: real[1]; }\n}\n"


@pytest.mark.parametrize("header", [TRACT, ""])
def test_an_unknown_operation_of_tract_loads_and_is_copied(header, tmp_path):
    body = "t, z = tract_core_of_tomorrow(x2x3, mode = 'new'); y = relu(t);"
    model = load(tmp_path / "a", body, header)
    assert "tract_core_of_tomorrow" in model.obstacle
    model.save(tmp_path / "b.nnef.tgz")
    assert load_nnef(tmp_path / "b.nnef.tgz").document == model.document
    with pytest.raises(UnsupportedError, match="tract_core_of_tomorrow"):
        model.run(given(body))
    with pytest.raises(UnsupportedError, match="tract_core_of_tomorrow"):
        model.save(tmp_path / "c", target="khronos")


@pytest.mark.parametrize(
    ("name", "text", "path"),
    [
        ("main.sknd", SKRIPT, ""),
        ("main.sknd", SKRIPT, "main.sknd"),
        ("graph.nnef", f"version 2.0;\n{SKRIPT}", ""),
    ],
)
def test_nnef_2_is_refused_by_name(name, text, path, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(NnefError, match=r"NNEF 2\.0"):
        load_nnef(tmp_path / path)


@pytest.mark.filterwarnings("ignore:.*the update is not kept")
@pytest.mark.parametrize("update", ["y = update(v, x2);", "t = update(v, x2); y = add(v, x2);"])
def test_no_translation_drops_the_update_of_a_variable(update, tmp_path):
    body = f"v = variable<scalar>(shape = [2], label = 'v'); {update}"
    model = load(tmp_path / "a", body, files={"v.dat": given(body)["x2"]})
    for target in "khronos", "tract":
        with pytest.raises(UnsupportedError, match=r"graph.nnef:6: .* update"):
            model.save(tmp_path / "b", target=target, flat=True)
    with pytest.raises(UnsupportedError, match="update"):
        model.spawn_state()
    with pytest.raises(UnsupportedError, match="update"):
        model.to_onnx()
    model.save(tmp_path / "b")
    assert "update" in (tmp_path / "b/graph.nnef").read_text()
