"""Who was assigned to which arm, and on which days: from a table of the user's, or from a column of the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction.days.whole_days import EPOCH
from addictsim.basics import Array, InputError
from addictsim.experiments import MAX_ARMS, ExperimentConfig
from addictsim.logs.keys import keys_of
from addictsim.logs.read import ReadConfig, Source, parse_source
from addictsim.logs.read.files import locate
from addictsim.logs.read.formats import frame_table, load_together, open_table
from addictsim.logs.read.times import as_instants
from addictsim.logs.read.values import BLANK, as_flags, as_labels, as_numbers, spell_ids, unreadable
from addictsim.stats.small_groups import MIN_USERS, is_plain
from addictsim.suggestions import did_you_mean, renaming

NO_END = np.iinfo(np.int32).max // 2
_COLUMNS = {
    "user_id": ("user_id", "userid", "user", "id"),
    "arm": ("arm", "experiment_arm", "variant", "group", "condition", "treatment"),
    "start": ("start", "start_date", "start_day", "start_time", "first_day", "started_at", "assigned_at"),
    "end": ("end", "end_date", "end_day", "end_time", "last_day", "ended_at"),
    "complied": ("complied",),
}
"""The names that each column of an assignment table may have. The first two are needed."""
_CONTROL = re.compile(r"(?i)(control|ctrl|baseline|hold[ _-]?out|untreated)([ _-]?(group|arm))?")


def as_date(day: int) -> date:
    """Of a day that is counted from 1970."""
    return EPOCH + timedelta(int(day))


def named_control(arms: Sequence[str]) -> str | None:
    """The one arm whose name says that it is the control."""
    named = [arm for arm in arms if _CONTROL.fullmatch(arm)]
    return named[0] if len(named) == 1 else None


def read_arms(source: Any, config: ReadConfig) -> pl.DataFrame:
    """An assignment table from files or a DataFrame: `user_id`, `arm`, and any of `start`, `end` and `complied`."""
    own_id = parse_source("user_id", config.columns.get("user_id", "user_id")).column
    spellings = _COLUMNS | {"user_id": ("user_id", own_id, *_COLUMNS["user_id"])}
    known = {name for names in spellings.values() for name in names}
    if isinstance(source, str | Path):
        tables = [open_table(file, known, config.encoding) for file in locate(source)]
    else:
        tables = [frame_table(source, "arms")]
    shared = set.intersection(*(set(table.columns) for table in tables))
    found = {ours: next(filter(shared.__contains__, names), None) for ours, names in spellings.items()}
    if lacking := [name for name in ("user_id", "arm") if not found[name]]:
        hint = renaming([found[name] or name for name in ("user_id", "arm")], shared)
        raise InputError(f"The table of arms has no column {lacking[0]}: give it a header with user_id and arm.{hint}")
    rows, ragged = load_together(tables)
    if ragged:
        raise InputError(f"The table of arms has rows that do not fit its header ({ragged:,}): mend them.")
    raw = {ours: rows[written] for ours, written in found.items() if written}
    places, ids = spell_ids(raw["user_id"], "user_id in the table of arms")
    table = pl.DataFrame({"user_id": ids.gather(places), "arm": as_labels(raw["arm"], BLANK)})
    # Files that were joined end to end repeat their header.
    is_header = table.select(pl.all_horizontal(pl.all().str.to_lowercase().is_in(known))).to_series()
    kept = table["user_id"].is_not_null() & ~is_header.fill_null(False)
    table, raw = table.filter(kept), {name: column.filter(kept) for name, column in raw.items()}
    for name in raw.keys() & {"start", "end"}:
        table = table.with_columns(read_days(raw[name], config, f"The {name} in the table of arms").alias(name))
    if "complied" in raw:
        if unreadable(raw["complied"], flags := as_flags(raw["complied"])).any():
            raise InputError("complied in the table of arms holds values that are neither yes nor no: write 1 or 0.")
        table = table.with_columns(complied=flags.fill_null(False))
    return table


def read_days(written: pl.Series, config: ReadConfig, what: str) -> pl.Series:
    """Dates or times as local days since 1970."""
    mistake = InputError(f"{what} cannot be read as a date: write it as in 2025-03-17.")
    if as_numbers(written).abs().lt(1e6).any():  # a day's number, or a spreadsheet's
        raise mistake
    instants = as_instants(written, Source(written.name), config) if written.count() else written.cast(pl.Int64)
    if unreadable(written, instants).any():
        raise mistake
    if not instants.count():
        return instants.cast(pl.Int32)
    return instants.dt.convert_time_zone(config.timezone or "UTC").dt.date().cast(pl.Int32)


@dataclass(frozen=True)
class Assignment:
    """The users of an experiment, in order of their keys."""

    names: list[str]
    """Of the arms, with the control first."""
    user_ids: pl.Series
    keys: Array
    arm: Array
    start: Array
    end: Array
    """Both days are included. An end that is not known is `NO_END`."""
    complied: Array | None
    in_two_arms: int
    notes: list[str]
    treated_from: pl.DataFrame
    """`user_id` and `day` of everyone who was ever in a treated arm, those left out of the analysis included."""

    @classmethod
    def of(cls, table: pl.DataFrame, config: ExperimentConfig, reading: ReadConfig, last_day: int) -> Assignment:
        """From a table like that of `read_arms`. `last_day` is the log's last whole day."""
        table, notes = _one_spelling(table.drop_nulls("arm")), list[str]()
        names = _ordered(table["arm"].unique().sort().to_list(), config.control)
        table = table.with_columns(pl.col.arm.cast(pl.Enum(names)).to_physical().cast(pl.Int32))
        table = _with_days(table.with_columns(key=keys_of(table["user_id"])).sort("key"), config, reading, notes)
        treated_from = table.filter(pl.col.arm > 0).group_by("user_id").agg(day=pl.col.start.min()).sort("user_id")
        table, in_two_arms = _first_arms(table)
        if table["start"].min() > last_day:  # type: ignore[operator]
            raise InputError(
                f"The experiment starts after the log's last whole day, {as_date(last_day)}: check --start."
            )
        if waiting := (table["start"] > last_day).sum():
            notes.append(f"{waiting:,} users start after the log's last whole day, and are not counted yet.")
            table = table.filter(pl.col.start <= last_day)
        sizes = np.bincount(table["arm"].to_numpy(), minlength=len(names))
        if sizes.min() < MIN_USERS:
            small = names[sizes.argmin()]
            raise InputError(
                f"{f'The arm {small}' if is_plain(small) else 'One arm'} has fewer than {MIN_USERS} users, too few to "
                "compare: correct its name, or remove its rows."
            )
        keys, arm, start, end = (table[name].to_numpy() for name in ("key", "arm", "start", "end"))
        complied = table["complied"].to_numpy() if "complied" in table.columns else None
        return cls(names, table["user_id"], keys, arm, start, end, complied, in_two_arms, notes, treated_from)

    def by_arm(self, pairs: Sequence[str], option: str) -> dict[str, str]:
        """Read ARM=VALUE texts. A value alone belongs to the only treated arm."""
        values: dict[str, str] = {}
        for pair in pairs:
            arm, equals, value = pair.rpartition("=")
            if not equals and len(self.names) > 2:
                raise InputError(f"There are several treated arms: say which each {option} is for, as in ARM={value}.")
            name = _find(self.names, arm, option) if equals else self.names[1]
            if values.setdefault(name, value.strip()) != value.strip():
                raise InputError(f"{option} is given twice for one arm: keep one.")
        return values

    def shares(self, split: Sequence[str]) -> Array:
        """The planned share of each arm."""
        if not split:
            return np.full(len(self.names), 1 / len(self.names))
        given = self.by_arm([pair for text in split for pair in text.split(",")], "--split")
        texts = pl.Series([given.get(name, "").removesuffix("%") for name in self.names])
        shares = texts.cast(pl.Float64, strict=False).to_numpy()
        if not (np.isfinite(shares) & (shares > 0)).all():
            raise InputError("--split needs a number above 0 for every arm, as in control=90,limit=10.")
        return shares / shares.sum()


