"""A fusion as a rule: from one match of its pattern to a patch."""

import functools

import numpy as np

from converters.fusing.matching import Bound, Matcher, Nearest, matched_nodes
from converters.graph import GraphIndex, Patch, RuleFailure
from converters.model import node_label
from converters.rules.building import PatchBuilder, Replacement
from custom_op._scope import Registry, use_registry
from custom_op.errors import BindingError, InputError, PluginError, describe, failure_site, short_site
from custom_op.ir import shapes_agree
from onnx_plugin.builder.graph import output_facts, was_built_at
from onnx_plugin.builder.site import building_at
from onnx_plugin.builder.tracing import Input, Keyword, Term
from onnx_plugin.declining import Decline, SignatureMismatch
from onnx_plugin.fusions import Rewrite
from onnx_plugin.patterns import Match, Pattern, Producer
from onnx_plugin.semantics.facts import Facts, array_facts


class FusionRule:
    """`registry` is None for a built-in one."""

    def __init__(self, fusion: Rewrite, builder: PatchBuilder, registry: Registry | None = None) -> None:
        self.name, self.label = fusion.name, short_site(fusion.site)
        self.site = None if registry is None else fusion.site
        self.nearest = Nearest()
        self.unread = 0
        """The matches whose replacement needs weights that a dry run does not read."""
        self._fusion, self._builder, self._registry = fusion, builder, registry or Registry()

    @functools.cached_property
    def patterns(self) -> list[Pattern]:
        try:
            with use_registry(self._registry):
                return self._fusion.patterns(self._builder.blank_site())
        except (Exception, SystemExit) as error:
            where = short_site(failure_site(error, self._fusion.site))
            raise PluginError(f"the fusion {self.name} failed at {where}: {describe(error)}") from error

    def patch(self, pattern: Pattern, bound: Bound, matcher: Matcher, opset: int) -> Patch:
        """Raises a RuleFailure, which blocks unless the replacement declined."""
        graph, nodes = matcher.graph, matched_nodes(bound)
        outputs = [bound[term] for term in pattern.outputs]
        inputs = [_named(bound.get(Input(at)), graph, outputs[0]) for at in range(pattern.input_count)]
        site = self._builder.site(nodes, graph, opset, inputs, outputs)
        keywords = {term.name: value for term, value in bound.items() if type(term) is Keyword}
        try:
            with use_registry(self._registry), building_at(site):
                built = self._fusion.build(site, Match(pattern, keywords, functools.partial(_producer, bound, matcher)))
            if not was_built_at(built, site):
                raise BindingError("the replacement must build a new graph for each match")
            _check_outputs(output_facts(built), outputs, site.used_outputs, graph)
            is_users = self.site is not None
            return self._builder.patch(self, nodes, graph, site, Replacement(built, site), outputs, is_mapping=is_users)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, Decline) and not isinstance(error, SignatureMismatch):
                raise RuleFailure(f"it declined: {error}", self.label, blocks=False) from error
            where = short_site(failure_site(error, self._fusion.site))
            reason = f"the fusion {self.name} ({self.label}) failed at {where}: {describe(error)}"
            raise RuleFailure(reason, self.label, is_bug=True) from error


def _named(given: str | np.ndarray | None, graph: GraphIndex, stem: str) -> str:
    return graph.add_constant(array_facts(given), f"{stem}/constant") if isinstance(given, np.ndarray) else given or ""


def _check_outputs(given: list[Facts | None], names: list[str], used: tuple[bool, ...], graph: GraphIndex) -> None:
    if len(given) != len(names):
        raise BindingError(f"the pattern has {len(names)} output(s), but the replacement returns {len(given)}")
    for at, (new, name) in enumerate(zip(given, names, strict=True)):
        old = graph.facts(name)
        if new is None and used[at]:
            raise BindingError(f"output {at} ({name!r}) is used, but the replacement gives no value for it")
        if new is None:
            continue
        is_other = new.dtype is not None and old.dtype is not None and new.dtype != old.dtype
        if is_other or not shapes_agree(new.shape, old.shape):
            found, wanted = (f"{each.dtype} {list(each.shape or ())}" for each in (new, old))
            raise BindingError(f"the replacement gives {found} for {name!r}, but the matched nodes give {wanted}")


def _producer(bound: Bound, matcher: Matcher, term: Term) -> Producer:
    def facts(given: str | np.ndarray) -> Facts:
        return graph.facts(given) if isinstance(given, str) else array_facts(given)

    graph, value = matcher.graph, bound[term]
    node = graph.producer(value) if isinstance(value, str) and graph.constant(value) is None else None
    if node is None:
        return Producer(value if isinstance(value, str) else "", None, 0, {}, (), [facts(value)])
    form = matcher.form(node)
    inputs = [None if each is None else facts(each) for each in (form.inputs if form else node.inputs)]
    attrs = {**form.defaults, **form.attrs} if form else {}
    outputs = list(map(facts, node.outputs))
    return Producer(node_label(node.proto), node.op_type, node.outputs.index(value), attrs, inputs, outputs)
