"""`onnx-plugin verify`."""

from pathlib import Path
from typing import Any

import click

from converters.cli.job import Job, job
from converters.cli.options import check_options, plugin_options, refuse_overwriting


@click.command("verify")
@click.argument("original")
@click.argument("converted")
@plugin_options
@check_options
@job
def command(job: Job, original: str, converted: str, page: str | None, inputs: tuple[str, ...], **checks: Any) -> int:
    """Check that CONVERTED computes what ORIGINAL does. Exits with 0 only if that is shown."""
    from converters.model import opset_versions, read_model
    from converters.verification import verify, write_html

    refuse_overwriting(page, "--report", original, converted, *inputs, *checks["plugins"])
    job.json["opset"] = opset_versions(read_model(converted).proto)[""]
    reproducer = Path(converted).with_name(f"{Path(converted).stem}.mismatch")
    verification = verify(
        original, converted, inputs=list(inputs) or None, reproducer=reproducer, progress=job.progress, **checks
    )
    job.json["verification"] = verification.to_dict()
    job.say(*verification.summary())
    if page is not None:
        write_html(page, None, verification)
    return 0 if verification.status == "passed" else 1
