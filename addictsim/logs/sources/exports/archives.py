"""The files of one export, in zip archives or unpacked. They are read into memory, and never past a limit."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from addictsim.logs.read.files import File
from addictsim.logs.sources.exports import MAX_HISTORY_BYTES, Problem, UnusableExport

_HEAD_BYTES = 1 << 14
_MOST_COMPRESSION, _ANY_COMPRESSION_BYTES = 500, 16 << 20
"""A history shrinks 10 to 50 times in an archive, and a run of one character 1,000 times."""
_ENCRYPTED_FLAG = 1
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""For its other methods, zipfile unpacks a whole block, whatever size is asked for."""


@dataclass(frozen=True)
class Member:
    """A file of an export."""

    path: PurePosixPath
    size_bytes: int
    packed_bytes: int
    open: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        """In lower case."""
        return self.path.name.lower()

    @cached_property
    def head(self) -> bytes:
        """The start of the file in UTF-8, or nothing if it cannot be read."""
        try:
            return as_utf8(self.read(_HEAD_BYTES))
        except UnusableExport:
            return b""

    def read(self, size: int | None = None) -> bytes:
        """No more than the size that the archive declares, even if that is false."""
        with _reading(), self.open() as stream:
            return stream.read(self.size_bytes if size is None else size)


def as_utf8(content: bytes) -> bytes:
    """Text with no byte order mark."""
    encoding = json.detect_encoding(content)
    return content if encoding == "utf-8" else content.decode(encoding, "replace").encode()


def require_small(members: Sequence[Member]) -> None:
    """Refuse, from their declared sizes, files that together unpack to too much."""
    size, packed = sum(member.size_bytes for member in members), sum(member.packed_bytes for member in members)
    if size > min(MAX_HISTORY_BYTES, max(_MOST_COMPRESSION * packed, _ANY_COMPRESSION_BYTES)):
        raise UnusableExport(Problem.TOO_LARGE)


@contextmanager
def opened(files: Sequence[File], root: PurePosixPath) -> Iterator[list[Member]]:
    """The files, with their paths below `root`, and each zip archive replaced by its members."""
    with ExitStack() as exits:
        members = []
        for file in files:
            if file.path.suffix.lower() == ".zip":
                with _reading():
                    members += _members(exits.enter_context(file.open_seekable()))
            else:
                path = file.path.relative_to(root)
                members.append(Member(path, file.size_bytes, file.size_bytes, file.open_seekable))
        yield members


def inner_members(members: Sequence[Member]) -> list[Member]:
    """The members of those that are zip archives themselves, as when a participant packs their download again."""
    archives = [member for member in members if member.name.endswith(".zip")]
    require_small(archives)
    with _reading():
        return [inner for archive in archives for inner in _members(io.BytesIO(archive.read()))]


def _members(stream: IO[bytes]) -> list[Member]:
    archive, members = zipfile.ZipFile(stream), []
    for info in archive.infolist():
        path = PurePosixPath(info.filename.replace("\\", "/"))
        if not (info.is_dir() or path.name.startswith(".") or "__MACOSX" in path.parts):
            members.append(Member(path, info.file_size, info.compress_size, partial(_open_member, archive, info)))
    return members


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.flag_bits & _ENCRYPTED_FLAG:
        raise UnusableExport(Problem.ENCRYPTED)
    if info.compress_type not in _BOUNDED_METHODS:
        raise UnusableExport(Problem.NOT_ZIP)
    return archive.open(info)


@contextmanager
def _reading() -> Iterator[None]:
    """The library's own words are dropped: they can quote the names of files."""
    try:
        yield
    except zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, pa.ArrowException:
        raise UnusableExport(Problem.DAMAGED) from None
