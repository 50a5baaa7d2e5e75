"""pytest fixtures. Import one into a test module or a conftest.py to use it there."""

from collections.abc import Iterator

import pytest

from custom_op._scope import Registry, use_registry


@pytest.fixture
def isolated_registry() -> Iterator[None]:
    """The test starts with no plugin, reference, hint or custom op registered, and what it registers ends with it.

    The built-in packs and the op library stay available.
    """
    with use_registry(Registry()):
        yield
