"""What will be read, and which column is which, decided from the headers alone."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from addictsim.basics import InputError
from addictsim.logs.config import NAMES, REQUIRED, ReadConfig, Source, parse_source
from addictsim.logs.datasets import DATASETS, OWN_LOG, Dataset, SideTable, recognise
from addictsim.logs.files import File, locate
from addictsim.logs.formats import Table, frame_table, open_table

_KEYS = ("user_id", "video_id", "timestamp")
_ABSENT = "none"
_PACKED = (".zip", ".xlsx", ".xls", ".xz", ".tar", ".tgz")
_OTHER_FIXES = {
    "watch_seconds": ", or use --watch-from-gaps if it has no watch time",
    "duration_seconds": ", give --videos, or say --column duration_seconds=none if the content has no duration",
}


@dataclass(frozen=True)
class Side:
    """A table of users or videos. One that the user gave has no `preset`."""

    kind: str
    tables: list[Table]
    key: str
    preset: SideTable | None = None


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    parts: list[Table]
    sides: list[Side]
    sources: dict[str, Source]
    """The column that holds each of ours. An optional one may turn out to be absent."""
    left_out: list[str]
    """Our names that the user mapped to nothing."""
    unread: list[str]
    """The names of the files that were found, but are neither log nor side table."""

    @property
    def files(self) -> list[File]:
        tables = [*self.parts, *(table for side in self.sides for table in side.tables)]
        return [table.file for table in tables if table.file]


def find_inputs(source: Any, config: ReadConfig) -> Inputs:
    known = {*NAMES, *(column for dataset in DATASETS for column in dataset.signature)}
    known |= {mapped.column for mapped in _sources(OWN_LOG, config).values()}
    given = {
        kind: _tables(locate(path)) for kind, path in (("user_id", config.users), ("video_id", config.videos)) if path
    }
    found: list[File] = []
    if isinstance(source, str | Path):
        found = [file for file in locate(source) if not any(file in files for files in given.values())]
        tables = [open_table(file, known, config.encoding) for file in _tables(found)]
        tables = [table for table in tables if table.columns]
        if not tables:
            raise InputError(f"{Path(source).name} holds no table. A log is CSV, JSON Lines or Parquet, with a header.")
    else:
        tables = [frame_table(source)]
    datasets = {d.name: d for table in tables if (d := recognise(table.columns)) is not OWN_LOG}
    if len(datasets) > 1:
        raise InputError(f"The files hold several data sets ({', '.join(map(str, datasets))}). Give one at a time.")
    dataset = next(iter(datasets.values()), OWN_LOG)
    sources = _sources(dataset, config)
    parts = (
        _log_parts(tables, sources) if dataset is OWN_LOG else [t for t in tables if recognise(t.columns) is dataset]
    )
    present = [edition for edition in dataset.editions if any(edition in part.name.lower() for part in parts)]
    others = [edition for edition in dataset.editions if present and edition != present[0]]
    parts = [part for part in parts if not any(edition in part.name.lower() for edition in others)]

    sides = []
    for kind, files in given.items():
        keys = (sources[kind].column, kind, "id")
        side_tables = [open_table(file, {*known, *keys}, config.encoding) for file in files]
        sides.append(Side(kind, side_tables, _key(side_tables, keys)))
    for preset in dataset.sides if parts[0].file else ():
        if files := _beside(parts, preset, others):
            side_tables = [open_table(file, {preset.key}, config.encoding, preset.stray_returns) for file in files]
            sides.append(Side(preset.kind, side_tables, _key(side_tables, (preset.key,)), preset))
    inputs = Inputs(dataset, parts, sides, sources, [name for name in NAMES if name not in sources], [])
    read = {file.path for file in inputs.files}
    inputs.unread.extend(f.path.name for f in found if f.path not in read and (f.looks_tabular or f.suffix in _PACKED))
    _check_columns(inputs, config)
    return inputs


def holders(name: str, sources: dict[str, Source], columns: list[str]) -> list[str]:
    """The column that holds one of ours, or the two that `timestamp=date+time` names, or none."""
    wanted = sources[name].column
    if wanted in columns:
        return [wanted]
    pairs = ([first, second] for first in columns if (second := wanted.removeprefix(f"{first}_")) in columns)
    return next(pairs, []) if name == "timestamp" else []


def _tables(files: list[File]) -> list[File]:
    """A file given alone is a table whatever its name."""
    return files if len(files) == 1 else [file for file in files if file.looks_tabular]


def _sources(dataset: Dataset, config: ReadConfig) -> dict[str, Source]:
    written = {name: name for name in NAMES} | dataset.columns | config.columns
    sources = {name: parse_source(name, text) for name, text in written.items()}
    for name in _KEYS:
        if sources[name].column == _ABSENT:
            raise InputError(f"--column {name}={_ABSENT}: every log needs {name}. Name the column that holds it.")
    for name in REQUIRED[3:]:
        if not sources[name].unit and (suffix := re.search(r"_(ms|us|ns|min)(?:utes|s)?$", sources[name].column)):
            sources[name] = Source(sources[name].column, suffix[1])
    # A column that was mapped to one name does not also answer to its own.
    taken = {parse_source(name, text).column for name, text in config.columns.items()}
    return {
        name: source
        for name, source in sources.items()
        if source.column != _ABSENT and (name in config.columns or name in REQUIRED or source.column not in taken)
    }


def _log_parts(tables: list[Table], sources: dict[str, Source]) -> list[Table]:
    """The tables that are the log, or look so like it that passing over them could lose rows. Not tables of users."""

    def keys(table: Table) -> int:
        return sum(bool(holders(name, sources, table.columns)) for name in _KEYS)

    best = max(tables, key=keys)
    return [t for t in tables if t is best or keys(t) >= 2 or (not keys(t) and len(t.columns) == len(best.columns))]


def _beside(parts: list[Table], preset: SideTable, other_editions: list[str]) -> list[File]:
    assert parts[0].file
    for pattern in preset.patterns:
        if files := [f for f in parts[0].file.beside(pattern) if not any(e in f.path.name for e in other_editions)]:
            return files
    return []


def _key(tables: list[Table], keys: tuple[str, ...]) -> str:
    for key in keys:
        if tables and all(key in table.columns for table in tables):
            return key
    name = tables[0].name if tables else "The side table"
    raise InputError(f"{name} has no {keys[0]} column to join on. Give its ids that name.")


def _check_columns(inputs: Inputs, config: ReadConfig) -> None:
    needed = [name for name in inputs.sources if name in REQUIRED or name in config.columns]
    if config.watch_from_gaps or inputs.dataset.watch_from_gaps:
        needed = [name for name in needed if name in _KEYS or name in config.columns]
    elif "watch_seconds" not in needed:
        raise InputError("A log needs a watch time. Map watch_seconds to a column, or use --watch-from-gaps.")
    if inputs.dataset.sides:
        needed = [name for name in needed if name != "duration_seconds" or name in config.columns]
    joined = [column for side in inputs.sides for table in side.tables for column in table.columns]
    for part in inputs.parts:
        own = [*part.columns, *inputs.dataset.provides]
        missing = [n for n in needed if not holders(n, inputs.sources, own if n in REQUIRED[:4] else own + joined)]
        if not missing:
            continue
        name, wanted = missing[0], inputs.sources[missing[0]].column
        # Without a header, the "columns" are a user's row.
        if any(re.fullmatch(r"[\d_]+", column) for column in part.columns):
            raise InputError(f"{part.name} has no header row that names {wanted}. Add one, or map it with --column.")
        spare = [column for column in part.columns if column not in {s.column for s in inputs.sources.values()}]
        guess = next(iter(get_close_matches(wanted, spare, 1, 0.5)), "SOURCE")
        raise InputError(
            f"{part.name} has no column {', '.join(inputs.sources[n].column for n in missing)} "
            f"(it has {', '.join(part.columns[:30])}). "
            f"Map yours, as in --column {name}={guess}{_OTHER_FIXES.get(name, '')}."
        )
