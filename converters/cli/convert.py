"""`onnx-plugin convert`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from converters.cli.folder import convert_folder
from converters.cli.job import Job, job
from converters.cli.options import check_options, keep_option, plugin_options, refuse_overwriting, target_options
from converters.cli.verify import run_checks, show
from custom_op.errors import InputError, OnnxPluginError

if TYPE_CHECKING:
    from converters.conversion import Report
    from converters.model.writing import Written


@click.command("convert")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="OUT", help="Where the converted model, or folder, goes.")
@plugin_options
@target_options
@click.option("--simplify", is_flag=True, help="Fold constants, merge equal nodes, and drop dead ones and no-ops.")
@click.option("--static", is_flag=True, help="Write the sizes of --shape into the model. Implies --simplify.")
@keep_option
@click.option("--portable", is_flag=True, help="Also take custom ops on to standard ONNX.")
@click.option("--no-verify", is_flag=True, help="Skip the comparison with the original.")
@click.option("--require-verified", is_flag=True, help="Fail unless verification passes.")
@check_options
@job
def command(job: Job, model: str, output: str, **options: Any) -> int:
    """Convert MODEL, verify the result, and only then write it. MODEL may be a folder of models."""
    if options["no_verify"] and options["require_verified"]:
        raise InputError("--no-verify and --require-verified contradict each other")
    refuse_overwriting(output, "-o")
    if os.path.isdir(model):
        convert_folder(job, Path(model), output, options, _convert_file)
        return 0
    written = _convert_file(job, model, output, output, **options)
    job.json["output"] = output
    job.json["data_file"] = written.data_file and str(written.data_file)
    job.json["unneeded_files"] = list(map(str, written.unneeded))
    job.say(f"Wrote {output}" + (f", with its weights in {written.data_file}" if written.data_file else ""))
    job.say(*(f"{path} is no longer needed by this model, and was left in place" for path in written.unneeded))
    if job.json["verification"]["status"] == "unverified":
        job.warn(f"{output} is unverified: nothing has shown that it computes what {model} does")
    return 0


def _convert_file(
    job: Job,
    model: str,
    path: str,
    output: str,
    *,
    target: str | None,
    without: tuple[str, ...],
    opset: int | None,
    simplify: bool,
    static: bool,
    keep: tuple[str, ...],
    portable: bool,
    plugins: tuple[str, ...],
    op_headers: tuple[str, ...],
    no_verify: bool,
    require_verified: bool,
    page: str | None,
    **checks: Any,
) -> "Written":
    """Writes to `path`. `output` is what the user asked for: the same, or the folder that the file will be in."""
    from converters.conversion import ConversionError, convert
    from converters.conversion.result import outcome_of
    from converters.model import stage
    from converters.model.text import is_model_name
    from converters.verification.result import Verification

    refuse_overwriting(page, "--report", models=[model, path])
    verification = Verification("skipped")
    try:
        result = convert(
            model,
            plugins=plugins,
            opset=opset,
            keep=keep,
            portable=portable,
            op_headers=op_headers,
            target=target,
            without=without,
            shapes=checks["shapes"],
            static=static,
            simplify=simplify,
        )
    except ConversionError as error:
        job.json.update(error.report.to_dict())
        job.warn(*error.report.warnings)
        raise
    if not is_model_name(path):
        result.report.warn(f"{output} is written as plain ONNX, whatever its suffix {Path(output).suffix} suggests")
    job.json.update(result.report.to_dict())
    job.say(*_summary(result.report, outcome_of(result).target.simplifies))
    job.warn(*result.report.warnings)
    # What loads a folder may expect a data file under its old name.
    with stage(outcome_of(result).model, path, job.progress, keeps_data_name=path != output) as staged:
        refuse_overwriting(page, "--report", models=[staged.path])
        if not no_verify:
            verification = run_checks(job, model, staged.path, output, conversion=result, **checks)
        show(job, verification, page, result.report.to_dict(), (model, model), (output, staged.path))
        if verification.consumer and verification.consumer.status == "failed":
            raise OnnxPluginError(
                f"the converted model fails on {verification.consumer.name}, so {output} was not written"
            )
        if verification.status == "failed":
            raise OnnxPluginError(f"the converted model differs from the original, so {output} was not written")
        if verification.status == "unverified" and require_verified:
            raise OnnxPluginError(f"the conversion is unverified, so {output} was not written (--require-verified)")
        return staged.commit()


def _summary(report: "Report", is_simplified: bool) -> list[str]:
    total = sum(report.converted.values()) + sum(each.count for each in report.rewritten)
    total += sum(each.matches for each in report.fusions)
    lines = [f"Converted {total} node{'s' * (total != 1)}" if total else "No node needed converting"]
    for origin, count in (report.converted + report.standard_forms).items():
        use = report.plugins[origin]
        target = "decomposed" if use.target_from == "decomposition" else f"to {use.target} ({use.target_from} op)"
        by = (
            f"the built-in {use.plugin}"
            if use.builtin
            else use.plugin + (f" of the pack {use.pack}" if use.pack else "")
        )
        overrides = f", which overrides the pack's {use.overrides}" if use.overrides else ""
        lines.append(f"  {count} x {origin}: {target} by {by}{overrides}")
    lines += [f"  {each.count} x {each.origin_type}: rewritten, since {each.reason}" for each in report.rewritten]
    lines += [f"  {each}" for each in report.fusions]
    lines += [f"  {count} x {origin}: kept" for origin, count in report.kept.items()]
    lines += [f"  left as it was: {finding}" for finding in report.declined]
    if report.opset != report.source_opset:
        moved = "Raised" if report.opset > report.source_opset else "Lowered"
        lines.append(f"{moved} the opset from {report.source_opset} to {report.opset}: {report.opset_reason}")
    if is_simplified:
        before, after = (sum(report.op_counts[key].values()) for key in ("before", "after"))
        lines.append(f"Simplified: the model had {before} node{'s' * (before != 1)}, and now has {after}")
    return lines
