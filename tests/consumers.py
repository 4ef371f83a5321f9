"""The real consumers. tract and Khronos's executor can abort or hang, so they run in a child."""

import importlib.util
import multiprocessing
import os
import sys

import numpy as np
import pytest

from nnef_io.check import consumers as programs

REGISTRIES = ("onnx", "pulse", "tract_extra", "tract_transformers")
TIMEOUT = 20
MOST_MEMORY = 3 * 2**30


def has(module):
    return importlib.util.find_spec(module) is not None


def needs(module):
    return pytest.mark.skipif(not has(module), reason=f"needs {module}")


class ConsumerError(Exception):
    pass


def _tract(path, samples, registries):
    import tract

    context = tract.nnef()
    for name in registries:
        context = getattr(context, f"with_{name}")()
    runnable = context.load(path).into_runnable()
    return [[y.to_numpy() for y in runnable.run(list(x.values()))] for x in samples]


def _khronos(path, samples):
    return list(map(programs._khronos(path), samples))


def _khronos_tools(path, samples):
    """Run nnef_tools' interpreter, which is built on PyTorch, with nothing lowered."""
    from nnef_tools.interpreter.pytorch import Interpreter

    interpreter = Interpreter(path, device="cpu")
    return [list(interpreter(list(x.values())).values()) for x in samples]


def _serve(pipe):
    os.environ["RUST_BACKTRACE"] = "0"
    if sys.platform == "linux":  # tract's optimizer can allocate without end
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(ConsumerError(str(error)))


class _Worker:
    """One child serves every test, until a consumer kills it."""

    child = None

    def call(self, function, *arguments):
        if self.child is None:
            self.pipe, other = multiprocessing.Pipe()
            spawn = multiprocessing.get_context("spawn")
            self.child = spawn.Process(target=_serve, args=[other], daemon=True)
            self.child.start()
            other.close()
        self.pipe.send((function, arguments))
        try:
            if not self.pipe.poll(TIMEOUT):
                raise TimeoutError
            answer = self.pipe.recv()
        except (EOFError, OSError) as error:
            self.child.kill()
            self.child = None
            raise ConsumerError(f"the consumer died or hangs: {error!r}") from None
        if isinstance(answer, ConsumerError):
            raise answer
        return answer


in_child = _Worker().call
"""`in_child(function, *arguments)`, for a function at the top level of a module."""


def in_tract(path, samples, registries=()):
    """The outputs for each sample, from `tract.nnef()` with these registries and its default."""
    return in_child(_tract, str(path), samples, registries)


def in_khronos(folder, samples):
    return in_child(_khronos, str(folder), samples)


def in_khronos_tools(folder, samples):
    return in_child(_khronos_tools, str(folder), samples)


def outcome(consumer, path, inputs):
    """The outputs in `nnef` or `tract` for a list of inputs, or else why there are none."""
    if not has(consumer):
        pytest.skip(f"needs {consumer}")
    sample = dict(enumerate(inputs))
    try:
        if consumer == "nnef":
            return in_khronos(path, [sample])[0]
        return in_tract(path, [sample], REGISTRIES)[0]
    except ConsumerError as error:
        return str(error)


def in_onnxruntime(model, samples, optimized=None):
    """Run a path or a `ModelProto`. By default, only a model that we wrote is optimized."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if optimized is None:
        optimized = isinstance(model, onnx.ModelProto) and model.producer_name == "nnef_io"
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = str(model) if isinstance(model, os.PathLike) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options)
    return [session.run(None, sample) for sample in samples]


def assert_agree(got, expected, tolerance=1e-3, typed=True):
    """Both hold the outputs for each sample. Floats may differ relative to the median item."""
    for outputs, right in zip(got, expected, strict=True):
        for y, want in zip(map(np.asarray, outputs), right, strict=True):
            assert y.shape == want.shape
            assert y.dtype == want.dtype or not typed
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(y, want)
                continue
            rtol = max(tolerance, 1e-2) if want.dtype == np.float16 else tolerance
            y, want = y.astype(np.float64), want.astype(np.float64)
            finite = np.abs(want[np.isfinite(want)])
            atol = rtol * (np.median(finite) if finite.size else 0) + 1e-6
            np.testing.assert_allclose(y, want, rtol=rtol, atol=atol)
