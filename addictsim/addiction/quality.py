"""Whether a log can bear the question: how complete its feeds are, and whether its views have an order."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from addictsim.basics import Array, Record
from addictsim.logs import LogFacts
from addictsim.stats import Additive
from addictsim.stats.small_groups import MIN_USERS

FEW_USERS = 50
"""With fewer clusters than about this, clustered intervals are too narrow more often than they say."""
_SWIPE_SECONDS = 5.0
"""An allowance for moving from one video to the next, so that a feed of quick skips does not pass for a sample."""


class Caution(Record):
    """One thing that limits what a log can show."""

    kind: str
    """few users, sampled feed, one-view sessions, tied timestamps, not identified or watch from gaps."""
    text: str
    fatal: bool = False
    """The log is too thin to describe at all."""


class Quality(Record):
    """A log's period and diagnostics."""

    first_day: date | None
    """In the users' time zone, or UTC; null where the clock is relative."""
    last_day: date | None
    span_days: float
    videos: int
    views_per_session: float
    one_view_session_share: float
    tied_share: float
    """The share of views that share their timestamp with another of the session."""
    seen_once_share: float
    """The share of views whose video appears once in the log."""
    median_gap_seconds: float | None
    """Between one timestamp and the next within a session."""
    median_watched_seconds: float | None
    """What the log shows as watched in those gaps. In a large log, both medians are the sample's."""
    sampled_feed: bool
    """Known of the data set, or seen in gaps that the logged views do not fill."""
    cautions: list[Caution]

    @property
    def too_thin(self) -> bool:
        """Whether nothing but the log's counts can be reported."""
        return any(caution.fatal for caution in self.cautions)


@dataclass(frozen=True)
class Period:
    """The first and last timestamp."""

    first_us: int
    last_us: int

    def __add__(self, other: Period) -> Period:
        return Period(min(self.first_us, other.first_us), max(self.last_us, other.last_us))


@dataclass(frozen=True)
class Coverage(Additive):
    """Counts of views and sessions that add up over partitions."""

    views: int
    sessions: int
    one_view_sessions: int
    tied_views: int
    period: Period

    @classmethod
    def of(cls, views: pl.DataFrame) -> Coverage:
        """Of views in session order."""
        batches, microseconds = _batches(views)
        sizes = np.diff(batches, append=len(views))
        counts = (views["position"] == 0).sum(), (views["session_length"] == 1).sum(), sizes[sizes > 1].sum()
        return cls(
            len(views), int(counts[0]), int(counts[1]), int(counts[2]), Period(microseconds.min(), microseconds.max())
        )


@dataclass(frozen=True)
class VideoCounts(Additive):
    """How many videos there are, and how many were seen once."""

    videos: int
    seen_once: int

    @classmethod
    def of(cls, views_per_video: Array) -> VideoCounts:
        """Of videos that no other call counts."""
        return cls(int(np.count_nonzero(views_per_video)), int((views_per_video == 1).sum()))


def assess_quality(
    sample: pl.DataFrame, coverage: Coverage, videos: VideoCounts, facts: LogFacts, users: int, identified: bool
) -> Quality:
    """The medians come from the sample, and all else from the whole log."""
    batches, microseconds = _batches(sample)
    continued = sample["position"].to_numpy()[batches[1:]] > 0
    gap = _median(np.diff(microseconds[batches])[continued] / 1e6)
    watched = _median(np.add.reduceat(sample["watch_seconds"].to_numpy(), batches)[:-1][continued])
    unfilled = gap is not None and watched is not None and gap > 2 * watched + _SWIPE_SECONDS
    one_view, period = coverage.one_view_sessions / coverage.sessions, coverage.period
    ends = pl.Series([period.first_us, period.last_us]).cast(pl.Datetime("us", "UTC"))
    days = [None, None] if facts.relative_clock else ends.dt.convert_time_zone(facts.timezone or "UTC").dt.date()
    quality = Quality(
        first_day=days[0],
        last_day=days[1],
        span_days=(period.last_us - period.first_us) / 86_400e6,
        videos=videos.videos,
        views_per_session=coverage.views / coverage.sessions,
        one_view_session_share=one_view,
        tied_share=coverage.tied_views / coverage.views,
        seen_once_share=videos.seen_once / coverage.views,
        median_gap_seconds=gap,
        median_watched_seconds=watched,
        # A sample so sparse that its views seldom share a session leaves no gaps to judge by.
        sampled_feed=facts.sampled_feed or (facts.has_videos and (unfilled or one_view > 0.9)),
        cautions=[],
    )
    return quality.model_copy(update={"cautions": _cautions(quality, facts, users, identified, unfilled)})


def _batches(views: pl.DataFrame) -> tuple[Array, Array]:
    """Where each run of views with one timestamp starts, and every view's time."""
    position, microseconds = views["position"].to_numpy(), views["timestamp"].dt.epoch("us").to_numpy()
    return np.flatnonzero((position == 0) | (np.diff(microseconds, prepend=0) != 0)), microseconds


def _median(values: Array) -> float | None:
    """Of at most about a million evenly spaced values, which is plenty for a diagnostic."""
    return float(np.median(values[:: 1 + len(values) // 1_000_000])) if len(values) else None


def _cautions(quality: Quality, facts: LogFacts, users: int, identified: bool, unfilled: bool) -> list[Caution]:
    cautions = []

    def add(kind: str, text: str, fatal: bool = False) -> None:
        cautions.append(Caution(kind=kind, text=text, fatal=fatal))

    if users < MIN_USERS:
        count = "one user" if users == 1 else f"{users} users"
        add(
            "few users",
            f"It has {count}. Figures for fewer than {MIN_USERS} are unreliable and could expose someone.",
            True,
        )
    elif users < FEW_USERS:
        add("few users", f"It has only {users} users, so the intervals are wide, and may still be too narrow.")
    if not identified:
        no_stock = quality.one_view_session_share == 1
        cause = "no session has a second view" if no_stock else "its watch times and stocks vary too little"
        add("not identified", f"It cannot tell a, b and w apart, as {cause}.", True)
    if quality.sampled_feed:
        gap, watched = quality.median_gap_seconds, quality.median_watched_seconds
        evidence = f": a session's median gap is {gap:,.0f} s, against {watched:,.0f} s watched" if unfilled else ""
        verb = "holds" if facts.sampled_feed else "seems to hold"
        effect = "Neighbours in the log may not have been neighbours on screen, which hides carry-over."
        add("sampled feed", f"It {verb} only a sample of each feed{evidence}. {effect}")
    if quality.one_view_session_share > 0.5 and facts.has_videos:
        share = f"{quality.one_view_session_share:.0%} of its sessions"
        add("one-view sessions", f"{share} have one view, and say nothing of how one video acts on the next.")
    if quality.tied_share > 0.2 and facts.has_videos:
        share = f"{quality.tied_share:.0%} of its views"
        add(
            "tied timestamps",
            f"{share} share a timestamp with another. They are taken in file order, which may not be true.",
        )
    if facts.watch_from_gaps:
        add("watch from gaps", "Its watch times are gaps between events, which include time spent on anything else.")
    return cautions
