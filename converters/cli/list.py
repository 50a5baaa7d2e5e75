"""`onnx-plugin list`."""

from dataclasses import asdict

import click

from converters.cli.job import Job, job
from converters.cli.options import plugin_options


@click.command("list")
@plugin_options
@job
def command(job: Job, plugins: tuple[str, ...], op_headers: tuple[str, ...]) -> int:
    """Show the plugins and the custom target ops."""
    from converters.catalog import Catalog
    from converters.listing import list_plugins, list_targets

    catalog = Catalog(plugins, op_headers)
    listed, targets = list_plugins(catalog), list_targets(catalog)
    job.json.update(plugins=list(map(asdict, listed)), targets=list(map(asdict, targets)))
    rows = (
        (
            each.source,
            ", ".join(each.domains),
            each.opsets,
            each.target or "refused",
            each.plugin + (f" (built in: {each.pack})" if each.pack else ""),
        )
        for each in listed
    )
    job.table("Plugins", ("op", "domains", "opsets", "target", "plugin"), rows)
    columns = ("op", "from", "defined at", "kernel", "standard form")
    answers = {True: "yes", False: "no"}
    ops = (
        (each.op_type, each.origin, each.site, answers[each.kernel], answers[each.standard_form]) for each in targets
    )
    job.table("Custom target ops (every standard op is a target too)", columns, ops)
    job.warn(*catalog.warnings)
    return 0
