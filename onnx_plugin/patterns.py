"""A pattern as data, and what one match of it shows to a replacement."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from custom_op.errors import BindingError
from onnx_plugin.builder.tracing import Input, Output, PatternNode, Term
from onnx_plugin.semantics.facts import Facts

MOST_NODES = 100  # docs/fusions.md states this

Way = tuple[Term, list[PatternNode]]
"""A value, and nodes of which the first reads it and each further one the one before."""


@dataclass(eq=False)
class Pattern:
    outputs: Sequence[Term]
    optional: Collection[int] = ()
    """The inputs that a node may leave out."""
    any_constant: bool = False
    """Whether a number that is an operand stands for every constant."""
    source: Any = None
    """Whatever the fusion wants to know again when this pattern has matched."""

    def __post_init__(self) -> None:
        if not self.outputs or not all(isinstance(each, Output) for each in self.outputs):
            raise BindingError("a pattern must return what its ops compute: a Value, or a tuple of them")
        if len(set(self.outputs)) < len(self.outputs):
            raise BindingError("a pattern cannot return one value twice")
        self.nodes = _needed([each.node for each in self.outputs if isinstance(each, Output)])
        """Each after those that it reads."""
        self.ends  # noqa: B018 - it raises for a pattern in several pieces

    @functools.cached_property
    def terms(self) -> set[Term]:
        return {term for node in self.nodes for term in (*node.inputs, *node.attrs.values()) if term is not None}

    @functools.cached_property
    def input_count(self) -> int:
        return 1 + max((term.position for term in self.terms if isinstance(term, Input)), default=-1)

    @functools.cached_property
    def ends(self) -> list[tuple[PatternNode, list[Way]]]:
        """The nodes that no other reads, each with the ways to it from what the earlier ones have bound."""
        read = {term.node for term in self.terms if isinstance(term, Output)}
        first, *others = (node for node in reversed(self.nodes) if node not in read)
        ends: list[tuple[PatternNode, list[Way]]] = [(first, [])]
        while others:
            nodes = _needed([end for end, _ in ends])
            bound = {term for node in nodes for term in node.inputs if isinstance(term, Input | Output)}
            bound |= {Output(node, at) for node in nodes for at in range(node.outputs)}
            found = next(((end, ways) for end in others if (ways := _ways_to(end, bound))), None)
            if found is None:
                raise BindingError("the outputs of a pattern must be connected, by an input that they share at least")
            ends.append(found)
            others.remove(found[0])
        return ends


def _needed(ends: Sequence[PatternNode]) -> list[PatternNode]:
    ordered: dict[PatternNode, None] = {}
    pending = list(reversed(ends))
    while pending:
        if missing := next((each for each in pending[-1].producers if each not in ordered), None):
            pending.append(missing)
        else:
            ordered[pending.pop()] = None
        if len(ordered) > MOST_NODES:
            raise BindingError(f"a pattern may have at most {MOST_NODES} nodes")
    return list(ordered)


def _ways_to(end: PatternNode, bound: Collection[Term]) -> list[Way]:
    paths, ways = {end: [end]}, list[Way]()
    for node in reversed(_needed([end])):
        if node in paths:
            ways += [(term, paths[node]) for term in node.inputs if term is not None and term in bound]
            unbound = (term.node for term in node.inputs if isinstance(term, Output) and term not in bound)
            paths |= {each: [each, *paths[node]] for each in unbound}
    return ways


class Producer(NamedTuple):
    """Where a value of the model comes from. `op_type` is None for a constant or an input of the graph."""

    name: str
    op_type: str | None
    position: int
    attrs: Mapping[str, Any]
    """Normalized, and with the defaults."""
    inputs: Sequence[Facts | None]
    outputs: Sequence[Facts]


class Match(NamedTuple):
    pattern: Pattern
    keywords: Mapping[str, Any]
    producer: Callable[[Term], Producer]
