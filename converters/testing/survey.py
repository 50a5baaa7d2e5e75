"""`onnx-plugin test`: every plugin, fusion and custom op in a path is checked, with no test written."""

from collections.abc import Iterable, Iterator

from converters.catalog import Catalog, Location, Plugins, as_list, load_plugins
from converters.testing.checks import shared_runtime
from converters.testing.examination import Examination, Outcome
from converters.testing.fusions import fusions_in
from converters.testing.subjects import subjects_in
from custom_op._scope import Registry, use_registry
from custom_op.errors import InputError


def survey(
    path: Location, *, plugins: Plugins = (), op_headers: Iterable[Location] = (), examples: int
) -> Iterator[Outcome]:
    shared_runtime()  # starts while the plugins load
    catalog, own = Catalog([*as_list(plugins), path], op_headers), Registry()
    load_plugins(path, own)
    subjects = [*subjects_in(own, catalog), *fusions_in(own, catalog)]
    if not subjects:
        raise InputError(f"{path} registers no plugin and no custom op, and no fusion")
    for subject in subjects:
        with use_registry(catalog.registry):  # so that the checks find everything, and need not load it again
            outcome = Examination(subject, examples).run()
        yield outcome
