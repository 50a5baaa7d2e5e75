import numpy as np

from converters.testing import NodeCase, Weight, check_declines
from tests.converters.packs.drawing import Strategies

nodes = Strategies()


def tokens(d):
    batch, length = d.size(1, 3), d.size(1, 5)
    return batch, length, d.size(3, 8), d.maybe(d.ids(batch, length, below=d.one(2, 3)))


@nodes.add()
def embed_layer_normalization(d):
    batch, length, hidden, mask = tokens(d)
    segments = d.maybe(Weight(d.tensor(2, hidden)))
    inputs = [
        d.ids(batch, length, below=7),
        None if segments is None else d.maybe(d.ids(batch, length, below=2)),
        Weight(d.tensor(7, hidden)),
        Weight(d.tensor(6, hidden)),
        segments,
        Weight(d.tensor(hidden)),
        Weight(d.tensor(hidden)),
        mask,
        d.maybe(d.ids(d.one(batch, 1), length, below=6)),
    ]
    attrs = {"epsilon": d.one(None, 0.1), "mask_index_type": d.maybe(1)}
    return NodeCase("EmbedLayerNormalization", inputs, attrs, d.one(2, 3))


@nodes.add(dtypes=("uint8", "int8"))
def quantized_embed_layer_normalization(d):
    batch, length, hidden, mask = tokens(d)
    segmented, single = d.flag(), d.one((), (1,))
    tables = [Weight(d.tensor(*shape)) for shape in [(7, hidden), (6, hidden), (2, hidden), (hidden,), (hidden,)]]
    scales = [d.weight(*single, dtype="float32", low=0.01, high=0.1) for _ in tables]
    zeros = [d.weight(*single) for _ in tables]
    if not segmented:
        tables[2] = scales[2] = zeros[2] = None
    ids = [d.ids(batch, length, below=7), d.ids(batch, length, below=2) if segmented else None]
    return NodeCase("QEmbedLayerNormalization", [*ids, *tables, mask, *scales, *zeros], {"epsilon": d.maybe(0.1)}, 2)


@nodes.add(dtypes=("float32",))
def word_conv_embedding(d):
    filters, window, width = d.shape(3)
    chars = d.ids(d.size(), window + d.size(0, 4), below=4)
    inputs = [chars, d.weight(filters, 1, window, width), d.weight(filters), d.weight(4, width)]
    sizes = {"embedding_size": filters, "conv_window_size": window, "char_embedding_size": width}
    return NodeCase("WordConvEmbedding", inputs, d.one({}, sizes))


test_matches_the_oracle = nodes.property()


def test_positions_of_another_rank_are_declined():
    ids, table, gamma = np.zeros((2, 3), np.int32), np.ones((5, 4), np.float32), np.ones(4, np.float32)
    inputs = [ids, None, table, table, None, gamma, gamma, None, ids[None]]
    check_declines(NodeCase("EmbedLayerNormalization", inputs, outputs=2), match="3 dimensions")
