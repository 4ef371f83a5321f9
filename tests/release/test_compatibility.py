"""What users wrote or stored with an earlier release keeps working."""

import inspect

import pytest

import nnef_io
from tests.cases import read_case
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import FIXTURES
from tests.release.interface import interface, members, pinned

ARCHIVES = sorted(  # those with a sample of their own are in test_archives.py
    path.name
    for path in (FIXTURES / "archives").glob("*.nnef.*")
    if not path.with_suffix("").with_suffix(".npz").exists()
)


def test_nothing_leaves_the_interface():
    assert sorted(set(pinned()) - set(interface())) == []


def test_all_of_the_interface_is_pinned():
    """`python -m tests.release.interface` adds what is new."""
    assert sorted(set(interface()) - set(pinned())) == []


def test_all_that_is_public_has_a_docstring():
    things = {name: getattr(nnef_io, name) for name in nnef_io.__all__}
    things |= {name: x for name, x in members(nnef_io.Model).items() if name[0] != "_"}
    assert [name for name, thing in things.items() if not inspect.getdoc(thing)] == []


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_stored_archive_loads_whole(name):
    """The name is the release, the case that it was converted from, and the target."""
    case = read_case(FIXTURES / "cases" / name.split("_")[1])
    sample = case.samples[0]
    right = dict(zip((y.name for y in case.graph.output), case.expected[0], strict=True))
    with nnef_io.load_nnef(FIXTURES / "archives" / name) as model:
        assert (set(model.inputs), set(model.outputs)) == (set(sample), set(right))
        answers = [[right[output] for output in model.outputs]]
        assert_agree([model.run(sample).values()], answers)
        assert_agree(in_onnxruntime(model.to_onnx(), [sample]), answers)


@pytest.mark.parametrize(
    ("name", "operator", "count"),
    [
        ("0.2.0_lstm-bidirectional_tract", "LSTM", 2),
        ("0.2.0_transformer_tract", "LayerNormalization", 5),
        ("0.2.0_transformer_khronos", "LayerNormalization", 5),
    ],
)
def test_a_stored_archive_keeps_its_composites(name, operator, count):
    with nnef_io.load_nnef(FIXTURES / "archives" / f"{name}.nnef.tgz") as model:
        assert [node.op_type for node in model.to_onnx().graph.node].count(operator) == count
