"""What is measured, against which peer, and the targets."""

import json
import statistics
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from benchmarks import language_models
from benchmarks.measure import GIGABYTE, PROGRAMS, Bench, CannotRun, convert, outside_model, program

_FUSED_OPS = ("Attention", "EmbedLayerNormalization", "SkipLayerNormalization")


def nodes(bench: Bench) -> None:
    """100,000 nodes, a tenth of them BiasGelu, against onnxscript's rewriter"""
    model = _chain(bench, 100_000)
    ours, peer = bench.compare(
        {
            "convert": convert(model, bench.out / "m.onnx", "--no-verify"),
            "onnxscript rewriter": program("onnxscript_rewrite", model, bench.out / "m.onnx"),
        }
    )
    bench.at_least("times the rewriter's speed", peer.wall / ours.wall, 3)


def fusions(bench: Bench) -> None:
    """ten fusions over 100,000 nodes, with 10,000 matches, against onnxscript's rewriter"""
    out, flags = bench.out / "m.onnx", ("--no-verify", "--plugins", PROGRAMS / "ten_fusions.py")
    small, large = (_chain(bench, count, "fusible") for count in (10_000, 100_000))
    uses = json.loads(bench.run(convert(small, bench.folder / "m.onnx", "--json", *flags)))["fusions"]
    if sum(each["matches"] for each in uses) != round(10_000 * bench.scale) // 10:
        raise CannotRun(f"not every tenth node was fused: {uses}")
    few, ours, peer = bench.compare(
        {
            "convert a tenth of the nodes": convert(small, out, *flags),
            "convert": convert(large, out, *flags),
            "onnxscript rewriter": program("ten_fusions", large, out),
        }
    )
    bench.at_least("times the rewriter's speed", peer.wall / ours.wall, 3)
    bench.at_most("times the time, for ten times the nodes", ours.wall / few.wall, 12)


def external(bench: Bench) -> None:
    """3 GB of external weights, also with the opset raised, against cp"""
    model, out = _layers(bench, 3 * GIGABYTE, "external"), bench.out / "m.onnx"
    data = model.with_suffix(".bin")
    plain, raised, start, copy, synced = bench.compare(
        {
            "convert": convert(model, out, "--no-verify"),
            "convert --opset 21": convert(model, out, "--no-verify", "--opset", 21),
            "start-up: convert with tiny weights": convert(_layers(bench, 0, "external"), out, "--no-verify"),
            "cp": ["cp", data, out],
            "cp, then sync": ["sh", "-c", 'cp "$1" "$2" && sync "$2"', "sh", data, out],
        }
    )
    slower = max(plain.wall, raised.wall)
    bench.at_most("MB", max(plain.megabytes, raised.megabytes), 200)
    bench.at_most("times cp, after start-up", (slower - start.wall) / copy.wall, 1.5)
    leaner = max(min(copy.cpu, synced.cpu), 1e-3)
    # convert waits for the disk and cp does not, so that ratio says much about the disk.
    print(f"  the same against cp and sync: {(slower - start.wall) / synced.wall:.2f}")
    print(f"  the same in CPU time: {(max(plain.cpu, raised.cpu) - start.cpu) / leaner:.2f}")


def inline(bench: Bench) -> None:
    """1 GB of inline weights, against onnx's load and save"""
    model, out = _layers(bench, GIGABYTE, "inline"), bench.out / "m.onnx"
    ours, peer = bench.compare(
        {"convert": convert(model, out, "--no-verify"), "onnx load and save": program("onnx_copy", model, out)}
    )
    bench.at_most("MB", ours.megabytes, 200)
    bench.at_least("times onnx's speed", peer.wall / ours.wall, 3)


