"""Several layers of GroupQueryAttention share their masks and positions, and still give what the kernel gives."""

import functools
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.converters.packs.microsoft.releases import IS_CURRENT, current_row, needs_current
from tests.models import assert_same, converted, op_types, parse, run

HEADS, KV_HEADS, HEAD = 4, 2, 16
WIDTH = HEADS * HEAD
# Older kernels see one key more in a window.
WINDOWS = (-1, 3, -1, 3) if IS_CURRENT else (-1,) * 4

opsets = pytest.mark.parametrize("opset", [14, 22, current_row("a standard Attention that groups heads rightly", 23)])
both_ways = pytest.mark.parametrize("simplify", [False, True])

FORMS = {
    "packed": """qkv{n} = MatMul(x{n}, w_qkv)
        a{n}, present_k{n}, present_v{n} = {gqa}, do_rotary=1>(qkv{n}, "", "", k{n}, v{n}, last, total, cos, sin)""",
    "normalized heads": """q{n} = MatMul(x{n}, w_q)  key{n} = MatMul(x{n}, w_k)  value{n} = MatMul(x{n}, w_v)
        heads{n} = Reshape(q{n}, by_head)  normal{n} = SimplifiedLayerNormalization<axis=-1>(heads{n}, head_gain)
        query{n} = Reshape(normal{n}, by_token)
        a{n}, present_k{n}, present_v{n} = {gqa}, do_rotary=1>(
            query{n}, key{n}, value{n}, k{n}, v{n}, last, total, cos, sin)""",
    "rotated before": """q{n} = MatMul(x{n}, w_q)  p{n} = MatMul(x{n}, w_k)  value{n} = MatMul(x{n}, w_v)
        query{n} = com.microsoft.RotaryEmbedding(q{n}, positions, cos, sin)
        key{n} = com.microsoft.RotaryEmbedding(p{n}, positions, cos, sin)
        a{n}, present_k{n}, present_v{n} = {gqa}>(query{n}, key{n}, value{n}, k{n}, v{n}, last, total)""",
}


@functools.cache
def stack(form, opset, layers=4):
    """All pasts state their length by one name, as exporters write them, whether or not they are equally long."""
    cache, inputs, outputs, nodes = f"float[batch, {KV_HEADS}, %s, {HEAD}]", "", "", ""
    for n, window in enumerate(WINDOWS[:layers]):
        inputs += "".join(f", {cache % 'past'} {part}{n}" for part in "kv")
        outputs += "".join(f", {cache % 'rows'} present_{part}{n}" for part in "kv")
        gqa = f"com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads={KV_HEADS}"
        nodes += FORMS[form].format(n=n, gqa=f"{gqa}, local_window_size={window}")
        nodes += f" x{n + 1} = com.microsoft.SkipSimplifiedLayerNormalization(x{n}, a{n}, gain) "
    model = parse(
        f"""(float[batch, length, {WIDTH}] x0, int64[batch, length] positions, int32[batch] last, int32 total {inputs})
        => (float[batch, length, {WIDTH}] x{layers} {outputs})
        <int64[3] by_head = {{0, -1, {HEAD}}}, int64[3] by_token = {{0, -1, {WIDTH}}}> {{ {nodes} }}""",
        opset,
    )
    rng, turns = np.random.default_rng(0), np.outer(np.arange(16), 100.0 ** -np.linspace(0, 1, HEAD // 2))
    columns = {"w_q": WIDTH, "w_k": KV_HEADS * HEAD, "w_v": KV_HEADS * HEAD, "w_qkv": WIDTH + 2 * KV_HEADS * HEAD}
    weights = {name: rng.normal(size=(WIDTH, count)) / WIDTH**0.5 for name, count in columns.items()}
    weights |= {"cos": np.cos(turns), "sin": np.sin(turns)}
    weights |= {"gain": rng.uniform(0.5, 1.5, WIDTH), "head_gain": rng.uniform(0.5, 1.5, HEAD)}
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(each), name) for name, each in weights.items())
    return model


@functools.cache
def lean(form, opset, layers=4, simplify=True):
    return converted(stack(form, opset, layers), simplify=simplify)


