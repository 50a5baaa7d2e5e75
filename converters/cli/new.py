"""`onnx-plugin new`."""

import shlex
from typing import Any

import click

from converters.cli.job import Job, job
from converters.cli.options import plugin_options


@click.command("new")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder. No file in it is overwritten.")
@plugin_options
@job
def command(job: Job, model: str, output: str, **options: Any) -> int:
    """Write a plugin and a test to fill in for each op that blocks MODEL."""
    from converters.scaffold import write_skeletons

    result = write_skeletons(model, output, **options)
    job.json.update(
        written=list(map(str, result.written)), existing=list(map(str, result.existing)), skipped=result.skipped
    )
    job.say(*(f"Wrote {path}" for path in result.written))
    job.warn(*(f"{path} exists, and was left as it is" for path in result.existing))
    job.warn(*(f"no skeleton for {origin}: {reason}" for origin, reason in result.skipped.items()))
    if result.written:
        folder = shlex.quote(output)
        job.say(f"Fill in the functions, check them with `pytest {folder}`, and convert with --plugins {folder}")
    elif not (result.existing or result.skipped):
        job.say("The model has no blockers, so there is nothing to write.")
    return 0
