"""A run on a local or shared disk, and the moves that finish a commit. `bucket` says what differs on S3."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from addictsim.basics import InputError, in_threads
from addictsim.store import MANIFEST, Manifest, damaged_manifest, not_a_run
from addictsim.store.files import writable
from addictsim.store.filesystem import StoragePath

LOCK = ".lock"
_DRAFT = ".manifest"
_ENTRIES_PER_BLOCK = 50
STAGING = ".staging"
"""A stage's ordinary files."""
COMMIT = f"{STAGING}/{MANIFEST}"
"""Writing this is the commit point."""
RESERVE = f"{STAGING}/.reserve"
"""Room on a disk for the folders that a commit will make, so that it cannot fill up after the commit point."""
WORK = ".work"
"""Parts and spills, each under a random name, so that a task which outlives its command cannot write into the next."""


class Disk:
    """The manifest, the lock and the durable writes of a run's folder."""

    def __init__(self, path: Path) -> None:
        self.path, self.storage, self.scratch = path, StoragePath(str(path)), path / ".scratch"
        self._parsed: tuple[bytes, Manifest] | None = None

    def manifest(self) -> Manifest | None:
        """The files that it lists are then under `path`."""
        if (text := self.storage.read(MANIFEST)) is None:
            return None
        if self._parsed is None or self._parsed[0] != text:
            self._parsed = text, Manifest.parse(text, self.storage.location, self.has_results)
        return self._parsed[1]

    def require_unused(self) -> None:
        """For a place that had no manifest a moment ago."""
        if self.path.is_file() or (self.contents() and not self.manifest()):
            location = self.storage.location
            raise damaged_manifest(location, "missing") if self.has_results() else not_a_run(location)

    def has_results(self) -> bool:
        """Whether the files of an audit are here, whatever the manifest says."""
        return {"audit.json", "users.parquet", "views.parquet"} <= self.contents()

    def contents(self) -> set[str]:
        """The names at the top, apart from those that a first writer makes before its manifest."""
        return {entry.base_name for entry in self.storage.entries()} - {LOCK, _DRAFT}

    def sizes(self, table: str) -> dict[str, int]:
        """Of a table's parts, or of the one file that it is."""
        if parts := (self.storage / table).sizes():
            return {f"{table}/{part}": size for part, size in parts.items()}
        return {table: info.size} if (info := self.storage.info(table)).is_file else {}

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the writer's lock. A folder that was made for it is removed if it stays empty."""
        new_folder, lock = not self.path.exists(), FileLock(self.path / LOCK)
        with writable(self.path):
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
        """Remove working files, if this is still the writer."""
        self.confirm()
        for name in names:
            self.storage.remove(name)

    def secure(self, files: Collection[str], waiting: StoragePath, parts: Collection[str]) -> None:
        """Make staged files and parts outlast a crash of this machine, and set room aside to publish them."""
        folders = {folder for name in (*files, *parts) for folder in Path(name).parents}
        for k in range(len(folders) + len(parts) // _ENTRIES_PER_BLOCK):
            (self.path / RESERVE / str(k)).mkdir(parents=True)
        for path in [*(self.path / STAGING / file for file in files), *(Path(waiting.location, p) for p in parts)]:
            _sync(path)

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        """Whole, and through to the disk."""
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


def publish(run: StoragePath, old: Manifest, new: Manifest) -> None:
    """The second half of a commit: move staged files into place, in steps that can be repeated after a crash."""
    staging, waiting = run / STAGING, run / WORK / new.commit
    run.remove(RESERVE)
    staged = staging.entries(recursive=True)
    files = new.files().keys() & {info.path.rpartition(f"/{STAGING}/")[2] for info in staged if info.is_file}
    parts = waiting.sizes().keys() if new.commit else set()
    # A table is emptied before its first new part arrives, as sizes alone might not show that parts are mixed.
    unstarted = {table for table, own in new.tables().items() if own.keys() <= parts}
    outdated = (old.files().keys() | old.tables().keys()) - new.files().keys() - new.tables().keys()
    for name in sorted(outdated | unstarted | (old.tables().keys() & files)):
        remove(run, name)
    each(lambda name: staging.move(name, run), files)
    listed = [part for own in new.tables().values() for part in own if part in parts]
    each(lambda name: waiting.move(name, run), listed)
    staging.move(MANIFEST, run)


def each[Item](act: Callable[[Item], object], items: Iterable[Item]) -> None:
    """On several threads, since on S3 each step mostly waits for an answer."""
    list(in_threads(act, list(items), threads=16))


def remove(run: StoragePath, name: str) -> None:
    """With the folders that it leaves empty. A link that leads out of the run is not followed."""
    if not run.remote and not Path(run.location, name).parent.resolve().is_relative_to(Path(run.location).resolve()):
        return
    run.remove(name)
    for folder in map(str, PurePosixPath(name).parents[:-1]):
        if (run / folder).is_bare():
            run.remove(folder)
