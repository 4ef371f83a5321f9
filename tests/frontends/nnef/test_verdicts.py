"""Who can run a file, by the consumers' own answers and by the text."""

import io
import tarfile

import numpy as np
import pytest

from nnef_io import load_nnef, summarize
from nnef_io.api import compatibility
from nnef_io.api.compatibility import verdict
from nnef_io.check import probe
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import KHRONOS, TRACT, given, load, text_of, write

X = "x2x2x3x3"
POOL = "size = [1, 1, 2, 2], padding = [(0, 0), (0, 0), (1, 1), (1, 1)]"
ONE = "(x: tensor<scalar>) -> (y: tensor<scalar>)"
BY_TEXT = {
    f"y = elu({X}, alpha = 1.0) * 2.0;": None,
    f"fragment gelu_of_ours{ONE} {{ y = tanh(x); }} | y = gelu_of_ours({X});": None,
    f"y = max_pool({X}, {POOL}, border = 'ignore');": None,
    f"y = avg_pool({X}, {POOL});": None,
    f"y = slice({X}, axes = [2], begin = [1], end = [0]);": None,
    f"y = conv({X}, {X}, padding = [(1, 1), (1, 1)]);": None,
    f"y = nearest_upsample({X}, factor = [2, 2]);": "no `nearest_upsample`",
    f"[y, z] = split({X}, axis = 1, ratios = [1, 1]);": "no `split`",
    f"fragment inverse{ONE} {{ y = rcp(x); }} | y = inverse({X});": "no `rcp`",
    f"y = deconv({X}, {X}, padding = [(0, 0), (0, 0)]);": "`y` in another way",
    f"t = elu({X}, alpha = 2.0); y = exp(t);": "`t` in another way",
    f"y = max_pool({X}, {POOL});": "`y` in another way",
    f"y = box({X}, size = [1, 2, 1, 1]);": "`y` in another way",
    f"y = slice({X}, axes = [2], begin = [0], end = [0]);": "`y` in another way",
    f"y = -1.0 + {X};": "`y` in another way",
}


@needs("tract")
@pytest.mark.parametrize("body", BY_TEXT)
def test_the_text_names_the_cause_where_tract_differs(body, tmp_path):
    model, inputs = load(tmp_path, body), given(body)
    refusal, caveat = verdict(model, "tract", from_text=True)
    assert refusal is None if BY_TEXT[body] is None else BY_TEXT[body] in refusal
    assert caveat.startswith("from the text alone")
    theirs, ours = outcome("tract", tmp_path, inputs.values()), [*model.run(inputs).values()]
    same = np.shape(theirs) == np.shape(ours) and np.allclose(theirs, ours, atol=1e-5)
    assert same == (refusal is None)


@needs("tract")
@pytest.mark.parametrize(
    ("body", "header", "reason"),
    [
        ("y = sigmoid(x2x3, axes = [1]);", TRACT, None),
        ("y = ~erf(x2);", "", "tract refuses it"),
        ("y = sub(y = relu(x2), x = x2);", KHRONOS, "computes another 'y'"),
        ("y = elu(x2, alpha = 0.25);", KHRONOS, "`y` in another way"),
    ],
    ids=["an ignored argument", "no registry", "named operands", "only for negative inputs"],
)
@pytest.mark.filterwarnings("ignore:.*is ignored, as in tract")
def test_tract_is_asked(body, header, reason, tmp_path):
    refusal, caveat = verdict(load(tmp_path, body, header), "tract", from_text=False)
    assert caveat is None
    assert refusal is None if reason is None else reason in refusal


@needs("tract")
def test_tract_is_given_the_archive_as_it_is(tmp_path):
    graph = write(tmp_path, text_of("y = relu(x2);")) / "graph.nnef"
    with tarfile.open(tmp_path / "m.tar", "w") as archive:
        archive.add(graph, "graph.nnef")
        archive.add(tmp_path, "old.dat", recursive=False)
    refusal, _ = verdict(load_nnef(tmp_path / "m.tar"), "tract", from_text=False)
    assert "tract refuses it" in refusal


@needs("tract")
def test_an_input_that_python_cannot_give_is_no_refusal(tmp_path):
    entry = "zero_point_linear_quantize(zero_point = 0, scale = 0.5, bits = 8, signed = false)"
    model = load(tmp_path, "y = copy(x2);", TRACT, {"graph.quant": f'"x2": {entry};'})
    refusal, caveat = verdict(model, "tract", from_text=False)
    assert refusal is None and "tract loads it" in caveat


@needs("nnef")
@pytest.mark.parametrize(("axes", "reason"), [("axes = [1]", None), ("[1]", "parser refuses it")])
def test_khronos_is_asked(axes, reason, tmp_path):
    load(tmp_path / "m", f"y = softmax(x2x3, {axes});").save(tmp_path / "m.tar")
    model = load_nnef(io.BytesIO((tmp_path / "m.tar").read_bytes()))
    refusal, caveat = verdict(model, "khronos", from_text=False)
    assert caveat is None
    assert refusal is None if reason is None else reason in refusal


@needs("tract")
@pytest.mark.parametrize(
    ("module", "name", "value", "reason"),
    [
        (compatibility, "find_spec", lambda _: None, "tract is not installed"),
        (compatibility, "MOST_BYTES", 10, "too large"),
        (probe, "MOST_ELEMENTS", 5, "too large"),
        (probe, "TIMEOUT", 1e-3, "took more than"),
    ],
)
def test_a_verdict_without_an_answer_says_so(module, name, value, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(module, name, value)
    summary = summarize(load(tmp_path, "y = relu(x2x3);", TRACT))
    assert summary.refusals["tract"] is None
    assert "from the text alone" in summary.caveats["tract"] and reason in summary.caveats["tract"]
    assert "needs tract_core" in summary.refusals["khronos"]


def test_a_broken_installation_is_no_refusal(tmp_path, monkeypatch):
    (tmp_path / "tract.py").write_text("raise OSError('no library')")
    monkeypatch.syspath_prepend(tmp_path)
    refusal, caveat = verdict(load(tmp_path / "m", "y = relu(x2);"), "tract", from_text=False)
    assert refusal is None and "cannot be imported: no library" in caveat
