from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from converters import Session, convert
from converters.testing import NodeCase, check_declines, check_plugin
from converters.testing.strategies import tensors
from tests.converters.packs.microsoft.attention.drawing import (
    FLAGS,
    FLOATS,
    LOWEST,
    SCALES,
    angle_caches,
    at_both_ends,
    check_without_ranks,
    fewer,
    int32,
    maybe,
    score_biases,
)
from tests.converters.packs.microsoft.releases import IS_CURRENT, current_row, needs_current
from tests.converters.packs.vendor_nodes import normal
from tests.models import op_types, run

KINDS = ["no past", "prompt", "token", "chunk", "padded chunk", "no new keys", "window cache", "padded window cache"]
FIRST_KINDS = KINDS[:4]  # Those that onnxruntime 1.23 has.


@st.composite
def steps(draw, kind):
    """Queries, rows of the past, total_sequence_length, each entry's length, query_seqlens and the window."""
    batch = 1 if kind == "chunk" else draw(st.integers(1, 3))
    queries = 1 if kind == "token" else draw(st.integers(1, 5))
    # Older kernels see one key more in a window, and let the padding of a prompt attend to unset rows.
    window, valid = draw(maybe(st.integers(1, 4))) if IS_CURRENT else None, None
    if kind in ("no past", "prompt"):
        total, rows = queries, None if kind == "no past" else draw(st.sampled_from([0, queries, queries + 2]))
        lengths = [draw(st.integers(1 if IS_CURRENT else queries, queries)) for _ in range(batch)]
        return queries, rows, total, [total, *lengths[1:]], None, window
    past = draw(st.integers(1, 8))
    if "padded" in kind:
        valid = [draw(st.integers(0, queries)) for _ in range(batch)]
        lengths = [max(draw(st.integers(0, past)) + count, 1) for count in valid]
    else:
        lengths = [past + queries, *(draw(st.integers(0, past)) + queries for _ in range(batch - 1))]
        lengths = lengths if queries == 1 else lengths[:1]
    total = past + queries
    if "window cache" in kind:
        window = window or 2
        rows = window + draw(st.integers(0, 3))
    else:
        rows = draw(st.sampled_from([total, total + 2, *([] if kind == "no new keys" else [past])]))
    return queries, rows, total, lengths, valid, window


