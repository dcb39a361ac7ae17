"""From the rows as they were written to the table of views, with an account of each row."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from addictsim.basics import InputError
from addictsim.logs import measures
from addictsim.logs.conditions import Condition, parse_condition
from addictsim.logs.config import LABELS, ReadConfig
from addictsim.logs.inputs import Inputs, holders
from addictsim.logs.joins import Joined, Lookup
from addictsim.logs.ledger import BLANK_CLICKS, Ledger
from addictsim.logs.profiles import constant_columns, first_values, named_columns, typed_profiles
from addictsim.logs.table import NOMINAL_DURATION_SECONDS
from addictsim.logs.times import as_instants, date_order
from addictsim.logs.values import Ids, as_flags, as_ids, as_labels, as_numbers, as_text, decimal_mark

_NUMERIC = ("timestamp", "watch_seconds", "duration_seconds", "click_score")
_ORDER = ("timestamp", "watch_seconds", "duration_seconds", "click", "click_score", *LABELS, "randomised")


@dataclass(frozen=True)
class Conventions:
    """What reading infers from the values. A large log's are settled once, so that no partition is read its own way."""

    mark: str
    date_order: str | None
    relative_clock: bool
    has_click_score: bool
    constant: list[str]
    profile_types: dict[str, pl.DataType]


def drop_anonymous(ledger: Ledger, rows: pl.DataFrame, user: pl.Series, source: str) -> None:
    ledger.drop("blank row", rows.select(pl.all_horizontal(pl.all().is_null())).to_series())
    ledger.drop("no user_id", user.is_null(), f"Check --column user_id={source}.")


def id_column(rows: pl.DataFrame, inputs: Inputs, name: str) -> pl.Series:
    source = inputs.sources[name].column
    if source not in rows.columns:
        raise InputError(f"The log has no column {source}. Map yours with --column {name}=SOURCE.")
    return rows[source]


