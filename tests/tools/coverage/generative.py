"""Fill a folder with generative, quantized and onnxruntime-optimized models, as score.py cases.

    python -m tests.tools.coverage.generative FOLDER [--list] [GLOB]...

Each model gets NAME/model.onnx, its samples and NAME/case.json, which is written last and marks
the entry as complete. A decoder's inputs0.npz is a prompt with an empty cache, and inputs1.npz is
one step for a batch of two, with the cache that onnxruntime computed. A language model also has
inputs2.npz: three tokens at once after a cache.

Needs numpy, onnx, onnxruntime, onnx_ir, pip, huggingface_hub, torch and transformers, as zoo.py
does. The two exporters, optimum-onnx and onnxruntime-genai, are installed below FOLDER/.work,
because optimum-onnx wants an older transformers. That folder can be deleted afterwards.
The models keep their own licences: don't redistribute them.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
Sampler = Callable[[Path, Path], list[Feed]]  # (model, work folder) -> samples
Step = Callable[[Path, Path], None]  # (model, where to write the changed model)

logger = logging.getLogger(__name__)

# Sources

TOOLS = {
    "optimum": "optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 huggingface_hub==0.36.2 "
    "tokenizers==0.22.2 requests urllib3 certifi charset_normalizer idna",
    "genai": "onnxruntime-genai==0.18.0 onnxruntime-genai-core==0.18.0",
}


class Source(Protocol):
    def locate(self, work: Path) -> Path:
        """The ONNX file, which is downloaded or exported unless it is there already."""


def run_tool(tool: str, work: Path, *arguments: str | Path) -> None:
    """Run Python with the tool's packages in front of this environment's."""
    packages = work / f"{tool}-packages"
    if not packages.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", packages, *TOOLS[tool].split()], check=True)
    environment = os.environ | {"PYTHONPATH": str(packages)}
    subprocess.run([sys.executable, *arguments], env=environment, check=True)


@dataclass(frozen=True)
class Hub:
    """An ONNX file published on the Hugging Face hub."""

    repo: str
    filename: str

    def __str__(self) -> str:
        return f"hub {self.repo}: {self.filename}"

    def locate(self, work: Path) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.repo, self.filename)).resolve()


@dataclass(frozen=True)
class Optimum:
    """One of the files that optimum-onnx exports for a checkpoint."""

    repo: str
    task: str
    filename: str = "model.onnx"

    def __str__(self) -> str:
        return f"optimum-onnx export of {self.repo}: {self.filename}"

    def locate(self, work: Path) -> Path:
        folder = work / f"optimum-{self.repo.split('/')[1]}"
        if not (folder / self.filename).exists():
            script = (
                "import sys; from optimum.exporters.onnx import main_export;"
                "main_export(*sys.argv[1:], do_validation=False)"
            )
            run_tool("optimum", work, "-c", script, self.repo, folder, f"{self.task}-with-past")
        return folder / self.filename


@dataclass(frozen=True)
class GenAI:
    """The output of onnxruntime-genai's model builder, with its weights in model.onnx.data."""

    repo: str
    precision: str
    provider: str
    options: Sequence[str] = ()

    def __str__(self) -> str:
        flags = " ".join(["-p", self.precision, "-e", self.provider, *self.options])
        return f"onnxruntime-genai builder, {flags}, of {self.repo}"

    def locate(self, work: Path) -> Path:
        from huggingface_hub import snapshot_download

        folder = work / f"genai-{self.repo.split('/')[1]}-{self.precision}-{self.provider}"
        if not (folder / "model.onnx").exists():
            checkpoint = snapshot_download(self.repo, allow_patterns=["*.json", "*.safetensors"])
            builder = ["-m", "onnxruntime_genai.models.builder", "-i", checkpoint, "-o", folder]
            flags = ["-p", self.precision, "-e", self.provider, "-c", work / "genai-cache"]
            extras = ["--extra_options", "hf_token=false", *self.options]
            run_tool("genai", work, *builder, *flags, *extras)  # type: ignore[arg-type]
        return folder / "model.onnx"


