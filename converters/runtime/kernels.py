"""The kernels of a model's custom ops."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from converters.catalog import Catalog
from converters.model import Model, Node, node_label
from converters.runtime.backend import NoKernel
from converters.runtime.partition import Kernel, KernelFor
from converters.runtime.standard_forms import StandardForms
from custom_op.errors import BindingError, PluginError
from custom_op.ir import DOMAIN, op_name
from custom_op.operators import CustomOp, find_stored_op
from custom_op.stored import decode_node, read_ops
from onnx_plugin.ge_compat.meanings import KnownOp, with_meaning


class MissingKernel(NoKernel):
    """A custom op that is to run has no kernel among the loaded plugins."""


def custom_kernels(model: Model, catalog: Catalog) -> KernelFor:
    """For `Executor`. A node that cannot run fails when it is reached, since a caller may not need it."""
    stored, forms = read_ops(model.proto), StandardForms()
    functions = {(function.domain, function.name) for function in model.proto.functions}

    @functools.cache
    def find(name: str) -> CustomOp | None:
        return with_meaning(find_stored_op(stored[name], catalog.registry)) if name in stored else catalog.find_op(name)

    def kernel_for(node: Node) -> Kernel | None:
        if not node.domain or (node.domain, node.op_type) in functions:
            return None
        name, op = node_label(node.proto), find(op_name(node.domain, node.op_type))
        if op is None and node.domain != DOMAIN:
            return None
        if op is None or not (op.has_kernel or isinstance(op, KnownOp)):
            return Unrunnable(
                f"node {name!r} ({node.domain}::{node.op_type}) has no kernel; "
                "pass the file that registers one with --plugins (plugins= in Python)"
            )
        with _naming(node):
            attrs, layout = decode_node(op.ir, node.proto, model.weights.array)

        def kernel(inputs: list[Any]) -> Sequence[Any]:
            with _naming(node):
                if isinstance(op, KnownOp) and not op.has_kernel:
                    return forms.run(op, inputs, attrs, layout)
                return op.run(inputs, attrs, layout, node_name=name)

        return kernel

    return kernel_for


class Unrunnable:
    """Stands where a kernel is missing."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __call__(self, inputs: object) -> list[object]:
        raise MissingKernel(self.message)


@contextmanager
def _naming(node: Node) -> Iterator[None]:
    try:
        yield
    except (BindingError, PluginError) as error:
        raise type(error)(f"node {node_label(node.proto)!r} ({node.domain}::{node.op_type}): {error}") from error
