"""A run folder: stages that are written whole or not at all, and that know what they were made from."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import ValidationError

from addictsim.basics import InputError, Record

FORMAT_VERSION = 1
MANIFEST = "run.json"
_OWN = (".manifest", ".lock")


class Stage(Record):
    settings: dict[str, Any]
    needs: dict[str, str]
    """The SHA-256 of each file of the run that the stage read."""
    files: dict[str, str]
    """The SHA-256 of each file that it wrote."""
    costly: bool
    """Outdated results are removed, so that nobody reads them. A costly stage is only refused until it is redone."""
    version: str
    created: str


class Manifest(Record):
    kind: Literal["addictsim run"]
    format_version: int
    stages: dict[str, Stage]


class RunFolder:
    """A folder that is a run, or that is empty and becomes one with its first stage."""

    def __init__(self, path: str | Path) -> None:
        if "://" in str(path):
            raise InputError(f"{path} is not a local path: a run is a folder on a local or shared disk.")
        self.path = Path(path).expanduser().absolute()
        self.location = str(self.path)
        self._staging = self.path / ".staging"
        self._lock = FileLock(self.path / ".lock")
        if self.path.exists() and not (self.path / MANIFEST).exists() and not _is_empty(self.path):
            raise self._not_a_run()
        self.stages()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def stages(self) -> dict[str, Stage]:
        if not (self.path / MANIFEST).exists():
            return {}
        try:
            content = json.loads((self.path / MANIFEST).read_bytes())
            if content["kind"] == "addictsim run" and content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer AddictSim: upgrade to open it.")
            return Manifest.model_validate(content).stages
        except (ValueError, ValidationError, KeyError, TypeError):
            raise self._not_a_run() from None

    def finished(self, name: str) -> Stage | None:
        """The stage, if neither its files nor those it was made from have changed."""
        stage = self.stages().get(name)
        return stage if stage and self._unchanged(stage.needs | stage.files) else None

    def is_current(self, name: str, settings: dict[str, Any], needs: Iterable[str] = ()) -> bool:
        stage = self.finished(name)
        return stage is not None and stage.settings == settings and set(stage.needs) == set(needs)

    def scratch(self, name: str, settings: dict[str, Any], needs: Iterable[str]) -> Path:
        """A folder for a stage's checkpoints, which outlives a crash until the stage finishes or its inputs change."""
        key = hashlib.sha256(json.dumps([settings, self._hashes(needs)], sort_keys=True).encode()).hexdigest()
        folder = self.path / ".scratch" / name / key[:16]
        if not folder.exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.mkdir(parents=True)
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, and finish a commit that a crash cut short."""
        new_folder, new_run = not self.path.exists(), not (self.path / MANIFEST).exists()
        # Per-user scores are sensitive, so a new run is private to its owner.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another command is writing to {self.path}: wait for it, or use another folder."
            ) from None
        try:
            if new_run:
                _write_manifest(self.path, {})
            self._publish()
            yield
        finally:
            self._lock.release()
            if new_run and not self.stages():
                for name in (MANIFEST, *_OWN):
                    (self.path / name).unlink(missing_ok=True)
                if new_folder:
                    self.path.rmdir()

    @contextmanager
    def writing(
        self, name: str, settings: dict[str, Any], needs: Iterable[str] = (), costly: bool = False
    ) -> Iterator[Path]:
        """Yield a folder to write a stage's files in. They enter the run only if the block ends without an error."""
        with self.locked():
            shutil.rmtree(self._staging, ignore_errors=True)
            self._staging.mkdir()
            needed = self._hashes(needs)
            try:
                yield self._staging
                written = sorted(path for path in self._staging.rglob("*") if path.is_file())
                files = {path.relative_to(self._staging).as_posix(): _sha256(path) for path in written}
                now = datetime.now(UTC).isoformat(timespec="seconds")
                stage = Stage(
                    settings=settings,
                    needs=needed,
                    files=files,
                    costly=costly,
                    version=version("addictsim"),
                    created=now,
                )
                for path in written:
                    _sync(path)
                # The commit point. After it, only renames are left, and `_publish` can repeat those.
                _write_manifest(self._staging, _without_outdated(self.stages() | {name: stage}))
            except BaseException:
                shutil.rmtree(self._staging, ignore_errors=True)
                raise
            self._publish()
            shutil.rmtree(self.path / ".scratch" / name, ignore_errors=True)

    def _publish(self) -> None:
        if not (self._staging / MANIFEST).exists():
            return
        new = Manifest.model_validate_json((self._staging / MANIFEST).read_bytes()).stages
        kept = {file for stage in new.values() for file in stage.files}
        for file in {file for stage in self.stages().values() for file in stage.files} - kept:
            if (self.path / file).resolve().is_relative_to(self.path.resolve()):
                (self.path / file).unlink(missing_ok=True)
        for file in [*kept, MANIFEST]:
            if (self._staging / file).exists():
                (self.path / file).parent.mkdir(parents=True, exist_ok=True)
                (self._staging / file).replace(self.path / file)
        shutil.rmtree(self._staging)

    def _hashes(self, files: Iterable[str]) -> dict[str, str]:
        return {file: _sha256(self.path / file) for file in files}

    def _unchanged(self, hashes: dict[str, str]) -> bool:
        return all((self.path / file).is_file() for file in hashes) and self._hashes(hashes) == hashes

    def _not_a_run(self) -> InputError:
        return InputError(f"{self.path} exists and is not an AddictSim run, so it was left alone: use another folder.")


def _without_outdated(stages: dict[str, Stage]) -> dict[str, Stage]:
    present = {item for stage in stages.values() for item in stage.files.items()}
    kept = {name: stage for name, stage in stages.items() if stage.costly or stage.needs.items() <= present}
    return kept if len(kept) == len(stages) else _without_outdated(kept)


def _write_manifest(folder: Path, stages: dict[str, Stage]) -> None:
    partial = folder / ".manifest"
    manifest = Manifest(kind="addictsim run", format_version=FORMAT_VERSION, stages=stages)
    partial.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    _sync(partial)
    partial.replace(folder / MANIFEST)


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _is_empty(path: Path) -> bool:
    return path.is_dir() and all(entry.name in _OWN for entry in path.iterdir())


def _sha256(path: Path) -> str:
    status = path.stat()
    return _cached_sha256(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=256)
def _cached_sha256(path: Path, *_identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
