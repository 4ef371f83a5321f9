"""Regions of interest, which no consumer runs, against the text of the standard."""

import numpy as np
import pytest

from nnef_io import ShapeError
from tests.frontends.nnef.support import given, run

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves open")


def pooled(folder, call, x, regions, images):
    regions, images = np.float32(regions), np.int32(images)
    body = (
        f"r = variable(shape = {list(regions.shape)}, label = 'r');"
        f" b = variable<integer>(shape = {list(images.shape)}, label = 'b');"
        f" y = {call.replace('(', f'({x}, r, b, ', 1)};"
    )
    return run(folder, body, files={"r.dat": regions, "b.dat": images})


@pytest.mark.parametrize(("name", "reduce"), [("max", np.max), ("avg", np.mean)])
@pytest.mark.parametrize("images", [[1, 0], [[1], [0]]], ids=["vector", "column"])
@pytest.mark.parametrize("size", [[3], [2, 3], [1, 2, 4]], ids=str)
def test_pooling(name, reduce, images, size, tmp_path):
    """Corners are rounded. Cells are ceil(length / count) long, and floor(length / count) apart."""
    axes = len(size)
    regions = [[0.4] * axes + [8.2] * axes, [1.5] * axes + [6.6] * axes]
    label = "x2x3" + "x9" * axes
    y = pooled(tmp_path, f"{name}_roi_pool(output_size = {size})", label, regions, images)
    assert y.shape == (2, 3, *size)
    for region, channel, *cell in np.ndindex(y.shape):
        begin, length = [(0, 8), (2, 5)][region]
        starts = [begin + i * (length // n) for i, n in zip(cell, size, strict=True)]
        box = [slice(a, a - (-length // n)) for a, n in zip(starts, size, strict=True)]
        items = given(label)[label][1 - region, channel, *box]
        assert y[region, channel, *cell] == pytest.approx(reduce(items), abs=1e-6)


def test_an_empty_region_gives_zeros(tmp_path):
    y = pooled(tmp_path, "max_roi_pool(output_size = [2])", "x1x1x4", [[2, 2], [7, 9]], [0, 0])
    assert not y.any()


@pytest.mark.parametrize("method", ["symmetric", "asymmetric", "aligned"])
@pytest.mark.parametrize(("x", "extents"), [("x1x2x3", [3]), ("x1x2x3x4", [3, 4])])
def test_resampling_a_whole_image_is_upsampling(method, x, extents, tmp_path):
    call = f"roi_resample(output_size = {[2 * n for n in extents]}, method = '{method}')"
    y = pooled(tmp_path, call, x, [[0] * len(extents) + extents], [[0]])
    upsample = f"multilinear_upsample({x}, factor = {[2] * len(extents)}, method = '{method}')"
    np.testing.assert_allclose(y, run(tmp_path, f"y = {upsample};"), atol=1e-5)


@pytest.mark.parametrize(("name", "reduce"), [("max", np.max), ("avg", np.mean)])
def test_aligning_pools_the_samples(name, reduce, tmp_path):
    call = f"{name}_roi_align(output_size = [1, 2], sampling_rate = [3, 2])"
    y = pooled(tmp_path, call, "x2x1x6x6", [[1, 2, 4, 6]], [1])
    crop = given("x2x1x6x6")["x2x1x6x6"][1, 0, 1:4, 2:6]
    np.testing.assert_allclose(y.ravel(), reduce(crop.reshape(3, 2, 2), (0, 2)), atol=1e-6)


@pytest.mark.parametrize(
    ("regions", "images", "size"),
    [([[0, 0, 1]], [0], [1, 1]), ([[0, 0, 1, 1]], [0, 0], [1, 1]), ([[0, 0, 1, 1]], [0], [1])],
)
def test_operands_that_do_not_fit(regions, images, size, tmp_path):
    with pytest.raises(ShapeError, match="y = max_roi_pool"):
        pooled(tmp_path, f"max_roi_pool(output_size = {size})", "x1x1x4x4", regions, images)
