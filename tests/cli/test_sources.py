"""ONNX files as people have them, and arguments as people give them."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io.frontends.onnx import registry
from nnef_io.frontends.onnx.protobuf.messages import GraphMessage, Tensor
from tests.container.support import posix_only
from tests.frontends.onnx.support import model, noise

NORM = """(float[1,1,4] x) => (float[1,1,4] y) { c = Conv<%s>(x, w)
    y = BatchNormalization<%s>(c, v, v, v, v) }"""


@posix_only
@pytest.mark.parametrize(
    "line",
    [
        "onnx2nnef pipe out.tgz --check",
        "nnef-io shapes pipe -o out.onnx",
        "nnef-io check pipe m.tar",
    ],
)
def test_a_pipe_is_read_once(run, line):
    run("onnx2nnef m.onnx m.tar")
    os.mkfifo("pipe")
    data = Path("m.onnx").read_bytes()
    threading.Thread(target=Path("pipe").write_bytes, args=[data], daemon=True).start()
    assert run(line).status == 0
    assert "name the output" in run("onnx2nnef pipe").err


@posix_only
def test_a_file_on_standard_input_is_checked(run):
    code = "import nnef_io; nnef_io.convert('/dev/stdin', 'out.tar', check=True)"
    with Path("m.onnx").open("rb") as file:
        assert subprocess.run([sys.executable, "-c", code], stdin=file).returncode == 0


@posix_only
def test_shapes_are_written_beside_a_model_in_a_download_cache(run):
    for folder in "blobs", "snapshot":
        Path(folder).mkdir()
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(onnx.load("m.onnx"), "blobs/a.onnx", **external)
    Path("blobs/m.data").rename("blobs/b")
    Path("snapshot/m.onnx").symlink_to("../blobs/a.onnx")
    Path("snapshot/m.data").symlink_to("../blobs/b")
    assert run("nnef-io shapes snapshot/m.onnx -o snapshot/shapes.onnx").status == 0
    assert "being read" in run("nnef-io shapes snapshot/m.onnx -o snapshot/m.data").err
    assert "beside" in run("nnef-io shapes snapshot/m.onnx -o blobs/shapes.onnx").err


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("name", ["m.onnxtxt", "m.textproto", "m.json"])
def test_onnx_in_text_form_is_named_with_a_way_out(run, name):
    onnx.save(onnx.load("m.onnx"), name)
    exec(
        run(f"onnx2nnef {name}").err.partition("text form; try: ")[2], {"onnx": onnx, "FILE": name}
    )
    assert run("onnx2nnef model.onnx").status == 0


def test_a_numpy_integer_fixes_a_symbol(run):
    sizes = {"N": np.int64(2)}
    nnef_io.convert("m.onnx").save("m.tar", symbols=sizes)
    for fixed in nnef_io.convert("m.onnx", symbols=sizes), nnef_io.load_nnef("m.tar"):
        assert fixed.inputs["x"].shape == (2, 4)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        (("group = 1", "epsilon = float[1] {1}"), "'epsilon' must be a number"),
        (("group = 1", "epsilon = [1.0]"), "'epsilon' must be a number"),
        (("group = 1", 'epsilon = "1"'), "'epsilon' must be a number"),
        (("group = 1.0", "epsilon = 1.0"), "'group' must be an integer"),
        (("strides = [1.0]", "epsilon = 1.0"), "'strides' must be a list of integers"),
        (("auto_pad = 1", "epsilon = 1.0"), "'auto_pad' must be a string"),
    ],
)
def test_an_attribute_of_the_wrong_kind_is_refused(attributes, words):
    with pytest.raises(nnef_io.ConversionError, match=words):
        nnef_io.convert(model(NORM % attributes, w=noise(1, 1, 1), v=np.float32([1])))


def test_lowerings_take_attributes_of_the_kinds_that_the_standard_gives():
    tensor, graph = (kind(*[None] * len(kind._fields)) for kind in (Tensor, GraphMessage))
    examples = {"INT": 1, "FLOAT": 0.5, "STRING": "a", "TENSOR": tensor, "GRAPH": graph}
    examples |= {f"{kind}S": [x] for kind, x in examples.items()}
    registry.load_built_ins()
    for schema in onnx.defs.get_all_schemas_with_history():
        lowering = registry.find(schema.domain, schema.name, schema.since_version)
        for name, attribute in schema.attributes.items():
            if lowering and name in lowering.attributes and attribute.type.name in examples:
                hint = lowering.function.__annotations__[lowering.attributes[name]]
                assert not registry._expected_kind(examples[attribute.type.name], hint), (
                    schema.name,
                    name,
                )
