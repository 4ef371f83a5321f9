import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnef_io.container.paths import Labels, is_legal_on_windows, normalise
from tests.container.support import quick

PART = re.compile(r"[\w-]([\w.-]*[\w-])?", re.ASCII)
DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
TRICKY = ["/", ".", "a", "A", "_2", "CON", "aux", ".dat", "graph.nnef", ".nnef.tar", "x" * 31, "é"]
NAMES = st.text() | st.lists(st.sampled_from(TRICKY), max_size=30).map("".join)


@quick
@given(st.lists(NAMES, max_size=12))
def test_any_names_give_portable_distinct_paths(names):
    labels = Labels()
    claimed = [labels.claim(name) for name in names + names + [name.upper() for name in names]]
    paths = [label + ".dat" for label in claimed]
    assert len({path.lower() for path in paths}) == len(paths)
    assert not {label.lower().rpartition("/")[2] for label in claimed} & {
        "graph.nnef",
        "graph.quant",
    }
    folders = {path[: m.start()] for path in paths for m in re.finditer("/", path)}
    assert len({folder.lower() for folder in folders}) == len(folders)
    for folder in folders:
        assert not folder.lower().endswith((".dat", ".nnef.tar"))
        assert folder.lower().rpartition("/")[2] != "graph.nnef"
    for path in paths:
        assert len(path) <= 100
        assert all(PART.fullmatch(part) and not DEVICE.fullmatch(part) for part in path.split("/"))


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("encoder.layer.0.weight", "encoder.layer.0.weight"),
        ("/head/Conv_output_0", "head/Conv_output_0"),
        ("onnx::MatMul_12", "onnx_MatMul_12"),
        ("aux.weight", "aux_.weight"),
        ("../../.hidden.", "hidden"),
        ("entrée\\poids", "entree/poids"),
        ("graph.nnef", "graph.nnef_"),
        ("", "tensor"),
    ],
)
def test_labels_resemble_names(name, label):
    assert Labels().claim(name) == label


def test_a_long_name_keeps_both_ends():
    label = Labels().claim("decoder/" + "block/" * 50 + "query.weight")
    assert label.startswith("decoder/") and label.endswith("/query.weight")


def test_a_folder_keeps_its_first_spelling():
    labels = Labels()
    assert [labels.claim(name) for name in ("Net/w", "net/b", "NET/W")] == [
        "Net/w",
        "Net/b",
        "Net/W_2",
    ]


def test_normalise():
    assert normalise("/./a\\b//c/../d") == "a/b/d"
    assert normalise("a/../../b") is None


def test_names_that_windows_would_change():
    assert is_legal_on_windows("entrée/my weight.dat")
    assert not any(map(is_legal_on_windows, ["a:0.dat", "x/NUL.dat", "a./b", "C:/x", "a /b"]))
