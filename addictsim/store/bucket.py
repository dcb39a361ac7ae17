"""A run on S3. It has the layout of one on a disk, a lease for a lock, and a local mirror to read from."""

import hashlib
import os
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pyarrow import fs

from addictsim.basics import InputError
from addictsim.store import lease, s3
from addictsim.store.disk import Disk
from addictsim.store.manifest import Manifest, not_a_run
from addictsim.store.mirror import BLOCK_BYTES, Mirror
from addictsim.store.publishing import COMMIT, STAGING, each
from addictsim.store.shelves import Shelf


@cache
def bucket_at(location: str, endpoint: str | None) -> "Bucket":
    """One for each run and process, so that opening a run again fetches nothing but its manifest."""
    key = hashlib.sha256(f"{endpoint} {location}".encode()).hexdigest()[:16]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Bucket(Shelf(location), caches / "addictsim" / "checkpoints" / key)


class Bucket(Disk):
    """While this process holds the lease nobody else changes the run, so what was read once is not asked for again."""

    def __init__(self, shelf: Shelf, scratch: Path) -> None:
        self._mirror = Mirror(shelf)
        super().__init__(self._mirror.path)
        self.shelf, self.scratch = shelf, scratch
        self._lease: lease.Lease | None = None
        self._known: Manifest | None = None
        self._sizes: dict[str, dict[str, int]] = {}
        self._turn = threading.RLock()

    def manifest(self) -> Manifest | None:
        with self._turn:
            if self._lease and self._known:
                return self._known
            # In the middle of a commit the files change while the manifest stays.
            return self._refresh(thorough=self._known is not None and self.shelf.info(COMMIT).is_file)

    def require_unused(self) -> None:
        bucket = self.shelf.location.removeprefix(s3.SCHEME).partition("/")[0]
        missing = False
        # Some servers would make a mistyped bucket. Rights to a prefix alone may not extend to asking.
        with suppress(InputError):
            missing = Shelf(s3.SCHEME + bucket).info().type == fs.FileType.NotFound
        if missing:
            raise s3.refusal(self.shelf.location, "NO_SUCH_BUCKET")
        if self.shelf.info().is_file:
            raise not_a_run(self.shelf.location)
        super().require_unused()

    def contents(self) -> set[str]:
        inside = [info for info in self.shelf.entries() if not info.base_name.startswith((lease.PREFIX, ".partial-"))]
        return {info.base_name for info in inside if info.is_file or not (self.shelf / info.base_name).is_bare()}

    def sizes(self, table: str) -> dict[str, int]:
        with self._turn:
            if not self._lease or table not in self._sizes:
                self._sizes[table] = super().sizes(table)
            return self._sizes[table]

    @contextmanager
    def held(self) -> Iterator[None]:
        with s3.explained(self.shelf.location), lease.Lease(self.shelf) as own:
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
        assert self._lease
        self._lease.confirm()

    def sweep(self, *names: str) -> None:
        if STAGING in names:
            shutil.rmtree(self.path / STAGING, ignore_errors=True)
        super().sweep(*names)

    def secure(self, files: Collection[str], waiting: Shelf, parts: Collection[str]) -> None:
        def upload(name: str) -> None:
            with (self.path / STAGING / name).open("rb") as file, (self.shelf / STAGING).create(name) as stream:
                shutil.copyfileobj(file, stream, BLOCK_BYTES)

        self.confirm()
        each(upload, files)
        self.confirm()

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        with self.shelf.create(name) as stream:
            stream.write(manifest.model_dump_json(indent=1).encode())

    def published(self) -> None:
        self._refresh(thorough=False)

    def _refresh(self, thorough: bool) -> Manifest | None:
        with self._turn:
            self._known, self._sizes = None, {}
            manifest = super().manifest()
            self._mirror.update(manifest.files() if manifest else {}, thorough)
            self._known = manifest
            return manifest
