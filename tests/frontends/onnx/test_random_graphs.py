"""`NNEF_IO_SEEDS=0:5000 pytest tests/frontends/onnx/test_random_graphs.py` runs it for longer."""

import os

import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, in_child, in_onnxruntime, needs
from tests.frontends.onnx.drafts import nudged
from tests.frontends.onnx.graphs import edge_samples, random_graph
from tests.frontends.onnx.support import assert_converts

SEEDS = range(*map(int, os.environ.get("NNEF_IO_SEEDS", "0:150").split(":")))
EDGES = "nan", "infinities", "ties", "indices", "short axes"
# The last bits of these operators' results differ between runtimes, so they give no exact ties.
INEXACT = {
    "Sigmoid", "Tanh", "Erf", "Softplus", "Gelu", "HardSwish", "HardSigmoid", "Exp", "Log", "Sin",
    "Mish", "Elu", "Selu", "Celu", "Softmax", "LogSoftmax", "ReduceL2", "ReduceLogSumExp", "Conv",
    "ConvTranspose", "MatMul", "Resize", "LayerNormalization", "InstanceNormalization", "RNN",
    "BatchNormalization", "GRU", "LSTM",
}  # fmt: skip
# Whether onnxruntime passes NaN and infinity through these depends on where in the tensor they are.
BY_POSITION = {
    "MaxPool",
    "GlobalMaxPool",
    "ReduceMax",
    "ReduceMin",
    "TopK",
    "Hardmax",
    "Resize",
    "GRU",
    "LSTM",
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_gives_the_same_with_and_without_passes(tmp_path, seed):
    source, samples = random_graph(seed)
    assert_converts(source, tmp_path, samples)
    assert_converts(source, tmp_path, samples, back=False, optimize=False)


def outputs_or_errors_in_tract(path, samples):
    """Return the outputs for each sample, or None where tract raises an error."""
    import tract

    runnable, results = tract.nnef().load(path).into_runnable(), []
    for sample in samples:
        try:
            results.append([y.to_numpy() for y in runnable.run(list(sample.values()))])
        except tract.TractError:
            results.append(None)
    return results


def reference(source, sample):
    """Return onnxruntime's outputs, or None where it fails. It can abort on an empty tensor."""
    try:
        return in_child(in_onnxruntime, source, [sample])[0]
    except ConsumerError:
        return None


def are_close(got, expected):
    """NaN and the infinities count as one value, since the order of a sum decides between them."""
    got, expected = ([np.where(abs(y) < 3e38, y, np.nan) for y in ys] for ys in (got, expected))
    return all(
        y.shape == want.shape and np.allclose(y, want, 2e-3, 2e-3, equal_nan=True)
        for y, want in zip(got, expected, strict=True)
    )


def is_left_open(source, sample, expected):
    """Say whether runtimes may differ on this sample, by their rounding or their order of work."""
    operators = {node.op_type for node in source.graph.node}
    if operators & BY_POSITION and not all(np.isfinite(x).all() for x in sample.values()):
        return True
    if not operators & INEXACT:
        return False
    moved = [{name: nudged(x, sign) for name, x in sample.items()} for sign in (1, -1)]
    return not all(are_close(outputs, expected) for outputs in in_onnxruntime(source, moved))


@needs("tract")
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_edge_values_give_the_correct_answer_or_an_error(tmp_path, seed):
    """If tract aborts, the child process dies and the test fails."""
    source, ordinary = random_graph(seed)
    nnef_io.convert(source, tmp_path / "m")
    for kind in EDGES:
        samples = edge_samples(source, ordinary, kind, seed)
        results = in_child(outputs_or_errors_in_tract, str(tmp_path / "m"), samples)
        for sample, got in zip(samples, results, strict=True):
            if got is None:
                continue
            expected = reference(source, sample)
            if expected is None:  # onnxruntime also rejects some empty tensors that have an answer
                assert kind != "indices", f"{kind}: onnxruntime rejects {sample}"
            elif not are_close(got, expected):
                assert is_left_open(source, sample, expected), (kind, sample, got, expected)
