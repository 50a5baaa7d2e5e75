"""Several rules may have had a part in one wrong region, as when a vendor's node is taken apart and then fused."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from converters.graph import Patch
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
        found = {patch: _is_wrong(patch, region, values, runner, evaluator, limits) for patch in region.mappings}
    runner.release()
    suspects = [patch.site for wanted in (True, None) for patch, is_wrong in found.items() if is_wrong is wanted]
    if (site := next(iter(suspects), region.converted_at)) is None:
        return verdict
    blamed = replace(region, plugin=short_site(site))
    regions = tuple(replace(each, region=blamed) if each.region is region else each for each in verdict.regions)
    return replace(verdict, regions=regions, fault=fault._replace(region=blamed))


def _is_wrong(
    patch: Patch, region: Region, values: Values, runner: Runner, evaluator: Evaluator, limits: Limits
) -> bool | None:
    """None if that cannot be told."""
    after, inputs = region.after, {name: values[name] for name in region.reads}
    made = {name for node in region.replacement for name in node.outputs}

    def converted(name: str) -> Any:
        if name in made:
            return plain(runner.run(after, region.replacement, (name,), inputs)[name])
        return plain(inputs[name]) if name in inputs else after.array(name)

    known = {
        name: array_facts(array) for name, each in (patch.mapped or {}).items() if (array := each.array()) is not None
    }
    try:
        for node in patch.removed:
            for name in (name for name in node.inputs if name and name not in known):
                if (array := converted(name)) is None:
                    return None
                known[name] = array_facts(array)
            given = [known.get(name) for name in node.inputs]
            if node.domain or (outputs := evaluator.outputs(node, region.before.opset_of(node), given)) is None:
                return None
            known.update(zip(filter(None, node.outputs), map(array_facts, outputs), strict=True))
    except OnnxPluginError:
        return None
    names = [name for node in patch.removed for name in node.outputs if name in made]
    try:
        pairs = [(known[name].array(), converted(name)) for name in names]
    except OnnxPluginError:
        return True
    allowance = limits.allowance(coarsest(each.dtype for each in known.values() if each.dtype is not None).node)
    return any(compare(expected, actual, allowance).problem for expected, actual in pairs) if pairs else None
