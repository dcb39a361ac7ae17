"""What the platforms' readers share: the table that they return, lists in JSON, and times.

A reader returns a row for each entry of a history, in any order:

    seconds   Int64    since 1970, UTC; null where the entry has no readable time
    item      UInt64   a hash that tells apart two entries of one second; it is never stored
    kind      UInt8    a `Kind`
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import polars as pl

from addictsim.logs.sources.exports import Problem, UnusableExport
from addictsim.logs.sources.exports.archives import Member

_CHUNK_BYTES, _LONGEST_CHUNK_BYTES = 1 << 20, 32 << 20
"""The parser needs about seven times the memory of what it is given."""
_FIRST_KEY = re.compile(rb'\[\s*\{\s*("[^"]{1,100}")')


class Kind(IntEnum):
    """What an entry of a history is."""

    VIEW = 0
    ADVERTISEMENT = 1
    OTHER = 2


@dataclass(frozen=True)
class Form:
    """One way in which a platform writes a watch history."""

    platform: str
    names: re.Pattern[str]
    """The file's usual names, in lower case."""
    recognises: Callable[[Member, bool], bool]
    """Whether a file of another name is the history. It is told if the file is all that the participant gave."""
    read: Callable[[bytes], pl.DataFrame]


def entries(rows: pl.DataFrame, seconds: pl.Expr, item: pl.Expr, kind: pl.Expr | None = None) -> pl.DataFrame:
    """A reader's result. Without a `kind`, every entry is a view."""
    kind = pl.repeat(Kind.VIEW.value, pl.len()) if kind is None else kind
    return rows.select(seconds=seconds.cast(pl.Int64, strict=False), item=item.hash(), kind=kind.cast(pl.UInt8))


def seconds_of(text: pl.Expr) -> pl.Expr:
    """Times such as 2024-03-01 20:15:00 UTC and 2024-03-01T21:15:00.123+01:00. One with no offset is in UTC."""
    clock = text.str.head(19).str.replace("T", " ", literal=True)
    local = clock.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="ms", strict=False, cache=False).dt.epoch("s")
    hhmm = text.str.slice(19).str.extract(r"[+-]\d\d:?\d\d", 0).str.replace(":", "", literal=True).cast(pl.Int64)
    return local - (hhmm.sign() * (hhmm.abs() // 100 * 3600 + hhmm.abs() % 100 * 60)).fill_null(0)


def json_list(content: bytes, fields: dict[str, Any]) -> pl.DataFrame:
    """These fields of a JSON list of objects, with their keys as given or in lower case. No other field is kept."""
    schema = pl.Schema(fields | {name.lower(): dtype for name, dtype in fields.items()})
    try:
        chunks = [pl.read_json(chunk, schema=schema) for chunk in _chunks(content)]
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        raise UnusableExport(Problem.DAMAGED) from None
    rows = pl.concat([pl.DataFrame(schema=schema), *chunks], rechunk=True)
    return rows.select(pl.coalesce(name, name.lower()) for name in fields)


def _chunks(content: bytes) -> Iterator[bytes]:
    """The list as shorter lists. It is cut before objects that start with the same key as its first."""
    if re.fullmatch(rb"\s*(\[\s*\]|null|\{\s*\})?\s*", content):
        return
    first = _FIRST_KEY.search(content, 0, _CHUNK_BYTES)
    if not first or content[: first.start()].strip():
        raise UnusableExport(Problem.DAMAGED)
    boundary, start = re.compile(rb",(?=\s*\{\s*" + re.escape(first[1]) + rb")"), first.start() + 1
    while cut := boundary.search(content, start + _CHUNK_BYTES, start + _LONGEST_CHUNK_BYTES):
        yield b"[%b]" % content[start : cut.start()]
        start = cut.end()
    if len(content) - start > _LONGEST_CHUNK_BYTES:
        raise UnusableExport(Problem.DAMAGED)
    yield b"[" + content[start:]
