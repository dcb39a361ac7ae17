"""A run folder: stages that are written whole or not at all, and that know what they were made from."""

import hashlib
import json
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from addictsim.basics import InputError
from addictsim.store import MANIFEST, METHODS, Manifest, Stage, method_of, outdated, s3
from addictsim.store.bucket import bucket_at
from addictsim.store.disk import COMMIT, STAGING, WORK, Disk, publish
from addictsim.store.files import matches, needing_room, sha256
from addictsim.store.filesystem import StoragePath

EDITED = "edited"
"""Where a file goes that a stage would replace or remove, but that somebody else wrote or changed."""
Stages = dict[str, Stage]


class RunFolder:
    """A folder that is a run, or that is empty and becomes one with its first stage."""

    def __init__(self, path: str | Path) -> None:
        if path == "":
            raise InputError("The run's path is empty: give its folder.")
        # pathlib turns s3://bucket into s3:/bucket, which would quietly become a local folder.
        uri = re.sub(r"(?i)^s3:/+", s3.SCHEME, str(path))
        self._home = (
            bucket_at(s3.checked(uri), s3.endpoint()) if "://" in uri else Disk(Path(path).expanduser().absolute())
        )
        self.storage = self._home.storage
        """The published run, for reading."""
        self.location = self.storage.location
        """The path or URI to show, and to reopen the run with."""
        self.path = self._home.path
        """Where the ordinary files can be read. For S3 that is a private copy, which ends with the process."""
        self.set_aside: list[str] = []
        """Where this object has moved changed files to."""
        self._snapshot: Stages | None = None
        self._writer: int | None = None
        self._parts: StoragePath | None = None
        self._areas = 0
        if not self._home.manifest():
            self._home.require_unused()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def parts(self) -> StoragePath:
        """Where workers write bulk parts, as in views.parquet/part-00003.parquet. They enter the run with the stage."""
        if self._parts is None:
            raise RuntimeError("Parts can be written only inside `writing`.")
        return self._parts

    def stages(self) -> Stages:
        """All that the manifest lists, finished or not."""
        if self._snapshot is not None:
            return dict(self._snapshot)
        return dict(manifest.stages) if (manifest := self._home.manifest()) else {}

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Read the manifest once for a block that only reads. On S3 each reading is a request."""
        outer, self._snapshot = self._snapshot, self.stages()
        try:
            yield
        finally:
            self._snapshot = outer

    def damaged(self, name: str) -> list[str]:
        """The files and tables of a stage that are missing, or no longer as it wrote them."""
        if not (stage := self.stages().get(name)):
            return []
        files = [file for file, digest in stage.files.items() if not matches(self / file, digest)]
        return files + [table for table, parts in stage.tables().items() if self._home.sizes(table) != parts]

    def finished(self, name: str) -> Stage | None:
        """The stage, if neither its files nor those it was made from have changed. It may be outdated."""
        stage = self.stages().get(name)
        if stage and all(matches(self / file, digest) for file, digest in stage.needs.items()):
            return None if self.damaged(name) else stage
        return None

    def outdated(self) -> set[str]:
        """The stages that today's methods would make otherwise."""
        return outdated(self.stages())

    def is_current(self, name: str, settings: dict[str, Any], needs: Iterable[str] = ()) -> bool:
        """Whether the stage is finished, and from these settings and files."""
        stage = self.finished(name)
        return stage is not None and stage.settings == settings and set(stage.needs) == set(needs)

    def scratch(self, name: str, settings: dict[str, Any], needs: Iterable[str]) -> Path:
        """A folder for a stage's checkpoints, which outlives a crash until the stage finishes or its inputs change."""
        key = hashlib.sha256(json.dumps([settings, self._hashes(needs)], sort_keys=True).encode()).hexdigest()
        folder = self._checkpoints(name) / key[:16]
        if not folder.exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            self._home.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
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
    def spill(self) -> Iterator[StoragePath]:
        """A working area that all workers see. It is removed afterwards, or after a crash by the next writer."""
        with self.locked(), self._area() as name, needing_room(self.path, self.location):
            self._home.make_private()
            yield self.storage / WORK / name

    @contextmanager
    def writing(
        self,
        name: str,
        settings: dict[str, Any],
        needs: Iterable[str] = (),
        costly: bool = False,
        revise: Callable[[Stages], Stages] = dict,
    ) -> Iterator[Path]:
        """Yield a folder to write a stage's files in. They enter the run only if the block ends without an error.

        `revise` is given the stages, with the new one, and returns those to commit.
        """
        with self.locked():
            self._publish()
            staging, needed = self.path / STAGING, self._hashes(needs)
            with self._area(STAGING) as commit, needing_room(self.path, self.location):
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                self._home.make_private()
                self._parts = waiting = self.storage / WORK / commit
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
                    method=method_of(name),
                    version=version("addictsim"),
                    created=datetime.now(UTC).isoformat(timespec="seconds"),
                )
                if both := {file for file in stage.files for t in stage.tables() if f"{file}/".startswith(f"{t}/")}:
                    raise ValueError(f"{min(both)} was written both as an ordinary file and as parts.")
                manifest = Manifest.of(revise(self.stages() | {name: stage}), commit)
                self._home.secure(stage.files, waiting, stage.parts)
                self._set_aside_changed(stage, manifest)
                # The commit point. After it, only moves are left, and `_publish` can repeat those.
                self._home.write_manifest(COMMIT, manifest)
                self._publish()
            shutil.rmtree(self._checkpoints(name), ignore_errors=True)

    def copy(self, name: str, like: Stage, files: dict[str, str], others: Stages | None = None) -> None:
        """Write a stage whose record is `like`, and whose files are copies: each key of `files` becomes its value.

        `others` replace the records of their names in the same commit.
        """

        def revise(stages: Stages) -> Stages:
            return stages | (others or {}) | {name: like.model_copy(update={"files": stages[name].files})}

        with self.writing(name, like.settings, revise=revise) as out:
            for source, target in files.items():
                (out / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self / source, out / target)

    def _checkpoints(self, name: str) -> Path:
        """Apart for each set of methods, so that an upgrade deletes none."""
        return self._home.scratch / "-".join([name, *map(str, METHODS.values())])

    def _set_aside_changed(self, stage: Stage, manifest: Manifest) -> None:
        """Before a commit, save the files that it would replace or remove and that are not the run's own."""
        own = {file: digest for earlier in self.stages().values() for file, digest in earlier.files.items()}
        folder = f"{EDITED}/{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        for file in sorted(stage.files.keys() | (own.keys() - manifest.files().keys())):
            known = filter(None, [own.get(file), stage.files.get(file)])
            if not any(matches(self / file, digest) for digest in known) and self.storage.info(file).is_file:
                self.storage.move(file, self.storage / folder)
                self.set_aside.append(f"{folder}/{file}")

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
                pending = self.storage.info(COMMIT).is_file
                if not others or not pending:
                    self._home.sweep(f"{WORK}/{name}", *others)
                if not self._areas and not pending:
                    self._home.sweep(WORK)

    def _publish(self) -> None:
        if (text := self.storage.read(COMMIT)) is not None:
            new = Manifest.parse(text, self.location, self._home.has_results)
            publish(self.storage, self._home.manifest() or Manifest.of({}), new)
            self._home.make_private()
            self._home.published()

    def _hashes(self, files: Iterable[str]) -> dict[str, str]:
        return {file: sha256(self / file) for file in files}
