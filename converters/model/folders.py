"""The places that a model may take external data from."""

import os
import re
from pathlib import Path

_CACHED_REPOSITORY = re.compile(r"[a-z]+s--.+")
_SHARED_STORE_MARK = ".huggingface-shared-blobs"
_MAX_LINKS = 40


class ModelFolders:
    """The folder that a model was named in and, if it is a link, each folder on the way to the file itself.

    In a Hugging Face cache, a file of `<repository>/snapshots/<revision>` links to `<repository>/blobs`, and that may
    link on into a store that all repositories share.
    """

    def __init__(self, model: Path) -> None:
        named, *linked = (hop.parent for hop in link_chain(model))
        self._folders = [named, *(folder for folder in linked if not _is_shared_store(folder.parent))]
        self._repositories = [
            parent.parent
            for folder in self._folders
            for parent in folder.parents
            if parent.name == "snapshots" and _CACHED_REPOSITORY.fullmatch(parent.parent.name)
        ]

    def find(self, relative: str) -> Path:
        """Where a location lies, or was expected."""
        candidates = [folder / relative for folder in self._folders]
        return next(filter(os.path.lexists, candidates), candidates[0])

    def allow(self, path: Path, real: Path) -> bool:
        """Whether `path`, whose links end at `real`, is the model's own."""
        if any(map(real.is_relative_to, (*self._folders, *self._repositories))):
            return True
        store, folders = real.parent.parent, {hop.parent for hop in link_chain(path)}
        return _is_shared_store(store) and any(
            store == repository.with_name("blobs") and repository / "blobs" in folders
            for repository in self._repositories
        )


def without_folder_links(path: Path) -> Path:
    """The one spelling of a folder's entry. The entry itself may be a link."""
    return Path(os.path.realpath(path.parent), path.name)


def link_chain(path: Path) -> list[Path]:
    """The entries that a path leads through: itself, and while that is a link, what it points to."""
    hops = [without_folder_links(path)]
    while os.path.islink(hops[-1]) and len(hops) < _MAX_LINKS:
        hops.append(without_folder_links(hops[-1].parent / hops[-1].readlink()))
    return hops


def _is_shared_store(folder: Path) -> bool:
    return folder.name == "blobs" and os.path.isfile(folder / _SHARED_STORE_MARK)
