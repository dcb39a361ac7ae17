"""Local files: hashed, written whole or not at all, and replaced only if they are our own. A full disk is one line."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from addictsim.basics import InputError

EXPORT_RECEIPT = "addictsim-export.txt"
_SAYS_FULL = re.compile(r"No space left on device|Dis[kc] quota exceeded|os error (28|122)\b|The disk at .+ is full")
_LAST_BYTES = 1 << 20


def local_path(path: str | Path) -> Path:
    """Refuse an address, which would quietly become a local folder named s3:. It is not quoted: it can hold a key."""
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", str(path)):
        raise InputError("Only a run can be written to S3: give a local path here, and copy the result afterwards.")
    if not Path(path).expanduser().absolute().name or path == "":
        raise InputError("The path to write to has no name: give that of a file or a folder.")
    return Path(path).expanduser()


@contextmanager
def writable(path: Path) -> Iterator[None]:
    """Around the first write to a path that the user gave."""
    try:
        yield
    except FileExistsError, NotADirectoryError:
        raise InputError(
            f"{path} cannot be made, as a file stands in place of one of its folders: use another."
        ) from None
    except OSError as error:
        if _SAYS_FULL.search(str(error)):
            raise
        raise InputError(f"{path} cannot be written ({error.strerror}): use another path.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path of the same name to write to. It takes the place of `path` if the block ends without an error."""
    with needing_room(path.parent, path), writable(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent)
    with folder, needing_room(path.parent, path):
        yield Path(folder.name) / path.name
        (Path(folder.name) / path.name).replace(path)


@contextmanager
def replacing_own(path: Path, kind: str, private: bool = False) -> Iterator[Path]:
    """`replacing` for a file or folder outside a run. It refuses to replace anything but an unchanged `kind` of ours.

    A receipt holds the kind and each file's SHA-256. It lies inside a folder, and is hidden beside a file.
    """
    with replacing(path) as partial:
        yield partial
        require_own(path, kind, partial)
        if private:
            partial.chmod(0o600)
        text = "".join(f"{line}\n" for line in [kind, *sorted(_digests(partial))])
        if partial.is_dir():
            _receipt(partial).write_text(text, encoding="utf-8")
            shutil.rmtree(path, ignore_errors=True)
        else:
            with replacing(_receipt(path)) as receipt:
                receipt.write_text(text, encoding="utf-8")


def require_own(path: Path, kind: str, new: Path) -> None:
    """Raise unless `new` can take the place of `path` with no loss of anybody's work."""
    if not os.path.lexists(path):
        return
    receipt = _receipt(path)
    lines = receipt.read_text(encoding="utf-8", errors="replace").splitlines() if receipt.is_file() else []
    if path.is_symlink():
        reason = "is a link"
    elif path.is_dir() != new.is_dir():
        reason = "is a folder" if path.is_dir() else "is a file"
    elif _digests(path) <= _digests(new).union(lines if lines[:1] == [kind] else ()):
        return
    elif lines[:1] == [kind]:
        reason = "has been changed or added to since AddictSim wrote it"
    elif lines and path.is_dir():
        reason = "is an export by an earlier release, which does not show whether it has been edited"
    else:
        reason = f"exists, and is not known to be AddictSim's own {kind}"
    raise InputError(f"{path} {reason}, so it was left alone: use another name, or remove it.")


def _receipt(path: Path) -> Path:
    return path / EXPORT_RECEIPT if path.is_dir() else path.with_name(f".{path.name}.addictsim")


def _digests(path: Path) -> set[str]:
    """A line for the file, or for each entry of the folder, as sha256sum prints it. An empty file holds no work."""
    if path.is_file() and not path.stat().st_size:
        return set()
    entries = set(path.iterdir()) - {_receipt(path)} if path.is_dir() else {path}
    return {f"{sha256(own) if own.is_file() and not own.is_symlink() else 'no file'}  {own.name}" for own in entries}


def sha256(path: Path) -> str:
    """The hash of a file, which is remembered until the file changes."""
    status = path.stat()
    return _cached_sha256(path, status.st_ino, status.st_size, status.st_ctime_ns)


def matches(path: Path, digest: str) -> bool:
    """Whether the file is there and has this hash."""
    return path.is_file() and sha256(path) == digest


@lru_cache(maxsize=1024)
def _cached_sha256(path: Path, *_identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def needing_room(folder: Path, name: object = None) -> Iterator[None]:
    """Around writes to `folder`, and inside whatever removes the partial files, which would hide the cause."""
    try:
        yield
    except Exception as error:
        chain = list(_chain(error))
        said = any(_SAYS_FULL.search(str(link)) for link in chain)
        # PyTorch and NumPy report a short write without its reason, so the disk itself is asked as well.
        if not said and (isinstance(error, InputError) or not _is_full(folder)):
            raise
        # The first to notice knew best, and may have been a worker.
        named = [found[1] for link in chain if (found := re.search(r"The disk at (.+?) is full", str(link)))]
        files = [Path(link.filename) for link in chain if isinstance(link, OSError) and isinstance(link.filename, str)]
        full = next((path for path in (folder, Path(tempfile.gettempdir())) if _is_full(path)), folder)
        disk = named[-1] if named else _mount(files[-1] if files else full)
        raise InputError(
            f"The disk at {disk} is full, so {name or folder} could not be written: free some space and try again."
        ) from error


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _mount(path: Path) -> Path:
    path = path.resolve()
    return next(folder for folder in (path, *path.parents) if os.path.ismount(folder))


def _is_full(path: Path) -> bool:
    usage = shutil.disk_usage(_mount(path))
    return usage.free < min(_LAST_BYTES, usage.total / 100)
