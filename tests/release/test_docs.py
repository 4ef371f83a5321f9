"""The manual's examples run, its links lead somewhere, and its tables are current."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io.frontends.onnx import registry
from nnef_io.passes import PASSES
from tests.cli.conftest import COMMANDS
from tests.frontends.onnx.support import FIXTURES
from tests.release.interface import interface
from tests.tools import operator_table, ops_reference

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
# Blocks marked `py` are excerpts of the source, and those marked `console` take minutes.
# Those marked `python3` need packages that the tests do not.
EXAMPLES = {
    f"{name}-{number}": block
    for name, text in TEXTS.items()
    for number, block in enumerate(re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", text))
}


@pytest.fixture
def reader_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry.LOWERINGS, ("com.example", "Snake"), [])
    shutil.copytree(FIXTURES / "streaming", "fixtures/streaming")
    for name in "model.onnx", "fixtures/transformer.onnx":
        shutil.copy(FIXTURES / "transformer.onnx", name)
    shutil.copy(FIXTURES / "iris.onnx", "fixtures")
    nnef_io.convert("model.onnx", "model.nnef.tgz")
    np.savez("io.npz", char_inputs=np.int64([[3, 1, 4]]), input_lengths=np.int64([3]))


@pytest.mark.filterwarnings("ignore::nnef_io.PrecisionWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, reader_folder):
    language, code = EXAMPLES[name]
    if "import tract" in code:
        pytest.importorskip("tract")
    if language == "python":
        exec(code, {"__name__": "example"})
        return
    for line in re.split(r"\n|&&", code.strip()):
        command, *arguments = shlex.split(line, comments=True)
        if command != "python":  # installing and testing, which .ci/run does
            assert COMMANDS[command].main(arguments) == 0, line


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[name]):
        path = PAGES[name].parent / (target or name)
        assert path.exists()
        headings = re.findall(r"(?m)^#+ (.*)", TEXTS.get(path.name, ""))
        assert not anchor or anchor in [x.lower().replace(" ", "-") for x in headings]


def test_every_flag_name_and_pass_is_documented():
    flags = {line.split()[-1] for line in interface() if " --" in line} - {"--help"}
    assert [flag for flag in flags if flag not in TEXTS["cli.md"]] == []
    assert [name for name in nnef_io.__all__ if name not in TEXTS["python.md"]] == []
    assert [name for name in PASSES if f"`{name}`" not in TEXTS["optimizer.md"]] == []


def test_excerpts_are_in_the_source():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("nnef_io/**/*.py"))
    excerpts = re.findall(r"(?ms)^ *```py\n(.*?)^ *```", "".join(TEXTS.values()))
    assert excerpts
    assert [x for x in excerpts if " ".join(x.split()) not in " ".join(source.split())] == []


@pytest.mark.skipif(
    onnx.defs.onnx_opset_version() != registry.NEWEST[""], reason="another release of onnx"
)
def test_the_table_of_operators_is_current():
    assert TEXTS["operators.md"] == operator_table.table()


def test_every_public_operation_has_a_docstring():
    assert [name for name in nnef_io.ops.__all__ if not ops_reference.summary(name)] == []


def test_the_reference_of_operations_is_current():
    """`python -m tests.tools.ops_reference` writes it again."""
    assert TEXTS["ops.md"] == ops_reference.page()