# What people do to a model afterwards


def unchanged(source: Path, path: Path) -> None:
    shutil.copyfile(source, path)
    if (weights := source.with_suffix(".onnx.data")).exists():
        shutil.copyfile(weights, path.with_name(weights.name))


def dynamic_int8(source: Path, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, path, extra_options={"EnableSubgraph": True})


def blocks(bits: int, size: int, *, symmetric: bool, gathers: bool = False) -> Step:
    def n_bits(source: Path, path: Path) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        model, operators = onnx.load(source), ["MatMul"]
        if gathers:  # the quantizer would claim opset 21 without converting the nodes
            model = onnx.version_converter.convert_version(model, 21)
            operators.append("Gather")
        quantizer = MatMulNBitsQuantizer(
            model, bits, size, symmetric, op_types_to_quantize=tuple(operators)
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return n_bits


def bnb4(source: Path, path: Path) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def transformer_optimizer(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


def graph_optimizer(source: Path, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)


# Inputs

# fmt: off
PROMPTS = {  # two sequences of eight ids for each vocabulary
    "smollm2": [[504, 3575, 282, 4649, 314, 7042, 28, 284],
                [6403, 1980, 253, 655, 28, 665, 436, 253]],
    "gpt2": [[464, 3139, 286, 4881, 318, 6342, 11, 290],
             [7454, 2402, 257, 640, 11, 612, 373, 257]],
}
WHISPER_PROMPT = [50258, 50259, 50359, 50363, 2425]
T5_PROMPT = [0, 644, 4598]
T5_SOURCE = [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]
PIPER_PHONEMES = ([20, 59, 24, 120, 27, 100, 10], [35, 120, 62, 122, 24, 17, 3, 41, 59, 10])
KOKORO_PHONEMES = ([50, 83, 54, 156, 57, 135, 4], [65, 156, 87, 158, 54, 46, 16, 81, 83, 4])
# fmt: on
HEAD_SIZE = 64  # of every decoder here; onnxruntime-genai leaves it symbolic


class Session:
    """onnxruntime as score.py runs it: with the optimizer off."""

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model, options)

    def __call__(self, feed: Feed) -> Feed:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, feed), strict=True))

    def step(self, ids: Array, start: int, stop: int, context: Feed) -> Feed:
        """A decoder's inputs for the tokens from start to stop, with the cache of those before."""
        earlier = self(self.step(ids, 0, start, context)) if start else {}
        feed = context | {
            "input_ids": ids[:, start:stop],
            "attention_mask": np.ones_like(ids[:, :stop]),
            "position_ids": np.tile(np.arange(start, stop), (len(ids), 1)),
            "cache_position": np.arange(start, stop),
            "use_cache_branch": np.array([start > 0]),
        }
        for value in self.session.get_inputs():
            if value.name.startswith("past_key_values"):
                dtype = np.float16 if "float16" in value.type else np.float32
                empty = np.zeros((len(ids), value.shape[1], 0, HEAD_SIZE), dtype)
                present = value.name.replace("past_key_values", "present")
                feed[value.name] = earlier.get(present, empty)
        return {value.name: feed[value.name] for value in self.session.get_inputs()}


def causal(vocabulary: str) -> Sampler:
    def samples(model: Path, work: Path) -> list[Feed]:
        decoder, ids = Session(model), np.array(PROMPTS[vocabulary], np.int64)
        spans = [(1, 0, 8), (2, 7, 8), (1, 5, 8)]
        return [decoder.step(ids[:batch], start, stop, {}) for batch, start, stop in spans]

    return samples


def encoded(export: Optimum, prompt: Sequence[int], source: Callable[[], Feed]) -> Sampler:
    """Samples for the decoder of an encoder and decoder pair."""

    def samples(model: Path, work: Path) -> list[Feed]:
        given = source()
        encoder = Session(export.locate(work).with_name("encoder_model.onnx"))
        context = {"encoder_hidden_states": encoder(given)["last_hidden_state"]}
        context |= {f"encoder_{name}": value for name, value in given.items()}
        first = {name: value[:1] for name, value in context.items()}
        decoder, ids, last = Session(model), np.array([prompt] * 2, np.int64), len(prompt) - 1
        return [decoder.step(ids[:1], 0, last, first), decoder.step(ids, last, last + 1, context)]

    return samples