def step(queries, lengths, rows, total=None, unused=None):
    """Feeds with each entry's length after the step, and each layer's rows of past. `unused` fills the free ones."""
    rng, lengths, total = np.random.default_rng(1), np.int32(lengths), total or max(lengths)
    kept = (lengths - queries) * (total != queries)
    feeds = {"x0": np.float32(rng.normal(size=(len(lengths), queries, WIDTH))), "last": lengths - 1}
    feeds |= {"positions": kept[:, None] + np.arange(queries), "total": np.array(total, np.int32)}
    for n, count in enumerate(rows):
        for part in "kv":
            past = feeds[f"{part}{n}"] = np.float32(rng.normal(size=(len(lengths), KV_HEADS, count, HEAD)))
            if unused is not None:
                past.swapaxes(1, 2)[np.arange(count) >= kept[:, None]] = unused
    return feeds


PADDING = "a padded prompt, whose padding older kernels let attend to unset rows,"
STEPS = [
    pytest.param(step(5, [5, 5], [0] * 4), id="an empty past"),
    pytest.param(step(1, [1], [0] * 4), id="a first token"),
    pytest.param(step(5, [5, 3, 4], [0] * 4), id="a padded prompt", marks=needs_current(PADDING)),
    pytest.param(step(5, [4, 5], [9] * 4), id="a padded prompt into a buffer", marks=needs_current(PADDING)),
    pytest.param(step(1, [8], [7] * 4), id="a token"),
    pytest.param(step(1, [3, 8, 1], [7] * 4), id="a token for a padded batch"),
    pytest.param(step(1, [3, 6], [7] * 4, total=8), id="padding in every entry"),
    pytest.param(step(3, [9], [6] * 4), id="several tokens after a past"),
    pytest.param(step(1, [3, 8], [12] * 4), id="a buffer"),
    pytest.param(step(1, [12, 2], [12] * 4), id="the last row of a buffer"),
    pytest.param(step(1, [3, 8], [12] * 4, unused=np.nan), id="a buffer with NaN in its free rows"),
    pytest.param(step(1, [3, 8], [7, 12, 9, 8]), id="pasts of several lengths"),
]


@opsets
@pytest.mark.parametrize("form", FORMS)
@both_ways
@pytest.mark.parametrize("feeds", STEPS)
def test_every_layer_gives_what_the_kernel_does(feeds, form, opset, simplify):
    assert_same(run(lean(form, opset, 4, simplify), feeds), run(stack(form, opset), feeds))


@opsets
def test_past_and_present_may_be_one_buffer(opset):
    """As onnxruntime-genai binds them, with the runtime's own fusions switched on."""

    def decode(model):
        session, found = onnxruntime.InferenceSession(model.SerializeToString()), []
        buffers = {f"{part}{n}": np.zeros((2, KV_HEADS, 8, HEAD), np.float32) for n in range(4) for part in "kv"}
        for feeds in (step(4, [4, 4], []), step(1, [5, 5], []), step(1, [6, 6], [])):
            binding = session.io_binding()
            binding.bind_output("x4")
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)
            for name, array in buffers.items():
                place = "cpu", 0, array.dtype, array.shape, array.ctypes.data
                binding.bind_input(name, *place)
                binding.bind_output(f"present_{name}", *place)
            session.run_with_iobinding(binding)
            found.append(binding.copy_outputs_to_cpu()[0])
        return [*found, *buffers.values()]

    assert_same(decode(lean("packed", opset)), decode(stack("packed", opset)))


@opsets
@pytest.mark.parametrize("form", FORMS)
@both_ways
def test_further_layers_add_no_masks_positions_or_tables(form, opset, simplify):
    few, more = (lean(form, opset, layers, simplify) for layers in (2, 4))
    added = Counter(op_types(more)) - Counter(op_types(few))
    assert not {"Cast", "Equal", "Expand", "Greater", "Less", "LessOrEqual", "Neg", "ReduceMax"} & set(added)
    assert added["Where"] <= 1  # zeros for a query whose window holds only padding
    assert added["Shape"] == 2  # the length of each layer's own past
    assert sum("cos" in node.input for node in more.graph.node) == 1


def test_onnxruntime_fuses_the_normalizations_again(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(lean("packed", 22).SerializeToString(), options)
    assert "ReduceMean" in op_types(lean("packed", 22))
    assert "ReduceMean" not in op_types(onnx.load(tmp_path / "fused.onnx"))
