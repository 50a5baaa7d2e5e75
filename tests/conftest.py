import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_SEEDED = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=15, **_SEEDED)
settings.register_profile("thorough", max_examples=150, **_SEEDED)
# hypothesis also draws the literals of whichever of our modules have been imported, so that a seeded test would depend
# on the tests that ran before it. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def _folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"it needs a folder of outside models, and {variable} names none (see docs/development.md)")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def corpus():
    """The folder of small public models, with its manifest.json."""
    return _folder("ONNX_PLUGIN_CORPUS")


@pytest.fixture(scope="session")
def full_models():
    """The folder of full-size MiniLM models that the corpus's make_full.py writes."""
    return _folder("ONNX_PLUGIN_FULL_MODELS")


@pytest.fixture(scope="session")
def cases():
    """The folder of small models with their expected outputs, recorded from vendors' code or worked out from it."""
    return _folder("ONNX_PLUGIN_CASES")


@pytest.fixture(scope="session")
def language_models():
    """The folder in which the corpus's make_llm.sh has built SmolLM2."""
    return _folder("ONNX_PLUGIN_LANGUAGE_MODELS")
