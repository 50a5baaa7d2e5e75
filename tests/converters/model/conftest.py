import pytest

from converters.model import reading


@pytest.fixture(autouse=True)
def skim_every_file(monkeypatch):
    """Real files are skimmed only past a megabyte; this lets small ones take the same way."""
    monkeypatch.setattr(reading, "_SMALL_FILE", 0)
