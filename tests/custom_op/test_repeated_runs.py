"""A kernel that runs again and again must not be served what an earlier run left."""

import numpy as np

from custom_op import TensorDesc, get_infer_ctx, numpy_kernel, register_op
from custom_op._scope import current_registry
from custom_op.operators import find_op


def test_inference_follows_new_shapes_and_values():
    @register_op(op_type="Head")
    def _(x: TensorDesc, count: TensorDesc | None) -> TensorDesc:
        return x if count is None else TensorDesc([int(get_infer_ctx().constant("count"))], x.data_type)

    numpy_kernel(op_type="Head")(lambda x, count: x[:count])
    op = find_op("Head", current_registry())
    for size, count in ((4, None), (5, None), (5, 2), (5, 3)):
        [y] = op.run([np.arange(size), None if count is None else np.array(count)], {}, op.ir.layout(2, 1))
        assert y.tolist() == list(range(count or size))


def test_results_share_no_memory_with_the_caller_or_the_kernel():
    @register_op(op_type="Both")
    def _(x: TensorDesc) -> tuple[TensorDesc, TensorDesc]:
        return x, x

    buffer = np.zeros(2)

    @numpy_kernel(op_type="Both")
    def both(x):
        x += 1
        return x, np.negative(x, out=buffer)

    op, x = find_op("Both", current_registry()), np.ones(2)
    first = op.run([x], {}, op.ir.layout(1, 2))
    op.run([5 * x], {}, op.ir.layout(1, 2))
    assert [each.tolist() for each in (x, *first)] == [[1, 1], [2, 2], [-2, -2]]
