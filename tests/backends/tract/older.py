"""Runs a file in an older wheel of tract. `.ci/run` installs some, and names their folder."""

import ctypes
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

FOLDER = os.environ.get("NNEF_IO_OLDER_TRACTS")
WHEELS = (
    {path.name.removeprefix("tract-"): path for path in Path(FOLDER).glob("tract-0.*")}
    if FOLDER
    else {}
)
"""Each is from `pip install --no-deps --target FOLDER/tract-VERSION tract==VERSION`."""


def in_older_tract(release, jobs):
    """For each path and its samples, the outputs or else the error's text."""
    environment = os.environ | {"PYTHONPATH": str(WHEELS[release]), "RUST_BACKTRACE": "0"}
    command, request = [sys.executable, "-P", __file__], pickle.dumps(jobs)
    done = subprocess.run(command, input=request, capture_output=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def _array(value):
    """The bindings before 0.23 take every result for f32."""
    from tract.bindings import check, lib

    kind, rank, data = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_void_p()
    shape = ctypes.POINTER(ctypes.c_size_t)()
    check(lib.tract_value_as_bytes(value.ptr, *map(ctypes.byref, (kind, rank, shape, data))))
    dtype, extents = np.dtype(f"{'buif'[kind.value >> 4]}{kind.value & 15}"), shape[: rank.value]
    items = ctypes.string_at(data, math.prod(extents) * dtype.itemsize)
    return np.frombuffer(items, dtype).reshape(extents)


def _run(path, samples):
    import tract

    try:
        if hasattr(tract.Nnef, "model_for_path"):
            model = tract.nnef().with_tract_core().model_for_path(str(path)).into_optimized()
            read = _array
        else:
            model, read = tract.nnef().load(path), tract.Tensor.to_numpy
        runnable = model.into_runnable()
        return [list(map(read, runnable.run(list(x.values())))) for x in samples]
    except tract.TractError as error:
        return str(error)


if __name__ == "__main__":
    pickle.dump([_run(*job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
