"""`onnx-plugin run`."""

from typing import Any

import click

from converters.cli.job import Job, job
from converters.cli.options import library_option, plugin_options, refuse_overwriting


@click.command("run")
@click.argument("model")
@click.option("--inputs", required=True, metavar="IN.npz", help="Arrays named after the model's inputs.")
@click.option("-o", "--output", required=True, metavar="OUT.npz", help="Arrays named after the model's outputs.")
@plugin_options
@library_option
@job
def command(job: Job, model: str, inputs: str, output: str, **options: Any) -> int:
    """Run MODEL, custom ops included."""
    from converters.model import opset_versions, read_model
    from converters.runtime.arrays import read_arrays, write_arrays
    from converters.runtime.session import IsolatedSession

    source = read_model(model)
    refuse_overwriting(output, "-o", model, *source.weights.data_files)
    job.json["opset"] = opset_versions(source.proto)[""]
    feeds, notes = read_arrays(inputs, source)
    job.say(*(f"note: {note}" for note in notes))
    session = IsolatedSession(source, **options)
    results = dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))
    write_arrays(output, results)
    arrays = {name: value for name, value in results.items() if hasattr(value, "shape")}
    job.json["outputs"] = {name: {"dtype": str(each.dtype), "shape": list(each.shape)} for name, each in arrays.items()}
    job.say(f"Wrote {output}", *(f"  {name}: {each.dtype} {list(each.shape)}" for name, each in arrays.items()))
    return 0
