"""From the evidence on each node and on the whole model to one verdict."""

from collections import defaultdict
from collections.abc import Sequence

from converters.runtime.fitting import listed
from converters.verification.changes import Kind
from converters.verification.drift import is_random
from converters.verification.end_to_end import WholeCheck
from converters.verification.node_check import NodeCheck, Trial
from converters.verification.oracles import ONNXRUNTIME, STRONGEST_FIRST
from converters.verification.original import Original
from converters.verification.result import NodeResult, Verification

TRIVIAL = "the inputs gave only NaN or constant outputs, which show nothing; give others with --inputs"
NOISY = "on these inputs the oracle's own rounding noise could hide a fault; give others with --inputs"
UNTELLING = (TRIVIAL, NOISY)
_OTHER_INPUTS = "give inputs that it accepts with --inputs, or fix its sizes with --shape"
_ORACLES = (
    "write a @reference for the op, give the vendor's kernels with --custom-op-library, "
    "or give a test_data_set folder with recorded outputs as --inputs"
)


def conclude(original: Original, whole: WholeCheck, trials: Sequence[Trial]) -> Verification:
    checks = [check for check in original.checks if check.change.compared]
    trivial = original.trivial(len(trials))
    results = {check: _result(check, original, trials, check in trivial) for check in checks}
    nodes = []
    for check, result in results.items():
        reason = f"it lies inside {result.node!r}, which can only be compared as a whole"
        nodes += [
            result,
            *(NodeResult(name, origin, None, "unchecked", reason=reason) for name, origin in check.change.enclosed),
        ]
    mismatch = next((check.fault for check in checks if results[check].status == "failed"), None)
    if mismatch is None and (mismatch := whole.mismatch):
        for result in nodes:
            if (result.node, result.plugin) == (mismatch.node, mismatch.plugin):
                result.status, result.reason = "failed", None
    used = {check.strongest for check in checks if check.evidence} | {mismatch and mismatch.oracle}
    used |= {ONNXRUNTIME} if whole.compared else set()
    verification = Verification(
        "failed",
        oracle=next((name for name in reversed(STRONGEST_FIRST) if name in used), None),
        first_mismatch=mismatch,
        nodes=nodes,
        end_to_end=whole.result,
        trials=[trial.description for trial in trials],
        notes=list(dict.fromkeys(whole.notes)),
    )
    if mismatch is None:
        verification.reasons = _grouped(nodes) or _doubts(original, whole, bool(checks))
        verification.status = "unverified" if verification.reasons else "passed"
        if not verification.reasons:
            _note_gaps(verification, original, whole, trials)
    return verification


def _note_gaps(verification: Verification, original: Original, whole: WholeCheck, trials: Sequence[Trial]) -> None:
    """Say what a pass does not rest on."""
    obstacles = whole.obstacle, original.failure, *(check.obstacle for check in original.checks)
    why = next(filter(None, obstacles), None)
    if not whole.compared:
        verification.notes.append(f"the whole models were not compared: {why}")
    elif left := [trial for trial in trials if not trial.generated and trial not in whole.compared]:
        verification.trials = [trial.description for trial in trials if not (trial.refused and trial in left)]
        names = listed([trial.description for trial in left])
        verification.notes.append(f"the whole models were not compared on {names}: {why}")


def _result(check: NodeCheck, original: Original, trials: Sequence[Trial], trivial: bool) -> NodeResult:
    change, evidence = check.change, check.evidence
    result = NodeResult(change.name, change.origin_type, change.plugin, "unchecked")
    if evidence is None:
        result.reason = _why_unchecked(check, original, trials)
        return result
    result.oracle, result.error, result.tolerance = check.strongest, evidence.error, evidence.tolerance
    if evidence.mismatch and evidence.mismatch.position is not None and any(map(is_random, change.replacement)):
        result.reason = "it draws random numbers, so its values cannot be compared; a `defined` hint can say which can"
    elif evidence.mismatch:
        result.status = "failed"
    elif change.altered_weights:
        result.reason = f"the weight {listed(change.altered_weights)} differs, in a way that the trials did not show"
    elif trivial:
        result.reason = NOISY if evidence.noisy else TRIVIAL
    else:
        result.status, result.reason = "passed", evidence.excuse
        if check.oracle.respelt and check.strongest == ONNXRUNTIME:
            result.reason = "; ".join(filter(None, [f"onnxruntime ran it as {check.oracle.respelt}", result.reason]))
    return result


def _why_unchecked(check: NodeCheck, original: Original, trials: Sequence[Trial]) -> str:
    refused = all(trial.refused for trial in trials)
    if check.obstacle is not None:
        way_out = f". {_OTHER_INPUTS.capitalize()}, or {_ORACLES}" if refused else f". {_ORACLES.capitalize()}"
        return f"no oracle ran it: {check.obstacle}{way_out}" if check.lacks_oracle else check.obstacle
    if original.failure is not None and (check.change.root is check.change.node or refused):
        return f"the original does not run that far: {original.failure}" + (f"; {_OTHER_INPUTS}" if refused else "")
    return "no trial reached it; give inputs that take its branch with --inputs"


def _grouped(nodes: Sequence[NodeResult]) -> list[str]:
    """One line for all the nodes of an op that are unchecked for the same reason."""
    groups: dict[tuple[str, str], list[NodeResult]] = defaultdict(list)
    for result in nodes:
        if result.status == "unchecked":
            groups[result.origin_type, (result.reason or "").partition(":")[0]].append(result)
    return [
        f"{listed([each.node for each in group])} ({group[0].origin_type}): {group[0].reason}"
        for group in groups.values()
    ]


def _doubts(original: Original, whole: WholeCheck, changed: bool) -> list[str]:
    """What keeps a model from passing although no node is wrong or unchecked."""
    if altered := whole.changes.altered_outputs():
        return [f"the output {listed(altered)} is a weight, and the converted model does not hold the same one"]
    if whole.compared:
        # A classifier may give all noise one label. Its nodes have shown varied values, or they would be unchecked.
        return [] if whole.variety.shown(len(whole.compared)) or (changed and whole.only_labels) else [TRIVIAL]
    if whole.obstacle and not any(check.lacks_oracle for check in original.checks):
        return [f"the converted model cannot run here: {whole.obstacle}"]
    # A kept vendor node that nothing runs is the same on both sides, and no reason to doubt the converted ones.
    if changed and any(check.change.kind is Kind.KEPT and check.lacks_oracle for check in original.checks):
        return []
    return [f"the original does not run: {original.failure}; {_OTHER_INPUTS}"]
