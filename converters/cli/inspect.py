"""`onnx-plugin inspect`."""

from typing import Any

import click

from converters.cli.job import Job, job
from converters.cli.options import keep_option, plugin_options, shape_option, target_options


@click.command("inspect")
@click.argument("model")
@plugin_options
@target_options
@shape_option
@keep_option
@job
def command(job: Job, model: str, **options: Any) -> int:
    """A dry run: what the target refuses in MODEL, why, and what can be converted. Reads no weights."""
    from converters.conversion import BlockedError, inspect_model

    report = inspect_model(model, **options)
    is_narrowed = any(options[key] for key in ("target", "without", "opset"))
    job.json.update(report.to_dict())
    rows = []
    for origin, count in report.converted.items():
        use = report.plugins[origin]
        by = f"{use.plugin} (built in)" if use.builtin else use.plugin + (f" ({use.pack})" if use.pack else "")
        target = "decomposed" if use.target_from == "decomposition" else use.target
        rows.append((origin, count, by + (f", overrides {use.overrides}" if use.overrides else ""), target))
    rows += [(origin, count, "kept", "") for origin, count in report.kept.items()]
    rows += [(each.origin_type, each.count, f"{each.plugin}, declined", "stays") for each in report.declined]
    refused = [(each.origin_type, each.count, "rewritten", each.reason) for each in report.rewritten]
    for each in report.blockers:
        if is_narrowed and each.plugin is None and each.origin_type.startswith("ai.onnx"):
            refused.append((each.origin_type, each.count, "BLOCKED", each.reason))
        else:
            rows.append((each.origin_type, each.count, each.plugin or "nobody", "BLOCKED"))
    job.table("Vendor ops", ("origin type", "nodes", "claimed by", "target"), rows)
    job.table("Standard ops that the target refuses", ("origin type", "nodes", "outcome", "reason"), refused)
    fused = [(each.name, each.matches, each.plugin, each.nearest_miss or "") for each in report.fusions]
    job.table("Fusions", ("name", "matches", "defined at", "nearest miss"), fused)
    job.warn(*report.warnings)
    if report.blockers:
        raise BlockedError(report)
    moved = f", and would be {'raised' if report.opset > report.source_opset else 'lowered'} to {report.opset}"
    opset = f"The model has opset {report.source_opset}{moved * (report.opset != report.source_opset)}."
    job.say(f"{'No blockers' if rows or is_narrowed else 'No vendor ops'}. {opset}")
    return 0
