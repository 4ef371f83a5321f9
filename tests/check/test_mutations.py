"""The check notices a file in which one weight or one operation has been broken.

`NNEF_IO_SEEDS=0:20 pytest tests/check/test_mutations.py` breaks each model in twenty ways.
"""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnef_io
from tests.cases import read_case
from tests.check.support import model_of
from tests.consumers import ConsumerError, in_tract

pytest.importorskip("tract")

FIXTURES = Path(__file__).parents[2] / "fixtures"
SEEDS = range(*map(int, os.environ.get("NNEF_IO_SEEDS", "0:1").split(":")))

SWAPS = {
    "add": "sub", "sub": "add", "mul": "add", "div": "mul", "min": "max", "max": "min",
    "le": "lt", "lt": "le", "ge": "gt", "gt": "ge", "eq": "ne", "or": "and", "and": "or",
    "relu": "abs", "tanh": "sigmoid", "sigmoid": "tanh", "exp": "sqr", "neg": "abs",
    "sum_reduce": "max_reduce", "mean_reduce": "sum_reduce", "max_reduce": "min_reduce",
    "argmax_reduce": "argmin_reduce", "max_pool": "avg_pool",
}  # fmt: skip


def stored(name):
    case = read_case(FIXTURES / name)
    return case.source, case.samples


def on_noise(source, name, *shape):
    return source, [{name: np.random.default_rng(1).standard_normal(shape, np.float32)}]


def masked_logits():
    text = """(float[N, 8] x) => (float[N, 20] y) {
        a = MatMul(x, u) h = Tanh(a) b = MatMul(h, v) y = Add(b, mask)
    }"""
    mask = np.where(np.arange(20) % 5, -1e4, 0).astype(np.float32)
    return on_noise(model_of(text, u=(8, 6), v=(6, 20), mask=mask), "x", 50, 8)


def boxes_and_scores():
    text = """(float[N, 8, 30] x) => (float[N, 5, 30] y) {
        a = Conv(x, u) b = Sigmoid(a) boxes = Mul(b, side)
        c = Conv(x, v) scores = Sigmoid(c) y = Concat <axis = 1> (boxes, scores)
    }"""
    return on_noise(model_of(text, u=(4, 8, 1), v=(1, 8, 1), side=np.float32(4096)), "x", 2, 8, 30)


MODELS = {
    "masked logits": masked_logits,
    "boxes and scores": boxes_and_scores,
    "convolutions": lambda: stored("cases/face-stem"),
    "recurrence": lambda: stored("cases/lstm-bidirectional"),
    "transformer": lambda: stored("cases/transformer"),
    "half precision": lambda: stored("cases/f16-layernorm-outliers"),
    "branches": lambda: stored("cases/if-data-condition"),
    "loop": lambda: stored("cases/loop-fixed-trips"),
    "quantized": lambda: stored("int8/convs-qop-tensor-u8"),
    "decoder with a cache": lambda: stored("contrib/contrib-gqa-cache-rotary"),
    "boosted trees": lambda: stored("classic-ml/xgboost"),
    "support vectors": lambda: stored("classic-ml/svc-rbf"),
}


def break_weight(folder, random):
    """Scale one slice of one float weight, or reverse the order of an integer one."""
    paths = sorted(folder.rglob("*.dat"))
    if not paths:
        return break_operation(folder, random)
    path = paths[random.integers(len(paths))]
    weight = np.atleast_1d(nnef_io.read_tensor(path)).copy()
    if weight.dtype.kind == "f":
        axis = np.argmax(weight.shape)
        np.moveaxis(weight, axis, 0)[random.integers(weight.shape[axis]), ...] *= 1.5
    else:
        weight = np.flip(weight)
    nnef_io.write_tensor(path, weight.reshape(nnef_io.read_tensor(path).shape))
    return f"the weight {path.name}"


def break_operation(folder, random):
    """Replace one call by a similar operation."""
    text = (folder / "graph.nnef").read_text()
    calls = list(re.finditer(rf"(?m)^[^#\n]*?\b({'|'.join(SWAPS)})\(", text))
    call = calls[random.integers(len(calls))]
    (folder / "graph.nnef").write_text(text[: call.start(1)] + SWAPS[call[1]] + text[call.end(1) :])
    return f"the operation in {call[0].strip()}"


def moves_clearly(broken, intact, share):
    """Return whether a column of an output changes by this share of its own norm."""
    for outputs in zip(broken, intact, strict=True):
        for got, want in zip(*outputs, strict=True):
            if got.shape != want.shape:
                return True
            axis = 1 if want.ndim > 2 else -1
            got, want = (np.moveaxis(np.atleast_1d(y), axis, 0).astype(float) for y in (got, want))
            for a, b in zip(got, want, strict=True):
                if np.linalg.norm(np.nan_to_num(a - b, nan=1)) > share * np.linalg.norm(b) + 1e-3:
                    return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", MODELS)
def test_a_broken_file_fails_the_check(tmp_path, kind, seed):
    source, samples = MODELS[kind]()
    nnef_io.convert(source, tmp_path / "intact")
    intact = in_tract(tmp_path / "intact", samples)
    number = list(MODELS).index(kind) + seed
    random = np.random.default_rng([number, seed])
    share = 0.1 if kind in ("quantized", "half precision") else 0.02
    for attempt in range(20):
        folder = shutil.copytree(tmp_path / "intact", tmp_path / str(attempt))
        what = (break_weight, break_operation)[(number + attempt // 10) % 2](folder, random)
        try:
            if moves_clearly(in_tract(folder, samples), intact, share):
                break
        except ConsumerError:
            continue  # A file that does not even run is too easy to notice.
    else:
        pytest.fail("no mutation moved an output")
    report = nnef_io.verify(source, folder)
    assert not report.passed, f"{what} is broken, but:\n{report.text(verbose=True)}"
    assert "could not be checked" not in report.explanation
