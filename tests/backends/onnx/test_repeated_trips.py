"""A model that goes to NNEF and back several times stays correct, and does not grow."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import model, noise

HEAD = """(float[T] x, int64[1] k) => (float[?] y) <int64[1] zero = {0}, int64[1] one = {1},
    int64[1] four = {4}, int64[1] far = {99}> { t = Shape(x)"""
BODIES = {
    "data-dependent size": "y = ConstantOfShape(k)",
    "last elements": "n = Neg(t) a = Slice(x, zero, four) y = Slice(a, n, far)",
    "start of either sign": "n = Sub(four, t) y = Slice(table, n, far)",
    "strided slice": "n = Sub(four, t) y = Slice(table, n, far, zero, four)",
    "broadcast size": "n = Min(t, one) a = Slice(x, zero, n) s = Shape(a) y = Expand(x, s)",
    "comparison of sizes": "n = Add(t, t) e = Equal(n, four) m = Neg(x) y = Where(e, x, m)",
    "empty mean": "y = ReduceMean(x, zero)",
}
# The formula of such a start is simplified differently on the second and third trips.
SETTLE_LATE = "start of either sign", "strided slice"


@pytest.mark.parametrize("name", BODIES)
def test_later_trips_add_no_nodes(name, tmp_path):
    source = model(f"{HEAD} {BODIES[name]} }}", table=noise(6))
    samples = [{"x": noise(n), "k": np.array([n // 2])} for n in (0, 1, 2, 4, 5, 12)]
    expected, counts = in_onnxruntime(source, samples), []
    for trip in range(5):
        nnef_io.convert(source, path := tmp_path / f"{trip}.nnef.tar")
        with nnef_io.load_nnef(path) as loaded:
            source = loaded.to_onnx()
        assert_agree(in_onnxruntime(source, samples), expected)
        counts.append(len(source.graph.node))
    assert counts[-1] <= counts[2 if name in SETTLE_LATE else 0]
