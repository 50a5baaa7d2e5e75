"""The plugins that one call can use, and who wins: the user's, then an installed pack's, then a built-in one."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from converters.graph import GraphIndex
from converters.model import Node
from converters.packs import load_packs
from custom_op import _loading
from custom_op._scope import Registry, current_registry, use_registry
from custom_op.errors import InputError, PluginError, describe, load_failure_site, short_site
from custom_op.ir import CanonicalOp, op_name
from custom_op.operators import CustomOp, add_headers, find_op
from custom_op.stored import DOMAIN_VERSION
from onnx_plugin.bootstrap import KIND, MODULE_PREFIX
from onnx_plugin.fusions import FusionTable
from onnx_plugin.ge_compat.meanings import register_standard_form, with_meaning
from onnx_plugin.hints import Hints, HintTable
from onnx_plugin.origins import OriginTable
from onnx_plugin.references import Reference, ReferenceTable
from onnx_plugin.registry import OnnxPluginDescriptor, PluginTable, callback_site

ENTRY_POINT_GROUP = "onnx_plugin.plugins"

Location: TypeAlias = str | os.PathLike[str]
Plugins: TypeAlias = Location | ModuleType | Iterable[Location | ModuleType] | None
T = TypeVar("T")


@dataclass(frozen=True)
class Claim:
    descriptor: OnnxPluginDescriptor
    registry: Registry
    builtin: bool
    pack: str | None = None
    """The package of an installed pack."""

    @functools.cached_property
    def site(self) -> str:
        return callback_site(self.descriptor)

    @property
    def label(self) -> str:
        return short_site(self.site)


class Catalog:
    def __init__(self, plugins: Plugins = (), op_headers: Location | Iterable[Location] | None = ()) -> None:
        self.registry = current_registry().copy()
        """The user's plugins, and every custom op but the library's."""
        self._installed = Registry()
        passes = _loading.environment_paths(_loading.ENV_PASS_PATH)
        for location in (*_loading.environment_paths(), *passes, *as_list(plugins)):
            load_plugins(location, self.registry)
        for entry in _entry_points(tuple(map(_folder_state, sys.path))):
            _load_installed(entry, self._installed)
        with _named_failure("the installed packs"):
            self.registry.absorb(self._installed, leave=(PluginTable, OriginTable, FusionTable))
        self.fusions = sorted(self.registry.table(FusionTable).entries, key=lambda each: each.stage)
        """The user's. One that an installed pack holds would change every model, so it runs only when it is named."""
        self.warnings = [warning for path in as_list(op_headers) for warning in add_headers(path, self.registry)]
        self.find_op = functools.cache(self._find_op)
        self.standard_form = functools.cache(self._standard_form)

    def _find_op(self, name: str, by_header: bool = False) -> CustomOp | None:
        found = find_op(name, self.registry, by_header=by_header)
        return found and with_meaning(found)

    def custom_op(self, node: Node, graph: GraphIndex) -> CustomOp | None:
        """The loaded op of a node. A vendor's node that only shares its name with a header's op has none."""
        return self.find_op(op_name(node.domain, node.op_type), graph.custom_op(node) is not None)

    def _standard_form(self, ir: CanonicalOp) -> Claim | None:
        """The built-in one of a header's op whose meaning is known."""
        with use_registry(registry := Registry()):
            register_standard_form(ir)
        return next((Claim(each, registry, True) for each in registry.table(PluginTable).by_key.values()), None)

    def has_standard_form(self, ir: CanonicalOp) -> bool:
        origin_type = f"{ir.domain}::{DOMAIN_VERSION}::{ir.op_type}"
        return bool(self.plugin(origin_type, builtin=ir.origin == "library") or self.standard_form(ir))

    def claims(self, origin_type: str, *, builtin: bool = True) -> Iterator[Claim]:
        """Every plugin for the origin type, the winner first."""
        for registry, is_builtin in self._registries(builtin):
            if descriptor := registry.table(PluginTable).by_origin.find(origin_type):
                pack = descriptor.module_name.partition(".")[0] if registry is self._installed else None
                yield Claim(descriptor, registry, is_builtin, pack)

    def plugin(self, origin_type: str, *, builtin: bool = True) -> Claim | None:
        return next(self.claims(origin_type, builtin=builtin), None)

    def all_claims(self) -> Iterator[Claim]:
        for registry, is_builtin in self._registries():
            for descriptor in registry.table(PluginTable).by_key.values():
                yield Claim(descriptor, registry, is_builtin)

    def reference(self, origin_type: str) -> Reference | None:
        return self._find(ReferenceTable, origin_type)

    def hints(self, origin_type: str) -> Hints | None:
        return self._find(HintTable, origin_type)

    def _find(self, table: type[OriginTable[T]], origin_type: str) -> T | None:
        found = (registry.table(table).find(origin_type) for registry, _ in self._registries())
        return next((entry for entry in found if entry is not None), None)

    def _registries(self, builtin: bool = True) -> Iterator[tuple[Registry, bool]]:
        yield self.registry, False
        yield self._installed, False
        if builtin:
            yield load_packs(), True