@dataclass
class Cleaning:
    """The steps of reading whole users' rows. No row is removed until the end: the ledger marks them."""

    rows: pl.DataFrame
    inputs: Inputs
    lookups: list[Lookup]
    config: ReadConfig
    ledger: Ledger
    given: Conventions | None = None
    """Without them, the conventions are inferred from these rows, and their units are checked."""
    ids: dict[str, Ids] = field(default_factory=dict)
    joined: list[Joined] = field(default_factory=list)
    raw: dict[str, pl.Series] = field(default_factory=dict)
    """Our columns as they were written."""
    columns: dict[str, pl.Series] = field(default_factory=dict)
    profiles: dict[str, pl.Series] = field(default_factory=dict)
    mark: str = "point"
    relative_clock: bool = False
    constant: list[str] = field(default_factory=list)

    def run(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The views and the profiles, still with any optional column that has nothing in it."""
        self.identify()
        self.convert()
        self.check_clock()
        self.describe_users()
        self.select([parse_condition(text) for text in self.config.where])
        self.check_views()
        return self.tables()

    def conventions(self) -> Conventions:
        order = self.config.date_order or date_order(self.raw["timestamp"])
        types = {name: column.dtype for name, column in self.profiles.items()}
        return Conventions(self.mark, order, self.relative_clock, "click_score" in self.columns, self.constant, types)

    def identify(self) -> None:
        """Read the ids, and join the side tables on them."""
        user, video = (id_column(self.rows, self.inputs, name) for name in ("user_id", "video_id"))
        self.ids = {"user_id": as_ids(user, user.name), "video_id": as_ids(video, video.name)}
        drop_anonymous(self.ledger, self.rows, self.ids["user_id"].codes, user.name)
        self.ledger.drop("no video_id", self.ids["video_id"].codes.is_null(), f"Check --column video_id={video.name}.")
        for lookup in self.lookups:
            self.joined.append(lookup.join(self.ids[lookup.kind]))
            if not self.ledger.partial and len(self.joined[-1].found):
                lookup.require_match(int(self.joined[-1].found.sum()))
            for note in lookup.notes:
                self.ledger.note(note)
        self.ledger.account.synthetic = "synthetic" in self.rows.columns and as_flags(self.rows["synthetic"]).any()

    def convert(self) -> None:
        sources = self.inputs.sources
        self.raw = {n: c for n in _ORDER if n in sources and (c := self._written(sources[n].column)) is not None}
        if "timestamp" not in self.raw:
            day, time = (as_text(self.rows[c]) for c in holders("timestamp", sources, self.rows.columns))
            self.raw["timestamp"] = day.str.replace(r"[ T]00:00:00[.0]*$", "") + " " + time
        if self.config.watch_from_gaps:
            self.raw.pop("watch_seconds", None)
        config = self.config
        if self.given:
            self.mark, config = self.given.mark, config.model_copy(update={"date_order": self.given.date_order})
        else:
            self.mark = config.decimal or decimal_mark(self.raw[name] for name in _NUMERIC if name in self.raw)
        for name, raw in self.raw.items():
            if name == "timestamp":
                self.columns[name] = as_instants(raw, sources[name], config, self.mark)
            elif name.endswith("_seconds"):
                self.columns[name] = measures.seconds(raw, sources[name], self.mark)
            elif name == "click_score":
                self.columns[name] = as_numbers(raw, self.mark)
            else:
                self.columns[name] = as_labels(raw) if name in LABELS else as_flags(raw)
        filled = self.ledger.account.filled
        for name in self.raw.keys() & _ORDER[3:]:
            filled[name] = self.columns[name].count() or as_labels(self.raw[name]).count()
        if not (self.given.has_click_score if self.given else filled.get("click_score")):
            self.columns.pop("click_score", None)

    def check_clock(self) -> None:
        times, known = self.columns["timestamp"], self.given.relative_clock if self.given else None
        self.relative_clock = measures.check_times(self.ledger, self.raw["timestamp"], times, known)
        self.ledger.stop_if_unusable()
        has_sessions = self.ledger.account.filled.get("session_id")
        if not (self.given or self.relative_clock or self.inputs.dataset.name or has_sessions):
            measures.check_time_of_day(self.ledger, times, self.config.timezone)
        if self.config.watch_from_gaps:
            # Before any filter: the next event ends a view, whether or not it is selected.
            self._drop_repeats()
            user = self.ids["user_id"].codes
            gaps = measures.watch_from_gaps(self.ledger, user, self.columns["timestamp"], self.config)
            self.ledger.stop_if_empty("Watch times from gaps need users with several events in a row.")
            self.columns["watch_seconds"] = gaps

    def describe_users(self) -> None:
        users = self.ids["user_id"]
        rows, user = self.rows.filter(self.ledger.kept), users.codes.filter(self.ledger.kept)
        named = named_columns(rows, self.inputs, self.config.profile)
        self.constant = self.given.constant if self.given else constant_columns(rows.drop(named), user, self.inputs)
        if self.constant:
            self.ledger.note(f"Constant within each user, so taken as profile columns: {', '.join(self.constant)}.")
        columns = first_values(rows.select(*named, *self.constant), user, len(users.names))
        columns += [column for joined in self.joined if joined.kind == "user_id" for column in joined.columns]
        like = self.given.profile_types if self.given else None
        self.profiles, lost = typed_profiles(columns, self.inputs, self.mark, like)
        self.ledger.note("The age of {} users is not a number of years from 1 to 120, and counts as unknown.", lost)

    def select(self, conditions: list[Condition]) -> None:
        for condition in conditions:
            name = condition.column
            if name in self.ids:
                column = self.ids[name].names.gather(self.ids[name].codes)
            elif name in self.columns:
                column = self.columns[name]
            elif name in self.profiles:
                column = self.profiles[name].gather(self.ids["user_id"].codes)
            elif (written := self._written(name)) is not None:
                column = written
            else:
                names = dict.fromkeys([*self.columns, *self.profiles, *self.rows.columns])
                raise InputError(f"--where: the log has no column {name}. It has {', '.join(list(names)[:30])}.")
            self.ledger.drop("not selected by --where", ~condition.holds(column, self.config, self.mark))
            if not self.ledger.partial and not self.ledger.kept.any():
                raise InputError(f"No row is left after the --where condition on {name}. Check its value and case.")

    def check_views(self) -> None:
        ledger, raw, columns = self.ledger, self.raw, self.columns
        if "watch_seconds" in raw:
            measures.check_watch(ledger, raw["watch_seconds"], columns["watch_seconds"])
        for name, what in (("duration_seconds", "duration"), ("click", "click"), ("randomised", "randomised flag")):
            if name in columns:
                fix = f"Correct them, or leave the column out with --column {name}=none."
                measures.drop_unreadable(ledger, what, raw[name], columns[name], fix)
        if "click_score" in columns:
            measures.check_click_score(ledger, raw["click_score"], columns["click_score"], judge=not self.given)
        if not (self.config.trust_units or self.given):
            measures.check_units(ledger, {name: columns[name] for name in columns if name in raw}, self.inputs.sources)
        too_long = columns["watch_seconds"] > measures.LONGEST_WATCH_SECONDS
        ledger.drop("a watch time over a day", too_long, "Give its unit, as in --column watch_seconds=SOURCE:ms.")
        ledger.stop_if_unusable()
        if not self.config.watch_from_gaps:
            self._drop_repeats()
        user = self.ids["user_id"].codes.fill_null(0).to_numpy()
        counts = np.bincount(user[ledger.kept], minlength=max(len(self.ids["user_id"].names), 1))
        ledger.drop(f"user has fewer than {self.config.min_views} views", (counts < self.config.min_views)[user])
        ledger.stop_if_empty("Use a longer period, or lower --min-views.")

    def tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        kept = pl.Series(self.ledger.kept)
        codes = {name: ids.codes.filter(kept) for name, ids in self.ids.items()}
        counts = {name: np.bincount(codes[name].to_numpy(), minlength=len(ids.names)) for name, ids in self.ids.items()}
        ranks = {
            n.removesuffix("_id"): (np.cumsum(counts[n] > 0, dtype=np.int32) - 1)[codes[n].to_numpy()] for n in codes
        }
        columns = pl.DataFrame(self.columns).filter(kept).to_dict()
        duration = columns.get("duration_seconds", pl.repeat(0.0, len(codes["user_id"]), eager=True))
        columns["duration_seconds"] = duration = duration.set((duration <= 0).fill_null(False), None)
        endless = f"{{}} views have no duration, and count as complete after {NOMINAL_DURATION_SECONDS:g} s."
        self.ledger.note(endless, duration.null_count())
        derived = measures.derived_click(columns["watch_seconds"], duration)
        self.ledger.note(BLANK_CLICKS, columns["click"].null_count() if "click" in columns else 0)
        columns["click"] = columns["click"].fill_null(derived) if "click" in columns else derived
        if "randomised" in columns:
            columns["randomised"] = columns["randomised"].fill_null(False)
        names = {name: ids.names.gather(codes[name]) for name, ids in self.ids.items()}
        views = pl.DataFrame(ranks | names | {name: columns[name] for name in _ORDER if name in columns})
        profiles = pl.DataFrame({"user_id": self.ids["user_id"].names} | self.profiles).filter(counts["user_id"] > 0)
        self.ledger.account.joined = [int(counts[side.kind][side.found.to_numpy()].sum()) for side in self.joined]
        return views.rechunk(), profiles

    def _written(self, name: str) -> pl.Series | None:
        """A column of the log. A table of videos supplies it, or fills its blanks."""
        column = self.rows.get_column(name, default=None)
        for joined in self.joined:
            if joined.kind == "video_id" and name in joined.columns and (column is None or column.has_nulls()):
                extra = joined.columns[name].gather(self.ids["video_id"].codes)
                column = extra if column is None else as_text(column).fill_null(as_text(extra))
        return column

    def _drop_repeats(self) -> None:
        keys = pl.DataFrame({name: ids.codes for name, ids in self.ids.items()} | {"time": self.columns["timestamp"]})
        reasons = ("exact duplicate", "repeats user, video and time")
        if self.inputs.dataset.rows_share_a_view:
            reasons = ("another row of the same view",) * 2
        self.ledger.drop_repeats(keys, self.rows, reasons)
