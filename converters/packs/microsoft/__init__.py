"""onnxruntime's contrib ops. Each conversion computes what the CPU kernel computes."""

MICROSOFT = "com.microsoft"

ANY_DOMAIN = (MICROSOFT, "ai.onnx")
"""For an op whose name ONNX does not use: some exporters write those in the default domain."""
