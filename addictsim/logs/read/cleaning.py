"""From the rows as they were written to the table of views, with an account of each row."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError
from addictsim.logs import NOMINAL_DURATION_SECONDS
from addictsim.logs.engine import PLACE
from addictsim.logs.read import ARM, LABELS, ReadConfig, measures, profiles, whole_sessions
from addictsim.logs.read import dropped_rows as reasons
from addictsim.logs.read.conditions import Condition, parse_condition
from addictsim.logs.read.dropped_rows import RowTracker
from addictsim.logs.read.inputs import Inputs, Joined, Lookup, holders
from addictsim.logs.read.measures import Timeline, pause_cut_seconds
from addictsim.logs.read.merging import RowForm, infer_form, merge_rows
from addictsim.logs.read.times import ZoneUse, date_order, read_times
from addictsim.logs.read.values import (
    BLANK,
    Ids,
    as_flags,
    as_ids,
    as_labels,
    as_numbers,
    as_tags,
    as_text,
    decimal_mark,
)
from addictsim.suggestions import did_you_mean, nearest_each

PLACEHOLDER_ID = r"(?i)^(-1|0{8}[0-]*|anon(ymous)?|guest|unknown|undefined|none|null|nil|logged[ _-]?out|\(not set\))$"
"""What platforms write for a user who is not logged in."""
OVERLAPS_BY_CHANCE = 30
"""With no more views than this that play during another, an id is never taken to be shared."""
_NUMERIC = ("timestamp", "watch_seconds", "duration_seconds", "end", "click_score", "rank_score")
_OPTIONAL = ("click", "click_score", "rank_score", *LABELS, "randomised")
_WRITTEN = (*_NUMERIC[:3], *_OPTIONAL)


@dataclass
class Conventions:
    """What reading infers from the values. They are settled once, so that no partition is read its own way."""

    mark: str = "point"
    date_order: str | None = None
    zones: ZoneUse = field(default_factory=ZoneUse)
    relative_clock: bool | None = None
    has_click_score: bool = False
    pause_seconds: float = 0.0
    """With watch times from gaps, a longer gap is a pause."""
    form: RowForm = field(default_factory=RowForm)
    overlap_share: float = 0.0
    """The share of a typical user's views that play during the one before."""
    constant: list[str] = field(default_factory=list)
    changing: list[str] = field(default_factory=list)
    """Columns that would describe users, if they did not change so often."""
    profile_types: dict[str, pl.DataType] | None = None


def id_column(rows: pl.DataFrame, inputs: Inputs, name: str) -> pl.Series:
    """`user_id` or `video_id`, as written."""
    source = inputs.sources[name].column
    if source not in rows.columns:
        spare = set(rows.columns) - {own.column for own in inputs.sources.values()}
        near = nearest_each([source], spare).get(source, "SOURCE")
        raise InputError(f"The log has no column {source}. Map yours with --column {name}={near}.")
    return rows[source]


