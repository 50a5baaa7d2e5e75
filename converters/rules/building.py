"""From nodes of a graph to a builder's site, and from what was built there to a patch."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, defs, numpy_helper

from converters.graph import GraphIndex, Patch, Rule
from converters.model import Model, Node, byte_size, is_reference, read_nodes
from converters.model.spill import Spill, raw_chunks
from converters.model.tensors import LARGE_BYTES
from converters.model.transposing import transposed_chunks
from converters.targets.target import Target
from custom_op.errors import BindingError
from custom_op.ir import shapes_agree
from onnx_plugin.builder.graph import Graph, write_graph
from onnx_plugin.builder.site import Site, UsedOutputs
from onnx_plugin.origins import STANDARD_DOMAIN
from onnx_plugin.semantics.facts import Constant, Facts, array_facts, as_dtype, constant_facts, onnx_dtype

if TYPE_CHECKING:
    from converters.rules.vendor_ops import TargetOps


class Replacement(NamedTuple):
    graph: Graph
    site: Site
    """As the builder left it: with the opset that it needed, and its warnings."""


class PatchBuilder:
    """What the rules that use the builder share in one pass over a model."""

    def __init__(self, model: Model, ops: "TargetOps", target: Target) -> None:
        self.find_op, self._vendor_op, self._target = functools.cache(ops.custom_op), ops.vendor_op, target
        self._weights = model.weights
        self._unnamed = 0

    def site(
        self,
        nodes: Sequence[Node],
        graph: GraphIndex,
        opset: int,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] = (),
    ) -> Site:
        """The inputs and outputs are by default those of the last node."""
        inputs, outputs = nodes[-1].inputs if inputs is None else inputs, outputs or nodes[-1].outputs
        used = [graph.is_used(name, beyond=nodes) for name in outputs]
        if not any(used) and any(outputs):  # a dead node is converted like any other
            used[outputs.index(next(filter(None, outputs)))] = True
        label = nodes[-1].proto.name
        if not label:
            label, self._unnamed = f"{nodes[-1].op_type}_{self._unnamed}", self._unnamed + 1
        return Site(
            label,
            opset,
            [(name, graph.facts(name)) if name else None for name in inputs],
            UsedOutputs(used),
            self.find_op,
            lambda at: graph.stated(outputs[at]).dtype,
            tuple(map(bool, outputs)),
            self.store,
            lambda at: frozenset(
                f"{each.domain or STANDARD_DOMAIN}::{each.op_type}" for each in graph.consumers(outputs[at])
            ),
            find_vendor_op=self._vendor_op,
            transpose=self._transpose,
            target_takes=self._target.takes,
        )

    def blank_site(self) -> Site:
        """For a pattern, which stands at no node."""
        return Site(
            "pattern", defs.onnx_opset_version(), [], UsedOutputs(), self.find_op, find_vendor_op=self._vendor_op
        )

    def patch(
        self,
        rule: Rule,
        nodes: Sequence[Node],
        graph: GraphIndex,
        site: Site,
        built: Replacement,
        outputs: Sequence[str] = (),
        *,
        is_mapping: bool = False,
    ) -> Patch:
        """Raises a BindingError if an output has another dtype than the model declares."""
        outputs = outputs or nodes[-1].outputs
        wanted = [name if is_used else "" for name, is_used in zip(outputs, site.used_outputs, strict=True)]
        written = write_graph(built.graph, [each[0] if each else "" for each in site.inputs], wanted, graph)
        warnings = list(built.site.warnings)
        for name in wanted:
            if name in written.facts and name in graph.declarations:
                facts, stated = written.facts[name], graph.stated(name)
                if stated.dtype is not None and facts.dtype is not None and stated.dtype != facts.dtype:
                    raise BindingError(
                        f"output {name!r} comes out as {facts.dtype}, but the model declares {stated.dtype}"
                    )
                if not shapes_agree(stated.shape, facts.shape):
                    found, declared = list(facts.shape or ()), list(stated.shape or ())
                    warnings.append(f"gives {name!r} the shape {found}, but the model declared {declared}")
        added = read_nodes(written.nodes)
        _inherit(nodes[-1].proto, added, next(filter(None, wanted), ""))
        opset, reason = built.site.opset, built.site.opset_reason
        mapped = graph.constants_read([*nodes, *added]) if is_mapping else None
        return Patch(
            rule,
            nodes,
            added,
            opset,
            reason,
            written.opsets,
            written.facts,
            written.custom,
            (),
            warnings,
            mapped=mapped,
        )

    def store(self, array: NDArray[Any]) -> Facts:
        """A large constant goes to disk at once. It is written as external data if the model has any."""
        if array.nbytes < LARGE_BYTES or array.dtype.kind in "OSU" or not self._weights.are_readable:
            return array_facts(array)
        tensor = TensorProto(data_type=onnx_dtype(array.dtype), dims=array.shape)
        return self._spilled(tensor, raw_chunks(array.astype(as_dtype(array.dtype), copy=False)))

    def _transpose(self, matrix: Constant, columns: int, dtype: np.dtype[Any]) -> Facts:
        matrix.relied_on, source = True, matrix.tensor
        tensor = TensorProto(data_type=onnx_dtype(dtype), dims=[columns, source.dims[0]])
        if not is_reference(source):
            source = numpy_helper.from_array(matrix.array())
        elif not self._weights.are_readable:
            self._weights.refer_to_fault(tensor, "the weights were not read")
            return constant_facts(Constant(tensor, self._weights.array, object()))
        chunks = transposed_chunks(source, self._weights, columns, source.data_type != tensor.data_type)
        if (byte_size(tensor) or 0) >= LARGE_BYTES and self._weights.are_readable:
            return self._spilled(tensor, chunks)
        tensor.raw_data = b"".join(chunks)
        return constant_facts(Constant(tensor, self._weights.array, tensor.SerializeToString()))

    def _spilled(self, tensor: TensorProto, chunks: Iterable[bytes]) -> Facts:
        span = self._spill.add(chunks)
        self._weights.refer(tensor, span, None if self._weights.data_files else "raw_data")
        return constant_facts(Constant(tensor, self._weights.array, (span.offset, tensor.data_type, (*tensor.dims,))))

    @functools.cached_property
    def _spill(self) -> Spill:
        return Spill()


def _inherit(replaced: NodeProto, added: Sequence[Node], first_output: str) -> None:
    """The first output's producer takes the node's name and notes. Every node stays on the node's devices."""
    for node in added:
        proto = node.proto
        if first_output in node.outputs:
            proto.name = replaced.name or proto.name
            if replaced.metadata_props:
                proto.metadata_props.extend(replaced.metadata_props)
            if replaced.doc_string and isinstance(replaced.doc_string, str):  # bytes, if it is not UTF-8
                proto.doc_string = replaced.doc_string
    for configuration in replaced.device_configurations:
        for node in added:
            node.proto.device_configurations.append(configuration)
            specs = node.proto.device_configurations[-1].sharding_spec
            del specs[:]
            specs.extend(each for each in configuration.sharding_spec if each.tensor_name in node.inputs + node.outputs)
