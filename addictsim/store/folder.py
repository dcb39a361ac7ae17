"""A run folder: stages that are written whole or not at all, and that know what they were made from."""

import hashlib
import json
import re
import secrets
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from addictsim.basics import InputError
from addictsim.store import s3
from addictsim.store.bucket import bucket_at
from addictsim.store.disk import Disk
from addictsim.store.files import matches, sha256
from addictsim.store.manifest import MANIFEST, Manifest, Stage
from addictsim.store.publishing import COMMIT, STAGING, WORK, publish
from addictsim.store.shelves import Shelf
from addictsim.store.space import needing_room


class RunFolder:
    """A folder that is a run, or that is empty and becomes one with its first stage."""

    def __init__(self, path: str | Path) -> None:
        # pathlib turns s3://bucket into s3:/bucket, which would quietly become a local folder.
        uri = re.sub(r"(?i)^s3:/+", s3.SCHEME, str(path))
        self._home = (
            bucket_at(s3.checked(uri), s3.endpoint()) if "://" in uri else Disk(Path(path).expanduser().absolute())
        )
        self.shelf = self._home.shelf
        """The published run, for reading."""
        self.location = self.shelf.location
        """The path or URI to show, and to reopen the run with."""
        self.path = self._home.path
        """Where the ordinary files can be read. For S3 that is a private copy, which ends with the process."""
        self._writer: int | None = None
        self._parts: Shelf | None = None
        self._areas = 0
        if not self._home.manifest():
            self._home.require_unused()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def parts(self) -> Shelf:
        """Where workers write bulk parts, as in views.parquet/part-00003.parquet. They enter the run with the stage."""
        if self._parts is None:
            raise RuntimeError("Parts can be written only inside `writing`.")
        return self._parts

    def stages(self) -> dict[str, Stage]:
        return dict(manifest.stages) if (manifest := self._home.manifest()) else {}

    def finished(self, name: str) -> Stage | None:
        """The stage, if neither its files nor those it was made from have changed."""
        stage = self.stages().get(name)
        if not stage or not all(matches(self / file, digest) for file, digest in (stage.needs | stage.files).items()):
            return None
        return stage if all(self._home.sizes(table) == parts for table, parts in stage.tables().items()) else None

    def is_current(self, name: str, settings: dict[str, Any], needs: Iterable[str] = ()) -> bool:
        stage = self.finished(name)
        return stage is not None and stage.settings == settings and set(stage.needs) == set(needs)

    def scratch(self, name: str, settings: dict[str, Any], needs: Iterable[str]) -> Path:
        """A folder for a stage's checkpoints, which outlives a crash until the stage finishes or its inputs change."""
        key = hashlib.sha256(json.dumps([settings, self._hashes(needs)], sort_keys=True).encode()).hexdigest()
        folder = self._home.scratch / name / key[:16]
        if not folder.exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            self._home.scratch.mkdir(mode=stat.S_IMODE(self.path.stat().st_mode), parents=True, exist_ok=True)
            folder.mkdir(parents=True)
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, finish a commit that a crash cut short, and sweep up after it."""
        if self._writer == threading.get_ident():
            yield
            return
        with needing_room(self.path, self.location), self._home.held():
            new_run, self._writer = not self._home.manifest(), threading.get_ident()
            try:
                if new_run:
                    self._home.require_unused()
                    self._home.write_manifest(MANIFEST, Manifest.of({}))
                self._publish()
                self._home.sweep(STAGING, WORK)
                yield
            finally:
                self._writer = None
                with suppress(InputError):
                    if new_run and not self.stages() and self._home.contents() == {MANIFEST}:
                        self._home.sweep(MANIFEST)

    @contextmanager
    def spill(self) -> Iterator[Shelf]:
        """A working area that all workers see. It is removed afterwards, or after a crash by the next writer."""
        with self.locked(), self._area() as name, needing_room(self.path, self.location):
            yield self.shelf / WORK / name

    @contextmanager
    def writing(
        self, name: str, settings: dict[str, Any], needs: Iterable[str] = (), costly: bool = False
    ) -> Iterator[Path]:
        """Yield a folder to write a stage's files in. They enter the run only if the block ends without an error."""
        with self.locked():
            self._publish()
            staging, needed = self.path / STAGING, self._hashes(needs)
            with self._area(STAGING) as commit, needing_room(self.path, self.location):
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                self._parts = waiting = self.shelf / WORK / commit
                try:
                    yield staging
                finally:
                    self._parts = None
                written = sorted(path for path in staging.rglob("*") if path.is_file())
                stage = Stage(
                    settings=settings,
                    needs=needed,
                    files={path.relative_to(staging).as_posix(): sha256(path) for path in written},
                    parts=waiting.sizes(),
                    costly=costly,
                    version=version("addictsim"),
                    created=datetime.now(UTC).isoformat(timespec="seconds"),
                )
                if both := {file for file in stage.files for t in stage.tables() if f"{file}/".startswith(f"{t}/")}:
                    raise ValueError(f"{min(both)} was written both as an ordinary file and as parts.")
                self._home.secure(stage.files, waiting, stage.parts)
                # The commit point. After it, only moves are left, and `_publish` can repeat those.
                self._home.write_manifest(COMMIT, Manifest.of(self.stages() | {name: stage}, commit))
                self._publish()
            shutil.rmtree(self._home.scratch / name, ignore_errors=True)

    @contextmanager
    def _area(self, *others: str) -> Iterator[str]:
        """A fresh name under WORK. What it holds goes afterwards, with `others`, unless a commit still needs it."""
        name = secrets.token_hex(8)
        self._areas += 1
        try:
            yield name
        finally:
            self._areas -= 1
            # A failure to tidy up must not hide the first error, and the next writer sweeps in any case.
            with suppress(InputError, OSError):
                pending = self.shelf.info(COMMIT).is_file
                if not others or not pending:
                    self._home.sweep(f"{WORK}/{name}", *others)
                if not self._areas and not pending:
                    self._home.sweep(WORK)

    def _publish(self) -> None:
        if (text := self.shelf.read(COMMIT)) is not None:
            publish(self.shelf, self._home.manifest() or Manifest.of({}), Manifest.parse(text, self.location))
            self._home.published()

    def _hashes(self, files: Iterable[str]) -> dict[str, str]:
        return {file: sha256(self / file) for file in files}
