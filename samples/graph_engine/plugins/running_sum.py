"""An op with a HOST kernel that works on raw memory, and the plugin that maps demo::RunningSum onto it."""

import ctypes

from ge.custom_op import OpBackend, get_execute_ctx, register_kernel, register_op, register_op_impl
from ge.graph import DataType, Operator
from ge.onnx_plugin import OnnxNode, onnx_plugin
from ge.runtime import Tensor, TensorDesc


@register_op(op_type="DecayedSum")
def infer(x: TensorDesc, *, decay: float = 1.0) -> TensorDesc:
    if x.data_type != DataType.DT_FLOAT:
        raise TypeError("DecayedSum takes float32")
    return TensorDesc(x.shape, x.data_type)


@register_op_impl(op_type="DecayedSum")
class DecayedSum:
    @register_kernel(backend=OpBackend.HOST)
    def execute(self, x: Tensor, *, decay: float) -> None:
        y = get_execute_ctx().malloc_output_tensor(0, x.shape, x.format, x.data_type)
        source, sums = ((ctypes.c_float * x.shape_size).from_address(tensor.addr) for tensor in (x, y))
        row = x.origin_shape.dims[-1]
        for index, value in enumerate(source):
            sums[index] = value + (decay * sums[index - 1] if index % row else 0.0)


running_sum = onnx_plugin(source="RunningSum", domain="demo", opsets=[1], target="DecayedSum")


@running_sum.parse_node
def parse(node: OnnxNode, target: Operator) -> None:
    target.set_attr("decay", node.attrs.get("decay", 1.0))
