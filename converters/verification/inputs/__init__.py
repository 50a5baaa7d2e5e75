"""The inputs of the trials: the user's own, or generated ones that are valid and not trivial."""

from converters.verification.inputs.draft import CannotGenerate
from converters.verification.inputs.generator import Generator
from converters.verification.inputs.given import given_trials

__all__ = ["CannotGenerate", "Generator", "given_trials"]
