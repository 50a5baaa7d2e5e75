import pytest

from custom_op import _bridge
from custom_op._scope import Registry, use_registry


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    monkeypatch.delenv("ASCEND_CUSTOM_OPP_PATH", raising=False)
    fresh = Registry()
    with use_registry(fresh):
        yield fresh
    _bridge.clear_op_impl_holders()
