import dataclasses

import pytest

from converters.testing import isolated_registry  # noqa: F401
from onnx_plugin import _bridge, decomposition, onnx_plugin, registry
from onnx_plugin.operator import OperatorHandle

pytestmark = pytest.mark.usefixtures("isolated_registry")

VALID = {"source": "Leak", "domain": "acme", "opsets": [2, 1, 2], "target": "LeakyRelu"}


def plugin(**changes):
    return onnx_plugin(**VALID | changes)


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        *((field, value, TypeError) for field in ("source", "domain", "target") for value in ("", None, 3)),
        ("source", "a::b", TypeError),
        ("domain", "a::b", TypeError),
        *(("opsets", value, TypeError) for value in (1, "1", b"1", None, (n for n in [1]), [True], [1.0], ["1"])),
        *(("opsets", value, ValueError) for value in ([], [0], [1, -1])),
    ],
)
def test_arguments_are_checked_at_once(field, value, error):
    with pytest.raises(error, match=field):
        plugin(**{field: value})


def test_the_first_callback_registers_and_later_ones_replace():
    leak = plugin()
    assert registry.get_registered_onnx_plugins() == []

    def parse(node, target): ...
    def body(source): ...

    assert leak.parse_node(parse) is parse
    common = {
        "descriptor_key": f"{__name__}:{parse.__qualname__}:parse_node:acme:Leak:1,2",
        "source": "Leak",
        "domain": "acme",
        "opsets": [1, 2],
        "target": "LeakyRelu",
        "origin_types": ["acme::1::Leak", "acme::2::Leak"],
        "module_name": __name__,
    }
    assert _bridge.load_and_get_onnx_plugin_descriptors() == [common | {"callback_kind": "parse_node"}]
    first = parse.__ge_onnx_plugin_descriptor__
    leak.decompose(body)
    assert registry.get_registered_onnx_plugin_dicts() == [common | {"callback_kinds": ["parse_node", "decompose"]}]
    current = registry.get_registered_onnx_plugin_by_origin_type("acme::2::Leak")
    assert parse.__ge_onnx_plugin_descriptor__ is body.__ge_onnx_plugin_descriptor__ is current
    assert current == first and "function" not in repr(current)
    assert current.callback_kind == "parse_node,decompose"
    assert registry.get_registered_onnx_plugin_by_origin_type("acme::3::Leak") is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        current.target = "Relu"


@pytest.mark.parametrize("kind", ["parse_node", "parse_operator", "decompose"])
def test_binders_take_one_function(kind):
    bind = getattr(plugin(), kind)
    with pytest.raises(TypeError, match="expects a Python function"):
        bind(print)
    bind(lambda *args: None)
    with pytest.raises(ValueError, match=f"{kind} is already bound"):
        bind(lambda *args: None)


def test_binding_both_parse_callbacks_warns():
    leak = plugin()
    leak.parse_node(lambda node, target: None)
    with pytest.warns(UserWarning, match="only parse_operator runs"):
        leak.parse_operator(lambda source, target: None)


def test_a_clash_leaves_nothing_behind():
    def parse(node, target): ...
    def other(node, target): ...

    plugin().parse_node(parse)
    with pytest.raises(ValueError, match="descriptor_key already exists"):
        plugin().parse_node(parse)
    with pytest.raises(ValueError, match="origin type already exists: acme::2::Leak"):
        plugin(opsets=[3, 2]).parse_node(other)
    with pytest.raises(ValueError, match="origin type already exists: acme::1::Leak"):
        decomposition(source="Leak", domain="acme")(lambda op, x: x)
    assert not hasattr(other, "__ge_onnx_plugin_descriptor__")
    plugin(opsets=[3]).parse_node(other)
    assert [each.opsets for each in registry.get_registered_onnx_plugins()] == [(1, 2), (3,)]
    descriptor = other.__ge_onnx_plugin_descriptor__
    registry.clear_registered_onnx_plugins()
    with pytest.raises(ValueError, match="not registered"):
        registry.replace_registered_onnx_plugin(descriptor)


def test_a_decomposition_is_a_descriptor_per_domain():
    decomposition(source="Twice", domain=["acme", "ai.onnx"], opsets=[1])(lambda op, x: x + x)
    assert [(each["origin_types"], each["target"]) for each in registry.get_registered_onnx_plugin_dicts()] == [
        (["acme::1::Twice"], "PartitionedCall"),
        (["ai.onnx::1::Twice"], "PartitionedCall"),
    ]


CALLS = {
    "parse_node": lambda origin, handle: _bridge.call_parse_node(origin, object(), handle),
    "parse_operator": lambda origin, handle: _bridge.call_parse_operator(origin, handle, handle),
    "decompose": _bridge.call_decompose,
}


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("returned", [False, 0, ""])
def test_the_bridge_checks_what_a_callback_returns(kind, returned):
    getattr(plugin(), kind)(lambda *args: returned)
    error, text = _bridge._InvalidParseNodeReturn, f"{kind} must return None"
    if kind == "decompose":
        error, text = _bridge._InvalidDecomposeReturn, "must return ge.graph.Graph"
    with pytest.raises(error, match=text):
        CALLS[kind]("acme::1::Leak", OperatorHandle("n", "T"))
    assert issubclass(error, TypeError)


@pytest.mark.parametrize("kind", CALLS)
def test_the_bridge_passes_errors_on_and_expires_the_operator(kind):
    seen, failure = [], LookupError("mine")

    def callback(*args):
        seen.append(args[-1])
        raise failure

    getattr(plugin(), kind)(callback)
    with pytest.raises(KeyError, match="not registered: acme::9::Leak"):
        CALLS[kind]("acme::9::Leak", OperatorHandle("n", "T"))
    with pytest.raises(LookupError) as caught:
        CALLS[kind]("acme::1::Leak", OperatorHandle("n", "T"))
    assert caught.value is failure
    with pytest.raises(RuntimeError, match="only valid inside parse_node"):
        seen[0].set_attr(None, None)
