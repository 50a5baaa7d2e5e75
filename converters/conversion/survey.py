"""One walk over a graph, for everything that has to be known about all of it."""

from collections import Counter

from onnx import GraphProto, NodeProto

from converters.model import initializer_names, subgraphs


class Survey:
    def __init__(self, graph: GraphProto) -> None:
        self.ops: Counter[tuple[str, str]] = Counter()
        """Nodes by domain and op type."""
        self.read: set[str] = set()
        """The values that a node or a graph's outputs read."""
        self.names: set[str] = set()
        """The names of all values and nodes."""
        self.graphs: list[GraphProto] = []
        self.repeats_node_names = False
        self._walk(graph)
        self.read.discard("")
        self.names |= self.read

    def _walk(self, graph: GraphProto) -> None:
        self.graphs.append(graph)
        nodes = graph.node[:]
        self.ops.update([(node.domain, node.op_type) for node in nodes])
        node_names = [name for node in nodes if (name := node.name)]
        self.repeats_node_names |= len(set(node_names)) < len(node_names)
        self.read.update([name for node in nodes for name in node.input[:]], [value.name for value in graph.output])
        self.names.update([name for node in nodes for name in node.output[:]], node_names, initializer_names(graph))
        self.names.update(value.name for value in (*graph.input, *graph.value_info))
        for node in nodes:
            if node.attribute:
                for subgraph in subgraphs(node):
                    self._walk(subgraph)

    def examples(self) -> list[NodeProto]:
        """A bare node of each op, which is all that matching looks at."""
        return [NodeProto(domain=domain, op_type=op_type) for domain, op_type in self.ops]

    def op_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for (domain, op_type), count in self.ops.items():
            counts[op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"] += count
        return dict(counts.most_common())

    def fresh_name(self, stem: str) -> str:
        name, count = stem, 0
        while name in self.names:
            count += 1
            name = f"{stem}_{count}"
        self.names.add(name)
        return name
