"""Some exporters write the contrib ops in the default domain."""

import dataclasses

import numpy as np
import pytest

from converters import convert
from converters.testing import NodeCase, Weight
from tests.converters.packs.microsoft.fixed_cases import normal

ROWS, ROW, TABLE = normal(2, 3, 4), Weight(normal(4)), Weight(normal(3, 4))


@pytest.mark.parametrize(
    "case",
    [
        NodeCase("EmbedLayerNormalization", [np.int32([[0, 2]]), None, TABLE, TABLE, None, ROW, ROW], outputs=2),
        NodeCase("SkipLayerNormalization", [ROWS, ROWS, ROW]),
        NodeCase("SkipSimplifiedLayerNormalization", [ROWS, ROWS, ROW]),
        NodeCase("BiasGelu", [ROWS, ROW]),
        NodeCase("FastGelu", [ROWS]),
        NodeCase("QuickGelu", [ROWS]),
        NodeCase("FusedMatMul", [ROWS, ROWS], {"transB": 1}),
        NodeCase("FusedConv", [ROWS, Weight(normal(1, 3, 1))], {"activation": "Relu"}),
        NodeCase("GroupNorm", [ROWS, ROW, ROW], {"groups": 2, "activation": 1}),
        NodeCase("SampleOp", [ROWS]),
    ],
    ids=lambda case: case.op_type,
)
def test_the_default_domain_spelling_converts_alike(case):
    plain = dataclasses.replace(case, domain="")
    assert convert(plain.model()).model.graph == convert(case.model()).model.graph
