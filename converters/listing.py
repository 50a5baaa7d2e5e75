"""A catalog's plugins and custom ops, as rows for `onnx-plugin list` and the table of supported ops."""

from collections.abc import Sequence
from dataclasses import dataclass

from converters import packs
from converters.catalog import Catalog, Claim
from converters.rules.expansions import lowest_opset
from custom_op.errors import short_site
from custom_op.operators import list_ops
from onnx_plugin.origins import STANDARD_DOMAIN
from onnx_plugin.semantics.schemas import LOWEST_OPSET
from onnx_plugin.short_forms import summary_of


@dataclass
class ListedPlugin:
    source: str
    domains: list[str]
    opsets: str
    target: str | None
    """None for an op that is always refused."""
    plugin: str
    pack: str | None
    """The built-in pack that it belongs to."""
    lowest_opset: int
    declines: str
    reference: str | None
    checked_against: str | None


@dataclass
class ListedTarget:
    op_type: str
    origin: str
    site: str
    kernel: bool
    standard_form: bool


def list_plugins(catalog: Catalog) -> list[ListedPlugin]:
    """One row for a function that serves the same op in several domains."""
    rows: dict[tuple[object, ...], ListedPlugin] = {}
    for claim in catalog.all_claims():
        descriptor = claim.descriptor
        row = rows.setdefault((claim.site, descriptor.source, descriptor.opsets), _row(catalog, claim))
        row.domains.append(descriptor.domain)
    return sorted(rows.values(), key=lambda row: (row.pack or "", row.domains[0], row.source))


def list_targets(catalog: Catalog) -> list[ListedTarget]:
    return [
        ListedTarget(op.ir.name, op.ir.origin, short_site(op.site), op.has_kernel, catalog.has_standard_form(op.ir))
        for op in list_ops(catalog.registry)
    ]


def _row(catalog: Catalog, claim: Claim) -> ListedPlugin:
    descriptor, summary = claim.descriptor, summary_of(claim.descriptor)
    reference = catalog.reference(descriptor.origin_types[0])
    domain, _, target = descriptor.target.rpartition("::")
    lowest_for_target = lowest_opset(target) if domain == STANDARD_DOMAIN else LOWEST_OPSET
    return ListedPlugin(
        source=descriptor.source,
        domains=[],
        opsets=_ranges(descriptor.opsets),
        target=None if summary and summary.form is None else descriptor.target,
        plugin=short_site(claim.site),
        pack=descriptor.module_name.removeprefix(f"{packs.__name__}.").partition(".")[0] if claim.builtin else None,
        lowest_opset=summary.min_opset if summary else lowest_for_target,
        declines=summary.declines if summary else "",
        reference=short_site(reference.site) if reference else None,
        checked_against=reference.checked_against if reference else None,
    )


def _ranges(opsets: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for opset in opsets:
        if runs and runs[-1][-1] == opset - 1:
            runs[-1].append(opset)
        else:
            runs.append([opset])
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "any"
