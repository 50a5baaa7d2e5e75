"""Origin types, `domain::opset::op_type`, and tables that are keyed by them."""

from collections.abc import Collection, Iterator
from typing import Generic, Self, TypeVar

ANY_VERSION = "*"
STANDARD_DOMAIN = "ai.onnx"

T = TypeVar("T")


def split_origin(origin_type: str) -> tuple[str, str, str]:
    domain, _, rest = origin_type.partition("::")
    version, _, op_type = rest.partition("::")
    return domain, version, op_type


def checked_name(field: str, value: object, *, qualified: bool = False) -> str:
    if not isinstance(value, str) or not value:
        hint = f" (the standard domain is written {STANDARD_DOMAIN!r})" if field == "domain" else ""
        raise TypeError(f"{field} must be a non-empty string, not {value!r}{hint}")
    if "::" in value and not qualified:
        raise TypeError(f"{field} must not contain '::', which separates the parts of an origin type: {value!r}")
    return value


def checked_opsets(opsets: object) -> tuple[int, ...]:
    if not isinstance(opsets, Collection) or isinstance(opsets, str | bytes):
        raise TypeError(f"opsets must be a collection of integers, such as [1] or range(11, 18), not {opsets!r}")
    if len(opsets) == 0:
        raise ValueError("opsets must not be empty")
    for version in opsets:
        if type(version) is not int:
            raise TypeError(f"opsets must contain only integers, not {version!r}")
        if version <= 0:
            raise ValueError(f"opsets must contain only positive integers, not {version}")
    return tuple(sorted(set(opsets)))


def checked_names(field: str, value: object) -> list[str]:
    """One name, or several."""
    several = isinstance(value, Collection) and not isinstance(value, str | bytes) and len(value) > 0
    names = value if several and isinstance(value, Collection) else [value]
    return list(dict.fromkeys(checked_name(field, name) for name in names))


def origin_patterns(
    source: str | Collection[str], domain: str | Collection[str], opsets: Collection[int] | None
) -> list[str]:
    """Every origin type that these name; without `opsets`, the version is `*`."""
    versions = [ANY_VERSION] if opsets is None else checked_opsets(opsets)
    domains, sources = checked_names("domain", domain), checked_names("source", source)
    return [f"{each}::{version}::{name}" for each in domains for name in sources for version in versions]


class OriginTable(Generic[T]):
    """Entries by origin type, each with the `path:line` that registered it."""

    def __init__(self) -> None:
        self._ops: dict[tuple[str, str], dict[str, tuple[T, str]]] = {}

    def check_free(self, pattern: str, site: str) -> None:
        domain, version, op_type = split_origin(pattern)
        for taken, (_, owner) in self._ops.get((domain, op_type), {}).items():
            if ANY_VERSION in (version, taken) or version == taken:
                clash = f"{domain}::{taken if version == ANY_VERSION else version}::{op_type}"
                raise ValueError(f"origin type already exists: {clash} is claimed by both {owner} and {site}")

    def add(self, pattern: str, entry: T, site: str) -> None:
        self.check_free(pattern, site)
        domain, version, op_type = split_origin(pattern)
        self._ops.setdefault((domain, op_type), {})[version] = (entry, site)

    def remove(self, pattern: str) -> None:
        domain, version, op_type = split_origin(pattern)
        del self._ops[domain, op_type][version]

    def find(self, origin_type: str) -> T | None:
        domain, version, op_type = split_origin(origin_type)
        versions = self._ops.get((domain, op_type), {})
        found = versions.get(version) or versions.get(ANY_VERSION)
        return None if found is None else found[0]

    def items(self) -> Iterator[tuple[str, T, str]]:
        """Each pattern with its entry and site."""
        for (domain, op_type), versions in self._ops.items():
            for version, (entry, site) in versions.items():
                yield f"{domain}::{version}::{op_type}", entry, site

    def absorb(self, other: Self) -> None:
        for pattern, entry, site in other.items():
            if self.find(pattern) is not entry:
                self.add(pattern, entry, site)