def as_list(given: Any) -> list[Any]:
    """An argument that takes several things also takes one, or None."""
    return [] if given is None else [given] if isinstance(given, str | os.PathLike | ModuleType) else list(given)


def load_plugins(location: Location | ModuleType, registry: Registry) -> None:
    if isinstance(location, ModuleType):
        location = location.__name__
    text = os.fspath(location)
    if not text.strip():  # an unset shell variable, which must not come to mean the current folder
        raise InputError("a plugin's path is empty")
    path = Path(os.path.expanduser(text))
    is_module = not path.exists() and _is_module(text)
    if not is_module and not path.exists():
        raise InputError(f"python {KIND} path does not exist, and is no module that can be imported: {text}")
    if path.is_file() and path.suffix != ".py":
        raise InputError(f"a plugin must be a .py file, a folder or a module, but {text} is none of these")
    with _named_failure(f"plugin {text}"):
        if is_module:
            modules = [_loading.load_module(text)]
        elif _is_package(path):
            modules = _loading.load_package(path)
        else:
            modules = _loading.load_path(path, KIND, MODULE_PREFIX)
        for module in modules:
            _loading.absorb_module(registry, module)


def _is_package(path: Path) -> bool:
    """A folder is scanned file by file, unless its files import each other as parts of a package."""
    name = re.escape(os.fsencode(path.resolve().name))
    own = re.compile(rb"^\s*(from\s+\.|(from|import)\s+%b\b)" % name, re.MULTILINE)
    return (path / "__init__.py").is_file() and any(own.search(each.read_bytes()) for each in path.glob("*.py"))


def _is_module(text: str) -> bool:
    parts = text.split(".")
    if text in sys.modules:
        return True
    return all(map(str.isidentifier, parts)) and parts[-1] != "py" and importlib.util.find_spec(parts[0]) is not None


def _load_installed(entry: EntryPoint, registry: Registry) -> None:
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else "an unknown package"
    with _named_failure(f"the installed pack {entry.name!r} ({entry.value}, from {package}; repair or uninstall it)"):
        _loading.absorb_module(registry, _loading.load_module(entry.module, entry.attr))


@contextmanager
def _named_failure(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        site = load_failure_site(error)
        raise PluginError(f"{what} failed to load{site and f' at {site}'}: {describe(error)}") from error


def _folder_state(folder: str) -> tuple[str, int]:
    return folder, os.stat(folder).st_mtime_ns if os.path.isdir(folder) else 0


@functools.lru_cache(maxsize=1)
def _entry_points(search_path: tuple[tuple[str, int], ...]) -> list[EntryPoint]:
    """Reading every package's metadata takes longer than a small conversion, so it is done once per search path."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)
