"""`onnx-plugin convert`, given a folder."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from converters.cli.job import Job, empty_report
from converters.cli.options import refuse_overwriting
from custom_op.errors import InputError, OnnxPluginError

_WEAKEST_FIRST = ("failed", "unverified", "skipped", "passed")


def convert_folder(
    job: Job, folder: Path, output: str, options: Mapping[str, Any], convert_file: Callable[..., object]
) -> None:
    from converters.model.folder_copy import new_folder, read_folder

    if not output.strip():  # an unset shell variable, which must not come to mean the current folder
        raise InputError("the output's path is empty")
    out = Path(output if Path(output).name not in ("", "..") else os.path.abspath(output))
    contents = read_folder(folder, out)
    if options["page"] is not None and len(contents.models) > 1:
        raise InputError(f"--report describes one model, and '{folder}' holds {len(contents.models)}")
    files = [home / path for home in (folder, out) for path in (*contents.models, *contents.others)]
    refuse_overwriting(options["page"], "--report", *files, models=[out / path for path in contents.models])
    shapes = _shapes_by_model(folder, contents.models, options["shapes"])
    reports: dict[str, dict[str, Any]] = {}
    try:
        with new_folder(folder, contents, out) as staged:
            for model in contents.models:
                job.say(f"{model}:")
                job.json = reports[model.as_posix()] = empty_report()
                try:
                    convert_file(
                        job, str(folder / model), str(staged / model), str(out), **{**options, "shapes": shapes[model]}
                    )
                except OnnxPluginError as error:
                    raise (InputError if isinstance(error, InputError) else OnnxPluginError)(
                        f"{model}: {error}"
                    ) from error
    finally:
        job.json = _together(reports)
    job.json["output"] = output
    models, others = len(contents.models), len(contents.others)
    job.say(f"Wrote {output}: {models} model{'s' * (models != 1)} and {others} other file{'s' * (others != 1)}")
    for name, report in reports.items():
        if report["verification"]["status"] == "unverified":
            job.warn(f"{out / name} is unverified: nothing has shown that it computes what {folder / name} does")


def _shapes_by_model(folder: Path, models: Sequence[Path], shapes: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
    """An encoder and its decoder have different inputs, so each takes the shapes of those that it has."""
    from converters.model import read_model

    found: dict[Path, dict[str, Any]] = {model: {} for model in models}
    for model in models if shapes else ():
        inputs = read_model(folder / model, need_weights=False).proto.graph.input
        found[model] = {each.name: shapes[each.name] for each in inputs if each.name in shapes}
    if unknown := [name for name in shapes if not any(name in each for each in found.values())]:
        raise InputError(f"--shape: no model in '{folder}' has the input {unknown[0]!r}")
    return found


def _together(reports: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    each = list(reports.values()) or [empty_report()]
    return {
        "opset": max(filter(None, (report["opset"] for report in each)), default=None),
        **{key: sum((Counter(report[key]) for report in each), Counter[str]()) for key in ("converted", "unsupported")},
        "verification": min((report["verification"] for report in each), key=_strength),
        "models": reports,
    }


def _strength(verification: Mapping[str, Any]) -> int:
    return _WEAKEST_FIRST.index(verification["status"])
