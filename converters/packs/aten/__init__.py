"""PyTorch's ATen fallback nodes."""

DOMAINS = ("org.pytorch.aten", "ai.onnx")