def spectrum() -> Feed:
    features = np.full((2, 80, 3000), -0.7, np.float32)  # silence, after two seconds of noise
    features[..., :200] = np.random.default_rng(0).normal(0.2, 0.3, (2, 80, 200))
    return {"input_features": features}


def sentence() -> Feed:
    ids = np.array([T5_SOURCE, [*T5_SOURCE[:7], 1, 0, 0, 0]], np.int64)
    return {"input_ids": ids, "attention_mask": np.sign(ids)}


def bert(model: Path, work: Path) -> list[Feed]:
    """Ordinary word ids between the special tokens; the second sample has right padding."""
    samples = []
    for lengths in np.array([32]), np.array([19, 12]):
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = np.random.default_rng(0).integers(2000, 6000, mask.shape, dtype=np.int64) * mask
        ids[:, 0], ids[np.arange(len(ids)), lengths - 1] = 101, 102
        samples.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    return samples


def piper(model: Path, work: Path) -> list[Feed]:
    rows = [[1, 0, *(x for p in phonemes for x in (p, 0)), 2] for phonemes in PIPER_PHONEMES]
    scales = np.array([0, 1, 0], np.float32)  # noise, length, duration noise
    return [
        {"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": scales}
        for row in rows
    ]


def kokoro(model: Path, work: Path) -> list[Feed]:
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return [
        {"input_ids": np.array([[0, *row, 0]]), "style": style, "speed": np.ones(1, np.float32)}
        for row in KOKORO_PHONEMES
    ]


# Models


@dataclass(frozen=True)
class Model:
    source: Source
    inputs: Sampler
    step: Step = unchanged
    licence: str = "Apache-2.0"
    deterministic: bool = True
    tolerance: float = 1e-3  # looser only where the note gives a measured reason
    note: str = ""


SMOLLM2, SHORT = "HuggingFaceTB/SmolLM2-135M-Instruct", ["num_hidden_layers=4"]
MERGED = "decoder_model_merged.onnx"
LLAMA = Optimum(SMOLLM2, "text-generation")
GPT2 = Optimum("distilbert/distilgpt2", "text-generation")
WHISPER = Optimum("openai/whisper-tiny", "automatic-speech-recognition", MERGED)
T5 = Optimum("google-t5/t5-small", "text2text-generation", MERGED)
MINILM = Hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
PIPER = Hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = Hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
CHAT, SPEECH = causal("smollm2"), encoded(WHISPER, WHISPER_PROMPT, spectrum)

EXACT = "the expected answers are onnxruntime's with accuracy_level off"
EMPTY = "the prompt's encoder cache is empty, though its axis is named as the encoder's is"

