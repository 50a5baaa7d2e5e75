"""`onnx-plugin convert`, given a folder."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from converters.cli.job import Job, empty_report
from custom_op.errors import InputError, OnnxPluginError

_WEAKEST_FIRST = ("failed", "unverified", "skipped", "passed")


def convert_folder(
    job: Job, folder: Path, output: str, page: str | None, convert_file: Callable[[str, str, str], object]
) -> None:
    from converters.model.folder_copy import new_folder, read_folder

    if not output.strip():  # an unset shell variable, which must not come to mean the current folder
        raise InputError("the output's path is empty")
    out = Path(output if Path(output).name not in ("", "..") else os.path.abspath(output))
    contents = read_folder(folder, out)
    if page is not None and len(contents.models) > 1:
        raise InputError(f"--report describes one model, and '{folder}' holds {len(contents.models)}")
    reports: dict[str, dict[str, Any]] = {}
    try:
        with new_folder(folder, contents, out) as staged:
            for model in contents.models:
                job.say(f"{model}:")
                job.json = reports[model.as_posix()] = empty_report()
                try:
                    convert_file(str(folder / model), str(staged / model), str(out))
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
