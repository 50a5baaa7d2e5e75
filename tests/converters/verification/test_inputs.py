"""Generated inputs are valid and not trivial; given ones are checked."""

import functools

import numpy as np
import pytest

from converters.catalog import Catalog
from converters.graph import GraphIndex
from converters.model import read_model
from converters.verification.inputs import Generator
from custom_op.errors import InputError
from onnx_plugin import decomposition, hints, reference
from tests.converters.verification.networks import decoder, encoder, with_weights
from tests.models import parse, run
from tests.versions import needs_onnx

pytestmark = pytest.mark.usefixtures("isolated_registry")

GELU = "y = com.microsoft.Gelu(t)"


def generated(proto, shapes=None):
    model = read_model(proto)
    generator = Generator(GraphIndex(model), Catalog(), shapes or {}, lambda names, feeds: {}, [])
    return [trial.feeds for trial in generator.first_trials()]


def test_an_encoder_gets_tokens_from_its_table_and_padding_on_either_side():
    trials = generated(encoder())
    ids = np.concatenate([feeds["input_ids"].ravel() for feeds in trials])
    assert 0 <= ids.min() < 10 and 40 < ids.max() < 50
    assert len({feeds["input_ids"].shape for feeds in trials}) == 4
    masks = [feeds["attention_mask"] for feeds in trials]
    assert all(mask.any(axis=1).all() and not mask.all() for mask in masks)
    assert {int(mask[0, 0]) for mask in masks} == {int(mask[0, -1]) for mask in masks} == {0, 1}
    assert all(
        np.array_equal(a[name], b[name]) for a, b in zip(trials, generated(encoder()), strict=True) for name in a
    )


def test_a_decoder_gets_prefill_and_decode_with_lengths_that_agree():
    lengths = set()
    for feeds in generated(decoder()):
        new, past = feeds["input_ids"].shape[1], feeds["past_key"].shape[2]
        assert feeds["attention_mask"].shape[1] == past + new
        lengths.add((min(new, 2), min(past, 1)))
    assert {(2, 0), (1, 1)} <= lengths


def test_a_merged_decoder_takes_its_cache_branch_when_it_has_a_past():
    model = parse(
        "(bool[1] use_cache_branch, float[b, 2, past_length, 4] past) => (bool[1] y) { y = Not(use_cache_branch) }"
    )
    taken = {(feeds["use_cache_branch"].item(), feeds["past"].size > 0) for feeds in generated(model)}
    assert taken == {(False, False), (True, True)}


quoted = functools.partial(pytest.param, marks=needs_onnx("1.24", "a quoted size in the text syntax"))


@pytest.mark.parametrize("total", ["seq", quoted('"past_length + 1"'), quoted('"past_length+seq"'), "?"])
def test_a_mask_spans_the_cache_whatever_its_length_is_called(total):
    text = (
        f"(int64[b, seq] ids, int64[b, {total}] attention_mask, float[b, 2, past_length, 4] past) => (int64[b, seq] y)"
    )
    for feeds in generated(parse(f"{text} {{ y = Identity(ids) }}")):
        assert feeds["attention_mask"].shape[1] == feeds["ids"].shape[1] + feeds["past"].shape[2]


