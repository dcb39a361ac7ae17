"""An experiment's effects from Polars and tea-tasting. It checks no value and merges no repeated row."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl
import tea_tasting as tt
from polars import col

from benchmarks.peers import GAP_MS, TIME_BITS

DAY_MS, HOUR_MS = 86_400_000, 3_600_000
Spans = dict[str, tuple[int, int]]
"""Each window's first day since 1970, and the day after its last."""


def spans_of(first: int, start: int, end: int, last: int) -> Spans:
    """The days before, during and after, and each week of the last two."""
    spans = {"before": (first, start), "during": (start, end + 1), "after": (end + 1, last + 1)}
    for period in ("during", "after"):
        edges = [*range(*spans[period], 7), spans[period][1]]
        spans |= {f"{period} {week}": span for week, span in enumerate(pairwise(edges), 1)}
    return spans


def minutes_only(log: Path, arms: Path, spans: Spans) -> dict[str, Any]:
    """Minutes a day during and after, which need no sessions and so no sort."""
    day = col.timestamp.to_physical() // DAY_MS
    sums = {
        name: (col.watch_seconds * day.is_between(*spans[name], "left") / (60 * (spans[name][1] - spans[name][0])))
        for name in ("before", "during", "after")
    }
    users = pl.scan_parquet(log).select("user_id", **sums).group_by("user_id").sum()
    table = pl.scan_parquet(arms).join(users, "user_id", "left").fill_null(0).collect(engine="streaming")
    metrics = {f"minutes_per_day {period}": tt.Mean(period, "before") for period in ("during", "after")}
    return dict(tt.Experiment(metrics, variant="arm").analyze(table, "control"))


def same_results(log: Path, arms: Path, spans: Spans) -> dict[str, Any]:
    """What `addictsim experiment` gives: ten outcomes, during and after, by week, and by use before the start."""
    # User and time in one sort key, which is Polars' fastest way to sessions. It needs small whole numbers as ids.
    key = col.user_id * 2**TIME_BITS + (col.timestamp.to_physical() - 2**TIME_BITS)
    views = pl.scan_parquet(log).select(key=key, minutes=col.watch_seconds / 60).sort("key").collect(engine="streaming")
    time, opens = col.key % 2**TIME_BITS + 2**TIME_BITS, (col.key.diff() > GAP_MS).fill_null(True)
    is_night = ~(time % DAY_MS).is_between(6 * HOUR_MS, 22 * HOUR_MS, "left")
    marked = views.lazy().select(
        "minutes", user_id=col.key // 2**TIME_BITS, day=time // DAY_MS, night=col.minutes * is_night, opens=opens
    )
    part = (col.opens | (col.day.diff() != 0)).cum_sum().set_sorted().alias("part")
    firsts, totals = col("user_id", "day", "opens").first(), col("minutes", "night").sum()
    parts = marked.group_by(part, maintain_order=True).agg(firsts, totals, views=pl.len()).collect().lazy()
    whole = {name: col(name).sum().over("session") * col.opens for name in ("minutes", "views")}
    parts = parts.with_columns(session=col.opens.cum_sum()).with_columns(length=whole["minutes"], views=whole["views"])
    sums = col("minutes", "night", "opens", "length", "views").sum()
    days = parts.group_by("user_id", "day").agg(sums, long=(col.length > 20).sum())

    per_day = {
        "minutes_per_day": col.minutes,
        "night_minutes_per_day": col.night,
        "over_60_share": col.minutes > 60.001,
        "over_120_share": col.minutes > 120.001,
        "opens_per_day": col.opens,
        "active_share": pl.lit(1),
    }
    per_session = {"minutes_per_session": col.length, "views_per_session": col.views, "long_session_share": col.long}
    added, latest = {}, {}
    for window, (first, stop) in spans.items():
        share = col.day.is_between(first, stop, "left") / (stop - first)
        added |= {f"{name} {window}": own * share for name, own in (per_day | per_session).items()}
        latest[f"retention {window}"] = col.day.is_between(max(first, stop - 7), stop, "left").cast(pl.Float64)
    users = days.select("user_id", **added, **latest).group_by("user_id").agg(col(*added).sum(), col(*latest).max())
    table = pl.scan_parquet(arms).join(users, "user_id", "left").fill_null(0).collect()

    def analyse(rows: pl.DataFrame, windows: list[str]) -> dict[str, Any]:
        metrics = {}
        for window in windows:
            metrics |= {f"{n} {window}": tt.Mean(f"{n} {window}", f"{n} before") for n in (*per_day, "retention")}
            for name in per_session:
                columns = (f"{own} {span}" for span in (window, "before") for own in (name, "opens_per_day"))
                metrics[f"{name} {window}"] = tt.RatioOfMeans(*columns)
        return dict(tt.Experiment(metrics | {"ratio": tt.SampleRatio()}, variant="arm").analyze(rows, "control"))

    results = analyse(table, list(spans)[1:])
    band = sum(col("minutes_per_day before") > cut for cut in (0, 10, 30, 60))
    for (number,), rows in table.group_by(band):
        if len(rows) >= 100:
            results |= {f"{name} group {number}": own for name, own in analyse(rows, ["during", "after"]).items()}
    return results
