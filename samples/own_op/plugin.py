"""An op of your own: its prototype, its kernel, the plugin that targets it, and its standard form.

python make_model.py model.onnx
onnx-plugin convert model.onnx -o target.onnx --plugins plugin.py
python -c "import numpy as np; np.savez('in.npz', x=np.float32([[1, 0]]))"
onnx-plugin run target.onnx --plugins plugin.py --inputs in.npz -o out.npz
onnx-plugin convert target.onnx -o standard.onnx --plugins plugin.py
"""

import numpy as np

from custom_op import TensorDesc, numpy_kernel, register_op
from onnx_plugin import OnnxNode, Operator, decomposition, onnx_plugin


@register_op(op_type="GatedSwish", dtypes={("x", "gate"): [np.float32]})
def infer(x: TensorDesc, gate: TensorDesc | None, *, beta: float = 1.0) -> TensorDesc:
    return x


@numpy_kernel(op_type="GatedSwish")
def gated_swish(x, gate, *, beta):
    swish = x * (1 + np.tanh(beta * x / 2)) / 2
    return swish if gate is None else swish * gate


quick_gelu = onnx_plugin(source="QuickGelu", domain="com.microsoft", opsets=[1], target="GatedSwish")


@quick_gelu.parse_node
def parse_quick_gelu(node: OnnxNode, target: Operator) -> None:
    target.set_attr("beta", node.attrs.get("alpha", 1.702))


@decomposition(source="GatedSwish", domain="custom_op")
def standard_form(op, x, gate=None, *, beta):
    swish = x * op.Sigmoid(beta * x)
    return swish if gate is None else swish * gate
