"""Fetching the openly licensed data sets."""

import gzip
import hashlib
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable
from http.client import HTTPException
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from ssl import SSLError
from typing import IO, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from filelock import FileLock, Timeout

from addictsim.basics import InputError, Record

Progress = Callable[[int, int | None], None]

_PAUSES_SECONDS = (0, 1, 4)
"""Before each further attempt. One that gets further than any before it starts the list again."""
_LONGEST_PAUSE_SECONDS = 120


class _Version(Record):
    """What the server said of the file that a part was taken from."""

    size_bytes: int | None = None
    validator: str | None = None

    def agrees_with(self, other: _Version) -> bool:
        pairs = (self.size_bytes, other.size_bytes), (self.validator, other.validator)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


class _BadArchive(InputError):
    """One that is not worth keeping for the next try."""


class Download(NamedTuple):
    """Where a data set is published."""

    url: str
    md5: str
    """As published. It shows a damaged transfer."""
    extras: tuple[str, ...] = ()
    """Tables that are published beside the archive."""


_KUAIRAND = "https://zenodo.org/records/10439422/files/KuaiRand-{}.tar.gz"
DOWNLOADS = {
    "kuairec": Download(
        "https://zenodo.org/records/18164998/files/KuaiRec.zip",
        "261550d472c48eff4990fb13c0e5bcf7",
        ("user_features_raw.csv",),
    ),
    "kuairand-pure": Download(_KUAIRAND.format("Pure"), "0820331067a3784d9691136f772b35a7"),
    "kuairand-1k": Download(_KUAIRAND.format("1K"), "6b0b9c8222d67fcd4c676218edca3f1f"),
    "kuairand-27k": Download(_KUAIRAND.format("27K"), "3e3c799a24e2d23a4d2c757fbf9adf59"),
}


