"""A plugin as a rule."""

import functools
from dataclasses import dataclass, field
from typing import Any

from converters.catalog import Claim
from converters.graph import GraphIndex, Patch, RuleFailure
from converters.graph.export import export_node
from converters.model import Node
from converters.rules.binding import Binding, TargetOp, resolve_target
from converters.rules.building import PatchBuilder, Replacement
from converters.rules.reuse import Reuse
from custom_op import stored
from custom_op.errors import InputError, describe, short_site
from onnx_plugin.builder.graph import output_facts
from onnx_plugin.builder.site import Site
from onnx_plugin.declining import Decline, SignatureMismatch
from onnx_plugin.node import NodeHandle, read_attributes
from onnx_plugin.semantics.facts import Facts


@dataclass(eq=False)
class PluginRule:
    origin_type: str
    claim: Claim
    builder: PatchBuilder
    has_reference: bool
    _reuse: Reuse = field(default_factory=Reuse, init=False)
    is_mapping: bool = False
    """Whether its op is a standard one."""

    def __eq__(self, other: object) -> bool:
        """A plugin is one rule at all the opsets that it claims."""
        return isinstance(other, PluginRule) and other.claim.descriptor is self.claim.descriptor

    def __hash__(self) -> int:
        return id(self.claim.descriptor)

    @property
    def site(self) -> str:
        return self.claim.site

    @functools.cached_property
    def target(self) -> TargetOp:
        return resolve_target(self.claim.descriptor.target, self.builder.find_op)

    def rewrite(self, node: Node, graph: GraphIndex, opset: int) -> Patch:
        site, plugin, binding = self.builder.site([node], graph, opset), self.claim.label, None
        try:
            target, built = self.target, None
            if self.claim.builtin and not graph.bodies(node):
                built = self._reuse.find(node, site, lambda at: self._binding(node, graph, at).replacement(target))
            if built is None:
                binding = self._binding(node, graph, site)
                built = binding.replacement(target)
            if self.has_reference:
                _refuse_another_layout(node, graph, built)
            return self.builder.patch(self, [node], graph, site, built, is_mapping=self.is_mapping)
        except InputError:
            raise
        except SignatureMismatch as error:
            raise RuleFailure(f"{plugin} does not fit the node: {error}", plugin) from error
        except Decline as error:
            raise RuleFailure(f"{plugin} declined: {error}", plugin, blocks=False) from error
        except (Exception, SystemExit) as error:
            where = plugin if binding is None else short_site(binding.blame(error))
            raise RuleFailure(f"the plugin failed at {where}: {describe(error)}", where, is_bug=True) from error

    def output_facts(self, node: Node, graph: GraphIndex, opset: int) -> list[Facts | None]:
        """What the plugin can tell of a node that stays; nothing if it fails."""
        try:
            binding = self._binding(node, graph, self.builder.site([node], graph, opset))
            return output_facts(binding.replacement(self.target).graph)
        except Exception:
            return []

    def _binding(self, node: Node, graph: GraphIndex, site: Site) -> Binding:
        proto, load = export_node(graph, node), graph.model.weights.array

        def attributes() -> dict[str, Any]:
            ir = graph.custom_op(node)
            return stored.decode_node(ir, proto, load)[0] if ir else read_attributes(proto, load)

        inputs = [each and each[1] for each in site.inputs]
        return Binding(self.claim, NodeHandle(proto, site.node_name, self.origin_type, inputs, attributes), site, load)


def _refuse_another_layout(node: Node, graph: GraphIndex, built: Replacement) -> None:
    """A reference shares its plugin's reading of the op, so only the model's declaration can show that to be wrong.

    Axes of size 1 explain another rank, and a bare `[]` is what many exporters write for an unknown one.
    """
    for name, is_used, facts in zip(node.outputs, built.site.used_outputs, output_facts(built.graph), strict=False):
        stated, found = graph.stated(name).shape, facts.shape if facts else None
        if not is_used or not stated or found is None or len(stated) == len(found):
            continue
        if sum(size != 1 for size in stated) != sum(size != 1 for size in found):
            raise Decline(
                f"it gives {name!r} the shape {list(found)}, but the model was built on {list(stated)}; "
                "write a plugin for that layout, or correct the declaration"
            )
