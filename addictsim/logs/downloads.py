"""Fetching the openly licensed data sets."""

import hashlib
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from urllib.request import urlopen

from addictsim.basics import InputError

Progress = Callable[[int, int | None], None]


class Download(NamedTuple):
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
    checksum. `progress` is given the bytes so far and, where the server says, the total.
    """
    if (name := name.lower()) not in DOWNLOADS:
        raise InputError(f"{name} cannot be downloaded. The openly licensed data sets are {', '.join(DOWNLOADS)}.")
    download, target = DOWNLOADS[name], Path(folder).expanduser() / name
    if any(target.glob("*.csv")):
        return target
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not this data set. Choose another folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=target.parent) as scratch:
            archive, tables = Path(scratch, "archive"), Path(scratch, name)
            tables.mkdir()
            if _fetch(url or download.url, archive, progress) != download.md5 and not url:
                raise InputError(f"The download of {name} does not match its published checksum. Try again.")
            _unpack(archive, tables)
            for extra in () if url else download.extras:
                _fetch(f"{download.url.rpartition('/')[0]}/{extra}", tables / extra, None)
            tables.replace(target)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(
            f"The download of {name} is not a whole zip or tar archive. Check --url, or try again."
        ) from error
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"{name} could not be downloaded ({error}). Check the address and the folder.") from error
    return target


def _fetch(url: str, path: Path, progress: Progress | None) -> str:
    digest, done = hashlib.md5(usedforsecurity=False), 0
    with urlopen(url, timeout=60) as response, path.open("wb") as out:
        total = int(length) if (length := response.headers.get("Content-Length")) else None
        _check_space(path.parent, total or 0)
        while block := response.read(1 << 20):
            done += out.write(block)
            digest.update(block)
            if progress:
                progress(done, total)
    if total is not None and done != total:
        raise InputError(f"The download stopped after {done:,} of {total:,} bytes. Try again.")
    return digest.hexdigest()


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
    else:
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                save(info.filename, info.file_size, zipped.open(info))
    if not any(folder.glob("*.csv")):
        raise InputError("The archive holds no CSV file. Check --url.")


def _check_space(folder: Path, size_bytes: int) -> None:
    if size_bytes > shutil.disk_usage(folder).free:
        raise InputError(f"The disk has no room for {size_bytes / 2**30:,.1f} GiB more. Choose another folder.")
