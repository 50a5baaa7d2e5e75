"""One to many, through `parse_node` and `decompose`: demo::Gate keeps the values whose score passes a cut."""

from ge.es import GraphBuilder
from ge.es.math import Mul
from ge.es.nn import Threshold
from ge.graph import Graph, Operator
from ge.onnx_plugin import OnnxNode, onnx_plugin

gate = onnx_plugin(source="Gate", domain="demo", opsets=[1], target="PartitionedCall")


@gate.parse_node
def parse(node: OnnxNode, target: Operator) -> None:
    target.register_dynamic_input("x", 2)
    target.register_output("y")
    target.set_attr("cut", node.attrs.get("cut", 0.0))


@gate.decompose
def decompose(source: Operator) -> Graph:
    builder = GraphBuilder("gate")
    value, score = builder.create_inputs(2)
    return builder.build_and_reset([Mul(value, Threshold(score, threshold=source.get_attr("cut")))])
