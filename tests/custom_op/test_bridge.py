import contextvars

import pytest

import custom_op
from custom_op import (
    DataType,
    EagerExecuteOp,
    OpBackend,
    StorageShape,
    Tensor,
    TensorDesc,
    get_execute_ctx,
    register_kernel,
    register_op,
    register_op_impl,
)
from custom_op import _bridge as bridge

HOST, DEVICE = register_kernel(backend=OpBackend.HOST), register_kernel(backend=OpBackend.DEVICE)


class Host:
    """A context of another host: it answers every getter with the question."""

    def __init__(self, prefix=""):
        self.asked, self.prefix = [], prefix

    def __getattr__(self, name):
        if not name.startswith(f"{self.prefix}get_"):
            raise AttributeError(name)
        name = name.lstrip("_")

        def getter(*indices):
            self.asked.append(question := (name, *indices))
            return {"get_dynamic_input_num": 2, "get_attrs": attrs}.get(name, question)

        attrs = Host()
        attrs.asked = self.asked
        return getter

    def _invalidate(self):
        self.asked.append("invalidate")


def meta(kinds=(), **attrs):
    return {
        "op_type": "Op",
        "inputs": [{"name": f"x{index}", "kind": kind} for index, kind in enumerate(kinds)],
        "attrs": [{"name": name, "type": attr_type} for name, attr_type in attrs.items()],
        "outputs": [],
    }


def hold(execute, op_type="Op"):
    cls = execute if isinstance(execute, type) else type("Kernel", (), {"execute": execute})
    key = register_op_impl(op_type=op_type)(cls).__ge_op_impl_descriptor__.descriptor_key
    assert bridge.create_op_impl_holder(op_type, key) is True
    return key


def test_descriptor():
    class Base(EagerExecuteOp):
        def compile(self): ...
        def execute(self, ctx): ...

    @register_op_impl(op_type="Op")
    class Kernel(Base):
        def declare_launch_args(self): ...

    key = f"{__name__}:Kernel:Op"
    interfaces = ["eager_execute", "compilable", "annotated_args"]
    assert bridge.load_and_get_op_impl_descriptors() == [
        {
            "descriptor_key": key,
            "op_type": "Op",
            "module_name": __name__,
            "class_name": "Kernel",
            "interfaces": interfaces,
        }
    ]
    assert custom_op.get_registered_op_impl_by_descriptor_key(key) is Kernel.__ge_op_impl_descriptor__
    assert [found.cls for found in custom_op.get_registered_op_impls()] == [Kernel]
    for again in (Kernel, Base):
        with pytest.raises(ValueError, match=r"op impl type already exists.*test_bridge.py.*test_bridge.py"):
            register_op_impl(op_type="Op")(again)
    custom_op.clear_registered_op_impls()
    assert custom_op.get_registered_op_impl_dicts() == []


@pytest.mark.parametrize(
    ("op_type", "cls", "message"),
    [
        ("", None, "non-empty string"),
        ("Op", len, "expects a class"),
        ("Op", EagerExecuteOp, "expects a concrete class"),
        ("Op", custom_op.BaseCustomOp, "must implement at least one supported method"),
        ("Op", type("Kernel", (), {"execute": 1}), "must implement at least one supported method"),
    ],
)
def test_bad_implementations(op_type, cls, message):
    with pytest.raises(TypeError, match=message):
        register_op_impl(op_type=op_type)(cls)


@pytest.mark.parametrize("prefix", ["", "_"])
@pytest.mark.parametrize("kind", ["instance", "static", "class"])
def test_schema_bound_arguments(kind, prefix):
    seen = []

    def method(self, x, y, z, *, a, b):
        seen.append((x, y, z, a, b, get_execute_ctx()))
        return "ignored"

    static = staticmethod(lambda x, y, z, *, a, b: method(None, x, y, z, a=a, b=b))
    key = hold({"instance": method, "class": classmethod(method), "static": static}[kind])
    ir_meta, host = meta([0, 1, 2], a="VT_STRING", b="VT_LIST_DATA_TYPE"), Host(prefix)
    assert bridge.validate_op_impl_descriptor(key, ir_meta) is True
    assert bridge.call_execute("Op", ir_meta, host) is None
    x, y, count, z0, z1, attrs, a, b, last = host.asked
    assert (x, y, count) == (
        ("get_required_input_tensor", 0),
        ("get_optional_input_tensor", 1),
        ("get_dynamic_input_num", 2),
    )
    assert (z0, z1, attrs) == (("get_dynamic_input_tensor", 2, 0), ("get_dynamic_input_tensor", 2, 1), ("get_attrs",))
    assert (a, b, last) == (("get_str", 0), ("get_list_data_type", 1), "invalidate")
    assert seen == [(x, y, [z0, z1], a, b, host)]


def test_legacy_execute_needs_no_prototype_and_has_no_ambient_context():
    def legacy(self, ctx):
        ctx.get_stream()
        with pytest.raises(RuntimeError, match="only available inside schema-bound execute"):
            get_execute_ctx()

    assert bridge.validate_op_impl_descriptor(hold(legacy, "Inner"), None) is True
    hold(lambda self: bridge.call_execute("Inner", None, inner))
    inner, outer = Host(), Host()
    bridge.call_execute("Op", meta(), outer)
    assert (inner.asked, outer.asked) == ([("get_stream",), "invalidate"], ["invalidate"])


