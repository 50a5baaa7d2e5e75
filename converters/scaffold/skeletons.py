"""Which skeletons a model needs, and writing them without touching any file that exists."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from converters.catalog import Catalog, Location, Plugins, as_list
from converters.conversion import inspect_model
from converters.conversion.report import Finding
from converters.scaffold.sightings import sight
from converters.scaffold.templates import plugin_text, test_text
from custom_op.errors import InputError, OnnxPluginError
from onnx_plugin.origins import split_origin

_LONGEST_NAME = 60


@dataclass
class Skeletons:
    written: list[Path] = field(default_factory=list)
    existing: list[Path] = field(default_factory=list)
    """Files that were there already, and are as they were."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Blockers that a new plugin would not help, each with the reason."""


def write_skeletons(
    model: Location, folder: Location, *, plugins: Plugins = (), op_headers: Iterable[Location] = ()
) -> Skeletons:
    """A plugin and a test in `folder` for each op that blocks the model."""
    folder, plugins, op_headers = Path(folder), as_list(plugins), as_list(op_headers)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    result, catalog = Skeletons(), Catalog(plugins, op_headers)
    blockers: dict[str, Finding] = {}
    for blocker in inspect_model(model, plugins=plugins, op_headers=op_headers).blockers:
        if reason := _why_not(blocker, catalog):
            result.skipped.setdefault(blocker.origin_type, reason)
        else:
            blockers.setdefault(blocker.origin_type, blocker)
    others = [os.path.abspath(each) if os.path.exists(each) else os.fspath(each) for each in plugins]
    names: set[str] = set()
    for origin, sightings in sight(model, list(blockers), plugins, op_headers).items():
        if not sightings:
            result.skipped[origin] = blockers[origin].reason
            continue
        name = _name(origin, names)
        file = f"{name}_plugin.py"
        _create(folder / file, plugin_text(name, blockers[origin], sightings), result)
        _create(folder / f"test_{file}", test_text(name, file, blockers[origin], sightings, others), result)
    return result


def _why_not(blocker: Finding, catalog: Catalog) -> str | None:
    if not re.fullmatch(r"(?:(?!::).)*[^:]::[1-9]\d*::(?:(?!::).)+", blocker.origin_type, re.DOTALL):
        return "no plugin can claim an op with such a name or version"
    claim = catalog.plugin(blocker.origin_type, builtin=False)
    if claim is not None and claim.registry is catalog.registry:
        return f"you have a plugin for it already: {blocker.reason}"
    return None


def _name(origin_type: str, taken: set[str]) -> str:
    """Lower-case ASCII, so that it is an identifier, and the same file on every file system."""
    domain, _, op_type = split_origin(origin_type)
    words = [
        re.findall(r"[A-Z]+\d*(?![a-z])|[A-Za-z][a-z]*\d*|\d+", text, re.ASCII) or ["op"] for text in (domain, op_type)
    ]
    stem = "_".join(itertools.chain(*words)).lower()[:_LONGEST_NAME]
    if stem[0].isdigit() or stem.startswith("test"):
        stem = f"op_{stem}"
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    name = next(each for each in itertools.chain([stem], numbered) if each not in taken)
    taken.add(name)
    return name


def _create(path: Path, text: str, result: Skeletons) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            result.existing.append(path)
            return
        with path.open("x", encoding="utf-8") as file:
            result.written.append(path)
            file.write(text)
    except OSError as error:
        if path in result.written:
            path.unlink()  # half a file would be left alone next time
        raise OnnxPluginError(f"cannot write {path}: {error.strerror}") from error