@pytest.mark.parametrize(
    ("inputs", "body", "weights"),
    [
        ("float[n, k] x", "t = MatMul(x, w)", {"w": (13, 4)}),
        ("float[?, ?] x, float[?, ?] w", "t = MatMul(x, w)", {}),
        ("float[n, k] x", "t = Add(x, w)", {"w": (13,)}),
        ("float[n, c, h, w] x", "t = Conv<strides = [4, 4]>(x, k)", {"k": (2, 3, 11, 11)}),
        ("float[n, 4] x", "t = Log(x)", {}),
        ("int32[n, m] i", "j = Cast<to = 7>(i)  k = Sub(j, w)  t = Gather(table, k)", {"w": 100, "table": (3, 4)}),
        ("int64[n, 2] i", "t = GatherND(table, i)", {"table": (2, 3, 4)}),
        ("float[n, 4] x, int64[m] i", "h = Transpose(x)  t = Gather<axis = 1>(h, i)", {}),
        ("float[a, b] x, float[c, d] z", "h = Transpose(z)  t = Concat<axis = 0>(x, h)", {}),
        quoted('float[n, "2*n"] x', "l, r = Split<axis = 1>(x)  t = MatMul(l, r)", {}),
        ("float[] x", "t = Softmax<axis = 1>(x)", {}),
        ("seq(float[n, 4]) x", "t = ConcatFromSequence<axis = 0>(x)", {}),
        ("string[n] s, float[n] x", "t = Neg(x)", {}),
    ],
)
def test_standard_ops_get_what_they_need(check, inputs, body, weights):
    model = with_weights(parse(f"({inputs}) => (float[] y) {{ {body}  {GELU} }}"), **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    found = check(model)
    assert found.status == "passed", found.summary()
    assert len(found.trials) >= 4


def test_hints_are_followed_back_to_the_graphs_inputs():
    model = parse("""(float[b, n] x, int64[b, m] mask, float[b] scale, int64[k] index) => (float[b, n] y) {
        sums = ReduceSum(mask, axes)  last = Sub(sums, axes)  counts = Cast<to = 6>(last)
        shape = Shape(mask)  length = Gather(shape, one)
        column = Unsqueeze(scale, axes)  doubled = Mul(column, two)
        y = acme.Op<rows = 3>(x, counts, length, doubled, index)
    }""")

    @hints(source="Op", domain="acme").inputs
    def _(rng, x, counts, length, scale, index, absent, *, rows):
        length.fill(x.shape[1] + 2)
        x.resize(rows, 10)
        counts.fill([0, 4, 11])
        scale.between(4, 6)
        scale.between(5, 100)
        index.resize(2)
        index.fill([7, 9])
        assert absent is None

    for feeds in generated(with_weights(model, axes=[1], one=1, two=np.float32(2))):
        assert (feeds["x"].shape, feeds["mask"].shape, feeds["index"].tolist()) == ((3, 10), (3, 12), [7, 9])
        assert feeds["mask"].sum(axis=1).tolist() == [1, 5, 12]
        assert ((feeds["scale"] >= 2.5) & (feeds["scale"] <= 3)).all()


def test_a_hint_sees_the_shape_of_a_computed_value_and_may_fail(check):
    decomposition(source="Pick", domain="acme")(lambda op, x, i: op.Gather(x, i))
    reference(source="Pick", domain="acme")(lambda x, i: x[i])
    seen = []

    @hints(source="Pick", domain="acme").inputs
    def _(rng, x, index):
        seen.append((x.shape, x.dtype))
        index.between(0, x.shape[0] - 1)
        raise KeyError("oops")

    model = parse("(float[n, 4] x, int64[m] i) => (float[m, 4] y) { t = Concat<axis = 0>(x, x)  y = acme.Pick(t, i) }")
    found = check(model, shapes={"x": (3, 4)})
    assert (found.status, set(seen)) == ("passed", {((6, 4), np.dtype("float32"))})
    assert "KeyError" in found.notes[0]


def test_a_fixed_shape_carries_over_to_axes_of_the_same_name():
    for feeds in generated(encoder(), {"input_ids": (2, 11)}):
        assert {array.shape for array in feeds.values()} == {(2, 11)}
        run(encoder(), feeds)


@pytest.mark.parametrize("dims", ["n, c, rows, columns", "?, ?, ?, ?"])
def test_two_free_sizes_that_a_plugin_confuses_are_told_apart(check, dims):
    @reference(source="RowMean", domain="acme")
    def right(x):
        return x.mean(axis=3, keepdims=True)

    @decomposition(source="RowMean", domain="acme")
    def wrong(op, x):
        return op.ReduceSum(x, axes=[3]) / x.dim(2).to(np.float32)

    assert check(parse(f"(float[{dims}] x) => (float[?, ?, ?, 1] y) {{ y = acme.RowMean(x) }}")).status == "failed"


def test_an_image_is_not_always_square():
    model = parse("(float[n, 1, h, w] x) => (float[n, 1, h, w] y) { y = Conv(x, k) }")
    assert (2, 1, 32, 64) in [feeds["x"].shape for feeds in generated(with_weights(model, k=np.ones((1,) * 4, "f")))]


@pytest.mark.parametrize(("op", "counted"), [("Add", 5), ('Einsum<equation="abc,abc->abc">', 4)])
def test_sizes_that_must_be_equal_under_two_names_still_verify(check, op, counted):
    """Add has a hint that equates them. Einsum has none, so it refuses the trial in which they differ."""
    found = check(parse(f"(float[2, 2, a] x, float[2, 2, b] z) => (float[2, 2, a] y) {{ t = {op}(x, z)  {GELU} }}"))
    assert (found.status, len(found.trials)) == ("passed", counted)


def test_inputs_that_cannot_be_guessed_leave_a_way_out(check):
    model = with_weights(parse(f"(float[n] x) => (float[7, 11] y) {{ t = Reshape(x, s)  {GELU} }}"), s=[7, 11])
    found = check(model)
    assert (found.status, found.unchecked) == ("unverified", ["n1"])
    assert "--shape" in found.reasons[0]
    assert check(model, shapes={"x": (77,)}).status == "passed"


@pytest.mark.parametrize("dims", ["1000000, 1000000", "n, 4611686018427387904", "0, 4611686018427387904, 8"])
def test_generated_inputs_have_a_limit(check, dims):
    found = check(parse(f"(float[{dims}] t) => (float[{dims}] y) {{ {GELU} }}"))
    assert found.status == "unverified"
    assert "the limit is 1024 MiB" in found.reasons[0]


def test_the_limit_counts_every_item_of_a_sequence(check):
    found = check(parse(f"(seq(float[200000000]) s) => (float[n] y) {{ t = ConcatFromSequence<axis = 0>(s)  {GELU} }}"))
    assert "the limit is 1024 MiB" in found.reasons[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (2, 8)}}, "'z'"),
        ({"shapes": {"t": (2, 9)}}, r"expects \[n, 8\]"),
        ({"shapes": {"t": (-1, 8)}}, "whole numbers"),
        ({"inputs": {"z": np.zeros((2, 8))}}, "no input 'z'"),
        ({"inputs": {"t": np.zeros(8)}}, r"expects \[n, 8\]"),
        ({"inputs": np.zeros((2, 8))}, "dict of arrays"),
        ({"inputs": {"t": np.zeros((2, 8))}, "shapes": {"t": (3, 8)}}, "--shape"),
    ],
)
def test_bad_inputs_are_refused(check, options, message):
    with pytest.raises(InputError, match=message):
        check(parse(f"(float[n, 8] t) => (float[n, 8] y) {{ {GELU} }}"), **options)


