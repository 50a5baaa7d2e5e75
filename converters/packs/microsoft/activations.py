"""The GELU and SiLU families."""

from typing import Any

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.steps import widen
from onnx_plugin import Builder, OnnxNode, Operator, Tolerance, Value, decomposition, hints, onnx_plugin

_QUICK_ALPHA = float(np.float32(1.702))

gelu = onnx_plugin(source="Gelu", domain=MICROSOFT, opsets=[1], target="ai.onnx::Gelu")
early_gelu = onnx_plugin(source="Gelu", domain="ai.onnx", opsets=range(1, 20), target="ai.onnx::Gelu")


@gelu.parse_node
def parse_gelu(node: OnnxNode, target: Operator) -> None:
    """GELU with the exact error function."""
    target.set_attr("approximate", "none")


@early_gelu.parse_node
def parse_early_gelu(node: OnnxNode, target: Operator) -> None:
    """GELU in the default domain, before ONNX had it."""
    target.set_attr("approximate", node.attrs.get("approximate", "none"))


@decomposition(source="BiasGelu", domain=ANY_DOMAIN)
def bias_gelu(op: Builder, x: Value, bias: Value) -> Value:
    """Exact GELU of the input plus a bias."""
    return op.Gelu(x + bias)


@decomposition(source="FastGelu", domain=ANY_DOMAIN)
def fast_gelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    """The tanh approximation of GELU, after an optional bias."""
    return op.Gelu(x if bias is None else x + bias, approximate="tanh")


@hints(source="FastGelu", domain=ANY_DOMAIN).tolerance
def _rounded_constants(outputs: Any, x: np.ndarray, bias: np.ndarray | None) -> Tolerance | None:
    if x.dtype != np.float64:
        return None
    reason = "onnxruntime has the formula's constants only to float32's precision"
    return Tolerance(reason, atol=2e-7 * np.nan_to_num(np.abs(x if bias is None else x + bias)))


@decomposition(source="QuickGelu", domain=ANY_DOMAIN)
def quick_gelu(op: Builder, x: Value, *, alpha: float = _QUICK_ALPHA) -> Value:
    """The sigmoid approximation of GELU; with an alpha of 1, SiLU."""
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@decomposition(source="ScaledSiLU", domain=ANY_DOMAIN)
def scaled_silu(op: Builder, x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    """SiLU of the input times a scalar."""
    # The scale keeps its float32 precision, and each later step is rounded to the input's dtype.
    scaled = widen((widen(x) * (alpha if scale is None else widen(scale))).to(x.dtype))
    return (scaled * widen(op.Sigmoid(scaled).to(x.dtype))).to(x.dtype)
