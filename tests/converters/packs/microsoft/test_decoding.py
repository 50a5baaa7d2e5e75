import numpy as np

from converters.testing import NodeCase
from tests.converters.packs.drawing import Strategies

nodes = Strategies()


@nodes.add(dtypes=("float32",))
def ngram_repeat_block(d):
    batch = d.size(1, 3)
    inputs = [d.ids(batch, d.size(1, 12), below=3, dtype="int64"), d.tensor(batch, 5)]
    return NodeCase("NGramRepeatBlock", inputs, {"ngram_size": d.one(2, 1, 3, 4)})


@nodes.add(dtypes=("int64",))
def bifurcation_detector(d):
    source, tokens = (d.ids(d.size(1, 8), below=3, dtype=d.dtype) for _ in range(2))
    match, smallest = d.size(0, len(source)), d.one(None, 2)
    predicted = np.append(source[match:], 1)
    predicted[d.size(0, len(predicted) - 1)] += 1
    inputs = [source, tokens, np.full(d.one((), (1,)), match, d.dtype), d.maybe(predicted)]
    return NodeCase("BifurcationDetector", inputs, {"min_ngram_size": smallest, "max_ngram_size": d.one(None, 2, 4)}, 2)


test_matches_the_oracle = nodes.property()