def _one_spelling(table: pl.DataFrame) -> pl.DataFrame:
    """Control and control are one arm, under the commoner spelling."""
    counts = table["arm"].value_counts().sort("count", "arm")
    usual = {arm.casefold(): arm for arm in counts["arm"]}
    if not 2 <= len(usual) <= MAX_ARMS:
        raise InputError(f"An experiment has 2 to {MAX_ARMS} arms, and this one has {len(usual):,}: check the column.")
    return table.with_columns(pl.col.arm.replace({arm: usual[arm.casefold()] for arm in counts["arm"]}))


def _find(names: Sequence[str], wanted: str, option: str) -> str:
    label = as_labels(pl.Series([wanted]), ())[0].casefold()
    if found := [name for name in names if name.casefold() == label]:
        return found[0]
    shown = list(filter(is_plain, names))
    raise InputError(f"{option} names no arm. The arms are: {', '.join(shown)}.{did_you_mean(wanted, shown)}")


def _ordered(names: list[str], control: str | int | None) -> list[str]:
    first = named_control(names) if control is None else _find(names, str(control), "--control")
    if first is None:
        raise InputError(f"Say which arm is the control with --control: {', '.join(filter(is_plain, names))}.")
    return [first, *(name for name in names if name != first)]


def _with_days(table: pl.DataFrame, config: ExperimentConfig, reading: ReadConfig, notes: list[str]) -> pl.DataFrame:
    """Give every row a start and an end."""
    table = table.with_columns(pl.lit(None, pl.Int32).alias(name) for name in {"start", "end"} - set(table.columns))
    is_control, own = table["arm"] == 0, table.filter(pl.col.arm > 0)
    borrowed = [name for name in ("start", "end") if own[name].count() and not table[name].filter(is_control).count()]
    if borrowed:
        # On one common day the control would be watched over other days than the treated users.
        donor = table["key"].to_numpy() % np.uint64(len(own))
        table = table.with_columns(own[name].gather(donor).zip_with(is_control, table[name]) for name in borrowed)
        notes.append(f"Control users have no {' or '.join(borrowed)} of their own: each takes a random treated user's.")
    for name, text in (("start", config.start), ("end", config.end)):
        if text is not None:
            day = read_days(pl.Series(f"--{name}", [str(text)]), reading, f"--{name}")[0]
            table = table.with_columns(pl.col(name).fill_null(pl.lit(day, pl.Int32)))
    if table["start"].has_nulls():
        raise InputError("Say when the experiment began: give --start DATE, or a start for each user in --arms.")
    table = table.with_columns(pl.col.end.fill_null(NO_END))
    if (too_late := table["start"] > table["end"]).any():
        if too_late.all() or config.end is None:
            raise InputError("The experiment ends before it starts: check --start and --end, and the table's dates.")
        notes.append(f"{too_late.sum():,} users start after the end, and are left out.")
    return table.filter(~too_late)


def _first_arms(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """One row for each user, and the number who are in two arms.

    Such a user counts in the arm that came first. Where both start on one day, neither can be chosen.
    """
    if table["key"].n_unique() == len(table):
        return table, 0
    mixed = table.filter(pl.col.arm.n_unique().over("key") > 1)["key"].n_unique()
    first = table.filter(pl.col.start == pl.col.start.min().over("key"))
    first = first.filter(pl.col.arm.n_unique().over("key") == 1)
    if not len(first):
        raise InputError("Every user is in two arms: give the table of one experiment at a time.")
    return first.sort("key", "end").unique("key", keep="last", maintain_order=True), mixed
