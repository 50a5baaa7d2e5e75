"""QONNX's quantizers, as Brevitas and FINN export them."""

DOMAINS = ("qonnx.custom_op.general", "onnx.brevitas", "finn.custom_op.general", "finn")
