import io
import os
import signal
import subprocess
import sys
import time

import onnx
import pytest

import nnef_io
from nnef_io.cli import console
from tests.container.support import posix_only, python
from tests.frontends.onnx.support import FIXTURES, model

HOSTILE = "a\x1b[2J\x07\x9b\u202e\r\nwrote 模型"


def renamed(operator):
    source = model(f"(float[N] x) => (float[N] y) {{ y = {operator}(x) }}")
    graph = source.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = HOSTILE
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    return source


def start(module, *arguments, **options):
    code = f"import sys; from nnef_io.cli.{module} import main; sys.exit(main())"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def test_names_never_steer_the_terminal(run):
    onnx.save(renamed("Relu"), "m.onnx")
    onnx.save(renamed("custom.Odd"), "bad.onnx")
    lines = [
        "onnx2nnef m.onnx -v --check",
        "onnx2nnef m.onnx -i z:1",
        "onnx2nnef m.onnx k --target khronos",
        "onnx2nnef bad.onnx",
        "nnef-io info m.nnef.tgz",
        "nnef-io shapes m.onnx",
        "nnef-io run m.nnef.tgz",
    ]
    for line in lines:
        _, out, err = run(line)
        assert (out + err).replace("\n", "").isprintable(), line
        assert "\nwrote 模型" not in out + err, line


def test_a_cp1252_console(tmp_path):
    nnef_io.convert(renamed("Relu"), tmp_path / "m")
    child = start(
        "toolkit", "info", tmp_path / "m", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    out, err = child.communicate()
    assert (child.returncode, err) == (0, b"")
    assert rb"\u6a21\u578b" in out


def test_a_closed_pipe():
    child = start("toolkit", "shapes", FIXTURES / "transformer.onnx")
    child.stdout.close()
    with child.stderr:
        assert (child.stderr.read(), child.wait()) == (b"", console.CLOSED_PIPE)


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interruption_leaves_nothing(tmp_path, name):
    assert signalled(tmp_path, name, signal.SIG_DFL) == (
        console.INTERRUPTED,
        b"error: interrupted\n",
    )
    assert list(tmp_path.iterdir()) == []


@posix_only
def test_nohup_holds(tmp_path):
    assert signalled(tmp_path, "SIGHUP", signal.SIG_IGN) == (console.DONE, b"")
    assert list(tmp_path.iterdir()) == [tmp_path / "m.tgz"]


def signalled(folder, name, inherited):
    """A background job ignores SIGINT, and its children would inherit that."""
    number = getattr(signal, name)
    arguments = FIXTURES / "transformer.onnx", folder / "m.tgz", "--check"
    child = start("onnx2nnef", *arguments, preexec_fn=lambda: signal.signal(number, inherited))
    while child.poll() is None and not any(folder.iterdir()):  # the draft waits for the check
        time.sleep(0.005)
    time.sleep(0.05)
    child.send_signal(number)
    _, err = child.communicate()
    return child.returncode, err


@posix_only
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour(monkeypatch, no_color, coloured):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    console.complain("error", "text")
    assert ("\x1b" in sys.stderr.getvalue()) == coloured


@pytest.mark.parametrize(
    ("stream", "quiet", "shown"),
    [(Terminal, False, True), (Terminal, True, False), (io.StringIO, False, False)],
)
def test_the_progress_bar_is_for_terminals(monkeypatch, tmp_path, stream, quiet, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(console, "_BAR_DELAY", -1)
    monkeypatch.setenv("TERM", "xterm")
    with console.progress_bar(quiet) as progress:
        nnef_io.convert(FIXTURES / "transformer.onnx", tmp_path / "m.tar", progress=progress)
    assert ("KiB" in sys.stderr.getvalue()) == shown


def test_the_library_prints_nothing(tmp_path):
    code = "import nnef_io, sys; nnef_io.convert(*sys.argv[1:], check=True).to_onnx()"
    result = python(code, FIXTURES / "transformer.onnx", tmp_path / "m.tgz")
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize(
    ("code", "spared"),
    [
        ("import nnef_io", ["numpy", "onnx", "lark", "rich"]),
        ("import nnef_io.cli.onnx2nnef as c; c.build_parser()", ["numpy", "onnx", "lark", "rich"]),
        ("import nnef_io; nnef_io.load_nnef(sys.argv[1]).outputs", ["onnx", "rich"]),
        (
            "import nnef_io; nnef_io.convert(sys.argv[2], sys.argv[1])",
            ["onnx", "lark", "rich", "nnef_io.frontends.nnef", "nnef_io.backends.khronos"],
        ),
    ],
)
def test_only_what_is_needed_is_imported(tmp_path, code, spared):
    source, path = FIXTURES / "transformer.onnx", tmp_path / "m.tgz"
    nnef_io.convert(source, path)
    imported = python(f"import sys; {code}; print(*sys.modules)", path, source).stdout.split()
    assert [name for name in spared if name in imported] == []