def fetch_dataset(name: str, folder: str | Path, url: str | None = None, progress: Progress | None = None) -> Path:
    """Download a data set's tables into `folder/name`, which appears whole or not at all, and return that folder.

    `url` is another copy of the archive, which may have been packed again and so is not held to the published
    checksum. `progress` is given the bytes so far and, where the server says, the total. A download that was
    interrupted is kept in a hidden folder beside the target, and the next call goes on from there.
    """
    if (name := name.lower()) not in DOWNLOADS:
        raise InputError(f"{name} cannot be downloaded. The openly licensed data sets are {', '.join(DOWNLOADS)}.")
    download, target = DOWNLOADS[name], Path(folder).expanduser() / name
    if any(target.glob("*.csv")):
        return target
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not this data set. Choose another folder.")
    scratch = target.with_name(f".{name}-download")
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        with FileLock(scratch / "lock", timeout=0):
            try:
                _assemble(download, url, scratch, progress).replace(target)
            except BaseException as error:
                shutil.rmtree(scratch / "tables", ignore_errors=True)
                if isinstance(error, _BadArchive) or not any(part.stat().st_size for part in scratch.glob("*.part")):
                    shutil.rmtree(scratch)
                raise
            shutil.rmtree(scratch)
    except Timeout:
        raise InputError(f"Another command is downloading {name} to {target.parent}. Wait for it.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"{name} could not be downloaded ({error}). Check the address and the folder.") from error
    return target


def _assemble(download: Download, url: str | None, scratch: Path, progress: Progress | None) -> Path:
    archive, tables = _fetch(url or download.url, scratch, progress), scratch / "tables"
    if not url:
        with archive.open("rb") as stream:
            if hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != download.md5:
                raise _BadArchive("The download does not match its published checksum. Try again.")
    shutil.rmtree(tables, ignore_errors=True)  # of a command that was killed
    tables.mkdir()
    try:
        _unpack(archive, tables)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _BadArchive("The download is not a whole zip or tar archive. Check --url, or try again.") from error
    for extra in () if url else download.extras:
        _fetch(f"{download.url.rpartition('/')[0]}/{extra}", scratch, None).replace(tables / extra)
    return tables


def _fetch(url: str, scratch: Path, progress: Progress | None) -> Path:
    """Complete the part that `scratch` holds of this address, trying again after breaks and while it is busy."""
    part = scratch / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.part"
    part.touch()
    furthest, pauses = part.stat().st_size, list(_PAUSES_SECONDS)
    while True:
        asked_seconds, cause = 0, "the connection was closed"
        try:
            if _extend(part, url, progress):
                return part
        except HTTPError as error:
            if error.code == 416:  # the file is now shorter than the part
                part.write_bytes(b"")
            elif error.code not in (408, 429, 500, 502, 503, 504):
                raise
            retry_after, cause = error.headers.get("Retry-After", ""), str(error)
            asked_seconds = int(retry_after) if retry_after.isdecimal() else 0
        except (URLError, ConnectionError, TimeoutError, SSLError, HTTPException) as error:
            if isinstance(error, URLError) and not furthest:  # the server has never been reached
                raise
            cause = type(error).__name__
        if (done := part.stat().st_size) > furthest:
            furthest, pauses = done, list(_PAUSES_SECONDS)
        if not pauses or asked_seconds > _LONGEST_PAUSE_SECONDS:
            raise InputError(f"The download stopped after {done:,} bytes ({cause}). Run the command again to go on.")
        time.sleep(max(pauses.pop(0), asked_seconds))


def _extend(part: Path, url: str, progress: Progress | None) -> bool:
    """Make one request for what the part lacks. Returns whether it is whole."""
    note, done = part.with_suffix(".json"), part.stat().st_size
    known = _Version.model_validate_json(note.read_bytes()) if done else _Version()
    if done == known.size_bytes:
        return True
    headers = {"User-Agent": f"addictsim/{version('addictsim')}"}  # servers often refuse a library's own
    if done:
        headers |= {"Range": f"bytes={done}-"} | ({"If-Range": known.validator} if known.validator else {})
    with urlopen(Request(url, headers=headers), timeout=60) as response:
        said, resumed = response.headers, response.status == 206
        size = said.get("Content-Range", "").rpartition("/")[2] if resumed else said.get("Content-Length", "")
        tag = said.get("ETag", "W/")  # a weak tag may not be used with a range
        found = _Version(
            size_bytes=int(size) if size.isdecimal() else None,
            validator=said.get("Last-Modified") if tag.startswith("W/") else tag,
        )
        if not resumed:
            done = 0
            part.write_bytes(b"")
            note.write_text(found.model_dump_json())
        elif not (said.get("Content-Range", "").startswith(f"bytes {done}-") and known.agrees_with(found)):
            part.write_bytes(b"")
            return False
        _check_space(part.parent, (found.size_bytes or 0) - done)
        with part.open("ab") as out:
            while block := response.read1(1 << 20):
                done += out.write(block)
                if progress:
                    progress(done, found.size_bytes)
    return found.size_bytes in (None, done)


def _unpack(archive: Path, folder: Path) -> None:
    """Take only plain tables and licences, under their bare names: no path or link in the archive is followed."""

    def save(member: str, size: int, content: IO[bytes] | None) -> None:
        name = PurePosixPath(member.replace("\\", "/")).name
        if content and not name.startswith(".") and (name.endswith(".csv") or name.startswith("LICENSE")):
            _check_space(folder, size)
            with (folder / name).open("xb" if name.endswith(".csv") else "wb") as out:
                shutil.copyfileobj(content, out)

    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for entry in tar:
                save(entry.name, entry.size, tar.extractfile(entry) if entry.isfile() else None)
            while tar.fileobj.read(1 << 20):  # gzip checks its sum only at the very end
                pass
    else:
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                save(info.filename, info.file_size, zipped.open(info))
    if not any(folder.glob("*.csv")):
        raise _BadArchive("The archive holds no CSV file. Check --url.")


def _check_space(folder: Path, size_bytes: int) -> None:
    if size_bytes > shutil.disk_usage(folder).free:
        raise InputError(f"The disk has no room for {size_bytes / 2**30:,.1f} GiB more. Choose another folder.")