def test_contexts_nest_and_die():
    seen, copies = [], []

    def inner(self):
        seen.append(get_execute_ctx())
        copies.append(contextvars.copy_context())
        raise ZeroDivisionError

    def outer(self):
        with pytest.raises(ZeroDivisionError):
            bridge.call_execute("Inner", meta(), hosts[0])
        seen.append(get_execute_ctx())

    hold(inner, "Inner"), hold(outer)
    hosts = [Host(), Host()]
    bridge.call_execute("Op", meta(), hosts[1])
    assert seen == hosts
    assert [host.asked for host in hosts] == [["invalidate"]] * 2
    for context in (copies[0], contextvars.copy_context()):
        with pytest.raises(RuntimeError, match="only available inside schema-bound execute"):
            context.run(get_execute_ctx)


@pytest.mark.parametrize(
    ("instance", "ir_meta", "error", "message"),
    [
        ("Op", None, RuntimeError, "canonical IR not found for schema-bound execute: Op"),
        ("Op", meta([7]), ValueError, "7"),
        ("Op", meta([0], a="VT_ODD"), ValueError, "VT_ODD"),
        ("Nobody", meta(), KeyError, "Nobody"),
    ],
)
def test_failed_calls_still_invalidate(instance, ir_meta, error, message):
    hold(lambda self, inputs: None)
    host = Host()
    with pytest.raises(error, match=message):
        bridge.call_execute(instance, ir_meta, host)
    assert host.asked[-1] == "invalidate"


def test_holders():
    made = []
    key = hold(type("Kernel", (), {"__init__": lambda self: made.append(self), "execute": lambda self: None}))
    assert bridge.create_op_impl_holder("Op", key) is bridge.validate_op_impl_descriptor(key, meta()) is True
    assert len(made) == 1
    assert [bridge.destroy_op_impl_holder("Op") for _ in range(2)] == [True, False]
    with pytest.raises(RuntimeError, match="canonical IR not found"):
        bridge.validate_op_impl_descriptor(key, None)
    with pytest.raises(KeyError, match="descriptor_key not found"):
        bridge.create_op_impl_holder("Op", "no such key")


@pytest.mark.parametrize(
    ("parameters", "fits"),
    [
        ("p: Tensor | None, *, a: int, b: 'list[float]' = []", True),
        ("x, /, *, a, b", True),
        ("*x, a, b", False),
        ("x, *, a, b, **rest", False),
        ("x, y, *, a, b", False),
        ("x, a, b", False),
        ("x, *, a", False),
        ("x, *, b, a", False),
        ("x: Tensor, *, a, b", False),
        ("x, *, a: float, b", False),
    ],
)
def test_execute_signatures(parameters, fits):
    names = {"Tensor": Tensor}
    exec(f"def execute(self, {parameters}): ...", names)
    arguments = hold(names["execute"]), meta([1], a="VT_INT", b="VT_LIST_FLOAT")
    if fits:
        assert bridge.validate_op_impl_descriptor(*arguments) is True
    else:
        with pytest.raises(TypeError, match=r"invalid execute signature.*expected.*actual"):
            bridge.validate_op_impl_descriptor(*arguments)


def test_two_backends_share_a_name():
    ran = []

    class Both:
        @HOST
        @staticmethod
        def execute():
            ran.append("host")

        @DEVICE
        def execute(self):  # noqa: F811
            ran.append("device")

    class Override(Both):
        def execute(self):
            ran.append("override")

    assert bridge.validate_op_impl_descriptor(hold(Both), meta()) is True
    hold(Override, "Override")
    assert [entry["interfaces"] for entry in custom_op.get_registered_op_impl_dicts()] == [
        ["eager_execute", "host_cpu_execute"],
        ["eager_execute"],
    ]
    for arguments in (["Op"], ["Op", "device"], ["Op", "host"], ["Override"]):
        bridge.call_execute(*arguments, meta(), Host())
    assert ran == ["host", "device", "host", "override"]
    with pytest.raises(KeyError, match="host"):
        bridge.call_execute("Override", "host", meta(), Host())


@pytest.mark.parametrize(
    "body",
    [
        "@register_kernel(backend='host')\n def execute(self): ...",
        "@HOST\n def run(self): ...",
        "def make():\n  @HOST\n  def execute(self): ...\n make()",
        "@HOST\n def execute(self): ...\n @HOST\n def execute(self): ...",
        "def execute(self): ...\n @HOST\n def execute(self): ...",
        "@HOST\n def execute(self): ...\n def execute(self): ...",
        "@staticmethod\n @HOST\n def execute(): ...",
    ],
)
def test_register_kernel_misuse(body):
    with pytest.raises(TypeError, match=r"register_kernel|duplicate"):
        exec(f"@register_op_impl(op_type='Op')\nclass Kernel:\n {body}", dict(globals()))


@pytest.mark.parametrize(
    "name", [name for name in custom_op.__all__ if getattr(custom_op, name).__module__.endswith("_npu")]
)
def test_npu_names_fail_on_use(name):
    with pytest.raises(RuntimeError, match="needs an NPU"):
        getattr(custom_op, name)()


def test_call_infer_meta():
    @register_op(op_type="Op")
    def infer(x: TensorDesc, *, parts: int) -> tuple[list[TensorDesc], TensorDesc]:
        return [TensorDesc([-1], DataType.DT_BOOL)] * parts, x

    host = Host()
    host.get_required_input_tensor = lambda index: TensorDesc(StorageShape([6], [2, 3]), DataType.DT_INT8)
    host.get_attrs, host.get_int, host.get_dynamic_output_num = lambda: host, lambda index: 2, lambda index: 2
    ir_meta = infer.__ge_op_proto_descriptor__.to_bridge_dict()
    assert bridge.call_infer_meta("Op", ir_meta, host) == [([-1], [-1], 12)] * 2 + [([6], [2, 3], 2)]
    host.get_int = lambda index: 3
    with pytest.raises(TypeError, match="count"):
        bridge.call_infer_meta("Op", ir_meta, host)
    assert host.asked == ["invalidate"] * 2
