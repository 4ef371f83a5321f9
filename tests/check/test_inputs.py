"""Made-up inputs suit the model, and the user's own are checked."""

from itertools import chain, islice

import numpy as np
import pytest

import nnef_io
from nnef_io import verify
from nnef_io.check.inputs.generate import InputGenerator
from nnef_io.errors import FileError, UsageError
from tests.check.support import layers, model_of, written


def generated(model, edges=False):
    """The first attempt at each sample, before onnxruntime has had a say."""
    with nnef_io.convert(model) as converted:
        generator, samples = InputGenerator(converted._restored_graph, list(converted.inputs)), []
        for attempts in chain(
            map(generator.attempts, range(3)),
            (edge.attempts for edge in generator.edges()) if edges else (),
        ):
            for plan, sample in islice(attempts, 1):
                generator.accepted.append(plan)
                samples.append(sample)
        return samples


def test_samples_are_seeded_and_differ_in_size():
    samples, again = generated(layers()), generated(layers())
    assert all(np.array_equal(a["x"], b["x"]) for a, b in zip(samples, again, strict=True))
    assert all(len({sample["x"].shape[axis] for sample in samples}) == 3 for axis in (0, 2, 3))


def test_sizes_meet_the_conditions_of_the_graph():
    model = model_of(
        """(float[N, 1, H, W] x, float[M, 1] z) => (float[N, 2, H, W] y, float[N, K] v) {
            small = MaxPool <kernel_shape = [20, 20], strides = [20, 20]> (x)
            large = Resize(small, , scales)
            y = Concat <axis = 1> (x, large)
            flat = Flatten(small)
            v = Concat <axis = 1> (flat, z)
        }""",
        scales=np.float32([1, 1, 20, 20]),
    )
    shapes = [(*sample["x"].shape, len(sample["z"])) for sample in generated(model)]
    assert all(n == m and h % 20 == w % 20 == 0 for n, _, h, w, m in shapes)
    assert len({h for _, _, h, _, _ in shapes}) == 3


def test_a_long_window_gets_a_long_input():
    model = model_of("(float[1, 1, T] x) => (float[1, 1, U] y) { y = Conv(x, w) }", w=(1, 1, 3000))
    assert all(sample["x"].shape[2] >= 3000 for sample in generated(model))


def test_indices_lengths_and_masks():
    model = model_of(
        """(float[T, B] a, int32[B] b, int64[B, T] attention_mask) => (float[B, T] y) {
            ids = Cast <to = 7> (a)
            x = Gather(table, ids)
            every, h = GRU <hidden_size = 2> (x, w, r, , b)
            total = ReduceSum <keepdims = 0> (h)
            kept = Cast <to = 1> (attention_mask)
            y = Mul(kept, total)
        }""",
        table=(5, 3),
        w=(1, 6, 3),
        r=(1, 6, 2),
    )
    for ids, lengths, mask in (sample.values() for sample in generated(model)):
        assert set(ids.flat) == {0, 1, 2, 3, 4}
        assert 0 < lengths.min() <= lengths.max() == len(ids)
        assert mask[0].all()
        assert set(mask.flat) <= {0, 1}
        assert (np.diff(mask) <= 0).all()


def test_a_mask_covers_the_cache_and_the_new_tokens():
    model = model_of(
        """(float[B, S, 2] x, int64[B, T] mask, int64[B, S] position_ids, float[B, P, 2] past)
        => (float[B, U, 2] present, int64[B, 1] count, int64[B, S] places) {
            present = Concat <axis = 1> (past, x)
            count = ReduceSum(mask, last)
            places = Neg(position_ids)
        }""",
        last=np.int64([1]),
    )
    lengths = set()
    for x, mask, positions, past in (sample.values() for sample in generated(model, edges=True)):
        new, old = x.shape[1], past.shape[1]
        assert mask.shape[1] == old + new
        assert mask.all() or not old
        assert (positions == np.arange(old, old + new)).all()
        lengths.add((min(new, 2), min(old, 1)))
    assert lengths == {(2, 1), (1, 1), (2, 0)}