# fmt: off
MODELS = {
    "smollm2-kv": Model(LLAMA, CHAT, note="the tied embedding is stored twice, once transposed"),
    "smollm2-kv-q4": Model(
        LLAMA, CHAT, blocks(4, 32, symmetric=True),
        note="every scale is exact in f16, so Q4_0 holds these weights without loss"),
    "smollm2-kv-ort": Model(LLAMA, CHAT, graph_optimizer),
    "smollm2-genai-int4": Model(
        GenAI(SMOLLM2, "int4", "cpu"), CHAT,
        note=f"{EXACT}; with it on, onnxruntime itself needs a tolerance of 0.47"),
    "smollm2-genai-f32": Model(GenAI(SMOLLM2, "fp32", "cpu", SHORT), CHAT, note="4 layers of 30"),
    "smollm2-genai-q4f16": Model(
        GenAI(SMOLLM2, "int4", "webgpu", SHORT), CHAT, tolerance=0.03,
        note=f"4 layers of 30; {EXACT}. The same weights computed in f32 need 0.006; the rest is "
        "a margin for another order of rounding"),
    "distilgpt2-kv": Model(GPT2, causal("gpt2")),
    "distilgpt2-kv-int8": Model(
        GPT2, causal("gpt2"), dynamic_int8, tolerance=0.1,
        note="dynamic quantization amplifies rounding differences: tract needed 0.028"),
    "whisper-tiny-merged": Model(WHISPER, SPEECH, note=EMPTY),
    "t5-small-merged": Model(T5, encoded(T5, T5_PROMPT, sentence), note=EMPTY),
    "minilm-q4-asymmetric": Model(
        MINILM, bert, blocks(4, 128, symmetric=False, gathers=True),
        note="zero points, blocks of 128, 4-bit embeddings and f32 scales"),
    "minilm-q8": Model(MINILM, bert, blocks(8, 32, symmetric=True), note="8-bit blocks"),
    "minilm-bnb4": Model(MINILM, bert, bnb4, note="NF4 in blocks of 64"),
    "minilm-fused": Model(MINILM, bert, transformer_optimizer),
    "piper-ort": Model(
        PIPER, piper, graph_optimizer, licence="see the voice's model card", tolerance=0.03,
        note="zero noise scales cancel RandomNormalLike; the tolerance is that of the zoo's piper"),
    "kokoro-int8": Model(
        KOKORO, kokoro, deterministic=False,
        note="the style is random, not a real voice: only compare shapes, as for the zoo's kokoro"),
}
# fmt: on


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def write_exact_answers(path: Path, samples: Sequence[Feed]) -> None:
    """Store the answers of the model without `accuracy_level`.

    That attribute allows onnxruntime to round activations to 8 bits, which no other runtime
    repeats. Without it the same weights are multiplied in floats.
    """
    model = onnx.load(path)
    for node in nodes(model.graph):
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    run = Session(model.SerializeToString())
    for i, sample in enumerate(samples):
        np.savez(path.with_name(f"expected{i}.npz"), **run(sample))  # type: ignore[arg-type]


def describe(entry: Model, model: onnx.ModelProto) -> dict[str, Any]:
    operators = {f"{n.domain}.{n.op_type}".lstrip(".") for n in nodes(model.graph)}
    return {
        "source": str(entry.source),
        "then": entry.step.__name__,
        "licence": entry.licence,
        "opset": next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")),
        "deterministic": entry.deterministic,
        "tolerance": entry.tolerance,
        "ops": sorted(operators),
        "note": entry.note,
    }


def build(name: str, root: Path) -> Path:
    """Put the model in the folder unless it is there already, and return its own folder."""
    entry, folder, work = MODELS[name], root / name, root / ".work"
    if not (folder / "case.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "model.onnx"
        entry.step(entry.source.locate(work), path)
        samples = entry.inputs(path, work)
        for i, sample in enumerate(samples):
            np.savez(folder / f"inputs{i}.npz", **sample)  # type: ignore[arg-type]
        model = onnx.load(path, load_external_data=False)
        attributes = (a for node in nodes(model.graph) for a in node.attribute)
        if any(a.name == "accuracy_level" and a.i > 1 for a in attributes):
            write_exact_answers(path, samples)
        case = json.dumps(describe(entry, model), indent=2)
        (folder / "case.json").write_text(case + "\n", encoding="utf-8")
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the cases go")
    parser.add_argument("globs", nargs="*", default=["*"], metavar="GLOB", help="which models")
    parser.add_argument("--list", action="store_true", help="list instead of building")
    args = parser.parse_args()
    names = [name for name in MODELS if any(fnmatch.fnmatch(name, glob) for glob in args.globs)]
    if not names:
        parser.error("no model matches (see --list)")
    failed = []
    for name in names:
        if args.list:
            print(f"{name:21} {MODELS[name].source}; {MODELS[name].step.__name__}")
            continue
        try:
            print(build(name, args.folder.resolve()), flush=True)
        except Exception:  # one unavailable model should not block the others
            logger.exception("could not build %s", name)
            failed.append(name)
    if failed:
        print(f"failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
