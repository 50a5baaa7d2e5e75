"""A vendor op onto the library's FusedMulAdd, through `parse_operator`.

python make_model.py model.onnx
onnx-plugin convert model.onnx -o target.onnx --plugins plugin.py
onnx-plugin convert model.onnx -o standard.onnx --plugins plugin.py --portable
"""

import json

from onnx_plugin import Decline, Operator, onnx_plugin, reference

affine = onnx_plugin(source="Affine", domain="acme", opsets=[1], target="FusedMulAdd")


@affine.parse_operator
def parse_affine(source: Operator, target: Operator) -> None:
    """The inputs are wired by position, so only the attributes need a look."""
    for entry in json.loads(source.get_attr("attribute"))["attribute"]:
        if (entry["name"], entry.get("s")) != ("activation", "none"):
            raise Decline(f"FusedMulAdd has no place for the attribute {entry['name']!r}")


@reference(source="Affine", domain="acme")
def affine_reference(x, scale, shift, *, activation="none"):
    """onnxruntime cannot run acme's op, so this is what the conversion is compared with."""
    y = x * scale + shift
    return y.clip(min=0) if activation == "relu" else y