@pytest.mark.parametrize("lengths", ["int32[B] a, int32 b", "int64[B, T] mask"])
def test_grouped_attention_gets_lengths_that_fit_its_cache(tmp_path, lengths):
    from_mask = """
        count = ReduceSum <keepdims = 0> (mask, one) last = Sub(count, one) a = Cast <to = 6> (last)
        shape = Shape <start = 1> (mask) b = Cast <to = 6> (shape)"""
    model = model_of(
        f"""(float[B, S, 32] x, float[B, 1, P, 8] k, float[B, 1, P, 8] v, {lengths})
        => (float[B, S, 16] y) {{
            {from_mask * ("mask" in lengths)}
            y, k2, v2 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
                (x, , , k, v, a, b)
        }}""",
        one=np.int64([1]),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    report = verify(model, written(model, tmp_path))
    assert report.passed
    assert any("k f32[1, 1, 0, 8]" in sample for sample in report.samples)
    assert not any("512" in sample for sample in report.samples)


def test_a_setting_that_scales_noise_is_zero():
    model = model_of(
        """(float[N] x, float[3] scales) => (float[N] y) {
            draws = RandomNormalLike(x) shaped = Mul(draws, x) gain = Gather(scales, last)
            noise = Mul(shaped, gain) pace = Gather(scales, first) paced = Mul(x, pace)
            y = Add(paced, noise)
        }""",
        first=np.int64(0),
        last=np.int64(2),
    )
    assert all((x["scales"] == 0).tolist() == [False, False, True] for x in generated(model))


def test_axes_that_only_a_branch_ties_are_equal():
    model = model_of(
        """(float[?, 2] a, float[?, 3] b, int64 mode) => (float[?, 5] y) {
            first = Equal(mode, seven)
            y = If(first) <
                then_branch = t () => (float[?, 5] u) { u = Concat <axis = 1> (a, b) },
                else_branch = e () => (float[?, 5] v) { v = Concat <axis = 1> (b, a) }
            >
        }""",
        seven=np.int64(7),
    )
    samples = generated(model)
    assert [(len(x["a"]), len(x["b"])) for x in samples] == [(1, 1), (2, 2), (3, 3)]
    assert {x["mode"] == 7 for x in samples} == {True, False}


def test_values_that_give_nan_are_replaced(tmp_path):
    model = model_of(
        "(float[N, 9] x) => (float[N, 1] y) { l = Log(x) y = ReduceMean <axes = [1]> (l) }"
    )
    assert verify(model, written(model, tmp_path)).passed


@pytest.fixture(scope="module")
def picky(tmp_path_factory):
    """A model that runs only on indices from 1000 up, and its conversion."""
    model = model_of(
        "(int64[N] ids) => (float[N] y) { i = Sub(ids, offset) y = Gather(table, i) }",
        offset=np.int64(1000),
        table=(5,),
    )
    return model, written(model, tmp_path_factory.mktemp("picky"))


def test_a_model_that_rejects_made_up_inputs_asks_for_real_ones(picky, tmp_path):
    report = verify(*picky)
    assert not report.passed
    assert "rejects the made-up inputs" in report.explanation
    assert "/y/Gather" in report.explanation
    assert "samples=" in report.explanation
    np.savez(tmp_path / "io.npz", ids=np.int32([1001, 1004]), y=np.zeros(2))
    report = verify(*picky, samples=[tmp_path / "io.npz", {"ids": [1000]}])
    assert (report.passed, report.samples) == (True, ("ids i64[2]", "ids = 1000"))
    assert "rejects the inputs" in verify(*picky, samples={"ids": [1]}).explanation


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"x": [1]}, r"no array 'ids', only \['x'\]"),
        ({"ids": [[1]]}, r"'ids' is i\d+\[1, 1\], and the model takes i64\[N\]"),
        ({"ids": [0.5]}, "'ids' is f64"),
        ({"ids": ["a"]}, "not an array of numbers"),
        ([], "must be an .npz file"),
        ([3], "arrays by name"),
    ],
)
def test_bad_samples(picky, samples, message):
    with pytest.raises(UsageError, match=message):
        verify(*picky, samples=samples)


def test_bad_sample_files(picky, tmp_path):
    np.save(tmp_path / "one.npy", [1])
    np.savez(tmp_path / "objects.npz", ids=np.array([{}]))
    (tmp_path / "text.npz").write_text("hello")
    for name in "one.npy", "objects.npz", "text.npz", "missing.npz":
        with pytest.raises(FileError, match=name):
            verify(*picky, samples=tmp_path / name)