def scaling(bench: Bench) -> None:
    """ten times the nodes, and ten times the weights"""
    models = {
        "a tenth of the nodes": _chain(bench, 10_000),
        "all the nodes": _chain(bench, 100_000),
        "a tenth of the weights": _layers(bench, 3 * GIGABYTE // 10, "external"),
        "all the weights": _layers(bench, 3 * GIGABYTE, "external"),
    }
    few, many, light, heavy = bench.compare(
        {label: convert(model, bench.out / "m.onnx", "--no-verify") for label, model in models.items()}
    )
    bench.at_most("times the time, for nodes", many.wall / few.wall, 12)
    bench.at_most("times the time, for weights", heavy.wall / light.wall, 12)


def simplify(bench: Bench) -> None:
    """simplifying 100,000 nodes, against onnxslim"""
    model, out = _chain(bench, 100_000, "untidy"), bench.out / "m.onnx"
    ours, peer = bench.compare(
        {
            "convert --simplify": convert(model, out, "--no-verify", "--simplify"),
            "onnxslim, stopped after a minute": program("onnxslim_simplify", model, out, 60),
        }
    )
    bench.at_least("times onnxslim's speed, or more", peer.wall / ours.wall, 3)


def simplify_memory(bench: Bench) -> None:
    """simplifying 3 GB of external weights, each of which is folded"""
    model = _layers(bench, 3 * GIGABYTE, "transposed")
    [ours] = bench.compare({"convert --simplify": convert(model, bench.out / "m.onnx", "--no-verify", "--simplify")})
    bench.at_most("MB", ours.megabytes, 250)


def verify_memory(bench: Bench) -> None:
    """converting and verifying 3 GB of weights"""
    model = _layers(bench, 3 * GIGABYTE, "external")
    ours, _ = bench.compare(
        {
            "convert and verify": convert(model, bench.out / "m.onnx", "--require-verified"),
            "onnxruntime: load and run": program("onnxruntime_once", model),
        }
    )
    bench.at_most("times the weights' size", ours.megabytes * 1e6 / model.with_suffix(".bin").stat().st_size, 2)


def verify_time(bench: Bench) -> None:
    """converting and verifying fused MiniLM, against loading and running it once"""
    model = _minilm()
    ours, peer = bench.compare(
        {
            "convert and verify": convert(model, bench.out / "m.onnx", "--require-verified"),
            "onnxruntime: load and run": program("onnxruntime_once", model, model.with_name("minilm_inputs.npz")),
        }
    )
    bench.at_most("times onnxruntime's time", ours.wall / peer.wall, 10)


def verify_nodes(bench: Bench) -> None:
    """converting and verifying 30,000 nodes, a tenth of them BiasGelu, against converting alone"""
    counts, out = (1_875, 3_750, 7_500, 15_000, 30_000), bench.out / "m.onnx"
    models = {count: _chain(bench, count) for count in counts}
    commands = {f"convert and verify {count:,}": convert(models[count], out, "--require-verified") for count in counts}
    *verified, alone = bench.compare(commands | {"convert alone": convert(models[counts[-1]], out, "--no-verify")})
    bench.at_most("times the time of converting alone", verified[-1].wall / alone.wall, 10)
    bench.at_most("times the time, for twice the nodes", max(b.wall / a.wall for a, b in pairwise(verified)), 2.4)


def minilm(bench: Bench) -> None:
    """MiniLM converted at opset 17 against the fused model, both on onnxruntime"""
    converted = bench.folder / "standard.onnx"
    bench.run(convert(_minilm(), converted, "--no-verify", "--opset", 17))
    bench.at_most("times the fused model's time", _latency_ratios(bench, converted)[0], 1.1)


def kernels(bench: Bench) -> None:
    """MiniLM in a Session, with its six BiasGelu nodes as Python kernels, against onnxruntime"""
    converted, plugin = bench.folder / "kernels.onnx", PROGRAMS / "bias_gelu_plugin.py"
    keep = [word for op in _FUSED_OPS for word in ("--keep", f"com.microsoft::{op}")]
    bench.run(convert(_minilm(), converted, "--no-verify", "--plugins", plugin, *keep))
    # The kernel uses one core and onnxruntime all, so the ratio of wall times would only count the cores.
    bench.at_most("times onnxruntime's CPU time", _latency_ratios(bench, converted, plugin)[1], 1.3)


ROWS: dict[str, Callable[[Bench], None]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        nodes,
        fusions,
        external,
        inline,
        scaling,
        simplify,
        simplify_memory,
        verify_memory,
        verify_time,
        verify_nodes,
        minilm,
        kernels,
        language_models.minilm_nbits,
        language_models.decoder_int4,
        language_models.decoder_float,
        language_models.decoder_variants,
        language_models.decoder_verify,
        language_models.decoder_memory,
    )
}


def _chain(bench: Bench, count: int, kind: str = "chain") -> Path:
    path = bench.folder / f"{kind}-{count}.onnx"
    bench.run(program("make_model", kind, path, round(count * bench.scale)))
    return path


def _layers(bench: Bench, size: int, storage: str) -> Path:
    path = bench.folder / f"{storage}-{size}.onnx"
    bench.run(program("make_model", storage, path, round(size * bench.scale)))
    return path


def _minilm() -> Path:
    return outside_model("ONNX_PLUGIN_FULL_MODELS", "minilm_transformers_opt.onnx")


def _latency_ratios(bench: Bench, converted: Path, *plugins: Path) -> list[float]:
    """In wall and CPU time. Neighbouring turns are compared, since a machine drifts by more than the models differ."""
    command = program("latency", max(2, round(20 * bench.scale)), _minilm(), converted, *plugins)
    turns = [turn for _ in range(bench.repeat) for turn in json.loads(bench.run(command))]
    for label, side in (("converted, one run", 1), ("fused, one run", 0)):
        wall, cpu = (statistics.median(turn[side][clock] for turn in turns) for clock in (0, 1))
        print(f"  {label:<40}{wall * 1e3:8.1f} ms wall{cpu * 1e3:7.1f} ms CPU")
    return [statistics.median(ours[clock] / fused[clock] for fused, ours in turns) for clock in (0, 1)]
