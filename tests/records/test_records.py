"""A file reads back as the model that it was written from, until somebody edits it."""

from collections import Counter

import numpy as np
import pytest

import nnef_io
from nnef_io import ops
from nnef_io.backends.nnef import target
from nnef_io.ir.composite import COMPOSITES, Composite
from nnef_io.ir.graph import Nested, live_nodes
from nnef_io.ir.op import Op
from nnef_io.records.operations import PRIMITIVES
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import FIXTURES, model, noise, samples_for

MASK = """(float[T] x, int64[1] n) => (float[T] y) {
    zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
    shape = Shape(x)  length = Squeeze(shape)  positions = Range(zero, length, one)
    mask = Less(positions, n)  negated = Neg(x)  y = Where(mask, x, negated)
}"""
RESIZE = """(float[1,1,30] x) => (float[1,1,100] y) {
    sizes = Constant<value_ints = [1, 1, 100]>()  y = Resize<mode = "linear">(x, , , sizes)
}"""
GRAPHS = {
    "barrier": MASK,
    "substitute": RESIZE,
    "broadcast": """(float[N,3] x, float[N,2] z) => (float[N,1] y) <float[5,1] w = {1,2,3,4,5}> {
        one = Constant<value = float[1,2] {1, 2}>()  shape = Shape(z)  wide = Expand(one, shape)
        joined = Concat<axis = 1>(x, wide)  y = MatMul(joined, w)
    }""",
    "data-dependent size": """(float[T] x) => (float[1,?] y) {
        zero = Constant<value_float = 0.0>()  keep = Greater(x, zero)
        places = NonZero(keep)  y = Gather(x, places)
    }""",
    "branch": """(float[T] x, bool c) => (float[?] y) {
        y = If(c) <
            then_branch = twice () => (float[?] a) { a = Concat<axis = 0>(x, x) },
            else_branch = once () => (float[?] b) { b = Neg(x) }
        >
    }""",
    "loop": """(int64[2] start, int64[T,2] x) => (int64[2] last, int64[T,2] all) {
        last, all = Scan<
            num_scan_inputs = 1,
            body = step (int64[2] s, int64[2] row) => (int64[2] t, int64[2] u) {
                t = Add(s, row)  u = Mul(t, t)
            }
        >(start, x)
    }""",
    "bounded size": """(float[1,1,T] x) => (float[1,1,?] y) <float[1,1,1] w = {2}> {
        c = Conv<strides = [3]>(x, w)  y = MaxPool<kernel_shape = [1], strides = [2]>(c)
    }""",
}


def operations(graph):
    """Count each operation together with the types of its results, in bodies too."""
    found = Counter()
    for node in live_nodes(graph.nodes, graph.outputs):
        if isinstance(node.op, Nested):
            found += operations(node.op.body)
        elif not isinstance(node.op, ops.Iota):  # a measured range may stand in for one
            found[node.op, tuple(y.type for y in node.outputs)] += 1
    return found


def operators(loaded):
    return {node.op_type for node in loaded.to_onnx().graph.node}


def edit(folder, old, new):
    text = (folder / "graph.nnef").read_text()
    assert old in text
    (folder / "graph.nnef").write_text(text.replace(old, new))
    return nnef_io.load_nnef(folder)


@pytest.fixture
def written(monkeypatch):
    """The graphs that are handed to the writer."""
    graphs, with_records = [], target.with_records

    def watched(text, graph, *rest):
        graphs.append(graph)
        return with_records(text, graph, *rest)

    monkeypatch.setattr(target, "with_records", watched)
    return graphs


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_reader_restores_the_graph_that_was_written(name, flat, written, tmp_path):
    nnef_io.convert(model(GRAPHS[name]), tmp_path / "m", flat=flat)
    restored = nnef_io.load_nnef(tmp_path / "m")._restored_graph
    assert operations(restored) == operations(written[0])


@pytest.mark.parametrize("name", ["barrier", "substitute"])
def test_a_strict_file_is_restored_with_the_dtypes_of_the_model(name, written, tmp_path):
    symbols = {} if name == "substitute" else {"T": 70}
    nnef_io.convert(model(GRAPHS[name]), tmp_path / "m", target="khronos", symbols=symbols)
    restored = nnef_io.load_nnef(tmp_path / "m")._restored_graph
    assert operations(restored) == operations(written[0])


