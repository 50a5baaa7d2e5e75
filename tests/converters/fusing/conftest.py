import pytest

from converters.testing import isolated_registry  # noqa: F401
from tests.converters.targets.conftest import command, target  # noqa: F401


@pytest.fixture(autouse=True)
def own_registry(isolated_registry):  # noqa: F811
    pass
