import pytest

from converters.testing import isolated_registry  # noqa: F401
from onnx_plugin import ge_compat


@pytest.fixture(autouse=True)
def ge_names(isolated_registry):  # noqa: F811
    ge_compat.install()
