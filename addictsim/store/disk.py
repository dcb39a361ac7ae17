"""Where a run lives. This is the plain case, a local or shared disk; `bucket` says what differs on S3."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from addictsim.basics import InputError
from addictsim.store.manifest import MANIFEST, Manifest, damaged_manifest, not_a_run
from addictsim.store.publishing import RESERVE, STAGING
from addictsim.store.shelves import Shelf

LOCK = ".lock"
_DRAFT = ".manifest"
_ENTRIES_PER_BLOCK = 50


class Disk:
    def __init__(self, path: Path) -> None:
        self.path, self.shelf, self.scratch = path, Shelf(str(path)), path / ".scratch"
        self._parsed: tuple[bytes, Manifest] | None = None

    def manifest(self) -> Manifest | None:
        """The files that it lists are then under `path`."""
        if (text := self.shelf.read(MANIFEST)) is None:
            return None
        if self._parsed is None or self._parsed[0] != text:
            self._parsed = text, Manifest.parse(text, self.shelf.location, self.has_results)
        return self._parsed[1]

    def require_unused(self) -> None:
        """For a place that had no manifest a moment ago."""
        if self.path.is_file() or (self.contents() and not self.manifest()):
            location = self.shelf.location
            raise damaged_manifest(location, "missing") if self.has_results() else not_a_run(location)

    def has_results(self) -> bool:
        """Whether the files of an audit are here, whatever the manifest says."""
        return {"audit.json", "users.parquet", "views.parquet"} <= self.contents()

    def contents(self) -> set[str]:
        """The names at the top, apart from those that a first writer makes before its manifest."""
        return {entry.base_name for entry in self.shelf.entries()} - {LOCK, _DRAFT}

    def sizes(self, table: str) -> dict[str, int]:
        """Of a table's parts, or of the one file that it is."""
        if parts := (self.shelf / table).sizes():
            return {f"{table}/{part}": size for part, size in parts.items()}
        return {table: info.size} if (info := self.shelf.info(table)).is_file else {}

    @contextmanager
    def held(self) -> Iterator[None]:
        new_folder, lock = not self.path.exists(), FileLock(self.path / LOCK)
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as exits:
            if new_folder:
                exits.callback(_remove_if_empty, self.path)
            try:
                exits.enter_context(lock.acquire(timeout=0))
            except Timeout:
                raise InputError(
                    f"Another command is writing to {self.path}: wait for it, or use another folder."
                ) from None
            try:
                yield
            finally:
                if not self.contents():
                    self.sweep(_DRAFT, LOCK)

    def confirm(self) -> None:
        """Raise if another writer has taken over. The system keeps a file lock for as long as its process lives."""

    def make_private(self) -> None:
        """Per-user scores are sensitive, so only the owner may read a run. Links are not followed."""
        inside = (Path(top, name) for top, folders, files in os.walk(self.path) for name in folders + files)
        for path in chain([self.path.resolve()], inside):
            # A shared volume's top folder can be somebody else's. What is written into it is private all the same.
            with suppress(PermissionError, FileNotFoundError):
                if not path.is_symlink() and (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & ~0o077)

    def sweep(self, *names: str) -> None:
        self.confirm()
        for name in names:
            self.shelf.remove(name)

    def secure(self, files: Collection[str], waiting: Shelf, parts: Collection[str]) -> None:
        """Make staged files and parts outlast a crash of this machine, and set room aside to publish them."""
        folders = {folder for name in (*files, *parts) for folder in Path(name).parents}
        for k in range(len(folders) + len(parts) // _ENTRIES_PER_BLOCK):
            (self.path / RESERVE / str(k)).mkdir(parents=True)
        for path in [*(self.path / STAGING / file for file in files), *(Path(waiting.location, p) for p in parts)]:
            _sync(path)

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        draft = (self.path / name).with_name(_DRAFT)
        draft.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        _sync(draft)
        draft.replace(self.path / name)

    def published(self) -> None:
        """The manifest has changed."""


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
