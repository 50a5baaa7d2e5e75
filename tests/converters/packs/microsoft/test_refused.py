import numpy as np
import pytest

from converters.testing import NodeCase, check_declines

WAYS_OUT = {
    "com.microsoft": {
        **dict.fromkeys(("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"), "--keep"),
        **dict.fromkeys(("EPContext", "Snpe"), "that it was compiled from"),
        "Tokenizer": "Tokenize before",
        "MurmurHash3": "Hash before",
        "Inverse": "before exporting",
        "DynamicTimeWarping": "in your application",
        "SparseToDenseMatMul": "dense input",
        "MatMulFpQ4": "MatMulNBits",
    },
    "com.microsoft.nchwc": dict.fromkeys(
        (
            "AveragePool",
            "Conv",
            "GlobalAveragePool",
            "GlobalMaxPool",
            "MaxPool",
            "ReorderInput",
            "ReorderOutput",
            "Upsample",
        ),
        "source model",
    ),
}


@pytest.mark.parametrize(
    ("domain", "op_type", "way_out"), [(domain, *row) for domain, ops in WAYS_OUT.items() for row in ops.items()]
)
def test_the_blocker_names_a_way_out(domain, op_type, way_out):
    check_declines(NodeCase(op_type, [np.ones((2, 2), np.float32)], domain=domain), match=way_out)