@st.composite
def grouped_attentions(draw, kinds=KINDS if IS_CURRENT else FIRST_KINDS, quantized=False):
    kind, dtype = draw(st.sampled_from(kinds)), draw(FLOATS)
    queries, rows, total, lengths, valid, window = draw(steps(kind))
    batch, kv_heads, rotary = len(lengths), draw(st.integers(1, 2)), draw(st.booleans())
    heads, size = kv_heads * draw(st.integers(1, 3)), draw(st.sampled_from([16, 32] if rotary else [8, 16]))
    size = 32 if quantized and "window cache" in kind else size  # the kernel's condition for 4 bits
    attrs = {
        "num_heads": heads,
        "kv_num_heads": kv_heads,
        "scale": draw(SCALES),
        "softcap": draw(st.sampled_from([None, None, 0.0, 1.5])),
        "smooth_softmax": draw(st.sampled_from([None, None, 0, 1])),
        "local_window_size": window,
        "causal": draw(st.sampled_from([None, 1, 0])) if IS_CURRENT and window is None and valid is None else None,
        "sliding_window_cache": 1 if "window cache" in kind else None,
        "do_rotary": int(rotary),
        "rotary_interleaved": draw(FLAGS),
        "qk_output": None if "window cache" in kind else draw(st.sampled_from([None, None, None, 1, 2])),
    }
    if not IS_CURRENT and min(lengths) < total:  # Older kernels leave the scores past an entry's length unwritten.
        attrs["qk_output"] = None
    qkv = [draw(tensors([batch, queries, heads * size], dtype))]
    qkv += [draw(tensors([batch, 0 if kind == "no new keys" else queries, kv_heads * size], dtype)) for _ in range(2)]
    if kind != "no new keys" and draw(st.booleans()):
        qkv = [np.concatenate(qkv, axis=2), None, None]
    cache_dtype, stored, scales = dtype, size, [None, None]
    if quantized:
        bits, per = draw(st.sampled_from([4, 8])), draw(st.sampled_from(["PER_TENSOR", "PER_CHANNEL"]))
        cache_dtype, stored = (np.int8, size) if bits == 8 else (np.uint8, size // 2)
        shape = [1] if per == "PER_TENSOR" else draw(st.sampled_from([[1, kv_heads, 1, size], [kv_heads * size]]))
        scales = [draw(tensors(shape, low=3 / 2**bits, high=6 / 2**bits)) for _ in range(2)]
        attrs |= {"k_quant_type": per, "v_quant_type": per, "kv_cache_bit_width": bits}
    inputs = [
        *qkv,
        *(None if rows is None else draw(tensors([batch, kv_heads, rows, stored], cache_dtype)) for _ in range(2)),
        (int32(*lengths) - 1).reshape(draw(st.sampled_from([[batch], [batch, 1]]))),
        int32(total).reshape(draw(st.sampled_from([(), (1,)]))),
        *(draw(angle_caches(20, draw(st.sampled_from([8, size // 2])), dtype)) if rotary else [None, None]),
        draw(maybe(tensors([batch, queries], np.int64, low=0, high=12))) if rotary else None,
        draw(maybe(score_biases(batch, heads, queries, total, dtype))),
        draw(tensors([heads], dtype)) if draw(st.integers(0, 3)) == 3 else None,
        *scales,
        None,
        None,
        None if valid is None else int32(*valid),
    ]
    present = quantized or not IS_CURRENT or kind not in ("no past", "no new keys") or draw(st.booleans())
    outputs = [dtype, *[cache_dtype] * 2, dtype] if attrs["qk_output"] else [dtype, *[cache_dtype] * 2 * present]
    return NodeCase("GroupQueryAttention", inputs, attrs, outputs)


def lacks_presents(case):
    """Such a node converts only if the model shows that it has no new keys."""
    return case.inputs[3] is not None and len(case.slots) == 1


@at_both_ends
@pytest.mark.parametrize(
    "kind", [kind if kind in FIRST_KINDS else current_row(f"the form {kind!r}", kind) for kind in KINDS]
)
@settings(max_examples=settings().max_examples // 7)
@given(data=st.data(), dynamic=st.booleans())
def test_group_query_attention(data, kind, opset, dynamic):
    case = data.draw(grouped_attentions([kind]))
    # The standard Attention of older releases pairs grouped heads wrongly.
    if not IS_CURRENT and 1 < case.attrs["kv_num_heads"] < case.attrs["num_heads"]:
        opset = min(opset, 22)
    if dynamic and lacks_presents(case):
        check_declines(case, match="unless K is empty", dynamic=True)
    else:
        check_plugin(case, opset=opset, dynamic=dynamic)


@at_both_ends
@fewer
@given(case=grouped_attentions(KINDS[1:], quantized=True), dynamic=st.booleans())
@needs_current("a quantized cache")
def test_quantized_caches(case, opset, dynamic):
    check_plugin(case, opset=opset, dynamic=dynamic)


@fewer
@given(case=grouped_attentions().filter(lambda case: not lacks_presents(case)))
def test_inputs_of_unknown_rank(case):
    check_without_ranks(case, *range(17))


def small(*further, lengths=(4, 2 if IS_CURRENT else 4), outputs=3, **attrs):
    """A prompt of four tokens, right-padded where the kernel is an oracle for the padding."""
    qkv = np.split(normal(2, 4, 32), [16, 24], axis=2)
    inputs = [*qkv, normal(2, 1, 6, 8), normal(2, 1, 6, 8), int32(*lengths) - 1, int32(4), None, None, None, *further]
    return NodeCase("GroupQueryAttention", inputs, {"num_heads": 2, "kv_num_heads": 1, **attrs}, outputs)


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("softcap", [None, 2.0])
@needs_current("zeros for a hidden row")
def test_rows_that_a_bias_hides_wholly(opset, softcap):
    left_padding = np.tile(np.array([LOWEST, LOWEST, 0, 0], np.float32), (1, 1, 4, 1))
    check_plugin(small(left_padding, softcap=softcap), opset=opset)


@pytest.mark.parametrize("opset", [13, 23])
def test_query_and_key_norms_equal_normalizing_first(opset):
    """The CPU kernel refuses these inputs, so it gets Q and K that numpy has normalized."""
    weights, epsilons = (normal(8), normal(1, 8)[0]), (0.5, 0.25)
    case = small(None, None, None, None, *weights, qk_norm_epsilon=0.5, k_norm_epsilon=0.25)
    heads = (x.reshape(2, 4, -1, 8) for x in case.inputs[:2])
    normalized = [
        (x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon) * weight).reshape(2, 4, -1)
        for x, weight, epsilon in zip(heads, weights, epsilons, strict=True)
    ]
    plain = replace(small(), inputs=[*normalized, *case.inputs[2:7]])
    expected = run(plain.model(), plain.feeds)
    for found, wanted in zip(Session(convert(case.model(opset)).model).run(None, case.feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@needs_current("sliding_window_cache")
def test_a_window_cache_that_drops_several_rows_at_once():
    inputs = [
        *np.split(normal(2, 1, 24), 3, axis=2),
        normal(2, 1, 5, 8),
        normal(2, 1, 5, 8)[::-1],
        int32(2, 5),
        int32(6),
    ]
    attrs = {"num_heads": 1, "kv_num_heads": 1, "local_window_size": 2, "sliding_window_cache": 1}
    check_plugin(NodeCase("GroupQueryAttention", inputs, attrs, 3))


def test_present_outputs_that_nothing_reads_are_still_present():
    case = small()
    model = case.model()
    del model.graph.output[1:]
    np.testing.assert_allclose(run(convert(model).model, case.feeds), run(model, case.feeds), atol=1e-5)


def test_a_past_without_presents_is_declined_if_there_may_be_new_keys():
    check_declines(small(outputs=1), match="unless K is empty", dynamic=True)


def test_the_standard_op_is_used_where_it_exists():
    assert "Attention" in op_types(convert(small().model(23)).model)


def test_a_past_brings_a_warning_about_fixed_buffers():
    [warning] = convert(small().model(21)).report.warnings
    assert "past_present_share_buffer" in warning
    without_past = replace(small(), inputs=[*small().inputs[:3], None, None, *small().inputs[5:]])
    assert convert(without_past.model(21)).report.warnings == []


def test_a_softcap_is_spelt_out_since_older_runtimes_cap_the_mask_too():
    assert "Attention" not in op_types(convert(small(softcap=2.0).model(23)).model)
    check_plugin(small(softcap=2.0), opset=23)


def test_padding_whose_window_holds_no_key_gives_no_nan_in_any_release():
    case = small(lengths=(4, 1), local_window_size=2)
    assert np.isfinite(run(convert(case.model(23)).model, case.feeds)[0]).all()


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (small(outputs=1), "lacks a present output"),
        (small(outputs=[True, False, False]), "lacks a present output"),
        (small(local_window_size=0), "local_window_size"),
        (small(outputs=4), "qk_output"),
        (small(do_rotary=1), "cos_cache"),
        (small(sliding_window_cache=1), "local_window_size"),
        (small(None, None, normal(1), normal(1), k_quant_type="PER_TENSOR", kv_cache_bit_width=8), "int8"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_declined_forms(case, reason):
    check_declines(case, match=reason)
