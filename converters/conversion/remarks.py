"""What the user should know about a conversion that succeeded."""

from collections import Counter

from onnx import ModelProto

from converters.catalog import Catalog
from converters.conversion.report import Report
from converters.conversion.survey import Survey
from converters.model import find_schema, opset_versions, plain_domain, walk_nodes
from custom_op import stored
from custom_op.operators import find_op
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin


def add_remarks(
    report: Report, source: ModelProto, after: Survey, catalog: Catalog, keep: set[tuple[str, str]]
) -> None:
    report.warnings[:0] = catalog.warnings
    for domain, count in Counter(plain_domain(each.domain) or STANDARD_DOMAIN for each in source.opset_import).items():
        if count > 1:
            report.warn(f"the model imports domain {domain!r} {count} times; the last one counts")
    if "" not in opset_versions(source) and any(not plain_domain(node.domain) for node in walk_nodes(source.graph)):
        report.warn(f"the model imports no default opset, so its standard nodes are read at {report.source_opset}")
    present = {(plain_domain(domain), name) for domain, op_type in after.ops for name in (op_type, "*")}
    for domain, op_type in sorted(keep - present):
        report.warn(f"there is no {domain or STANDARD_DOMAIN}::{op_type} to keep")
    for domain, version, op_type in map(split_origin, report.kept):
        if domain == STANDARD_DOMAIN and find_schema(op_type, report.opset) and not find_schema(op_type, int(version)):
            report.warn(f"ONNX has its own {op_type} at opset {report.opset}, and the kept nodes will be run as that")
    for domain, op_type in after.ops:
        custom = find_op(op_type, catalog.registry) if domain == stored.DOMAIN else None
        if custom is not None and not custom.has_inference:
            report.warn(f"custom op {op_type} has no shape rule, so the shapes of its outputs are unknown")
        if custom is not None and not custom.has_kernel:
            checked = "its ports, attributes and dtypes are checked, but its results stay unverified"
            report.warn(f"custom op {op_type} has no kernel: {checked}")