def test_given_inputs_in_every_form(check, tmp_path):
    values = np.linspace(-2, 2, 16).reshape(2, 8)
    np.savez(tmp_path / "in.npz", t=values)
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder/t.npy", values)
    model = parse(f"(float[n, 8] t) => (float[n, 8] y) {{ {GELU} }}")
    found = check(model, inputs=[tmp_path / "in.npz", tmp_path / "folder", {"t": values}])
    assert (found.status, len(found.trials)) == ("passed", 3)
    assert found.notes == ["input 't' was cast from float64 to float32"]


def test_arrays_in_memory_are_fitted_as_those_in_a_file(check):
    model = parse(f"""(seq(float[n, 8]) s, optional(float[2]) o) => (float[n, 8] y, bool has) {{
        has = OptionalHasElement(o)  t = ConcatFromSequence<axis = 0>(s)  {GELU} }}""")
    found = check(model, inputs={"s": [np.linspace(-2, 2, 16).reshape(2, 8)]})
    assert (found.status, found.notes) == ("passed", ["input 's.0' was cast from float64 to float32"])


def test_given_inputs_that_the_original_refuses_do_not_count(check):
    model = with_weights(parse(f"(float[n] x) => (float[2, 8] y) {{ t = Reshape(x, s)  {GELU} }}"), s=[2, 8])
    found = check(model, inputs=[{"x": np.linspace(-2, 2, size, dtype=np.float32)} for size in (16, 15)])
    assert (found.status, found.trials) == ("passed", ["given, set 1"])
    assert "not compared on 'given, set 2'" in found.notes[0]
    assert "Reshape" in found.notes[0]
