"""Times our file in tract beside the ONNX file in onnxruntime, on one thread.

python -m tests.tools.latency MODEL.onnx INPUTS.npz [--fixed] [--tract-version V] [--profile]

Figures are CPU time: the best run, and the start, which is loading and optimizing.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import tract

import nnef_io
from nnef_io.ir.types import type_name

REPEAT = 10


def timed(job):
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


def shares(runnable, inputs):
    """The share of the time that each of tract's operations takes."""
    seconds = Counter()
    for node in json.loads(runnable.profile_json(inputs))["nodes"]:
        seconds[node["op_name"]] += node.get("secs_per_iter") or 0
    return ", ".join(f"{name} {x / seconds.total():.0%}" for name, x in seconds.most_common(8))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", help="an .npz file, keyed by the inputs' names")
    parser.add_argument("--fixed", action="store_true", help="fix the shapes to the inputs'")
    parser.add_argument("--tract-version")
    parser.add_argument("--profile", action="store_true", help="say where tract's time goes")
    given = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    their_start, session = timed(lambda: onnxruntime.InferenceSession(given.model, options))
    with np.load(given.inputs) as stored:
        inputs = {x.name: stored[x.name] for x in session.get_inputs()}
    specs = {k: ",".join([*map(str, x.shape), type_name(x.dtype)]) for k, x in inputs.items()}
    with tempfile.TemporaryDirectory() as folder:
        path, specs = Path(folder, "model.nnef.tar"), specs if given.fixed else None
        nnef_io.convert(given.model, path, inputs=specs, tract_version=given.tract_version)
        our_start, runnable = timed(lambda: tract.nnef().with_onnx().load(path).into_runnable())
    jobs = lambda: runnable.run([*inputs.values()]), lambda: session.run(None, inputs)
    ours, theirs = np.min([[timed(job)[0] for job in jobs] for _ in range(REPEAT)], 0)
    print(f"run: {ours * 1e3:.2f} ms in tract, {theirs * 1e3:.2f} in onnxruntime")
    print(f"start: {our_start:.2f} s in tract, {their_start:.2f} in onnxruntime")
    if given.profile:
        print(shares(runnable, [*inputs.values()]))


if __name__ == "__main__":
    main()
