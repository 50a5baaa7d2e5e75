"""Proof that a converted model computes what its original does, and the first node at which it does not."""

from converters.verification.page import write_html
from converters.verification.proof import verify
from converters.verification.verdict import Verification

__all__ = ["Verification", "verify", "write_html"]
