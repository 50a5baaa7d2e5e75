"""`onnx-plugin test`: every plugin and custom op in a path is checked, with no test written."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hypothesis.configuration import set_hypothesis_home_dir

from converters.catalog import Catalog, Location, Plugins, _load, as_list
from converters.testing.checks import shared_runtime
from converters.testing.examination import Examination, Outcome
from converters.testing.subjects import Loaded
from custom_op._scope import Registry
from custom_op.errors import InputError


def survey(
    path: Location, *, plugins: Plugins = (), op_headers: Iterable[Location] = (), examples: int = 100
) -> Iterator[Outcome]:
    shared_runtime()  # starts while the plugins load
    locations, own = [*as_list(plugins), path], Registry()
    catalog = Catalog(locations, op_headers)
    _load(path, own)
    subjects = list(Loaded(own, catalog, locations, as_list(op_headers)).subjects())
    if not subjects:
        raise InputError(f"{path} registers no plugin and no custom op")
    with _scratch_home():
        for subject in subjects:
            yield Examination(subject, examples).run()


@contextmanager
def _scratch_home() -> Iterator[None]:
    """hypothesis would leave a `.hypothesis` folder wherever the command was typed."""
    with tempfile.TemporaryDirectory(prefix="onnx-plugin-") as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)