@pytest.mark.parametrize("name", GRAPHS)
def test_saving_again_adds_nothing(name, tmp_path):
    nnef_io.convert(model(GRAPHS[name]), tmp_path / "0")
    for trip in range(3):
        with nnef_io.load_nnef(tmp_path / str(trip)) as loaded:
            loaded.save(tmp_path / str(trip + 1), target="tract")
    counts = {(tmp_path / str(trip) / "graph.nnef").read_text().count(";\n") for trip in range(4)}
    assert len(counts) == 1


@pytest.mark.parametrize("name", GRAPHS)
def test_trips_through_onnx_settle_and_stay_correct(name, tmp_path):
    source = again = model(GRAPHS[name])
    counts = []
    for _ in range(4):
        again = nnef_io.convert(again).to_onnx()
        counts.append(len(again.graph.node))
    assert counts[-1] <= counts[1]
    samples = samples_for(source)
    assert_agree(in_onnxruntime(again, samples), in_onnxruntime(source, samples))


def test_a_guard_says_why_it_is_there(tmp_path):
    nnef_io.convert(model(MASK), tmp_path / "m")
    text = (tmp_path / "m" / "graph.nnef").read_text()
    assert "# model: mask == binary(positions, n, name='lt')  # followed-expression" in text
    assert "# - followed-expression: " in text


def test_fixing_a_symbol_starts_from_the_model(tmp_path):
    source = model(MASK)
    nnef_io.convert(source).save(tmp_path / "m", symbols={"T": 80})
    loaded = nnef_io.load_nnef(tmp_path / "m")
    assert "BitwiseOr" not in operators(loaded)
    samples = [{"x": noise(80), "n": np.array([3])}]
    assert_agree(in_onnxruntime(loaded.to_onnx(), samples), in_onnxruntime(source, samples))


@pytest.mark.parametrize(
    ("old", "new", "signs"),
    [("mask = lt(", "mask = le(", [1, 1, -1]), ("name='lt'", "name='le'", [1, -1, -1])],
)
def test_an_edited_file_means_what_its_statements_say(old, new, signs, tmp_path):
    nnef_io.convert(model(MASK), tmp_path / "m")
    sample = {"x": np.ones(3, np.float32), "n": np.array([1])}
    ((y,),) = in_onnxruntime(edit(tmp_path / "m", old, new).to_onnx(), [sample])
    assert y.tolist() == signs


def test_a_comment_that_is_no_record_is_only_a_comment(tmp_path):
    nnef_io.convert(model(MASK), tmp_path / "m")
    assert "BitwiseOr" in operators(edit(tmp_path / "m", "mask == binary(", "mask is ((("))


def test_an_edited_table_of_the_back_end_is_not_lost(tmp_path):
    nnef_io.convert(model(RESIZE), tmp_path / "m", target="khronos")
    assert "Resize" in operators(nnef_io.load_nnef(tmp_path / "m"))
    floats = nnef_io.load_nnef(tmp_path / "m").tensors
    label = next(label for label in floats if floats[label].dtype.kind == "f")
    path = tmp_path / "m" / f"{label}.dat"
    path.write_bytes(path.read_bytes()[:-4] + np.float32(9).tobytes())
    loaded, samples = nnef_io.load_nnef(tmp_path / "m"), [{"x": noise(1, 1, 30)}]
    assert "Resize" not in operators(loaded)
    assert_agree(in_onnxruntime(loaded.to_onnx(), samples), [loaded.run(samples[0]).values()])


def test_white_space_and_metadata_keep_the_records(tmp_path):
    nnef_io.convert(model(MASK)).save(tmp_path / "m", metadata={"author": "a team"})
    assert "BitwiseOr" not in operators(edit(tmp_path / "m", " = ", "\n  =  "))


def test_any_name_stays_text_in_a_record(written, tmp_path):
    source, odd = model(MASK), "a\n'); \u00e9 # lambda"
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "for\n"
    source.graph.input[1].name = source.graph.node[5].input[1] = odd
    nnef_io.convert(source, tmp_path / "m")
    loaded = nnef_io.load_nnef(tmp_path / "m")
    assert operations(loaded._restored_graph) == operations(written[0])
    assert loaded._restored_graph.input_names == ["x", odd]


def test_a_real_model_comes_back_without_barriers():
    assert "BitwiseOr" not in operators(nnef_io.convert(FIXTURES / "transformer.onnx"))


def test_every_primitive_has_a_name_of_its_own():
    def leaves(kind):
        inner = [x for x in kind.__subclasses__() if x.__module__.startswith("nnef_io.ops.")]
        return {leaf for x in inner for leaf in leaves(x)} or {kind}

    assert {x for x in leaves(Op) if not issubclass(x, Composite)} <= set(PRIMITIVES.values())
    assert PRIMITIVES.keys().isdisjoint(COMPOSITES)
