"""`onnx-plugin test`."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import click

from converters.cli.job import Job, job
from converters.cli.options import plugin_options
from custom_op.errors import InputError

_VERDICTS = {"passed": "passed", "failed": "FAILED", "unchecked": "not checked"}


@click.command("test")
@click.argument("path")
@click.option("--examples", type=click.IntRange(1), default=60, show_default=True, help="Random cases for each op.")
@plugin_options
@job
def command(job: Job, path: str, **options: Any) -> int:
    """Check the plugins, fusions and custom ops in PATH on random nodes.

    A plugin is compared with onnxruntime or its @reference, and a custom op's inference, kernel and standard form
    with each other. A fusion is applied to instances of its pattern. What --plugins names is loaded, but not checked.
    """
    try:
        from converters.testing.survey import survey
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from error

    results = job.json["results"] = []
    for outcome in survey(path, **options):
        results.append(asdict(outcome))
        details = [*(outcome.reason or "").splitlines(), *([f"case: {outcome.case}"] if outcome.case else [])]
        if outcome.status == "passed":
            details.append(f"{outcome.cases} cases match the oracle: {outcome.oracle}")
        details += [f"note: {note}" for note in outcome.notes]
        job.say(f"{_VERDICTS[outcome.status]}: {outcome.name} ({outcome.plugin})", *(f"  {line}" for line in details))
    counts = Counter(result["status"] for result in results)
    job.say(", ".join(f"{counts[status]} {word.lower()}" for status, word in _VERDICTS.items() if counts[status]))
    return 1 if counts["failed"] else 0
