"""What we write, read by the real consumers and re-packed by the real tar programs."""

import importlib.util
import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from nnef_io.container.dat import encode_tensor, read_tensor, write_tensor
from nnef_io.container.paths import Labels
from nnef_io.container.writer import write_container
from nnef_io.weights.blobs import MemoryBlob
from nnef_io.weights.tensors import InMemory
from tests.container.support import KINDS, python, stored

NAMES = ["/a/W", "a/w", "A.dat/w", "A", "graph.nnef", "x/graph.nnef", "CON", ".b", "long/" * 40]
FOREIGN_LABELS = ["entrée/模型", "deep/" * 30 + "w"]
ARRAYS = [
    *(np.arange(-3, 7).astype(dtype) for dtype in ("?", "f2", "f4", "f8", "i1", "i4", "i8", "u1")),
    np.zeros([0], bool),
    np.arange(600_000, dtype="f4"),
    np.array([[1.5]], "f4"),
]
RUN_IN_TRACT = """
import json, sys, numpy, tract
for path in sys.argv[1:]:
    _, *results = tract.nnef().load(path).into_runnable().run([numpy.zeros([1], "f4")])
    arrays = [result.to_numpy() for result in results]
    print(json.dumps([[a.dtype.name, a.shape, a.ravel()[-12:].tolist()] for a in arrays]))
"""


def needs(module):
    """Skip without importing: the peers can abort the process."""
    missing = os.name == "nt" or importlib.util.find_spec(module) is None
    return pytest.mark.skipif(missing, reason=f"needs {module}")


def members():
    labels = [*map(Labels().claim, NAMES), *FOREIGN_LABELS]
    pairs = list(zip(labels, ARRAYS, strict=True))
    outputs = ", ".join(f"v{i}" for i in range(len(pairs)))
    variables = "".join(
        f"v{i} = variable<scalar>(label = '{label}', shape = {list(array.shape)});\n"
        for i, (label, array) in enumerate(pairs)
    )
    text = (
        f"version 1.0;\ngraph g(x) -> (y, {outputs}) {{\n"
        f"x = external<scalar>(shape = [1]);\ny = neg(x);\n{variables}}}\n"
    )
    tensors = [(label + ".dat", encode_tensor(InMemory(array), label)) for label, array in pairs]
    return [("graph.nnef", MemoryBlob(text.encode())), *tensors]


def assert_right_in_tract(paths):
    expected = [[a.dtype.name, list(a.shape), a.ravel()[-12:].tolist()] for a in ARRAYS]
    answers = python(RUN_IN_TRACT, *paths).stdout.splitlines()
    assert list(map(json.loads, answers)) == [expected] * len(paths)


@needs("tract")
def test_tract_loads_every_kind(tmp_path):
    for kind in KINDS:
        write_container(tmp_path / kind, members())
    write_container(tmp_path / "stored.tgz", members(), level=0)
    assert_right_in_tract(list(tmp_path.iterdir()))


@needs("tract")
@pytest.mark.parametrize("program", ["tar", "bsdtar"])
def test_unpacked_and_packed_again(tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    write_container(tmp_path / "ours.tgz", members())
    (tmp_path / "m").mkdir()
    run = {"cwd": tmp_path, "check": True, "env": os.environ | {"LC_ALL": "C.UTF-8"}}
    subprocess.run([program, "-xzf", "ours.tgz", "-C", "m"], **run)
    subprocess.run([program, "-czf", "theirs.tgz", "-C", "m", "."], **run)
    subprocess.run([program, "--format=pax", "-cf", "wrapped.tar", "m"], **run)
    assert_right_in_tract([tmp_path / "theirs.tgz"])
    for name in "m", "theirs.tgz", "wrapped.tar":
        assert stored(tmp_path / name) == stored(tmp_path / "ours.tgz")


@needs("nnef")
def test_khronos_reads_our_tensors_and_we_read_theirs(tmp_path):
    code = """
import sys, nnef
for path in sys.argv[1:]:
    with open(path, "rb") as ours, open(path + ".copy", "wb") as theirs:
        nnef.write_tensor(theirs, nnef.read_tensor(ours))
"""
    paths = {tmp_path / f"{i}.dat": array for i, array in enumerate(ARRAYS) if array.size}
    for path, array in paths.items():
        write_tensor(path, array)
    python(code, *paths)
    for path, array in paths.items():
        back = read_tensor(f"{path}.copy")
        assert back.dtype == array.dtype and np.array_equal(back, array)
