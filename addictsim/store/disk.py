"""Where a run lives. This is the plain case, a local or shared disk; `bucket` says what differs on S3."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from addictsim.basics import InputError
from addictsim.store.manifest import MANIFEST, Manifest, not_a_run
from addictsim.store.shelves import Shelf

LOCK = ".lock"
_DRAFT = ".manifest"


class Disk:
    def __init__(self, path: Path) -> None:
        self.path, self.shelf, self.scratch = path, Shelf(str(path)), path / ".scratch"
        self._parsed: tuple[bytes, Manifest] | None = None

    def manifest(self) -> Manifest | None:
        """The files that it lists are then under `path`."""
        if (text := self.shelf.read(MANIFEST)) is None:
            return None
        if self._parsed is None or self._parsed[0] != text:
            self._parsed = text, Manifest.parse(text, self.shelf.location)
        return self._parsed[1]

    def require_unused(self) -> None:
        """For a place that had no manifest a moment ago."""
        if self.path.is_file() or (self.contents() and not self.manifest()):
            raise not_a_run(self.shelf.location)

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
        new_folder = not self.path.exists()
        # Per-user scores are sensitive, so a new run is private to its owner.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with FileLock(self.path / LOCK, timeout=0):
                try:
                    yield
                finally:
                    if not self.contents():
                        self.shelf.remove(_DRAFT)
                        self.shelf.remove(LOCK)
        except Timeout as error:
            if error.lock_file != str(self.path / LOCK):
                raise
            raise InputError(
                f"Another command is writing to {self.path}: wait for it, or use another folder."
            ) from None
        finally:
            if new_folder:
                with suppress(OSError):
                    self.path.rmdir()

    def confirm(self) -> None:
        """Raise if another writer has taken over. The system keeps a file lock for as long as its process lives."""

    def secure(self, staging: str, files: Iterable[str], waiting: Shelf, parts: dict[str, int]) -> None:
        """Make staged files outlast this machine."""
        for path in [*(self.path / staging / file for file in files), *(Path(waiting.location, p) for p in parts)]:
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
