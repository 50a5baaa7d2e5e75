"""What holds across the families: default-domain spellings, float16 range, and inputs that the hints make up."""

import dataclasses

import numpy as np
import onnx
import pytest

from converters import convert, verify
from converters.testing import NodeCase, Weight, check_plugin
from converters.testing.checks import shared_runtime

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def weights(*shapes):
    return [Weight(normal(*shape)) for shape in shapes]


def ids(*shape, dtype=np.int32):
    return np.zeros(shape, dtype)


ROWS, HASHING = normal(2, 3, 4), {"max_ngram_size": 3, "n_head_per_ngram": 1, "pad_id": 0}
HASH_TABLES = [Weight(np.int32([3, 5, 7])), Weight(np.int32([11, 13]))]

# Only the ranks of the graph inputs count: every size is left free, and verification has to find valid ones.
STEERED = [
    NodeCase(
        "EmbedLayerNormalization",
        [ids(1, 1), ids(1, 1), *weights((3, 4), (2, 4), (2, 4), (4,), (4,)), ids(1, 1), ids(1, 1)],
        outputs=2,
    ),
    NodeCase("WordConvEmbedding", [ids(1, 1), *weights((2, 1, 7, 3), (2,), (3, 3))]),
    NodeCase("CausalConvWithState", [ROWS, *weights((3, 1, 4), (3,)), ROWS], {"dilation": 2}, 2),
    NodeCase("VarlenCausalConvWithState", [ROWS[0], *weights((4, 1, 3)), ids(1), None, ROWS], outputs=2),
    NodeCase("NGramHashMapping", [ids(1, 1), *HASH_TABLES, ids(1, 1)], HASHING),
    NodeCase("VarlenNGramHashMapping", [ids(1), *HASH_TABLES, ids(1), ids(1, 1)], HASHING),
    NodeCase("NGramRepeatBlock", [ids(1, 1, dtype=np.int64), ROWS[0]], {"ngram_size": 2}),
    NodeCase("CropAndResize", [normal(1, 1, 1, 1), ROWS[0], ids(1), ids(1)]),
    NodeCase("GridSample", [normal(1, 1, 1, 1), normal(1, 1, 1, 1)]),
    NodeCase("GatherND", [ROWS, ids(1, 1)]),
    NodeCase("Pad", [ROWS, ids(1, dtype=np.int64)], {"mode": "reflect"}),
    NodeCase("UnfoldTensor", [ROWS], {"size": 12, "step": 3}),
    NodeCase("NhwcConv", [normal(1, 1, 1, 1), *weights((4, 7, 7, 3))], {"group": 2}),
]


@pytest.mark.parametrize("case", STEERED, ids=lambda case: case.op_type)
def test_hints_give_inputs_that_the_op_accepts(case):
    model = case.model(dynamic=True)
    verification = verify(model, convert(model), runtime=shared_runtime())
    assert verification.status == "passed", verification.to_dict()


@pytest.mark.parametrize(
    "case",
    [
        STEERED[0],
        NodeCase("SkipLayerNormalization", [ROWS, ROWS, *weights((4,))]),
        NodeCase("SkipSimplifiedLayerNormalization", [ROWS, ROWS, *weights((4,))]),
        NodeCase("BiasGelu", [ROWS, *weights((4,))]),
        NodeCase("FastGelu", [ROWS]),
        NodeCase("QuickGelu", [ROWS]),
        NodeCase("FusedMatMul", [ROWS, ROWS], {"transB": 1}),
        NodeCase("FusedConv", [ROWS, *weights((1, 3, 1))], {"activation": "Relu"}),
        NodeCase("GroupNorm", [ROWS, *weights((4,), (4,))], {"groups": 2, "activation": 1}),
        NodeCase("SampleOp", [ROWS]),
    ],
    ids=lambda case: case.op_type,
)
def test_the_default_domain_spelling_converts_alike(case):
    plain = dataclasses.replace(case, domain="")
    assert convert(plain.model()).model.graph == convert(case.model()).model.graph


LARGE, ONES = (normal(2, 3, 64) * 300).astype(np.float16), Weight(np.ones(64, np.float16))


@pytest.mark.parametrize(
    "case",
    [
        NodeCase("LayerNormalization", [LARGE, ONES], domain=""),
        NodeCase("SimplifiedLayerNormalization", [LARGE, ONES], outputs=2, domain=""),
        NodeCase("SkipLayerNormalization", [LARGE, LARGE, ONES]),
        NodeCase("SkipSimplifiedLayerNormalization", [LARGE, LARGE, ONES]),
        NodeCase("GatedRMSNorm", [LARGE, ONES, LARGE]),
        NodeCase("BranchwiseRMSNorm", [LARGE]),
        NodeCase("GroupNorm", [LARGE, ONES, ONES], {"groups": 2, "activation": 0}),
        NodeCase("FusedMatMul", [LARGE, LARGE], {"transB": 1, "alpha": 1 / 1024}),
    ],
    ids=lambda case: case.op_type,
)
def test_sums_that_would_overflow_float16_are_float32(case):
    """onnxruntime widens float16 by itself, so a match would not show this; the types in the graph do."""
    graph = onnx.shape_inference.infer_shapes(check_plugin(case).model).graph
    dtypes = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    summed = {dtypes[node.output[0]] for node in graph.node if node.op_type in ("ReduceMean", "MatMul")}
    assert summed == {onnx.TensorProto.FLOAT}
