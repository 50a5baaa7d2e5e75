"""Whether one node in the place of several would read what comes from its own output."""

from collections.abc import Collection, Iterable

from converters.graph import GraphIndex
from converters.model import Node

_ROOM = 1 << 20  # between two nodes, for those that are added later


class Ranks:
    """Numbers that rise along every edge of one graph, so that a search for a path need not leave a match's span."""

    def __init__(self, graph: GraphIndex) -> None:
        self._graph = graph
        self._ranks = {node: at * _ROOM for at, node in enumerate(graph.nodes)}

    def add(self, nodes: Iterable[Node]) -> None:
        graph, ranks = self._graph, self._ranks
        pending = list(filter(graph.holds, nodes))[::-1]
        while pending:
            node = pending.pop()
            least = 1 + max((ranks.get(each, 0) for each in self._before(node)), default=0)
            if ranks.get(node, -1) < least:
                ranks[node] = least
            later = (each for name in node.outputs for each in graph.readers(name))
            pending += [each for each in later if ranks.get(each, ranks[node] + 1) <= ranks[node]]

    def way_back(self, nodes: Collection[Node]) -> Node | None:
        """A node outside these that reads from them, and that they read from in turn."""
        first = min(self._ranks[node] for node in nodes)
        pending = [each for node in nodes for each in self._before(node) if each not in nodes]
        seen = set(pending)
        while pending:
            if self._ranks[node := pending.pop()] > first:
                before = self._before(node)
                if any(each in nodes for each in before):
                    return node
                pending += [each for each in before if each not in seen]
                seen.update(before)
        return None

    def _before(self, node: Node) -> list[Node]:
        graph = self._graph
        return [each for name in graph.reads(node) if graph.home(name) is graph and (each := graph.producer(name))]
