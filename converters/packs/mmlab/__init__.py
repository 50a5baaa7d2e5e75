"""The ops that mmcv and mmdeploy export."""

OWN_DOMAINS = ("mmcv", "mmdeploy")
"""For an op whose name means something else in the default domain."""

DOMAINS = (*OWN_DOMAINS, "ai.onnx")
