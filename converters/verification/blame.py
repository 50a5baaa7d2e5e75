"""Several rules may have had a part in one wrong region, as when a vendor's node is taken apart and then fused."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from converters.graph import Patch
from converters.model import Node
from converters.runtime.partition import plain
from converters.simplification.evaluation import Evaluator
from converters.simplification.folding import MOST_NEEDED_BYTES
from converters.verification.observations import Values
from converters.verification.oracles import Runner
from converters.verification.regions import Region
from converters.verification.tolerances import Limits, coarsest, compare
from converters.verification.verdict import Verdict
from custom_op.errors import OnnxPluginError, short_site
from onnx_plugin.semantics.facts import array_facts


def narrow_blame(verdict: Verdict, runner: Runner, limits: Limits) -> Verdict:
    """Compare each fusion and mapping in it with the very nodes that it replaced, and name the first that differs."""
    fault = verdict.fault
    if fault is None or fault.region is None or fault.run is None or fault.run.values is None:
        return verdict
    region, values = fault.region, fault.run.values
    if len({region.converted_at, *(patch.site for patch in region.mappings)} - {None}) < 2:
        return verdict
    with closing(Evaluator(region.before.model.weights, MOST_NEEDED_BYTES)) as evaluator:
        replay = _Replay(region, values, runner, evaluator)
        found = {patch: replay.is_wrong(patch, limits) for patch in region.mappings}
    runner.release()
    suspects = [patch.site for wanted in (True, None) for patch, is_wrong in found.items() if is_wrong is wanted]
    if (site := next(iter(suspects), region.converted_at)) is None:
        return verdict
    blamed = replace(region, plugin=short_site(site))
    regions = tuple(replace(each, region=blamed) if each.region is region else each for each in verdict.regions)
    return replace(verdict, regions=regions, fault=fault._replace(region=blamed, run=replace(fault.run, region=blamed)))


class _Replay:
    """Runs the nodes that were there for a while, and that neither model may have any more."""

    def __init__(self, region: Region, values: Values, runner: Runner, evaluator: Evaluator) -> None:
        self._region, self._runner, self._evaluator = region, runner, evaluator
        self._known: dict[str, Any] = {name: plain(value) for name, value in values.items()}
        self._inputs = {name: values[name] for name in region.reads}
        self._made = {name for node in region.replacement for name in node.outputs}

    def is_wrong(self, patch: Patch, limits: Limits) -> bool | None:
        """None if that cannot be told."""
        self._known.update((name, facts.array()) for name, facts in (patch.mapped or {}).items())
        try:
            expected = self._run([(node, node.inputs, node.outputs) for node in patch.removed])
        except (OnnxPluginError, LookupError):
            return None
        # Later rules may have renamed an added node's values, but not in its message.
        added = [(node, node.proto.input, node.proto.output) for node in patch.added]
        names = [name for _, _, outputs in added for name in outputs if name in expected]
        try:
            actual = self._run(added)
        except (OnnxPluginError, LookupError):
            return None
        finally:
            self._known = expected | self._known
        allowance = limits.allowance(coarsest(np.asarray(each).dtype for each in expected.values()).node)
        return any(compare(expected[name], actual[name], allowance).problem for name in names)

    def _run(self, nodes: Sequence[tuple[Node, Sequence[str], Sequence[str]]]) -> Values:
        region, made = self._region, dict[str, Any]()
        for node, inputs, outputs in nodes:
            arrays = [made[name] if name in made else self._value(name) if name else None for name in inputs]
            if region.after.is_onnx_op(node):
                facts = [None if each is None else array_facts(np.asarray(each)) for each in arrays]
                results = self._evaluator.outputs(node, region.before.opset_of(node), facts)
            else:
                kernel = self._runner.custom_kernels[self._runner.regions.after](node)
                results = list(kernel(arrays)) if kernel else None
            if results is None:
                raise LookupError(node.op_type)
            made.update(zip(filter(None, outputs), results, strict=False))
        return made

    def _value(self, name: str) -> Any:
        after = self._region.after
        if name in self._known:
            return self._known[name]
        if name in self._made:
            return plain(self._runner.run(after, self._region.replacement, (name,), self._inputs)[name])
        if (array := after.array(name)) is None:
            raise LookupError(name)
        return array
