"""One walk over a graph, for everything that has to be known about all of it."""

import functools
from collections import Counter, defaultdict

from onnx import GraphProto, NodeProto

from converters.model import initializer_names, subgraphs


class Survey:
    def __init__(self, graph: GraphProto, *, with_names: bool = True) -> None:
        self.ops: Counter[tuple[str, str]] = Counter()
        """Nodes by domain and op type."""
        self.read: set[str] = set()
        """The values that a node or a graph's outputs read."""
        self.graphs: list[GraphProto] = []
        self.repeats_node_names = False
        self._names: set[str] = set()
        self._walk(graph, with_names)
        self.read.discard("")

    def _walk(self, graph: GraphProto, with_names: bool) -> None:
        self.graphs.append(graph)
        # Slicing a protobuf list is several times faster than iterating over it.
        nodes, ops, read = graph.node[:], [], [value.name for value in graph.output]
        for node in nodes:
            ops.append((node.domain, node.op_type))
            read += node.input[:]
            if node.attribute:
                for subgraph in subgraphs(node):
                    self._walk(subgraph, with_names)
        self.ops.update(ops)
        self.read.update(read)
        if with_names:
            node_names = [name for node in nodes if (name := node.name)]
            self.repeats_node_names |= len(set(node_names)) < len(node_names)
            self._names.update(
                [name for node in nodes for name in node.output[:]], node_names, initializer_names(graph)
            )
            self._names.update(value.name for value in (*graph.input, *graph.value_info))

    def is_shared(self, name: str) -> bool:
        """Whether a value would still be needed with all the nodes of one op gone."""
        return len(self._readers[name]) > 1 or "Identity" in self._readers[name]

    @functools.cached_property
    def _readers(self) -> dict[str, set[str]]:
        readers: dict[str, set[str]] = defaultdict(set)
        for graph in self.graphs:
            for value in graph.output:
                readers[value.name].add("")
            for node in graph.node:
                for name in node.input[:]:
                    readers[name].add(node.op_type)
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
