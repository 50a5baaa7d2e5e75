"""The ops that torch_npu and Ascend's quantization tool, AMCT, export."""

DOMAINS = ("npu", "ai.onnx")
