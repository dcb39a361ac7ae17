"""What will be read and which column is which, decided from the headers, and the tables that are joined to the log."""

import re
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from addictsim.basics import Array, InputError
from addictsim.logs import LogFacts
from addictsim.logs.keys import keys_of, places
from addictsim.logs.read import NAMES, OF_VIEWS, REQUIRED, ReadConfig, Source, parse_source
from addictsim.logs.read.files import File, locate
from addictsim.logs.read.formats import InputTable, frame_table, load_together, open_table
from addictsim.logs.read.values import Ids, spell_ids
from addictsim.logs.sources import DATASETS, OWN_LOG, Dataset, SideTable, recognise
from addictsim.suggestions import nearest_each, renaming

_KEYS = ("user_id", "video_id", "timestamp")
_OWN = (*_KEYS, "watch_seconds", "end")
"""No side table can supply these."""
_FEED_COLUMNS = {"policy", "user_id", "session_id", "video_id"}
_ABSENT = "none"
_PACKED = (".zip", ".xlsx", ".xls", ".xz", ".tar", ".tgz")
_OTHER_FIXES = {
    "watch_seconds": ", give --column end=SOURCE, or use --watch-from-gaps if it has no watch time",
    "video_id": ", or say --column video_id=none if its rows are whole sessions",
    "duration_seconds": ", give --videos, or say --column duration_seconds=none if the content has no duration",
}


@dataclass(frozen=True)
class Side:
    """A table of users or videos. One that the user gave has no `preset`."""

    kind: str
    tables: list[InputTable]
    key: str
    preset: SideTable | None = None


@dataclass(frozen=True)
class Inputs:
    """A log's tables and side tables."""

    dataset: Dataset
    parts: list[InputTable]
    sides: list[Side]
    sources: dict[str, Source]
    """The column that holds each of ours. An optional one may turn out to be absent."""
    left_out: list[str]
    """Our names that the user mapped to nothing."""
    unread: list[str]
    """The names of the files that were found, but are neither log nor side table."""
    earlier: LogFacts | None = None
    """Where the rows are the views that a run holds, what is known of the log that they came from."""

    @property
    def files(self) -> list[File]:
        """Every file that will be read."""
        tables = [*self.parts, *(table for side in self.sides for table in side.tables)]
        return [table.file for table in tables if table.file]


def find_inputs(source: Any, config: ReadConfig) -> Inputs:
    """Find a log's tables, and check that they have the columns that it needs."""
    known = {*NAMES, *(column for dataset in DATASETS for column in dataset.signature)}
    known |= {parse_source(name, text).column for name, text in config.columns.items()}
    paths = {"user_id": config.users, "video_id": config.videos}
    given = {kind: _tabular(locate(path)) for kind, path in paths.items() if path}
    found: list[File] = []
    if isinstance(source, str | Path):
        found = [file for file in locate(source) if not any(file in files for files in given.values())]
        if not (tables := _open_all(_tabular(found), known, config.encoding)):
            raise InputError(f"{Path(source).name} holds no table. A log is CSV, JSON Lines or Parquet, with a header.")
    else:
        tables = [frame_table(source, "log")]
    datasets = {d.name: d for table in tables if (d := recognise(table.columns)) is not OWN_LOG}
    if len(datasets) > 1:
        raise InputError(f"The files hold several data sets ({', '.join(map(str, datasets))}). Give one at a time.")
    dataset = next(iter(datasets.values()), OWN_LOG)
    example = next(table for table in tables if recognise(table.columns) is dataset)
    sources = _sources({name: text for name, text in dataset.columns.items() if name not in example.columns}, config)
    sources = _one_watch_time(sources, config, example.columns)
    if "video_id" not in sources and config.videos:
        raise InputError("--videos needs a video_id to join on. Leave out --videos, or --column video_id=none.")
    parts = _log_parts(tables, dataset, sources)
    present = [edition for edition in dataset.editions if any(edition in part.name.lower() for part in parts)]
    others = [edition for edition in dataset.editions if present and edition != present[0]]
    parts = [part for part in parts if not any(edition in part.name.lower() for edition in others)]

    sides, presets = [], [preset for preset in dataset.sides if preset.kind in sources]
    for kind, files in given.items():
        named = [p for p in presets if p.kind == kind and files and fnmatch(files[0].path.name, p.patterns[0])]
        preset = presets.pop(presets.index(named[0])) if named else None
        keys = (preset.key,) if preset else (sources[kind].column, kind, "id")
        sides.append(_side(kind, files, keys, preset, config.encoding))
    for preset in presets:
        if parts[0].file and (files := _beside(parts[0].file, preset, others)):
            sides.append(_side(preset.kind, files, (preset.key,), preset, config.encoding))
    read = {table.file.path for table in chain(parts, *(side.tables for side in sides)) if table.file}
    unread = [f.path.name for f in found if f.path not in read and (f.looks_tabular or f.suffix in _PACKED)]
    inputs = Inputs(dataset, parts, sides, sources, [name for name in NAMES if name not in sources], unread)
    _check_columns(inputs, config)
    return inputs


