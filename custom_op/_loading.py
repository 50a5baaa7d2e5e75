"""Runs plugin files, folders and modules, each once, and keeps what each module registered.

Loading registers nothing by itself: the caller absorbs the result into the registry that should see it.
"""

import functools
import hashlib
import importlib
import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from inspect import isfunction
from itertools import islice
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from custom_op._scope import Registry, current_registry, executing_module, use_registry

ENV_PLUGIN_PATH = "ASCEND_CUSTOM_OPP_PATH"
ENV_PASS_PATH = "ASCEND_GE_PY_PASS_PATH"

before_load: list[Callable[[], None]] = []
"""Called before any plugin code runs, so that higher layers can prepare their import names."""

_lock = threading.RLock()
_OWN = "__plugin_registry__"
_BROUGHT = "__plugin_imports__"
_STAMP = "__plugin_stamp__"
_scanned: dict[Path, dict[str, tuple[Path, bytes]]] = {}
"""For each folder, the modules that came from it, with their files and those files' stamps."""


def environment_paths(variable: str = ENV_PLUGIN_PATH) -> list[str]:
    items = (item.strip() for item in os.environ.get(variable, "").split(os.pathsep))
    return [item for item in items if item]


def load_environment(kind: str, prefix: str, variable: str = ENV_PLUGIN_PATH) -> list[ModuleType]:
    """Load what the environment variable lists into the current registry."""
    modules = [module for path in environment_paths(variable) for module in load_path(path, kind, prefix)]
    for module in modules:
        absorb_module(current_registry(), module)
    return list(dict.fromkeys(modules))


def load_path(location: str | os.PathLike[str], kind: str, prefix: str) -> list[ModuleType]:
    """Run a `.py` file, or a folder one level deep. `kind` goes into messages and `prefix` into module names."""
    path = Path(os.path.expanduser(location)).resolve()
    if not path.exists():
        raise FileNotFoundError(f"python {kind} path does not exist: {location}")
    if not path.is_dir() and Path(location).suffix != ".py":
        raise ValueError(f"python {kind} path must be a .py file or a directory: {location}")
    with _lock:
        return _load_folder(path, prefix) if path.is_dir() else [_load_file(path, prefix, _LiveModules())]


def load_package(folder: Path) -> list[ModuleType]:
    """Import a folder as a package, with its modules, so that their relative imports work."""
    folder = folder.resolve()
    with _lock, _importable(folder.parent, [folder]):
        package = _load_package(folder, _LiveModules())
        names = [each.name for each in pkgutil.iter_modules([str(folder)]) if not each.name.startswith("_")]
        return [package, *(load_module(f"{package.__name__}.{name}") for name in names)]


def load_module(name: str, function: str | None = None) -> ModuleType:
    """Import a module and, the first time, call its `function` if it has one that does the registering."""
    with _lock, _recording(name) as recorded:
        module = importlib.import_module(name)
        if function is not None and _BROUGHT not in vars(module) and isfunction(hook := attrgetter(function)(module)):
            hook()
    vars(module).setdefault(_BROUGHT, recorded)
    return module


def absorb_module(registry: Registry, module: ModuleType) -> None:
    """Add what a loaded module registered, with what the plugin modules that it imports did."""
    pending, seen = [module], {module}
    while pending:
        names = vars(pending.pop(0))
        for recorded in (*names.get(_BROUGHT, ()), *([names[_OWN]] if _OWN in names else ())):
            registry.absorb(recorded)
        # A module that an earlier plugin imported first did not run again for this one.
        for value in list(names.values()):
            home = value if isinstance(value, ModuleType) else sys.modules.get(_home_of(value))
            if home is not None and home not in seen and _OWN in getattr(home, "__dict__", ()):
                seen.add(home)
                pending.append(home)


def _home_of(value: object) -> str:
    return str(getattr(value, "__module__", "")) if callable(value) else ""


def _prepare() -> None:
    for prepare in before_load:
        prepare()


