"""A run on S3. It has the layout of one on a disk, a lease for a lock, and a local mirror to read from."""

import hashlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self

from pyarrow import fs

from addictsim.basics import InputError
from addictsim.store import Manifest, not_a_run, s3
from addictsim.store.disk import COMMIT, STAGING, Disk, each, remove
from addictsim.store.files import matches, replacing
from addictsim.store.filesystem import StoragePath

LEASE_PREFIX = ".lease-"
BEAT_SECONDS = 10.0
EXPIRY_SECONDS = 60.0
_BEAT = ".beat"
BLOCK_BYTES = 1 << 23
_JANITOR = """
import os, shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not (hasattr(os, "fork") and os.fork()):
    sys.stdin.read()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
"""It forks to be nobody's child, since Ray ends a worker together with its children."""
_Mark = tuple[str, int | None, int | None]


@cache
def bucket_at(location: str, endpoint: str | None) -> Bucket:
    """One for each run and process, so that opening a run again fetches nothing but its manifest."""
    key = hashlib.sha256(f"{endpoint} {location}".encode()).hexdigest()[:16]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Bucket(StoragePath(location), caches / "addictsim" / "checkpoints" / key)


class Bucket(Disk):
    """While this process holds the lease nobody else changes the run, so what was read once is not asked for again."""

    def __init__(self, storage: StoragePath, scratch: Path) -> None:
        self._mirror = Mirror(storage)
        super().__init__(self._mirror.path)
        self.storage, self.scratch = storage, scratch
        self._lease: Lease | None = None
        self._known: Manifest | None = None
        self._sizes: dict[str, dict[str, int]] = {}
        self._turn = threading.RLock()

    def manifest(self) -> Manifest | None:
        """Also brings the mirror up to date."""
        with self._turn:
            if self._lease and self._known:
                return self._known
            # In the middle of a commit the files change while the manifest stays.
            return self._refresh(thorough=self._known is not None and self.storage.info(COMMIT).is_file)

    def require_unused(self) -> None:
        """Also refuses a bucket that does not exist."""
        bucket = self.storage.location.removeprefix(s3.SCHEME).partition("/")[0]
        missing = False
        # Some servers would make a mistyped bucket. Rights to a prefix alone may not extend to asking.
        with suppress(InputError):
            missing = StoragePath(s3.SCHEME + bucket).info().type == fs.FileType.NotFound
        if missing:
            raise s3.refusal(self.storage.location, "NO_SUCH_BUCKET")
        if self.storage.info().is_file:
            raise not_a_run(self.storage.location)
        super().require_unused()

    def contents(self) -> set[str]:
        """Without leases, partial uploads and empty folders."""
        inside = [info for info in self.storage.entries() if not info.base_name.startswith((LEASE_PREFIX, ".partial-"))]
        return {info.base_name for info in inside if info.is_file or not (self.storage / info.base_name).is_bare()}

    def sizes(self, table: str) -> dict[str, int]:
        """Listed once while the lease is held."""
        with self._turn:
            if not self._lease or table not in self._sizes:
                self._sizes[table] = super().sizes(table)
            return self._sizes[table]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the lease."""
        with s3.explained(self.storage.location), Lease(self.storage) as own:
            try:
                with self._turn:
                    self._refresh(thorough=True)
                    self._lease = own
                yield
            finally:
                self._lease = None
                with suppress(OSError):
                    self.scratch.rmdir()

    def confirm(self) -> None:
        """Raise if the lease has been lost."""
        assert self._lease
        self._lease.confirm()

    def sweep(self, *names: str) -> None:
        """From the bucket, and staged files from the mirror too."""
        if STAGING in names:
            shutil.rmtree(self.path / STAGING, ignore_errors=True)
        super().sweep(*names)

    def secure(self, files: Collection[str], waiting: StoragePath, parts: Collection[str]) -> None:
        """Upload the staged files. The parts are in the bucket already."""

        def upload(name: str) -> None:
            with (self.path / STAGING / name).open("rb") as file, (self.storage / STAGING).create(name) as stream:
                shutil.copyfileobj(file, stream, BLOCK_BYTES)

        self.confirm()
        each(upload, files)
        self.confirm()

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        """As one object, which appears whole."""
        with self.storage.create(name) as stream:
            stream.write(manifest.model_dump_json(indent=1).encode())

    def published(self) -> None:
        """Fetch what the new manifest lists."""
        self._refresh(thorough=False)

    def _refresh(self, thorough: bool) -> Manifest | None:
        with self._turn:
            self._known, self._sizes = None, {}
            manifest = super().manifest()
            self._mirror.update(manifest.files() if manifest else {}, thorough)
            self._known = manifest
            return manifest


class Lease:
    """One writer at a time on S3, which has no locks: each leaves a claim, and gives way if it sees another.

    A claim is written once and its heartbeat is another object, so one that was taken away cannot come back.
    """

    def __init__(self, storage: StoragePath) -> None:
        self._storage, self._claim = storage, LEASE_PREFIX + secrets.token_hex(8)
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._touch(self._claim)
        try:
            self._clear_others()
        except BaseException:
            self._release()
            raise
        self._heart.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._ended.set()
        self._heart.join()
        self._release()

    def confirm(self) -> None:
        """Raise if another writer has removed this claim."""
        if not self._storage.info(self._claim).is_file:
            raise InputError(
                f"Another command took over {self._storage.location} while this one was cut off, "
                "so this one stopped: wait for the other, then run this again."
            )

    def _clear_others(self) -> None:
        # All times are the server's, so the machines' clocks need not agree.
        seen = {i.base_name: i.mtime_ns / 1e9 for i in self._storage.entries() if i.base_name.startswith(LEASE_PREFIX)}
        if (now := seen.pop(self._claim, None)) is None:
            raise InputError(f"{self._storage.location} does not list what was just written to it: use another store.")
        signs = [time for name, time in seen.items() if name.removesuffix(_BEAT) in seen]
        if signs and now - max(signs) <= EXPIRY_SECONDS:
            raise InputError(
                f"Another command is writing to {self._storage.location}: wait for it, or use another folder. "
                f"If it has crashed, try again in {EXPIRY_SECONDS:g} seconds."
            )
        for name in sorted(seen):
            self._storage.remove(name)

    def _beat(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            # The work goes on through a short outage. `confirm` tells if it was too long.
            with suppress(InputError, OSError):
                self._touch(self._claim + _BEAT)

    def _touch(self, name: str) -> None:
        with self._storage.create(name):
            pass

    def _release(self) -> None:
        with suppress(InputError, OSError):
            self._storage.remove(self._claim)
            self._storage.remove(self._claim + _BEAT)


class Mirror:
    """A private local copy of a run's ordinary files. It has no manifest, so it cannot be mistaken for the run."""

    def __init__(self, source: StoragePath) -> None:
        self.path = Path(tempfile.mkdtemp(dir=_root()[0].name))
        self._source = source
        self._marks: dict[str, _Mark] = {}
        self._damaged: set[tuple[str, _Mark]] = set()

    def update(self, files: dict[str, str], thorough: bool) -> None:
        """A file that does not have its hash is left out. `thorough` also asks if good copies' originals changed."""
        for name in self._marks.keys() - files.keys():
            remove(StoragePath(str(self.path)), name)
            del self._marks[name]
        doubtful = [name for name, digest in files.items() if thorough or not matches(self.path / name, digest)]
        each(lambda name: self._fetch(name, files[name]), doubtful)

    def _fetch(self, name: str, digest: str) -> None:
        info, copy, uploaded = self._source.info(name), self.path / name, self.path / STAGING / name
        mark = digest, info.size, info.mtime_ns
        if self._marks.get(name) == mark and (matches(copy, digest) or (name, mark) in self._damaged):
            return
        copy.unlink(missing_ok=True)
        with suppress(FileNotFoundError), replacing(copy) as partial:
            if matches(uploaded, digest):
                uploaded.replace(partial)
            else:
                with s3.explained(self._source.location), self._source.open(name) as stream, partial.open("wb") as file:
                    shutil.copyfileobj(stream, file, BLOCK_BYTES)
        if not matches(copy, digest):
            copy.unlink(missing_ok=True)
            self._damaged.add((name, mark))
        self._marks[name] = mark


@cache
def _root() -> tuple[tempfile.TemporaryDirectory[str], subprocess.Popen[bytes]]:
    """Python removes the folder on a normal exit. After a signal the janitor does, whose input then ends."""
    folder = tempfile.TemporaryDirectory(prefix="addictsim-mirror-", ignore_cleanup_errors=True)
    janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _JANITOR, folder.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    if hasattr(os, "fork"):
        janitor.wait()
    return folder, janitor
