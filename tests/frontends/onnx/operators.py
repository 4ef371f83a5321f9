"""ONNX's own operator tests, as far as NNEF's tensor files can hold their inputs and outputs."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import numpy_helper

STORABLE = {
    T.BOOL, T.FLOAT16, T.FLOAT, T.DOUBLE, T.INT8, T.INT16, T.INT32, T.INT64,
    T.UINT8, T.UINT16, T.UINT32, T.UINT64,
}  # fmt: skip
# Inputs that real models give as constants. They become initializers, and data stays live.
PARAMETERS = {
    "shape", "axes", "axis", "starts", "ends", "steps", "split", "pads", "constant_value",
    "repeats", "K", "k", "scales", "sizes", "size", "roi", "depth", "values", "ratio",
    "training_mode", "dft_length", "frame_step", "frame_length", "output_shape",
    "image_shape", "block_shape", "max_output_boxes_per_class", "iou_threshold",
    "score_threshold", "num_mel_bins", "sample_rate", "lower_edge_hertz",
    "upper_edge_hertz", "M",
}  # fmt: skip
RANDOM_OR_TRAINING = re.compile(r"bernoulli|random|training_dropout|adagrad|adam|momentum")


@functools.cache
def operator_tests():
    """By name: the model, its inputs, and the expected outputs."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = {case.name: case for case in collect_testcases(None)}
    return {
        name.removeprefix("test_"): _prepared(case, cases.get(name.split("_expanded")[0], case))
        for name, case in sorted(cases.items())
        if _in_scope(case)
    }


def _in_scope(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return types <= STORABLE and not RANDOM_OR_TRAINING.search(case.name)


def _parameters(node):
    if not onnx.defs.has(node.op_type, node.domain):
        return set()
    formals = onnx.defs.get_schema(node.op_type, domain=node.domain).inputs
    pairs = list(zip(node.input, formals, strict=False))[1:]
    return {name for name, formal in pairs if formal.name in PARAMETERS}


def _prepared(case, unexpanded):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given, expected = (
        [numpy_helper.to_array(x) if isinstance(x, T) else np.asarray(x) for x in tensors]
        for tensors in case.data_sets[0]
    )
    graph, frozen = model.graph, _parameters(unexpanded.model.graph.node[0])
    inputs = {x.name: array for x, array in zip(graph.input, given, strict=True)}
    for x in [x for x in graph.input if x.name in frozen]:
        graph.initializer.append(numpy_helper.from_array(inputs.pop(x.name), x.name))
        graph.input.remove(x)
    return model, inputs, expected
