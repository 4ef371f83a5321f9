"""Times convolutions in tract with symbolic sizes, and with those fixed by the host."""

import tempfile
import time
from pathlib import Path

import tract

import nnef_io
from tests.frontends.onnx.support import model, noise

SIZES = {"H": 96, "W": 96}
LAYERS = {
    "3x3, 8 channels": (8, 8, 3, 3),
    "3x3, 64 channels": (64, 64, 3, 3),
    "depthwise 5x5, 64 channels": (64, 1, 5, 5),
}


def milliseconds(path, x, sizes):
    loaded = tract.nnef().load(path)
    if sizes:
        loaded.transform(tract.SetSymbols(sizes))
    runnable, times = loaded.into_runnable(), []
    for _ in range(10):
        start = time.process_time()
        runnable.run([x])
        times.append(time.process_time() - start)
    return min(times) * 1000


if __name__ == "__main__":
    for title, (channels, share, size, _) in LAYERS.items():
        attributes = f"group={channels // share}, pads={[size // 2] * 4}"
        text = f"(float[1,{channels},H,W] x) => (float[] y) {{ y = Conv<{attributes}>(x, w) }}"
        with tempfile.TemporaryDirectory() as folder:
            path, x = Path(folder, "m"), noise(1, channels, *SIZES.values())
            nnef_io.convert(model(text, w=noise(*LAYERS[title])), path)
            slow, fast = (milliseconds(path, x, sizes) for sizes in (None, SIZES))
        print(f"{title}: {slow:.2f} ms, fixed {fast:.2f} ms, {slow / fast:.1f} times faster")
