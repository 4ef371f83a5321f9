"""Times nnef_io beside tract: python -m tests.tools.benchmark [MODEL.onnx | NAME]...

The names are those of SYNTHETIC; the default is deep-5k and heavy-300m. It needs a POSIX system.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEAT = 3
# blocks of five nodes, and their width
SYNTHETIC = {
    "deep-5k": (1_000, 16),
    "deep-50k": (10_000, 16),
    "heavy-300m": (75, 1024),
    "heavy-3g": (192, 2048),
}
CONVERT = {
    "nnef_io": "from nnef_io.cli.onnx2nnef import main; sys.exit(main(['-q', *sys.argv[1:]]))",
    "tract": """import tract; n = tract.nnef().with_onnx().with_extended_identifier_syntax()
write = n.write_model_to_tar_gz if sys.argv[2].endswith('gz') else n.write_model_to_tar
write(tract.onnx().load(sys.argv[1]).into_model(), sys.argv[2])""",
}
LOAD = {
    "nnef_io": """from nnef_io import load_nnef; start = time.perf_counter()
for weight in load_nnef(sys.argv[1]).tensors.values(): weight.tobytes()
print(time.perf_counter() - start)""",
    "tract": """import tract; n = tract.nnef().with_onnx(); start = time.perf_counter()
n.load(sys.argv[1]); print(time.perf_counter() - start)""",
}


def synthesize(path, blocks, width):
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    random, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for at in (f"/blocks.{block}/" for block in range(blocks)):
        for name, shape in ("weight", (width, width)), ("bias", width), ("gain", width):
            values = random.standard_normal(shape, np.float32) / np.float32(width)
            weights.append(numpy_helper.from_array(values, at + name))
        steps = [
            ("MatMul", [x, at + "weight"], "product"),
            ("Add", [at + "product", at + "bias"], "sum"),
            ("Tanh", [at + "sum"], "active"),
            ("Mul", [at + "active", at + "gain"], "scaled"),
            ("Add", [at + "scaled", x], "out"),
        ]
        nodes += [helper.make_node(op, inputs, [at + result]) for op, inputs, result in steps]
        x = at + "out"
    ends = [[helper.make_tensor_value_info(name, 1, ["N", width])] for name in ("x", x)]
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(helper.make_graph(nodes, "g", *ends), opset_imports=opsets)
    model.graph.initializer.extend(weights)
    onnx.save(model, path, save_as_external_data=blocks * width**2 * 4 > 2**30)


def measure(code, *paths):
    """The seconds that the code prints, or else those of its process, and its peak MiB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", f"import sys, time\n{code}", *map(str, paths)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = float(printed or time.perf_counter() - start)
    return (
        None
        if status
        else (seconds, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10))
    )


def row(name, job, source, folder):
    runs = {side: [] for side in CONVERT}
    for side in [*runs] * REPEAT:
        if job == "load":
            runs[side].append(measure(LOAD[side], folder / "tract.nnef.tar"))
        else:
            (out := folder / f"{side}.nnef.{job}").unlink(missing_ok=True)
            runs[side].append(measure(CONVERT[side], source, out))
    cells = [
        "failed" if None in x else "{:.2f} s, {:.0f} MiB".format(*min(x)) for x in runs.values()
    ]
    ratio = "" if "failed" in cells else f"{min(runs['tract'])[0] / min(runs['nnef_io'])[0]:.1f}"
    return f"| {name} | {job} | {' | '.join(cells)} | {ratio} |"


def main(names):
    print("| Model | Job | nnef_io | tract | Ratio |\n|---|---|---|---|---|")
    for name in names or ["deep-5k", "heavy-300m"]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "model.onnx") if name in SYNTHETIC else Path(name)
            if name in SYNTHETIC:  # in a child, since our peak memory would count as each run's
                maker = multiprocessing.Process(target=synthesize, args=[source, *SYNTHETIC[name]])
                maker.start()
                maker.join()
            for job in "tgz", "tar", "load":
                print(row(name, job, source, Path(folder)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
