import numpy as np
import pytest

from converters import convert
from converters.conversion import BlockedError
from converters.testing import NodeCase, Weight, check_declines
from tests.converters.packs.drawing import NEWEST, Strategies
from tests.converters.packs.vendor_nodes import check_exactly, check_generated_inputs, check_unknown_attribute, ones

nodes = Strategies()


def node(operator, *inputs, domain="org.pytorch.aten", **attrs):
    return NodeCase("ATen", inputs, {"operator": operator} | attrs, domain=domain)


def fixed(*numbers):
    return [Weight(np.array(each)) for each in numbers]


@nodes.add(check=check_exactly)
def embedding(d):
    indices = d.ids(*d.shape(1, 3, min_size=0), below=5, dtype=d.one("int64", "int32"))
    options = d.one(fixed(-1, False, False), fixed(2, True, True), [])
    return node("embedding", d.weight(5, 3), indices, *options, overload_name=d.maybe(""))


@nodes.add(dtypes=("float32", "float16", "int64"), check=check_exactly)
def triu(d):
    diagonal = d.maybe(d.weight(*d.one((), (1,)), dtype="int64", low=-5, high=5))
    return node("triu", d.tensor(*d.shape(2, 4)), diagonal, domain=d.one("org.pytorch.aten", ""))


@nodes.add(opsets=(16, NEWEST))
def grid_sampler(d):
    x = d.tensor(*d.shape(4))
    grid = d.tensor(len(x), *d.shape(2), 2, low=-1.5, high=1.5)
    return node("grid_sampler", x, grid, *fixed(d.size(0, 2), [d.size(0, 2)], d.flag()))


test_matches_the_reference = nodes.property()

IMAGE, GRID = ones(2, 3, 4, 5), ones(2, 3, 3, 2)
VALID = [
    node("embedding", Weight(np.arange(6, dtype=np.float32).reshape(2, 3)), ones(2, 5, dtype=np.int64)),
    node("triu", IMAGE, np.array(1)),
    node("grid_sampler", IMAGE, GRID, *fixed(0, 1, True)),
]


@pytest.mark.parametrize("case", VALID, ids=lambda case: case.attrs["operator"])
def test_generated_inputs_and_unknown_attribute(case):
    check_generated_inputs(case, dynamic=True)
    check_unknown_attribute(case)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (node("embedding_bag", IMAGE, mode=0), "'embedding_bag' is not supported"),
        (node("triu", IMAGE, overload_name="out"), "overload 'out'"),
        (node("embedding", IMAGE), "2 to 5 inputs"),
        (node("grid_sampler", IMAGE, GRID, np.array(0), *fixed(0, 0)), "must be constants"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)


def test_the_corpus_model_is_blocked_by_its_operator(corpus):
    with pytest.raises(BlockedError, match="'embedding_bag'"):
        convert(corpus / "migraphx/embedding_bag_test.onnx")