def holders(name: str, sources: dict[str, Source], columns: list[str]) -> list[str]:
    """The column that holds one of ours, or the two that `timestamp=date+time` names, or none."""
    wanted = sources[name].column
    if wanted in columns:
        return [wanted]
    pairs = ([first, second] for first in columns if (second := wanted.removeprefix(f"{first}_")) in columns)
    return next(pairs, []) if name == "timestamp" else []


def _tabular(files: list[File]) -> list[File]:
    """A file given alone is a table whatever its name."""
    return files if len(files) == 1 else [file for file in files if file.looks_tabular]


def _open_all(files: list[File], known: set[str], encoding: str) -> list[InputTable]:
    """A folder may hold a read-me or metadata that is no table. Where the log is of that kind too, it is an error."""
    tables, errors = [], {}
    for file in files:
        try:
            tables.append(open_table(file, known, encoding))
        except InputError as error:
            errors[file.suffix] = error
    logs = {table.file.suffix for table in tables if table.file and len(known & set(table.columns)) >= len(_KEYS)}
    for suffix, first in errors.items():
        if suffix not in (".json", ".txt") or not tables or suffix in logs:
            raise first
    return [table for table in tables if table.columns]


def _sources(preset: dict[str, str], config: ReadConfig) -> dict[str, Source]:
    written = {name: name for name in NAMES} | preset | config.columns
    sources = {name: parse_source(name, text) for name, text in written.items()}
    for name in ("user_id", "timestamp"):
        if sources[name].column == _ABSENT:
            raise InputError(f"--column {name}={_ABSENT}: every log needs {name}. Name the column that holds it.")
    for name in REQUIRED[3:]:
        if not sources[name].unit and (suffix := re.search(r"_(ms|us|ns|min)(?:utes|s)?$", sources[name].column)):
            sources[name] = Source(sources[name].column, suffix[1])
    if not sources["end"].unit:
        sources["end"] = Source(sources["end"].column, sources["timestamp"].unit)
    if sources["video_id"].column == _ABSENT:
        sources = {name: source for name, source in sources.items() if name not in OF_VIEWS}
    # A column that was mapped to one name does not also answer to its own.
    taken = {parse_source(name, text).column for name, text in config.columns.items()}
    return {
        name: source
        for name, source in sources.items()
        if source.column != _ABSENT and (name in config.columns or name in REQUIRED or source.column not in taken)
    }


def _one_watch_time(sources: dict[str, Source], config: ReadConfig, columns: list[str]) -> dict[str, Source]:
    """With `end` or with `watch_seconds`. A column that is merely named end counts if nothing else gives the time."""
    mapped = [name for name in ("end", "watch_seconds") if name in sources and name in config.columns]
    if "end" in mapped and (len(mapped) > 1 or config.watch_from_gaps):
        raise InputError("Give one of --column end=SOURCE, --column watch_seconds=SOURCE and --watch-from-gaps.")
    has = {name for name in ("end", "watch_seconds") if name in sources and sources[name].column in columns}
    by_end = mapped == ["end"] or (has == {"end"} and not mapped and not config.watch_from_gaps)
    return {name: source for name, source in sources.items() if name != ("watch_seconds" if by_end else "end")}


def _log_parts(tables: list[InputTable], dataset: Dataset, sources: dict[str, Source]) -> list[InputTable]:
    """The tables that are the log, or look so like it that passing over them could lose rows."""

    def keys(table: InputTable) -> int:
        return sum(bool(holders(name, sources, table.columns)) for name in _KEYS if name in sources)

    def is_feeds(table: InputTable) -> bool:
        return set(table.columns) >= _FEED_COLUMNS and not holders("timestamp", sources, table.columns)

    if dataset is OWN_LOG:
        parts = [table for table in tables if keys(table) >= 2 and not is_feeds(table)] or [max(tables, key=keys)]
    else:
        parts = [table for table in tables if recognise(table.columns) is dataset]
    return parts + [table for table in tables if table is not parts[0] and not keys(table) and _lacks_header(table)]


def _lacks_header(table: InputTable) -> bool:
    return len(table.columns) >= len(_KEYS) and any(re.fullmatch(r"[\d_]+", column) for column in table.columns[1:])


def _beside(log: File, preset: SideTable, other_editions: list[str]) -> list[File]:
    for pattern in preset.patterns:
        if files := [file for file in log.beside(pattern) if not any(e in file.path.name for e in other_editions)]:
            return files
    return []


def _side(kind: str, files: list[File], keys: tuple[str, ...], preset: SideTable | None, encoding: str) -> Side:
    tables = [open_table(file, {*NAMES, *keys}, encoding, bool(preset and preset.stray_returns)) for file in files]
    for key in keys:
        if tables and all(key in table.columns for table in tables):
            return Side(kind, tables, key, preset)
    name = tables[0].name if tables else "The side table"
    hint = renaming(keys[:1], tables[0].columns) if tables else ""
    raise InputError(f"{name} has no {keys[0]} column to join on.{hint or ' Give its ids that name.'}")


