"""Writes the table of supported ops from the packs' registry. Usage: make_op_table.py OUT.md"""

import itertools
import sys
from pathlib import Path

from converters.catalog import Catalog
from converters.listing import ListedPlugin, list_plugins

INTRODUCTION = """# Supported ops

`make docs` generates this page from the built-in packs; `onnx-plugin list` prints the same registry.

- **Domains** has the versions in brackets, where not all are claimed. A node that is standard at the model's opset is
  never claimed.
- **Oracle** is what verification compares a node with. `onnxruntime` is its CPU kernel, and `kernel` a custom op's own.
  `reference` is numpy code written from the vendor's documentation and source, which is not the vendor's runtime; the
  brackets name the vendor's code that our tests check it against.
- **Opset** is the lowest output opset. A form that needs a higher one raises it.
- **Declines** lists the forms that are refused. So is any attribute or input that a plugin does not know.
"""


def kernels() -> dict[tuple[str, str], int]:
    """The first version at which onnxruntime runs each op on a CPU."""
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    newest_first = sorted(get_all_opkernel_def(), key=lambda each: -each.version_range[0])
    return {
        (each.domain or "ai.onnx", each.op_name): each.version_range[0]
        for each in newest_first
        if "CPU" in each.provider
    }


def oracle(row: ListedPlugin, runnable: dict[tuple[str, str], int]) -> str:
    # A kernel that starts at a later version is that of the standard op of the same name.
    names = ["onnxruntime"] if any(runnable.get((domain, row.source)) == 1 for domain in row.domains) else []
    if row.reference:
        names.append(f"reference ({row.checked_against})" if row.checked_against else "reference")
    return ", ".join(names) or ("kernel" if row.domains == ["custom_op"] else "none")


def line(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def page() -> str:
    rows = sorted((row for row in list_plugins(Catalog()) if row.pack), key=lambda row: (row.pack, row.source))
    runnable, lines = kernels(), [INTRODUCTION]
    for pack, group in itertools.groupby((row for row in rows if row.target), lambda row: row.pack):
        lines += [f"## {pack}\n"]
        lines += [line("Op", "Domains", "Oracle", "Opset", "Declines"), line(*["---"] * 5)]
        for row in group:
            domains = ", ".join(row.domains) + ("" if row.opsets == "any" else f" ({row.opsets})")
            lines.append(line(row.source, domains, oracle(row, runnable), row.lowest_opset, row.declines))
        lines.append("")
    refused: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if row.target is None:
            refused.setdefault((row.domains[0], row.declines), []).append(row.source)
    lines += ["## Always refused\n", line("Ops", "Domain", "Why, and what to do instead"), line(*["---"] * 3)]
    lines += [line(", ".join(sources), domain, reason) for (domain, reason), sources in refused.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8")
