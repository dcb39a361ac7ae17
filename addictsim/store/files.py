"""Single local files: written whole or not at all, and hashed."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from addictsim.basics import InputError
from addictsim.store.space import needing_room


def local_path(path: str | Path) -> Path:
    """Refuse an address, which would quietly become a local folder named s3:. It is not quoted: it can hold a key."""
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", str(path)):
        raise InputError("Only a run can be written to S3: give a local path here, and copy the result afterwards.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path of the same name to write to. It takes the place of `path` if the block ends without an error."""
    with needing_room(path.parent, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent)
    with folder, needing_room(path.parent, path):
        yield Path(folder.name) / path.name
        (Path(folder.name) / path.name).replace(path)


def sha256(path: Path) -> str:
    status = path.stat()
    return _cached_sha256(path, status.st_ino, status.st_size, status.st_ctime_ns)


def matches(path: Path, digest: str) -> bool:
    return path.is_file() and sha256(path) == digest


@lru_cache(maxsize=1024)
def _cached_sha256(path: Path, *_identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
