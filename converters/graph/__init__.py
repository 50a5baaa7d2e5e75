"""A model's graph as an index of its values, and the patches that change it."""

from converters.graph.index import GraphIndex
from converters.graph.patch import NodeRule, Patch, Rule, RuleFailure

__all__ = ["GraphIndex", "NodeRule", "Patch", "Rule", "RuleFailure"]
