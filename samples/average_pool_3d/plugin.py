"""A standard op onto a vendor's kernel: 3-D AveragePool becomes the library's AvgPool3D.

python make_model.py model.onnx
onnx-plugin convert model.onnx -o target.onnx --plugins plugin.py
onnx-plugin convert target.onnx -o standard.onnx
"""

from onnx_plugin import Decline, OnnxNode, Operator, onnx_plugin

pool = onnx_plugin(source="AveragePool", domain="ai.onnx", opsets=range(7, 29), target="AvgPool3D")


@pool.parse_node
def parse_pool(node: OnnxNode, target: Operator) -> None:
    attrs = node.attrs
    if len(attrs["kernel_shape"]) != 3 or node.input_dtypes[0] == "float64":
        raise Decline("AvgPool3D pools three axes, in 16 or 32 bits")
    if attrs.get("auto_pad", "NOTSET") != "NOTSET" or set(attrs.get("dilations", [1])) != {1}:
        raise Decline("AvgPool3D has no auto_pad and no dilations")
    # ONNX lists all the befores and then all the afters; AvgPool3D lists both sides of each axis in turn.
    pads = attrs.get("pads", [0] * 6)
    target.set_attr("pads", [pads[axis + side] for axis in range(3) for side in (0, 3)])
    target.set_attr("ksize", attrs["kernel_shape"])
    target.set_attr("strides", attrs.get("strides", [1]))
    target.set_attr("ceil_mode", bool(attrs.get("ceil_mode", 0)))
    target.set_attr("count_include_pad", bool(attrs.get("count_include_pad", 0)))
    target.set_attr("data_format", "NCDHW")
