"""One to one, through `parse_operator`: demo::SoftFloor is an Elu."""

import json

from ge.graph import Operator
from ge.onnx_plugin import onnx_plugin

soft_floor = onnx_plugin(source="SoftFloor", domain="demo", opsets=[1], target="Elu")


@soft_floor.parse_operator
def parse(source: Operator, target: Operator) -> None:
    entries = {entry["name"]: entry for entry in json.loads(source.get_attr("attribute"))["attribute"]}
    # Graph Engine leaves out the key of a zero, so 0.0 is the only safe fallback.
    target.set_attr("alpha", float(entries["depth"].get("f", 0.0)))
