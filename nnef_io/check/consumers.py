"""The program of a child process: it loads one model in one consumer, and runs it on request.

Every consumer can abort its process. This file is run by its path, so that it starts quickly.
Requests and answers are pickles. An answer is a result, its seconds, and an error message or None.
"""

from __future__ import annotations

import faulthandler
import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

Runner = Callable[[dict[str, Any]], list[Any]]

_TO_IMPORT = 10  # Importing a consumer gets this many extra seconds.
BROKEN = "its package cannot be imported"

_LONGEST_WAIT = 1e6  # A timer on Windows cannot wait many more seconds than this.

# The standard operations that Khronos's executor runs only through their definitions.
_COMPOUND = """
    add_n area_downsample batch_normalization clamp copy_n l1_normalization l2_normalization
    leaky_relu linear_quantize local_contrast_normalization local_mean_normalization
    local_response_normalization local_variance_normalization logarithmic_quantize
    min_max_linear_quantize moments nearest_downsample nearest_upsample prelu rms_pool
    separable_conv separable_deconv softabs zero_point_linear_quantize
"""


def _onnxruntime(model: str | bytes, folder: str) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # DynamicQuantizeLSTM quantizes each thread's rows apart.
    if isinstance(model, bytes):
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, folder)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def _tract(path: str) -> Runner:
    import tract

    context = tract.nnef().with_onnx().with_pulse().with_tract_extra().with_tract_transformers()
    runnable = context.load(path).into_runnable()

    def array(tensor: Any) -> Any:
        return None if "TDIM" in str(tensor.datum_type()).upper() else tensor.to_numpy()

    return lambda inputs: [array(y) for y in runnable.run(list(inputs.values()))]


def _pulsed(path: str, symbol: str, pulse: int) -> Runner:
    """Load a model for streaming. A run returns the outputs, then their delays and axes."""
    import tract

    model = tract.nnef().with_onnx().with_tract_transformers().load(path)
    model.transform(tract.Pulse(pulse, symbol=symbol))
    facts = [model.property(f"pulse.{key}").to_numpy().tolist() for key in ("delay", "output_axes")]
    state = model.into_runnable().spawn_state()
    return lambda inputs: [*(y.to_numpy() for y in state.run(list(inputs.values()))), *facts]


def _khronos(folder: str) -> Runner:
    import nnef
    import numpy as np

    graph = nnef.load_graph(folder)
    own = sorted({operation.name for operation in graph.operations} - nnef.StandardOperations)
    nnef.infer_shapes(nnef.load_graph(folder, lowered=own))
    dtypes = {"scalar": np.float32, "integer": np.int32, "logical": np.bool_}
    declared = [dtypes[graph.tensors[name].dtype] for name in graph.inputs]

    def run(inputs: dict[str, Any]) -> list[Any]:
        pairs = zip(inputs.values(), declared, strict=True)
        narrowed = [x.astype(dtype, order="C") for x, dtype in pairs]  # nnef ignores strides
        with nnef.Session(folder, lowered=own + _COMPOUND.split()) as session:
            return [np.array(y) for y in session(*narrowed)]

    return run


def _khronos_parser(folder: str) -> None:
    import nnef

    nnef.load_graph(folder)


def _interpreter(path: str, dialect: str | None = None) -> Runner:
    import nnef_io

    model = nnef_io.load_nnef(path, dialect)
    names = model.graph.input_names
    return lambda inputs: list(model.run(dict(zip(names, inputs.values(), strict=True))).values())


def _parser_and_interpreter(folder: str) -> Runner:
    _khronos(folder)
    return _interpreter(folder)


_CONSUMERS: dict[str, tuple[str, Callable[..., Runner | None]]] = {
    "onnxruntime": ("onnxruntime", _onnxruntime),
    "tract": ("tract", _tract),
    "tract, pulsed": ("tract", _pulsed),
    "Khronos nnef": ("nnef", _khronos),
    "Khronos parser": ("nnef", _khronos_parser),
    "Khronos parser and Model.run": ("nnef", _parser_and_interpreter),
    "Model.run": ("nnef_io.api.load", _interpreter),
}


def _serve() -> None:
    """Load the model that the first request names, then run it once for each further request."""
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a consumer prints must not end up among the answers.
    sys.path[:], consumer, arguments, timeout = pickle.load(requests)
    module, load = _CONSUMERS[consumer]

    def timed(limit: float, job: Callable[..., Any], *given: Any) -> tuple[Any, float, str | None]:
        # This watchdog exits with status 1, even if the job holds the GIL or the parent is gone.
        faulthandler.dump_traceback_later(min(limit, _LONGEST_WAIT), exit=True)
        start = time.perf_counter()
        try:
            return job(*given), time.perf_counter() - start, None
        except Exception as error:
            return None, 0, str(error) or repr(error)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def answer(*fields: Any) -> None:
        pickle.dump(fields, answers)
        answers.flush()

    if error := timed(timeout + _TO_IMPORT, importlib.import_module, module)[2]:
        return answer(None, 0, f"{BROKEN}: {error}")
    run, seconds, error = timed(timeout, load, *arguments)
    answer(None, seconds, error)
    while run and requests.peek(1):
        answer(*timed(timeout, run, pickle.load(requests)))


if __name__ == "__main__":
    _serve()