class Cleaning:
    """The steps of reading whole users' rows. No row is removed until the end: the tracker marks them.

    Unless conventions are `given`, they are inferred from these rows, and the units are checked. A new rule that
    compares a user's rows also needs its test in `logs.tidy`.
    """

    def __init__(
        self, rows: pl.DataFrame, inputs: Inputs, lookups: list[Lookup], config: ReadConfig, given: Conventions | None
    ) -> None:
        self.rows, self.place = rows.drop(PLACE), rows[PLACE].to_numpy()
        self.inputs, self.lookups, self.config, self.tracker = inputs, lookups, config, RowTracker(len(rows))
        self.conventions, self.infers = given or Conventions(), given is None
        self.has_videos = "video_id" in inputs.sources
        self.whole_sessions = not self.has_videos and not config.watch_from_gaps
        self.ids: dict[str, Ids] = {}
        self.joined: list[Joined] = []
        self.raw: dict[str, pl.Series] = {}
        """Our columns as they were written."""
        self.columns: dict[str, pl.Series] = {}
        self.profiles: dict[str, pl.Series] = {}
        self.light: tuple[pl.DataFrame, pl.DataFrame] | None = None
        """After `run`: the views and profiles of any users who were dropped only for having too few views."""

    def run(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The views and the profiles, still with any optional column that has nothing in it."""
        self._identify()
        self._convert()
        self._read_clock()
        if self.config.watch_from_gaps:
            self._watch_from_gaps()  # before any filter: the next event ends a view, whether or not it is selected
        self._describe_users()
        for text in self.config.where:
            self._select(parse_condition(text))
        self._check_values()
        if self.whole_sessions:
            self._check_sessions()
        else:
            self._check_views()
        light = self._drop_light_users()
        # The kept rows come last, so that the counts in the notes are theirs.
        self.light = self._tables(light) if light.any() else None
        return self._tables(self.tracker.kept)

    def _identify(self) -> None:
        """Read the ids, and join the side tables on them."""
        tracker = self.tracker
        user = id_column(self.rows, self.inputs, "user_id")
        # Without videos, all rows count as views of one until the tables are made.
        video = id_column(self.rows, self.inputs, "video_id") if self.has_videos else pl.zeros(len(user), eager=True)
        self.ids = {"user_id": (users := as_ids(user, user.name)), "video_id": as_ids(video, video.name)}
        tracker.drop(reasons.RAGGED, self.place < 0, "Quote the text and numbers that hold the separator.")
        tracker.drop("blank row", self.rows.select(pl.all_horizontal(pl.all().is_null())).to_series())
        tracker.drop(reasons.NO_USER, users.codes.is_null(), f"Check --column user_id={user.name}.")
        tracker.drop(reasons.LOGGED_OUT, users.names.str.contains(PLACEHOLDER_ID).gather(users.codes))
        tracker.drop("no video_id", self.ids["video_id"].codes.is_null(), f"Check --column video_id={video.name}.")
        for lookup in self.lookups:
            self.joined.append(lookup.join(self.ids[lookup.kind]))
            for note in lookup.notes:
                tracker.note(note)
        tracker.account.synthetic = "synthetic" in self.rows.columns and as_flags(self.rows["synthetic"]).any()

    def _convert(self) -> None:
        sources, conventions = self.inputs.sources, self.conventions
        mapped = (name for name in (*_WRITTEN, "end") if name in sources)
        self.raw = {name: column for name in mapped if (column := self._written(sources[name].column)) is not None}
        if "timestamp" not in self.raw:
            day, time = (as_text(self.rows[c]) for c in holders("timestamp", sources, self.rows.columns))
            self.raw["timestamp"] = day.str.replace(r"[ T]00:00:00[.0]*$", "") + " " + time
        if self.config.watch_from_gaps and not self.inputs.earlier:
            self.raw.pop("watch_seconds", None)
        if self.infers:
            conventions.mark = self.config.decimal or decimal_mark(self.raw[n] for n in _NUMERIC if n in self.raw)
        for name, raw in self.raw.items():
            if name.endswith("_seconds"):
                self.columns[name] = measures.seconds(raw, sources[name], conventions.mark)
            elif name in ("click_score", "rank_score"):
                self.columns[name] = as_numbers(raw, conventions.mark)
            elif name == "tags":
                self.columns[name] = as_tags(raw)
            elif name == ARM:
                self.columns[name] = as_labels(raw, BLANK)  # a control can be called None
            elif name not in ("timestamp", "end"):
                self.columns[name] = as_labels(raw) if name in LABELS else as_flags(raw)
        filled = self.tracker.account.filled
        for name in self.raw.keys() & _OPTIONAL:
            filled[name] = self.columns[name].count() or as_labels(self.raw[name]).count()
        if self.infers:
            conventions.has_click_score = bool(filled.get("click_score"))
        if not conventions.has_click_score:
            self.columns.pop("click_score", None)

    def _read_clock(self) -> None:
        """Each row's instant and, where users have zones of their own, its offset from UTC."""
        tracker, conventions, raw, given = self.tracker, self.conventions, self.raw["timestamp"], self.config.timezone
        config = self.config.model_copy(update={"date_order": conventions.date_order or self.config.date_order})
        times, zones = read_times(raw, self.inputs.sources["timestamp"], config, conventions.mark), self._zones()
        if self.infers:
            conventions.date_order = config.date_order or date_order(raw)
            conventions.zones = ZoneUse.infer(times, zones, given)
        instants, offsets = conventions.zones.apply(times, zones, given)
        self.columns["timestamp"] = instants
        conventions.relative_clock = measures.check_times(tracker, raw, instants, conventions.relative_clock)
        if "end" in self.raw:
            ends = read_times(self.raw["end"], self.inputs.sources["end"], config, conventions.mark)
            self.columns["watch_seconds"] = measures.seconds_until(
                instants, conventions.zones.apply(ends, zones, given)[0]
            )
        if self.infers and not (conventions.relative_clock or self.inputs.dataset.name or "session_id" in self.columns):
            measures.check_time_of_day(tracker, instants, given)
        if note := conventions.zones.note:
            tracker.note(note)
        if offsets is not None and not conventions.relative_clock:
            self.columns["utc_offset_minutes"] = offsets

    def _zones(self) -> pl.Series | None:
        """The time zone column, if there is one that holds anything."""
        if "timezone" not in self.inputs.sources:
            return None
        mapped = self.inputs.sources["timezone"].column
        names = ("timezone", "time_zone", "tz", "utc_offset") if mapped == "timezone" else (mapped,)
        found = (self._written(name, "user_id") for name in names)
        return next((as_labels(column) for column in found if column is not None), None)

    def _watch_from_gaps(self) -> None:
        tracker, conventions, limit = self.tracker, self.conventions, self.config.longest_gap_minutes
        if not self.inputs.earlier:
            rows = self._merge(self._timeline(), RowForm())
            gaps = np.full(len(self.rows), np.inf)
            gaps[rows.row] = rows.gaps()[1]
            self.columns["watch_seconds"] = pl.Series(gaps)
        rows = self._timeline()
        if self.infers:
            conventions.pause_seconds = 60 * limit if limit else pause_cut_seconds(rows.watch)
        # A gap that the video's own length explains is watching, however long it is.
        longest = conventions.pause_seconds if limit else np.fmax(conventions.pause_seconds, rows.duration + 5)
        tracker.drop("no next event in the session", rows.row[rows.watch > longest])
        tracker.drop("same time as the next event", rows.row[rows.watch == 0])
        tracker.alert(
            "Watch time is the gap to the user's next event. A gap of over "
            f"{conventions.pause_seconds:,.0f} s counts as a pause, and gives no view."
        )

    def _describe_users(self) -> None:
        tracker, conventions, users = self.tracker, self.conventions, self.ids["user_id"]
        named = profiles.named_columns(self.rows, self.inputs, self.config.profile)
        kept = pl.Series(tracker.kept)
        user, times = users.codes.filter(kept), self.columns["timestamp"].filter(kept)
        if self.infers:
            spare = self.rows.drop(named).filter(kept)
            conventions.constant, conventions.changing = profiles.constant_columns(spare, user, self.inputs)
        if conventions.constant:
            tracker.note(f"Constant within users, so taken as profile columns: {', '.join(conventions.constant)}.")
        for name in conventions.changing:
            tracker.alert(f"{name} changes within many users, so forms no groups. To use it, give --profile {name}.")
        columns = []
        for name in (*named, *conventions.constant):
            values, changing = profiles.usual_values(self.rows[name].filter(kept), user, times, len(users.names))
            tracker.alert(f"{name} changes within {{}} users. Each has the value of most of their rows.", changing)
            columns.append(values)
        columns += [column for joined in self.joined if joined.kind == "user_id" for column in joined.columns]
        self.profiles, lost = profiles.typed_profiles(columns, self.inputs, conventions.mark, conventions.profile_types)
        if self.infers:
            conventions.profile_types = {name: column.dtype for name, column in self.profiles.items()}
        tell = tracker.alert if "age_group" in self.profiles else tracker.note
        tell("The age of {} users is a code, a band that spans 18, or no number of years: it counts as unknown.", lost)

    def _select(self, condition: Condition) -> None:
        name, user = condition.column, self.ids["user_id"].codes
        if name in self.ids and name in self.inputs.sources:
            column = self.ids[name].names.gather(self.ids[name].codes)
        elif name in self.columns:
            column = self.columns[name]
        elif name in self.profiles:
            column = self.profiles[name].gather(user)
        elif name == "age" and "age_group" in self.profiles:
            raise InputError("--where: the log's ages are codes or labels, not years. Select them by age_group.")
        elif (written := self._written(name)) is not None:
            column = written
        else:
            names = list(dict.fromkeys([*self.columns, *self.profiles, *self.rows.columns]))
            raise InputError(
                f"--where: the log has no column {name}.{did_you_mean(name, names)} It has {', '.join(names[:30])}."
            )
        self.tracker.account.holders.append(condition.holders(column, user, self.config, self.conventions.mark))
        self.tracker.drop(reasons.NOT_SELECTED, ~condition.holds(column, self.config, self.conventions.mark))

    def _check_values(self) -> None:
        tracker, raw, columns = self.tracker, self.raw, self.columns
        if "watch_seconds" in raw:
            measures.check_watch(tracker, raw["watch_seconds"], columns["watch_seconds"])
        if "end" in raw:
            measures.check_end(tracker, raw["end"], columns["watch_seconds"])
        for name, what in (("duration_seconds", "duration"), ("click", "click"), ("randomised", "randomised flag")):
            if name in columns:
                fix = f"Correct them, or leave the column out with --column {name}=none."
                measures.drop_unreadable(tracker, what, raw[name], columns[name], fix)
        if "rank_score" in columns:
            unread = as_labels(raw["rank_score"]).count() - columns["rank_score"].count()
            tracker.note("The rank_score of {} rows is no number, and counts as blank.", unread)
        if "click_score" in columns:
            measures.check_click_score(tracker, raw["click_score"], columns["click_score"], self.infers)

    def _check_views(self) -> None:
        """Merge the rows of each view, and drop or shorten what cannot be one person's watching."""
        tracker, config, conventions, columns = self.tracker, self.config, self.conventions, self.columns
        rows, logged = self._timeline(), {name: columns[name] for name in columns if name in self.raw}
        if not config.trust_units:
            if self.infers:
                measures.check_units(tracker, logged, self.inputs.sources)
            measures.count_units(tracker, logged, np.abs(self.place) >> 32, rows)
        too_long = columns["watch_seconds"] > measures.LONGEST_WATCH_SECONDS
        tracker.drop("a watch time over a day", too_long, "Give its unit, as in --column watch_seconds=SOURCE:ms.")
        rows = self._still_kept(rows)
        if self.infers:
            # The public data sets are known to have one row for each view.
            choice = config.repeated_rows or (self.inputs.dataset.name and "separate")
            conventions.form = infer_form(rows, choice, config.watch_from_gaps)
        no_watch = reasons.NO_WATCH, "Check --column watch_seconds=SOURCE, or select the views with --where."
        if "start row" not in conventions.form.actions:
            tracker.drop(no_watch[0], columns["watch_seconds"].is_null(), no_watch[1])
        rows = self._merge(self._still_kept(rows), conventions.form)
        tracker.drop(no_watch[0], columns["watch_seconds"].is_null(), no_watch[1])

        views, overlapping = rows.overlaps()
        if self.infers and views.any():
            conventions.overlap_share = float(np.mean(overlapping[views > 0] / views[views > 0]))
        is_shared = overlapping > OVERLAPS_BY_CHANCE + views * (0.05 + 3 * conventions.overlap_share)
        tracker.drop(reasons.SHARED_ID, rows.row[is_shared[rows.user] & (not config.trust_units)])
        measures.shorten_unattended(tracker, columns, config.trust_units)

    def _check_sessions(self) -> None:
        """Drop the sessions that have no length, shorten those left running, and join those that overlap."""
        tracker, columns = self.tracker, self.columns
        # A run's stored sessions have been through this, and joining may have made some longer than the limit.
        is_trusted = self.config.trust_units or self.inputs.earlier
        tracker.drop(reasons.NO_WATCH, columns["watch_seconds"].is_null(), "Check --column watch_seconds=SOURCE.")
        tracker.drop(reasons.NO_LENGTH, (columns["watch_seconds"] == 0) & (not is_trusted))
        if self.infers and "watch_seconds" in self.raw and not is_trusted:
            whole_sessions.check_unit(self._timeline(), self.inputs.sources["watch_seconds"])
        rows = self._timeline()
        tied = np.flatnonzero(rows.gaps()[0] == 0)
        tracker.drop(reasons.DUPLICATE, self._duplicates(rows, tied))
        if not is_trusted:
            columns["watch_seconds"] = whole_sessions.shorten_left_running(tracker, columns["watch_seconds"])
        columns["watch_seconds"] = whole_sessions.merge_overlaps(tracker, self._timeline(), columns["watch_seconds"])

    def _drop_light_users(self) -> Array:
        """Returns the mask of their rows."""
        before = self.tracker.kept.copy()
        rows, least = np.flatnonzero(self.tracker.kept), self.config.min_views
        user = self.ids["user_id"].codes.gather(rows).to_numpy()
        self.tracker.drop(f"{reasons.LIGHT_USER} {least} views", rows[np.bincount(user)[user] < least])
        return before & ~self.tracker.kept

    def _merge(self, rows: Timeline, form: RowForm) -> Timeline:
        """Leave one row for each view: its earliest, with the whole watch time and a click if any row had one."""
        tracker, merged = self.tracker, merge_rows(rows, form)
        repeats, parts = rows.row[merged.repeats], rows.row[merged.parts]
        if self.inputs.dataset.rows_share_a_view:
            tracker.drop(reasons.SAME_VIEW, repeats)
        tracker.drop(reasons.DUPLICATE, np.intersect1d(repeats, self._duplicates(rows, merged.repeats)))
        tracker.drop(reasons.REPEAT, repeats)
        tracker.drop(reasons.RESENT, rows.row[merged.resent])
        tracker.drop(reasons.SAME_VIEW, np.delete(parts, merged.starts))
        if len(parts):
            first, view = parts[merged.starts], np.searchsorted(merged.starts, np.arange(len(parts)), "right")
            table = pl.DataFrame({name: column.gather(parts) for name, column in self.columns.items()})
            whole = table.group_by(pl.Series(" view", view), maintain_order=True).agg(
                pl.col(pl.Boolean).max(), pl.exclude(pl.Boolean).drop_nulls().first()
            )
            source_row = np.arange(len(self.rows))
            source_row[first] = len(self.rows) + np.arange(len(first))
            for column in whole.drop(" view").with_columns(watch_seconds=merged.watch_seconds):
                self.columns[column.name] = pl.concat([self.columns[column.name], column]).gather(source_row)
            rows = replace(rows, watch=self.columns["watch_seconds"].to_numpy()[rows.row])
        return self._still_kept(rows)

    def _duplicates(self, rows: Timeline, repeats: Array) -> Array:
        """Of the rows at the users and times of these repeats, those that equal an earlier one in every column."""
        if not len(repeats):
            return repeats
        moment = np.cumsum((np.diff(rows.time_us, prepend=0) != 0) | (np.diff(rows.user, prepend=0) != 0))
        suspects = rows.row[np.isin(moment, moment[repeats])]
        written = self.rows.select(pl.exclude(pl.List, pl.Array))[suspects]
        return suspects[~written.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()]

    def _tables(self, rows: Array) -> tuple[pl.DataFrame, pl.DataFrame]:
        tracker, kept = self.tracker, pl.Series(rows)
        named = {name: ids for name, ids in self.ids.items() if name in self.inputs.sources}
        codes = {name: ids.codes.filter(kept) for name, ids in named.items()}
        counts = {name: np.bincount(codes[name].to_numpy(), minlength=len(ids.names)) for name, ids in named.items()}
        ranks = {
            n.removesuffix("_id"): (np.cumsum(counts[n] > 0, dtype=np.int32) - 1)[codes[n].to_numpy()] for n in codes
        }
        columns = pl.DataFrame(self.columns).filter(kept).to_dict()
        if self.has_videos:
            self._fill_blanks(columns)
        if "utc_offset_minutes" in columns:
            tracker.alert(
                "{} views have no time zone, and are left out of night use.", columns["utc_offset_minutes"].null_count()
            )
        names = {name: ids.names.gather(codes[name]) for name, ids in named.items()}
        ordered = {name: columns[name] for name in (*_WRITTEN, "utc_offset_minutes") if name in columns}
        users = pl.DataFrame({"user_id": self.ids["user_id"].names} | self.profiles).filter(counts["user_id"] > 0)
        tracker.account.joined = [int(counts[side.kind][side.found.to_numpy()].sum()) for side in self.joined]
        return pl.DataFrame(ranks | names | ordered).rechunk(), users

    def _fill_blanks(self, columns: dict[str, pl.Series]) -> None:
        """Give every view a duration or null, a click, and a randomised flag if the log has that column."""
        duration = columns.get("duration_seconds", pl.repeat(0.0, len(columns["timestamp"]), eager=True))
        columns["duration_seconds"] = duration = duration.set((duration <= 0).fill_null(False), None)
        endless = f"{{}} views have no duration, and count as complete after {NOMINAL_DURATION_SECONDS:g} s."
        self.tracker.note(endless, duration.null_count())
        derived = measures.derived_click(columns["watch_seconds"], duration)
        self.tracker.note(reasons.BLANK_CLICKS, columns["click"].null_count() if "click" in columns else 0)
        columns["click"] = columns["click"].fill_null(derived) if "click" in columns else derived
        if "randomised" in columns:
            columns["randomised"] = columns["randomised"].fill_null(False)

    def _timeline(self) -> Timeline:
        return Timeline.of(self.tracker.kept, self.ids["user_id"].codes, self.ids["video_id"].codes, self.columns)

    def _still_kept(self, rows: Timeline) -> Timeline:
        return rows if len(rows) == np.count_nonzero(self.tracker.kept) else rows[self.tracker.kept[rows.row]]

    def _written(self, name: str, kind: str = "video_id") -> pl.Series | None:
        """A column of the log. A side table of this kind supplies it, or fills its blanks."""
        column = self.rows.get_column(name, default=None)
        for joined in self.joined:
            if joined.kind == kind and name in joined.columns and (column is None or column.has_nulls()):
                extra = joined.columns[name].gather(self.ids[kind].codes)
                column = extra if column is None else as_text(column).fill_null(as_text(extra))
        return column
