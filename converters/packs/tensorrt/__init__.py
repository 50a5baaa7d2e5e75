"""TensorRT's plugins."""

DOMAINS = ("TRT", "trt", "trt.plugins", "nvidia", "com.nvidia", "ai.onnx")
"""TensorRT finds a plugin by op type alone, so each exporter picks its own domain."""
