"""Plugin and test skeletons for the ops that block a model."""

from converters.scaffold.skeletons import Skeletons, write_skeletons

__all__ = ["Skeletons", "write_skeletons"]