def _check_columns(inputs: Inputs, config: ReadConfig) -> None:
    needed = [name for name in inputs.sources if name in (*REQUIRED, "end") or name in config.columns]
    if config.watch_from_gaps or inputs.dataset.watch_from_gaps:
        needed = [name for name in needed if name in _KEYS or name in config.columns]
    elif "watch_seconds" not in needed and "end" not in needed:
        raise InputError("A log needs a watch time. Map watch_seconds or end to a column, or use --watch-from-gaps.")
    if inputs.dataset.sides:
        needed = [name for name in needed if name != "duration_seconds" or name in config.columns]
    joined = [column for side in inputs.sides for table in side.tables for column in table.columns]
    for part in inputs.parts:
        own = [*part.columns, *inputs.dataset.provides]
        missing = [n for n in needed if not holders(n, inputs.sources, own if n in _OWN else own + joined)]
        if not missing:
            continue
        name, wanted = missing[0], inputs.sources[missing[0]].column
        if _lacks_header(part):  # its "columns" are a user's row, and must not be shown
            raise InputError(
                f"{part.name} has no header row that names {wanted}. Add one (Hive and Spark write none by default), "
                "or map it with --column."
            )
        spare = [column for column in part.columns if column not in {s.column for s in inputs.sources.values()}]
        absent = {own: inputs.sources[own].column for own in missing}
        near = nearest_each(list(absent.values()), spare)
        flags = " ".join(f"--column {own}={near.get(column, 'SOURCE')}" for own, column in absent.items())
        unmatched = next((own for own, column in absent.items() if column not in near), name)
        raise InputError(
            f"{part.name} has no column {', '.join(absent.values())} (it has {', '.join(part.columns[:30])}). "
            f"Map yours, as in {flags}{_OTHER_FIXES.get(unmatched, '')}."
        )


@dataclass(frozen=True)
class Joined:
    """A side table's rows for the ids of some views."""

    kind: str
    columns: pl.DataFrame
    """One row for each of the log's ids, in their order."""
    found: pl.Series


@dataclass(frozen=True)
class Lookup:
    """A side table, read once. It is held in NumPy and Arrow, which the workers of a node share without copies."""

    name: str
    """Of its file, which only an error may show."""
    label: str
    """For notes and reports."""
    kind: str
    from_user: bool
    keys: Array
    """Sorted, one for each of `rows`."""
    rows: pa.Table
    notes: list[str]

    @classmethod
    def read(cls, side: Side) -> Lookup:
        """The first row of each id counts."""
        name, what = side.tables[0].name, side.kind.removesuffix("_id")
        label = f"the data set's {what} table" if side.preset else f"--{what}s"
        if side.preset:
            kept = [pl.col(column) if isinstance(column, str) else column for column in side.preset.columns]
            kept = [column for column in kept if column.meta.output_name() in side.tables[0].columns]
            rows, ragged = load_together(side.tables, {side.key, *(column.meta.output_name() for column in kept)})
            rows = rows.select(side.key, *kept)
        else:
            rows, ragged = load_together(side.tables)
        written, text = spell_ids(rows[side.key], f"{side.key} in {name}")
        ids = text.gather(written)
        keys, first = np.unique(keys_of(ids.drop_nulls()), return_index=True)
        notes = [f"{ragged:,} rows of {label} have the wrong number of fields and were left out."] if ragged else []
        if repeats := ids.count() - len(keys):
            notes.append(f"{repeats:,} rows of {label} repeat an id. The first row of each id was used.")
        table = rows.drop(side.key).filter(ids.is_not_null())[first] if rows.width > 1 else pl.DataFrame()
        arrow = table.to_arrow(compat_level=pl.CompatLevel.oldest())
        return cls(name, label, side.kind, not side.preset, keys, arrow, notes)

    def join(self, ids: Ids) -> Joined:
        """An id that the table lacks gets nulls."""
        rows = places(self.keys, keys_of(ids.names))
        columns = self.rows.take(pa.array(rows, mask=rows < 0)) if self.rows.num_columns else None
        return Joined(self.kind, pl.DataFrame(columns), pl.Series(rows >= 0))

    def check_match(self, joined: int, views: int, gives_durations: bool) -> list[str]:
        """Stop where a user's table joins no view, or too few to give the durations. Returns any alert."""
        if self.from_user and joined <= gives_durations * views // 10:
            found = (
                f"Only {joined / views:.1%} of the views have a {self.kind} that"
                if joined
                else f"No {self.kind} of the log"
            )
            fix = ", or say --column duration_seconds=none" if gives_durations else ""
            raise InputError(f"{found} is in {self.name}. Write ids alike in both (007 is not 7){fix}.")
        if joined >= 0.9 * views:
            return []
        return [f"Only {joined / views:.1%} of the views have a row in {self.label}. The rest lack its columns."]
