"""Every operation is right in Khronos's executor, and in tract where that is promised."""

import re

import pytest

from nnef_io import interpreter
from nnef_io.backends.nnef.names import STANDARD_OPERATIONS
from nnef_io.errors import ConversionError
from tests.backends.khronos.cases import CASES
from tests.backends.khronos.support import as_standard, assert_same, graph_of, run_all, strict
from tests.consumers import in_khronos_tools, needs


class Case:
    def __init__(self, path, function, inputs):
        graph = graph_of(function, *inputs)
        self.expected = interpreter.run(graph, dict(zip(graph.input_names, inputs, strict=True)))
        try:
            self.model, options = strict(graph, flat=False), {}
        except ConversionError:  # test_precision.py says which models need the flag
            options = {"allow_narrowing": True}
            self.model = strict(graph, flat=False, **options)
        self.flat = strict(graph, flat=True, **options)
        self.jobs = {"usual": (self.model.save(path), inputs)}
        if self.flat.text != self.model.text:
            self.jobs["flat"] = self.flat.save(path.with_suffix(".flat")), inputs


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    return {name: Case(folder / str(i), *CASES[name]) for i, name in enumerate(CASES)}


@pytest.fixture(scope="module")
def in_khronos(cases):
    jobs = {(name, form): job for name in cases for form, job in cases[name].jobs.items()}
    return dict(zip(jobs, run_all("nnef", list(jobs.values())), strict=True))


@pytest.fixture(scope="module")
def in_tract(cases):
    names = [name for name in cases if "not for tract" not in str(cases[name].model.notes)]
    jobs = [cases[name].jobs["usual"] for name in names]
    return dict(zip(names, run_all("tract", jobs), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_correct_in_khronos(name, cases, in_khronos):
    case = cases[name]
    for form in case.jobs:
        assert_same(in_khronos[name, form], case.expected.values())
    assert "\nfragment " not in case.flat.text
    assert set(re.findall(r" = (\w+)[(<]", case.flat.text)) <= STANDARD_OPERATIONS


@pytest.mark.parametrize("name", CASES)
def test_correct_in_tract_unless_a_note_says_otherwise(name, cases, in_tract):
    case = cases[name]
    if name in in_tract:
        assert_same(in_tract[name], case.expected.values())
    else:
        assert (
            re.search(r"cast<|gather\(|constant<|_upsample\(", case.model.text)
            or "graph.quant" in case.model.files
        )


# The interpreter has no dilated averages or empty bools, and graph.quant fails with numpy 2.4.
NOT_IN_KHRONOS_TOOLS = re.compile(r"pool-(padded_)?mean-[02]|empty-bool|quantize.*")


@needs("torch")
@needs("nnef_tools")
def test_correct_in_the_interpreter_of_khronos_tools(cases):
    for name, case in cases.items():
        if not NOT_IN_KHRONOS_TOOLS.fullmatch(name):
            path, inputs = case.jobs.get("flat") or case.jobs["usual"]
            (got,) = in_khronos_tools(path, [dict(enumerate(map(as_standard, inputs)))])
            assert_same(got, case.expected.values())


def test_common_layers_run_in_both(in_tract):
    common = ["erf", "round_even", "lstm", "pad-edge-f32-2", "resize-linear-(6, 9)"]
    assert set(common) <= set(in_tract)
