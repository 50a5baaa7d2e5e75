"""The rows for decoders and for quantized weights."""

import json
import os
import statistics
from pathlib import Path

from benchmarks.measure import GIGABYTE, Bench, CannotRun, convert, outside_model, program

_OWN_OPSET, _NEWER_OPSET, _PLAIN = "--simplify", "--simplify --opset 23", "without --simplify"
_FLAGS = {_OWN_OPSET: ["--simplify"], _NEWER_OPSET: ["--simplify", "--opset", "23"], _PLAIN: []}
_TARGETS = {
    _OWN_OPSET: {"token": 1.25, "prompt": 1.1, "nodes": 2500},
    _NEWER_OPSET: {"token": 1.1, "prompt": 1.1, "nodes": 1500},
    _PLAIN: {"token": 1.7},
}
_TURNS_IN_A_PROCESS = 3
_FOLDER = "ONNX_PLUGIN_LANGUAGE_MODELS"


def decoder_int4(bench: Bench) -> None:
    """SmolLM2 in int4, converted, against the fused model: a token, a prompt, nodes, size and memory"""
    _against_fused(bench, _smollm("int4"))


def decoder_float(bench: Bench) -> None:
    """the same for SmolLM2 in float32"""
    _against_fused(bench, _smollm("fp32"))


def decoder_variants(bench: Bench) -> None:
    """the same for each variant of SmolLM2 in a folder int4-*, as with asymmetric weights or another block size"""
    folder = _smollm("int4").parents[1]
    if not (models := sorted(folder.glob("int4-*/model.onnx"))):
        raise CannotRun(f"{_FOLDER} holds no int4-*/model.onnx")
    for model in models:
        print(f"  {model.parent.name}")
        _against_fused(bench, model)


def decoder_verify(bench: Bench) -> None:
    """converting, simplifying and verifying SmolLM2"""
    flags, names = ("--simplify", "--require-verified"), ("int4", "fp32")
    usages = bench.compare({name: convert(_smollm(name), bench.out / "m.onnx", *flags) for name in names})
    for name, usage in zip(names, usages, strict=True):
        bench.at_most(f"seconds for {name}", usage.wall, 15)


def decoder_memory(bench: Bench) -> None:
    """converting and verifying a generated decoder with 4 GB of int4 weights"""
    model, out = bench.folder / "decoder.onnx", bench.out / "m.onnx"
    bench.run(program("make_decoder", model, round(4 * GIGABYTE * bench.scale)))
    alone, verified = bench.compare(
        {
            "convert --simplify": convert(model, out, "--simplify", "--no-verify"),
            "the same, and verify": convert(model, out, "--simplify", "--require-verified"),
        }
    )
    bench.at_most("MB to convert", alone.megabytes, 400)
    weights = model.with_suffix(".bin").stat().st_size
    bench.at_most("times the weights' size, to verify", verified.megabytes * 1e6 / weights, 2)


def minilm_nbits(bench: Bench) -> None:
    """the MiniLM models with 4-bit and 8-bit weights, converted at opset 21, against their originals"""
    for name in ("nbits4", "nbits4_asym_gather", "opt_nbits4_acc4", "nbits8"):
        model, converted = outside_model("ONNX_PLUGIN_FULL_MODELS", f"minilm_{name}.onnx"), bench.folder / "m.onnx"
        bench.run(convert(model, converted, "--no-verify", "--simplify", "--opset", 21))
        turns = json.loads(bench.run(program("latency", "--quantized", _turns(bench), model, converted)))
        default, exact = (statistics.median(turn[side][1] / turn[0][1] for turn in turns) for side in (1, 2))
        bench.at_most(f"times the CPU time of {model.name}", default, 1.1)
        print(f"         with activations in float32: {exact:.2f}")


def _smollm(name: str) -> Path:
    return outside_model(_FOLDER, f"{name}/model.onnx")


def _turns(bench: Bench) -> int:
    return max(1, round(7 * bench.scale * bench.repeat))


def _against_fused(bench: Bench, model: Path) -> None:
    """Neighbouring turns are compared, since a machine drifts by more than the models differ."""
    usages = bench.compare(
        {label: convert(model, bench.out / "m.onnx", "--no-verify", *flags) for label, flags in _FLAGS.items()}
    )
    bench.at_most("MB to convert", max(usage.megabytes for usage in usages), 250)
    converted = [bench.folder / model.parent.name / str(number) / model.name for number in range(len(_FLAGS))]
    for path, flags in zip(converted, _FLAGS.values(), strict=True):
        bench.run(convert(model, path, "--no-verify", *flags))
    bench.at_most("times the files' size", max(map(_size, converted)) / _size(model), 1.25)
    seeds = range(max(1, _turns(bench) // _TURNS_IN_A_PROCESS))
    runs = [json.loads(bench.run(program("decoder_latency", s, _TURNS_IN_A_PROCESS, model, *converted))) for s in seeds]
    found = runs[0] | {kind: [turn for run in runs for turn in run[kind]] for kind in ("token", "prompt")}
    token, prompt = (statistics.median(turn[0] for turn in found[kind]) * 1e3 for kind in ("token", "prompt"))
    print(f"  fused: {found['nodes'][0]} nodes, {token:.1f} ms CPU for a token, {prompt:.0f} ms for a prompt")
    for side, (label, targets) in enumerate(_TARGETS.items(), 1):
        for kind, limit in targets.items():
            if kind == "nodes":
                bench.at_most(f"{label}: nodes", found[kind][side], limit)
            else:
                ratio = statistics.median(turn[side] / turn[0] for turn in found[kind])
                bench.at_most(f"{label}: times the time for a {kind}", ratio, limit)


def _size(model: Path) -> int:
    """With its data file, whose name begins with the model's."""
    return sum(map(os.path.getsize, model.parent.glob(f"{model.name}*")))
