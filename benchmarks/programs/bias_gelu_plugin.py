"""BiasGelu as a custom op with a numpy kernel."""

import numpy as np

from custom_op import TensorDesc, numpy_kernel, register_op
from onnx_plugin import OnnxNode, Operator, onnx_plugin

# numpy has no erf. Abramowitz and Stegun's formula 7.1.26 is within 1.5e-7 of it.
P = 0.3275911
COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
BLOCK_ROWS = 32


@register_op(op_type="NumpyBiasGelu")
def infer(x: TensorDesc, bias: TensorDesc) -> TensorDesc:
    return x


@numpy_kernel(op_type="NumpyBiasGelu")
def bias_gelu(x, bias):
    """In place, in blocks that fit the processor's cache. `x` is the kernel's own copy."""
    rows = x.reshape(-1, bias.size)
    for start in range(0, len(rows), BLOCK_ROWS):
        apply(rows[start : start + BLOCK_ROWS], bias)
    return rows.reshape(x.shape)


def apply(x, bias):
    x += bias
    size = np.abs(x)
    t = size * (P / 2**0.5)
    t += 1
    np.reciprocal(t, out=t)
    series = t * (COEFFICIENTS[0] / 2)
    for coefficient in COEFFICIENTS[1:]:
        series += coefficient / 2
        series *= t
    series *= size
    size *= size
    size *= -0.5
    series *= np.exp(size, out=size)
    x *= x > 0
    x -= series


plugin = onnx_plugin(source="BiasGelu", domain="com.microsoft", opsets=[1], target="NumpyBiasGelu")


@plugin.parse_node
def parse(node: OnnxNode, target: Operator) -> None:
    """The op has no attributes, and its ports match one to one."""
