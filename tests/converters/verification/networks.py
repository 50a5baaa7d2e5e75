"""Small networks of contrib ops with dynamic sizes, laid out as exporters lay them out."""

import numpy as np
from onnx import numpy_helper

from tests.models import parse


def with_weights(model, **shapes):
    """A shape stands for normal floats; an array for itself."""
    rng = np.random.default_rng(0)
    for name, given in shapes.items():
        array = rng.normal(0, 0.3, given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def encoder():
    model = parse("""
        (int64[batch, seq] input_ids, int64[batch, seq] token_type_ids, int64[batch, seq] attention_mask)
        => (float[batch, seq, 16] y) {
            ids = Cast<to = 6>(input_ids)
            types = Cast<to = 6>(token_type_ids)
            mask = Cast<to = 6>(attention_mask)
            e, lengths = com.microsoft.EmbedLayerNormalization<epsilon = 1e-12>(ids, types, words, places, kinds, g, b)
            a = com.microsoft.Attention<num_heads = 4>(e, qkv, qkv_bias, mask)
            s = com.microsoft.SkipLayerNormalization<epsilon = 1e-12>(a, e, g, b, bias)
            f = com.microsoft.FusedMatMul<alpha = 2.0, transB = 1>(s, w)
            h = com.microsoft.BiasGelu(f, bias)
            m = com.microsoft.MultiHeadAttention<num_heads = 2>(s, f, h, qkv_bias, mask)
            p = com.microsoft.SkipLayerNormalization<epsilon = 1e-12>(m, h, g, b, bias)
            q = com.microsoft.FastGelu(p, bias)
            y = com.microsoft.QuickGelu<alpha = 1.5>(q)
        }""")
    gamma = np.linspace(0.5, 1.5, 16, dtype=np.float32)
    tables = {"words": (50, 16), "places": (12, 16), "kinds": (2, 16)}
    return with_weights(model, **tables, g=gamma, b=(16,), bias=(16,), qkv=(16, 48), qkv_bias=(48,), w=(16, 16))


def decoder():
    model = parse(
        """
        (int64[batch_size, sequence_length] input_ids, int64[batch_size, total_sequence_length] attention_mask,
         int64[batch_size, sequence_length] position_ids,
         float[batch_size, 1, past_sequence_length, 16] past_key,
         float[batch_size, 1, past_sequence_length, 16] past_value)
        => (float[batch_size, sequence_length, 32] y, float[batch_size, 1, total_sequence_length, 16] present_key,
            float[batch_size, 1, total_sequence_length, 16] present_value) {
            counts = ReduceSum(attention_mask, ones)
            last = Sub(counts, ones)
            seqlens = Cast<to = 6>(last)
            shape = Shape(attention_mask)
            length = Gather(shape, one)
            total = Cast<to = 6>(length)
            e = com.microsoft.GatherBlockQuantized<block_size = 16>(table, input_ids, table_scales)
            n = SimplifiedLayerNormalization<epsilon = 1e-6>(e, g)
            q = com.microsoft.MatMulNBits<K = 32, N = 32, bits = 4, block_size = 16>(n, packed, scales)
            k = MatMul(n, wk)
            v = MatMul(n, wv)
            rq = com.microsoft.RotaryEmbedding(q, position_ids, cos, sin)
            rk = com.microsoft.RotaryEmbedding(k, position_ids, cos, sin)
            a, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
                rq, rk, v, past_key, past_value, seqlens, total)
            y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-6>(a, e, g, bias)
        }""",
        opset=21,
    )
    rng, angles = np.random.default_rng(1), np.outer(np.arange(40), 0.5 ** np.arange(8))
    return with_weights(
        model,
        ones=[1],
        one=1,
        table=rng.integers(0, 256, (50, 16), np.uint8),
        table_scales=(50, 2),
        g=np.linspace(0.5, 1.5, 32, dtype=np.float32),
        packed=rng.integers(0, 256, (32, 2, 8), np.uint8),
        scales=rng.uniform(0.02, 0.05, 64).astype(np.float32),
        wk=(32, 16),
        wv=(32, 16),
        cos=np.cos(angles).astype(np.float32),
        sin=np.sin(angles).astype(np.float32),
        bias=(32,),
    )


def quantized():
    model = parse("""
        (float[batch, 16] x, float[batch, 16] z) => (float[batch, 16] y) {
            d = com.microsoft.DynamicQuantizeMatMul(x, w, w_scale, w_zero, bias)
            a = QuantizeLinear(d, scale, zero)
            b = QuantizeLinear(z, fine, other_zero)
            s = com.microsoft.QLinearAdd(a, scale, zero, b, fine, other_zero, scale, zero)
            m = com.microsoft.QLinearMul(s, scale, zero, b, fine, other_zero, scale, other_zero)
            y = com.microsoft.DequantizeLinear(m, scale, other_zero)
        }""")
    codes = np.random.default_rng(2).integers(64, 192, (16, 16), np.uint8)
    scales = {"w_scale": np.float32(0.004), "scale": np.float32(0.037), "fine": np.float32(0.013)}
    zeros = {"w_zero": np.uint8(127), "zero": np.uint8(130), "other_zero": np.uint8(110)}
    return with_weights(model, w=codes, bias=(16,), **scales, **zeros)


def norm():
    """Its input is the graph's own, so generated magnitudes decide whether a small epsilon shows."""
    model = parse("""
        (float[batch, seq, 16] x, float[batch, seq, 16] skip) => (float[batch, seq, 16] y) {
            y = com.microsoft.SkipLayerNormalization<epsilon = 1e-6>(x, skip, g)
        }""")
    return with_weights(model, g=(16,))
