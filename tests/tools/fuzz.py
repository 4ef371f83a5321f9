"""Fuzzes one of our parsers: python -m tests.tools.fuzz KIND [libFuzzer's flags].

Anything but a result or an `NnefError` is a bug. libFuzzer stops at 2 GiB of memory, and saves the
input; give that file in place of the flags to run it again.
"""

import contextlib
import functools
import gzip
import io
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["nnef_io"]):
    import nnef_io
    from nnef_io import api  # noqa: F401 - imported here to be instrumented
    from nnef_io.api import load  # noqa: F401 - imported here to be instrumented
    from nnef_io.frontends.onnx.registry import load_built_ins
    from tests.cases import TextCase, cases_in
    from tests.container import archives
    from tests.frontends.onnx.support import FIXTURES, model

    load_built_ins()

MODELS = [x.source for x in cases_in(FIXTURES / "cases").values() if isinstance(x, TextCase)]
CASES = [source for source in MODELS if source.ByteSize() < 4000]
TWO_INPUTS = model("(float[N,T] x, int64 k) => (float[N,T] y) { y = CumSum(x, k) }")


def text(data, scratch):
    document = nnef_io.parse_nnef(data.decode(errors="replace"))
    assert nnef_io.parse_nnef(nnef_io.format_nnef(document)) == document
    nnef_io.summarize(nnef_io.load_nnef(io.BytesIO(data), require_weights=False), from_text=True)


def tensor(data, scratch):
    scratch.write_bytes(data)
    nnef_io.read_tensor(scratch).tobytes()


def archive(data, scratch):
    with nnef_io.load_nnef(io.BytesIO(data)) as loaded:
        for array in loaded.tensors.values():
            array.tobytes()


def onnx(data, scratch):
    scratch.write_bytes(data)
    nnef_io.convert(scratch)


def spec(data, scratch):
    nnef_io.convert(TWO_INPUTS, inputs=data.decode(errors="replace").split("\n"))


def seeds(kind, scratch):
    if kind == "text":
        yield archives.TEXT.encode()
        yield from (nnef_io.format_nnef(nnef_io.convert(x).document).encode() for x in CASES)
    elif kind == "tensor":
        for dtype in "?", "u1", "i4", "f2", "f4", "f8":
            nnef_io.write_tensor(scratch, np.ones((2, 3), dtype))
            yield scratch.read_bytes()
    elif kind == "archive":
        for case in archives.make(scratch.with_name("forms")):
            if case.path.is_file() and case.path.stat().st_size < 20_000:
                yield case.path.read_bytes()
        yield gzip.compress(archives.TEXT.encode())
    elif kind == "onnx":
        yield from (source.SerializeToString() for source in CASES)
    else:
        yield from (b"x:1,T,f32\nk:i64=1", b"2*(N+1),N//2,float32", b"1,300,int64,1,1,int64")


def attempt(target, scratch, data):
    with contextlib.suppress(nnef_io.NnefError):
        target(data, scratch)


def main(kind, *flags):
    warnings.simplefilter("ignore")
    target = {x.__name__: x for x in (text, tensor, archive, onnx, spec)}[kind]
    with tempfile.TemporaryDirectory() as folder:
        scratch, corpus = Path(folder, "input"), Path(folder, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds(kind, scratch)):
            (corpus / str(number)).write_bytes(seed)
        inputs = [] if any(Path(flag).is_file() for flag in flags) else [str(corpus)]
        arguments = ["fuzz", "-rss_limit_mb=2048", "-timeout=30", *flags, *inputs]
        atheris.Setup(arguments, functools.partial(attempt, target, scratch))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
