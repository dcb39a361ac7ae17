"""Finding and hashing a log's files, on a disk or in an object store. A Delta table gives only its current ones."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import fs

from addictsim.basics import InputError
from addictsim.logs import InputFile
from addictsim.store import MANIFEST, s3

MARKERS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}
"""The subfolder in which each kind of table keeps its list of files."""

_SCHEMES = {"s3": "s3", "gcs": "gs", "abfs": "az"}


@dataclass(frozen=True)
class DeltaPart:
    """What a Delta table's log says about one of its Parquet files."""

    columns: tuple[tuple[str, str], ...]
    """Each column's name in the file and in the table. They differ under column mapping."""
    partitions: tuple[tuple[str, str | None], ...]
    deleted: bytes
    """A bit for each row, set where a deletion vector has removed it. Rows past its end are kept."""
    written_ms: int

    def kept(self, first: int, rows: int) -> np.ndarray:
        """Which of these rows of the file are still in the table."""
        bits = np.unpackbits(np.frombuffer(self.deleted[first // 8 : (first + rows) // 8 + 1] or b"\0", np.uint8))
        return np.pad(bits, (0, max(first % 8 + rows - len(bits), 0)))[first % 8 :][:rows] == 0


def table_kind(store: fs.FileSystem, marker: PurePosixPath) -> str | None:
    """The kind of table that a folder named in `MARKERS` belongs to, if any."""
    if marker.name == "metadata":  # too common a name to go by alone
        inside = store.get_file_info(fs.FileSelector(str(marker)))
        if not any(".metadata.json" in info.base_name for info in inside):
            return None
    return MARKERS[marker.name]


def live_files(store: fs.FileSystem, folder: PurePosixPath, kind: str) -> dict[PurePosixPath, DeltaPart]:
    """The files of a table's current version."""
    if kind != MARKERS["_delta_log"]:
        raise InputError(
            f"{folder.name} is an Apache {kind} table, whose folder also holds deleted rows. Export its current rows "
            f"as Parquet, or in Python give ray.data.read_{kind.lower()}(...) as the log."
        )
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    scheme = _SCHEMES.get(store.type_name, store.type_name)
    uri = f"{scheme}://{folder}" if scheme != "local" else Path(folder).as_uri()
    try:
        table = DeltaTable(uri, storage_options=s3.delta_options(store) if scheme == "s3" else None)
        actions = pa.table(table.get_add_actions())
        deleted = {
            unquote(uri.as_py()).rpartition("/")[2]: np.packbits(~mask.values.to_numpy(False)).tobytes()
            for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
            for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
        }
    except (DeltaError, OSError, pa.ArrowException) as error:
        # The library's own words can quote the log's statistics, which hold ids.
        raise InputError(
            f"{folder.name} is a Delta table whose log is damaged or needs a newer reader ({type(error).__name__}). "
            "Copy the whole table again, or export its current rows as Parquet."
        ) from error
    columns = tuple(_leaves(json.loads(table.schema().to_json())["fields"]))
    wanted = [name for name in actions.column_names if name in ("path", "modification_time", "partition")]
    files = {}
    for action in actions.select(wanted).to_pylist():
        path = folder / unquote(action["path"])
        if ":/" in action["path"] or not path.is_relative_to(folder):
            raise InputError(f"{folder.name} is a shallow clone of a Delta table. Give a deep clone, or the original.")
        values = action.get("partition") or {}
        partitions = tuple((name, None if value is None else str(value)) for name, value in values.items())
        files[path] = DeltaPart(columns, partitions, deleted.get(path.name, b""), action["modification_time"])
    return files


def _leaves(fields: list[dict[str, Any]], stored_in: str = "", named_in: str = "") -> Iterator[tuple[str, str]]:
    for column in fields:
        stored = stored_in + column["metadata"].get("delta.columnMapping.physicalName", column["name"])
        if isinstance(column["type"], dict) and "fields" in column["type"]:
            yield from _leaves(column["type"]["fields"], f"{stored}.", f"{named_in}{column['name']}.")
        else:
            yield stored, named_in + column["name"]


HEAD_BYTES = 1 << 20
"""How much of a file is looked at to tell its format and columns."""

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TABLES = {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".inter", ".user", ".item"}
_EXPORT_LISTING = "addictsim-export.txt"
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class File:
    """A file on a disk or in an object store."""

    path: PurePosixPath
    size_bytes: int
    modified_ns: int | None
    store: fs.FileSystem = field(compare=False)
    partitions: tuple[tuple[str, str | None], ...] = ()
    """Columns that a partitioned table keeps in the names of its folders, as in `surface=feed/`."""
    delta: DeltaPart | None = None

    @property
    def compression(self) -> str | None:
        """Arrow's name for the codec that the suffix implies."""
        return _COMPRESSION.get(self.path.suffix.lower())

    @property
    def suffix(self) -> str:
        """The suffix under any compression."""
        return (self.path.with_suffix("") if self.compression else self.path).suffix.lower()

    @property
    def looks_tabular(self) -> bool:
        """Warehouses export numbered parts with no suffix."""
        return self.suffix in _TABLES or bool(re.fullmatch(r"[^.]*\d[^.]*(\.gz)?", self.path.name))

    def open(self) -> pa.NativeFile:
        """The content, decompressed."""
        return self.store.open_input_stream(str(self.path), compression=self.compression)

    def open_seekable(self) -> pa.NativeFile:
        """The bytes as stored."""
        return self.store.open_input_file(str(self.path))

    def beside(self, pattern: str) -> list[File]:
        """The tables that match a glob relative to this file's folder."""
        folder = self.path.parents[min(pattern.count("../"), len(self.path.parents) - 1)]
        try:
            return [file for file in _find(self.store, folder, pattern.replace("../", "")) if file.looks_tabular]
        except OSError:  # the right to read a file need not extend to listing the folders around it
            return []


@dataclass(frozen=True)
class Span:
    """One of `count` stretches of a text file, each of whole rows."""

    file: File
    number: int
    count: int
    is_whole_row: Callable[[bytes], bool]
    """Of a line. One that is not may be part of a quoted value."""

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The span's bytes."""
        with self.file.open() if self.count == 1 else self.file.open_seekable() as stream:
            if self.count == 1:
                yield stream
            else:
                start, end = self._start(stream, self.number), self._start(stream, self.number + 1)
                yield stream.get_stream(start, end - start)

    def _start(self, stream: pa.NativeFile, number: int) -> int:
        """Between two whole rows. Where there are none nearby, the span is empty and the one before it is longer."""
        if number in (0, self.count):
            return number and self.file.size_bytes
        place = self.file.size_bytes * number // self.count
        cut_short, *lines = stream.read_at(min(HEAD_BYTES, self.file.size_bytes // self.count), place).split(b"\n")
        place += len(cut_short) + 1
        for line, following in pairwise(lines[:-1]):
            place += len(line) + 1
            if self.is_whole_row(line) and self.is_whole_row(following):
                return place
        return self._start(stream, number + 1)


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
    if not (text := str(source)):
        raise InputError("The path to read is empty: give a file, a folder or a quoted glob.")
    if re.match(r"(?i)https?://", text):
        raise InputError("A log cannot be read from a web address. Download it, then give its path.")
    shown = text.partition("?")[0].rpartition("@")[2] if "://" in text else text  # an address can hold credentials
    with readable(shown, "Check the path, and your right to read it."):
        if "://" in text:
            store, path = s3.from_uri(text)
        else:
            store, path = fs.LocalFileSystem(), Path(text).expanduser().absolute().as_posix()
        parts = PurePosixPath(path).parts
        wild = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), None)
        if wild is None or store.get_file_info(path).type != fs.FileType.NotFound:
            files = _find(store, PurePosixPath(path))
        else:
            files = _find(store, PurePosixPath(*parts[:wild]), "/".join(parts[wild:]))
    if not files:
        raise InputError(f"No file was found at {shown}. Give a file, a folder or a quoted glob.")
    return files


@lru_cache(maxsize=65536)
def file_record(file: File) -> InputFile:
    """Cached by path, size and time of change, since a run asks once to see if it can skip and once to read."""
    # A Delta table can lose rows or rename a column with no change to any of its Parquet files.
    digest = hashlib.sha256(repr(file.delta.columns).encode() + file.delta.deleted if file.delta else b"")
    with readable(file.path.name), file.open_seekable() as stream:
        while block := stream.read_buffer(1 << 22):
            digest.update(block)
    return InputFile(name=file.path.name, size_bytes=file.size_bytes, sha256=digest.hexdigest())


def _find(store: fs.FileSystem, root: PurePosixPath, pattern: str = "") -> list[File]:
    """The files at any depth of `root`, or of what a glob matches in it, that can be part of a table."""
    listed: dict[PurePosixPath, fs.FileInfo] = {}

    def inside(infos: list[fs.FileInfo], recursive: bool) -> list[fs.FileInfo]:
        folders = [info.path for info in infos if info.type == fs.FileType.Directory]
        found = [info for folder in folders for info in store.get_file_info(fs.FileSelector(folder, False, recursive))]
        listed.update((PurePosixPath(info.path), info) for info in found)
        return [info for info in found if not _is_aside(PurePosixPath(info.path).relative_to(root))]

    matched = [store.get_file_info(str(root))]
    named = matched[0].is_file
    for part in pattern.split("/") if pattern else []:
        found = inside(matched, part == "**")
        matched = matched + found if part == "**" else [info for info in found if fnmatchcase(info.base_name, part)]
    infos = {PurePosixPath(info.path): info for info in matched + inside(matched, True) if info.is_file}
    written = _own_output(store, root if pattern else None, listed)
    files = {}
    for path, info in infos.items():
        if written.isdisjoint((path, *path.parents)):
            pairs = [part.split("=", 1) for part in path.relative_to(root).parts[:-1] if "=" in part]
            files[path] = File(path, info.size, info.mtime_ns, store, tuple((k, unquote(v)) for k, v in pairs))
    asked = {PurePosixPath(info.path) for info in matched}
    for folder, kind in _lake_tables(store, root, listed).items():
        within = {path for path in files if folder in path.parents}
        if (not within and folder not in asked) or (named and kind != MARKERS["_delta_log"]):
            continue
        if not named:
            files = {path: file for path, file in files.items() if path not in within}
        for path, delta in live_files(store, folder, kind).items():
            if not asked.isdisjoint((path, *path.parents)):
                if not (stored := listed.get(path) or infos.get(path)):
                    raise InputError(f"{folder.name} is a Delta table that lacks some of its files. Copy it again.")
                above = [part.split("=", 1) for part in folder.parts[len(root.parts) :] if "=" in part]
                partitions = (*((k, unquote(v)) for k, v in above), *delta.partitions)
                files[path] = File(path, stored.size, stored.mtime_ns, store, partitions, delta)
    return sorted(files.values(), key=_natural_order)


def _own_output(
    store: fs.FileSystem, globbed: PurePosixPath | None, listed: dict[PurePosixPath, fs.FileInfo]
) -> set[PurePosixPath]:
    """The folders of runs, unless a glob looks inside one by name, and the files that exports list as theirs."""
    written = {path.parent for path in listed if path.name == MANIFEST and path.parent != globbed}
    for listing in [path for path in listed if path.name == _EXPORT_LISTING]:
        with store.open_input_stream(str(listing)) as stream:
            names = re.findall(r"[\w./-]+\.\w+", stream.read().decode(errors="replace"))
        written |= {listing, *(listing.parent / name for name in names)}
    return written


def _lake_tables(
    store: fs.FileSystem, root: PurePosixPath, listed: dict[PurePosixPath, fs.FileInfo]
) -> dict[PurePosixPath, str]:
    """The folders of Delta, Iceberg and Hudi tables, among those listed or above `root`, with their kinds."""
    markers = [info for path, info in listed.items() if path.name in MARKERS]
    tables: dict[PurePosixPath, str] = {}
    with suppress(OSError):  # the right to read a folder need not extend to those above it
        for folder in takewhile(lambda folder: ".." not in root.relative_to(folder).parts, root.parents):
            markers += store.get_file_info([str(folder / name) for name in MARKERS]) if folder.name else []
    for name in MARKERS:  # a Delta table may publish itself as the other kinds too
        for marker in [
            PurePosixPath(i.path) for i in markers if i.base_name == name and i.type == fs.FileType.Directory
        ]:
            if kind := table_kind(store, marker):
                tables.setdefault(marker.parent, kind)
    return tables


def _is_aside(path: PurePosixPath) -> bool:
    """Hidden files, a warehouse's bookkeeping, and the truth that goes with a generated log."""
    return path.name.endswith(".truth.json") or any(part.startswith((".", "_")) for part in path.parts)


def _natural_order(file: File) -> tuple[int, str]:
    """A Delta table's files have random names, and so go by when they were written."""
    return file.delta.written_ms if file.delta else 0, re.sub(r"\d+", lambda n: n[0].zfill(24), str(file.path))