@contextmanager
def _recording(loading: str) -> Iterator[list[Registry]]:
    _prepare()
    recorded: list[Registry] = []
    outside = executing_module()

    def registry_of(name: str) -> Registry:
        names = vars(sys.modules[loading if name == outside or name not in sys.modules else name])
        registry: Registry = names.setdefault(_OWN, Registry())
        if registry not in recorded:
            recorded.append(registry)
        return registry

    with use_registry(registry_of):
        yield recorded


class _LiveModules:
    """The imported modules by file. Each is looked at once, so that a folder of many files takes linear time."""

    def __init__(self) -> None:
        self._count = 0
        self._by_file: dict[str, list[ModuleType]] = {}

    def run_from(self, path: Path) -> list[ModuleType]:
        for module in list(islice(reversed(sys.modules.values()), max(0, len(sys.modules) - self._count))):
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
                self._by_file.setdefault(_real_path(file), []).append(module)
        self._count = len(sys.modules)
        return self._by_file.get(str(path), [])


_real_path = functools.cache(os.path.realpath)


def _load_file(path: Path, prefix: str, live: _LiveModules) -> ModuleType:
    stamp = _stamp_of(path)
    for known in live.run_from(path):
        if vars(known).get(_STAMP, stamp) == stamp:
            return known
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    module = ModuleType(f"{prefix}{path.stem.replace('.', '_')}_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        with _recording(module.__name__) as recorded:
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except BaseException:
        sys.modules.pop(module.__name__, None)
        raise
    vars(module).update({_BROUGHT: recorded, _STAMP: stamp})
    return module


@contextmanager
def _importable(folder: Path, entries: Sequence[Path]) -> Iterator[None]:
    _prepare()
    for entry in entries:
        _forget_namesake(entry)
    loaded = _scanned.setdefault(folder, {})
    if any(_stamp_of(file) != stamp for file, stamp in loaded.values()):
        # They may import each other, so all of them run again.
        for name, (file, _) in loaded.items():
            if getattr(sys.modules.get(name), "__file__", None) == str(file):
                del sys.modules[name]
        loaded.clear()
    before, wrote_bytecode = dict(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # cached bytecode misses an edit that is made within a second
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_bytecode
        homes = {entry for entry in entries if entry.is_file() or (entry / "__init__.py").is_file()}
        for name, module in list(sys.modules.items()):
            source = None if before.get(name) is module else getattr(module, "__dict__", {}).get("__file__")
            if isinstance(source, str) and not homes.isdisjoint((Path(source), *Path(source).parents)):
                loaded[name] = Path(source), _stamp_of(Path(source))


def _stamp_of(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest() if file.is_file() else b""


def _load_folder(folder: Path, prefix: str) -> list[ModuleType]:
    entries = sorted(folder.iterdir())
    modules, live = [], _LiveModules()
    with _importable(folder, entries), ExitStack() as aliases:
        for entry in entries:
            if entry.name.startswith(("_", ".")) and entry.name != "__init__.py":
                continue
            if entry.suffix == ".py" and entry.is_file():
                modules.append(_load_file(entry.resolve(), prefix, live))
                if entry.stem not in sys.modules:  # a sibling that imports it must not run it again
                    sys.modules[entry.stem] = modules[-1]
                    aliases.callback(sys.modules.pop, entry.stem, None)
            elif (entry / "__init__.py").is_file():
                modules.append(_load_package(entry, live))
    return modules


def _load_package(folder: Path, live: _LiveModules) -> ModuleType:
    start = (folder / "__init__.py").resolve()
    module = next(iter(live.run_from(start)), None) or load_module(folder.name)
    if module not in live.run_from(start):
        raise ImportError(f"the plugin package {folder} has the name of another module; rename it")
    return module


def _forget_namesake(entry: Path) -> None:
    """Two plugin folders may each hold a `common.py`; the second must not be served the first one's."""
    file = getattr(sys.modules.get(entry.stem), "__file__", None)
    if file is None:
        return
    home = Path(file).parents[1 if Path(file).name == "__init__.py" else 0]
    if home in _scanned and home != entry.parent:
        for name in [name for name in sys.modules if name.partition(".")[0] == entry.stem]:
            del sys.modules[name]
