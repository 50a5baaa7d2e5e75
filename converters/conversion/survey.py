"""One walk over a graph, for everything that has to be known about all of it."""

import functools
from collections import Counter, defaultdict

from onnx import GraphProto, NodeProto

from converters.model import NodeView, initializer_names, subgraphs, views_of


class Survey:
    def __init__(self, graph: GraphProto, nodes: list[NodeView] | None = None) -> None:
        """`nodes` are the graph's, or equal to them, where the caller has them already."""
        self.nodes = views_of(graph.node) if nodes is None else nodes
        """Those of the outermost graph."""
        self.ops: Counter[tuple[str, str]] = Counter()
        """Nodes by domain and op type."""
        self.read: set[str] = set()
        """The values that a node or a graph's outputs read."""
        self.graphs: list[GraphProto] = []
        self._nodes_by_graph: list[list[NodeView]] = []
        self._walk(graph, self.nodes)
        self.read.discard("")

    def _walk(self, graph: GraphProto, nodes: list[NodeView]) -> None:
        self.graphs.append(graph)
        self._nodes_by_graph.append(nodes)
        for index, node in enumerate(nodes):
            if node.attributes and subgraphs(node.proto):
                for subgraph in subgraphs(graph.node[index]):
                    self._walk(subgraph, views_of(subgraph.node))
        for (domain, op_type, _), count in Counter([node.op for node in nodes]).items():
            self.ops[domain, op_type] += count
        self.read.update([name for node in nodes for name in node.inputs], [value.name for value in graph.output])

    @functools.cached_property
    def _node_names(self) -> list[list[str]]:
        return [[name for node in nodes if (name := node.proto.name)] for nodes in self._nodes_by_graph]

    @property
    def repeats_node_names(self) -> bool:
        return any(len(set(names)) < len(names) for names in self._node_names)

    @functools.cached_property
    def _names(self) -> set[str]:
        names = {name for nodes in self._nodes_by_graph for node in nodes for name in node.outputs}
        names.update(*self._node_names, *map(initializer_names, self.graphs))
        names.update(value.name for graph in self.graphs for value in (*graph.input, *graph.value_info))
        return names

    def is_shared(self, name: str) -> bool:
        """Whether a value would still be needed with all the nodes of one op gone."""
        return len(self._readers[name]) > 1 or "Identity" in self._readers[name]

    @functools.cached_property
    def _readers(self) -> dict[str, set[str]]:
        readers: dict[str, set[str]] = defaultdict(set)
        for graph, nodes in zip(self.graphs, self._nodes_by_graph, strict=True):
            for value in graph.output:
                readers[value.name].add("")
            for node in nodes:
                for name in node.inputs:
                    readers[name].add(node.op[1])
        return readers

    def examples(self) -> list[NodeProto]:
        """A bare node of each op, which is all that matching looks at."""
        return [NodeProto(domain=domain, op_type=op_type) for domain, op_type in self.ops]

    def op_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for (domain, op_type), count in self.ops.items():
            counts[op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"] += count
        return dict(counts.most_common())

    def fresh_name(self, stem: str) -> str:
        """A name that no value or node has, at any depth."""
        name, count = stem, 0
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name
