"""Finding and hashing files, on this machine or in an object store."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from pyarrow import fs

from addictsim.basics import InputError
from addictsim.logs.table import InputFile
from addictsim.store.manifest import MANIFEST

HEAD_BYTES = 1 << 20
"""How much of a file is looked at to tell its format and columns."""

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TABLES = {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq"}
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class File:
    path: PurePosixPath
    size_bytes: int
    modified_ns: int | None
    store: fs.FileSystem = field(compare=False)
    partitions: tuple[tuple[str, str], ...] = ()
    """Columns that a partitioned table keeps in the names of its folders, as in `surface=feed/`."""

    @property
    def compression(self) -> str | None:
        return _COMPRESSION.get(self.path.suffix.lower())

    @property
    def suffix(self) -> str:
        return (self.path.with_suffix("") if self.compression else self.path).suffix.lower()

    @property
    def looks_tabular(self) -> bool:
        """Warehouses export numbered parts with no suffix."""
        return self.suffix in _TABLES or bool(re.fullmatch(r"[^.]*\d[^.]*(\.gz)?", self.path.name))

    def open(self) -> pa.NativeFile:
        return self.store.open_input_stream(str(self.path), compression=self.compression)

    def open_seekable(self) -> pa.NativeFile:
        return self.store.open_input_file(str(self.path))

    def beside(self, pattern: str) -> list["File"]:
        """The tables that match a glob relative to this file's folder."""
        folder = self.path.parents[min(pattern.count("../"), len(self.path.parents) - 1)]
        try:
            return [file for file in _glob(self.store, folder, pattern.replace("../", "")) if file.looks_tabular]
        except OSError:  # the right to read a file need not extend to listing the folders around it
            return []


@contextmanager
def readable(name: object, fix: str = "Check that it is whole and readable.") -> Iterator[None]:
    """Turn a library's complaint into one line. Only its opening is kept, since the rest can quote a user's row."""
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        reason = re.split(r"[:(\n'\"`]", str(error))[0].strip(" .") or type(error).__name__
        raise InputError(f"{name} cannot be read ({reason}). {fix}") from error


def locate(source: str | Path) -> list[File]:
    """The files that a path, a glob or a folder stands for, with part-2 before part-10."""
    text = str(source)
    if re.match(r"(?i)https?://", text):
        raise InputError("A log cannot be read from a web address. Download it, then give its path.")
    shown = text.partition("?")[0].rpartition("@")[2] if "://" in text else text  # an address can hold credentials
    with readable(shown, "Check the path, and your right to read it."):
        if "://" in text:
            store, path = fs.FileSystem.from_uri(text)
        else:
            store, path = fs.LocalFileSystem(), Path(text).expanduser().absolute().as_posix()
        parts = PurePosixPath(path).parts
        wild = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), None)
        if wild is None or store.get_file_info(path).type != fs.FileType.NotFound:
            files = _below(store, store.get_file_info(path), PurePosixPath(path))
        else:
            files = _glob(store, PurePosixPath(*parts[:wild]), "/".join(parts[wild:]))
    if not files:
        raise InputError(f"No file was found at {shown}. Give a file, a folder or a quoted glob.")
    return files


@lru_cache(maxsize=65536)
def file_record(file: File) -> InputFile:
    """Cached by path, size and time of change, since a run asks once to see if it can skip and once to read."""
    digest = hashlib.sha256()
    with readable(file.path.name), file.open_seekable() as stream:
        while block := stream.read_buffer(1 << 22):
            digest.update(block)
    return InputFile(name=file.path.name, size_bytes=file.size_bytes, sha256=digest.hexdigest())


def _glob(store: fs.FileSystem, root: PurePosixPath, pattern: str) -> list[File]:
    found = [store.get_file_info(str(root))]
    for part in pattern.split("/"):
        folders = [info for info in found if info.type == fs.FileType.Directory]
        inside = [i for f in folders for i in store.get_file_info(fs.FileSelector(f.path, recursive=part == "**"))]
        inside = [info for info in inside if not _is_aside(PurePosixPath(info.path).relative_to(root))]
        found = folders + inside if part == "**" else [i for i in inside if fnmatchcase(i.base_name, part)]
    return sorted({file for info in found for file in _below(store, info, root)}, key=_natural_order)


def _below(store: fs.FileSystem, top: fs.FileInfo, root: PurePosixPath) -> list[File]:
    """A file itself, or the files in a folder at any depth, leaving out the runs that were written there."""
    infos = [top]
    if top.type == fs.FileType.Directory:
        infos = store.get_file_info(fs.FileSelector(top.path, recursive=True))
        runs = tuple(info.path.removesuffix(info.base_name) for info in infos if info.base_name == MANIFEST)
        infos = [info for info in infos if not info.path.startswith(runs)]
        infos = [info for info in infos if not _is_aside(PurePosixPath(info.path).relative_to(top.path))]
    files = []
    for info in infos:
        if info.is_file:
            path = PurePosixPath(info.path)
            pairs = [part.split("=", 1) for part in path.relative_to(root).parts[:-1] if "=" in part]
            files.append(File(path, info.size, info.mtime_ns, store, tuple((k, unquote(v)) for k, v in pairs)))
    return sorted(files, key=_natural_order)


def _is_aside(path: PurePosixPath) -> bool:
    """Hidden files, a warehouse's bookkeeping, and the truth that goes with a generated log."""
    return path.name.endswith(".truth.json") or any(part.startswith((".", "_")) for part in path.parts)


def _natural_order(file: File) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(file.path))
