import numpy as np
import onnxruntime
from hypothesis import given
from hypothesis import strategies as st

from converters.packs.microsoft.attention.references import sparse_attention
from converters.testing import NodeCase, check_plugin
from converters.testing.strategies import tensors
from tests.converters.packs.microsoft.attention.drawing import (
    FLAGS,
    FLOATS,
    SCALES,
    angle_caches,
    at_both_ends,
    fewer,
    int32,
)

BLOCK, BLOCKS = 16, 3


@st.composite
def sparse_attentions(draw):
    dtype, rotary = draw(FLOATS), draw(st.booleans())
    batch, kv_heads, group = (draw(st.integers(1, 2)) for _ in range(3))
    heads, size, total = kv_heads * group, draw(st.sampled_from([16, 32])), draw(st.sampled_from([5, 17, 33, 48]))
    queries = draw(st.sampled_from([1, total]))
    lengths = int32(total, *(draw(st.integers(1, total)) for _ in range(batch - 1)))
    layouts = np.tril(draw(tensors([draw(st.sampled_from([1, heads])), BLOCKS, BLOCKS], bool))) | np.eye(
        BLOCKS, dtype=bool
    )
    columns = np.full((len(layouts), layouts.sum(axis=(1, 2)).max()), -1, np.int32)
    for row, layout in zip(columns, layouts, strict=True):
        row[: layout.sum()] = np.nonzero(layout)[1]
    qkv = [draw(tensors([batch, queries, count * size], dtype)) for count in (heads, kv_heads, kv_heads)]
    inputs = [
        *([np.concatenate(qkv, axis=2), None, None] if draw(st.booleans()) else qkv),
        *(draw(tensors([batch, kv_heads, BLOCK * BLOCKS, size], dtype)) for _ in range(2)),
        np.pad(layouts.sum(axis=2).cumsum(axis=1), [(0, 0), (1, 0)]).astype(np.int32),
        columns,
        int32(total),
        lengths,
        *(draw(angle_caches(BLOCK * BLOCKS, draw(st.sampled_from([8, size // 2])), dtype)) if rotary else []),
    ]
    attrs = {"num_heads": heads, "kv_num_heads": kv_heads, "sparse_block_size": BLOCK, "scale": draw(SCALES)}
    return NodeCase("SparseAttention", inputs, attrs | {"do_rotary": int(rotary), "rotary_interleaved": draw(FLAGS)}, 3)


@at_both_ends
@fewer
@given(case=sparse_attentions(), dynamic=st.booleans())
def test_sparse_attention(case, opset, dynamic):
    check_plugin(case, opset=opset, dynamic=dynamic)


@fewer
@given(case=sparse_attentions())
def test_the_reference_agrees_with_the_kernel_on_bound_buffers(case):
    session = onnxruntime.InferenceSession(case.model().SerializeToString())
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in case.feeds.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    expected, found = binding.copy_outputs_to_cpu(), sparse_attention(*case.arrays, **case.given_attrs)
    atol = 1e-5 if found[0].dtype == np.float32 else 1e-2
    # For an entry shorter than the longest, the kernel reads its weights from another place than it wrote them to.
    longest = case.inputs[8] == case.inputs[7]
    np.testing.assert_allclose(found[0][longest], expected[0][longest], atol=atol)
    np.testing.assert_allclose(found[1:], expected[1:], atol=atol)
