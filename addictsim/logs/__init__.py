"""The table of views that every later stage reads, and what is known of where it came from.

`Log.views` has one row per view, in the order of the files:

    user, video         Int32              rank of the id among the log's sorted ids, from 0
    user_id, video_id   String
    timestamp           Datetime(us, UTC)
    watch_seconds       Float64            finite, at least 0
    duration_seconds    Float64            above 0; null for content with no duration
    click               Boolean            the log's own, or derived from watch time

and these where the log has them:

    click_score         Float64            the platform's own click model, from 0 to 1, never null
    rank_score          Float64            the platform's ranking score, on any scale; may be null
    category, title, tags, creator, surface, session_id   String, may be null
    randomised          Boolean            the video was drawn at random, not ranked
    utc_offset_minutes  Int16              of the user's clock, where users have zones of their own; may be null

A log without videos (`LogFacts.has_videos`) has only `user`, `user_id`, `timestamp`, `watch_seconds` and any
`session_id` and `utc_offset_minutes`. Its rows are whole sessions, or with a `session_id` unbroken parts of one, unless
their watch times come from gaps.

`Log.profiles` has one row per user, in the order of `user`: `user_id` and the profile columns. Those with a fixed
meaning are `gender` and `residence` (String), `age` (Float64, years; a band's first year, or 17) and `income` (Float64,
or String for bands). The rest are String or Float64.
"""

from dataclasses import dataclass

import polars as pl

from addictsim.basics import Record

NOMINAL_DURATION_SECONDS = 30.0
"""Content with no duration counts as complete after this long. A constant, so that no watch time can leak into it."""

DURATION_SECONDS = pl.col("duration_seconds").fill_null(NOMINAL_DURATION_SECONDS)


class InputFile(Record):
    """One file that was read."""

    name: str
    """Such as "file 2". A file's own name can be that of a participant."""
    size_bytes: int
    sha256: str


class Join(Record):
    """How many of the views a side table had a row for."""

    table: str
    views_joined: int
    views: int


class LogFacts(Record):
    """Where the views came from, and what became of every other row."""

    dataset: str | None = None
    """The public data set that was recognised."""
    synthetic: bool = False
    inputs: list[InputFile] = []
    rows_read: int
    dropped: dict[str, int] = {}
    """Rows by reason. With the views they add up to `rows_read`."""
    joins: list[Join] = []
    timezone: str | None = None
    """The users' time zone, where it was given or comes with the data set."""
    own_zones: bool = False
    """Users have time zones of their own, from a column or from their timestamps' offsets."""
    lost_share: float = 0.0
    """The share of known users' rows that was dropped for a fault, and so is missing from their totals."""
    anonymous_share: float = 0.0
    """The share of rows that belong to no one user."""
    relative_clock: bool = False
    """Timestamps have an unknown zero, so dates and times of day mean nothing."""
    sampled_feed: bool = False
    """The data set is known to hold only some of each user's views."""
    has_videos: bool = True
    """Without them a log gives results across days, and none for single views."""
    donated: bool = False
    """Each user gave their own history, so the users share no period."""
    click_derived: bool = False
    watch_from_gaps: bool = False
    notes: list[str] = []
    """Plain sentences on how the log was read. They hold counts and column names, and no file name or value."""
    alerts: list[str] = []
    """Such sentences that change what the figures mean, and so belong in every summary."""
    filters: list[str] = []
    """The `--where` conditions, without any value that could identify someone."""

    @property
    def whole_sessions(self) -> bool:
        """Whether each row is a session."""
        return not self.has_videos and not self.watch_from_gaps

    @property
    def views(self) -> int:
        """The rows that were kept."""
        return self.rows_read - sum(self.dropped.values())


@dataclass(frozen=True)
class Log:
    """All of a log or some of its users."""

    views: pl.DataFrame
    profiles: pl.DataFrame
    facts: LogFacts
