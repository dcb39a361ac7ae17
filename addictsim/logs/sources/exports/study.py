"""All participants' exports → a log of stretches of watching, and what is known of each participant."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from addictsim.basics import Progress, cores, in_threads, no_progress
from addictsim.logs.sources.exports import Problem, UnusableExport
from addictsim.logs.sources.exports.histories import History, read_histories
from addictsim.logs.sources.exports.participants import Participant
from addictsim.logs.sources.exports.watch_time import Watching, infer, stretches

OTHER_CUTS_MINUTES = (1, 2, 3, 5, 10, 20, 30)
HALVES = ("even", "odd")
_MOST_THREADS = 8
"""Each holds one participant's unpacked history."""


@dataclass(frozen=True)
class Donated:
    """What is kept of a folder of exports."""

    stretches: pl.DataFrame
    """`user_id`, `timestamp`, `watch_seconds`, `session_id` and `platform`, by participant and time."""
    participants: pl.DataFrame
    """`user_id`, `platform`, `views`, `censored_views`, `watch_seconds`, `cut_seconds`, and `seconds_per_view` with
    its value on each of `HALVES` of the days. `scale_N` multiplies the totals under a cut of N minutes."""
    unusable: dict[str, Problem]
    dropped: dict[str, int]
    """The entries of the usable histories that are no views, by reason."""


def read_exports(
    participants: Sequence[Participant], gap_minutes: float, cut_seconds: int | None, progress: Progress = no_progress
) -> Donated:
    """Read a few participants at a time, and keep only the times of their entries."""
    unusable, owners, histories = {}, [], []
    results = in_threads(_read, participants, min(cores(), _MOST_THREADS))
    for done, (participant, result) in enumerate(zip(participants, results, strict=True), 1):
        if isinstance(result, Problem):
            unusable[participant.id] = result
        else:
            owners += [participant.id] * len(result)
            histories += result
        progress(done, len(participants))
    if not histories:
        return Donated(pl.DataFrame(), pl.DataFrame(), unusable, {})
    inferred: dict[str, list[Watching]] = {}
    for owner, watching in zip(owners, infer(histories, cut_seconds), strict=True):
        inferred.setdefault(owner, []).append(watching)
    tables, rows = zip(*in_threads(partial(_describe, gap_minutes), list(inferred.items())), strict=True)
    dropped = sum((history.dropped for history in histories), Counter[str]())
    return Donated(pl.concat(tables, rechunk=True), pl.DataFrame(rows).fill_nan(None), unusable, dict(dropped))


def _read(participant: Participant) -> list[History] | Problem:
    try:
        return read_histories(participant.files, participant.root)
    except UnusableExport as error:
        return error.problem


def _describe(gap_minutes: float, owned: tuple[str, list[Watching]]) -> tuple[pl.DataFrame, dict[str, object]]:
    """One participant's stretches and their row. With several platforms, the cut is that of the most watched."""
    name, watchings = owned
    views = [watching.views() for watching in watchings]
    start, watch, censored = map(np.concatenate, zip(*views, strict=True))
    platform = " and ".join(sorted(watching.history.platform for watching in watchings))
    totals = np.array([own_watch.sum() for _, own_watch, _ in views])
    row: dict[str, object] = {"user_id": name, "platform": platform, "views": len(start)}
    row |= {"censored_views": int(censored.sum()), "watch_seconds": totals.sum()}
    row["cut_seconds"] = watchings[totals.argmax()].cut_seconds
    # Only gaps that were seen count here: the censored views would make the halves agree.
    for half, days in {"": ~censored, **{f"_{h}": start // 86_400 % 2 == k for k, h in enumerate(HALVES)}}.items():
        seen = watch[days & ~censored]
        row[f"seconds_per_view{half}"] = seen.mean() if len(seen) else np.nan
    for minutes in OTHER_CUTS_MINUTES:
        scales = [own.mean_seconds(60 * minutes) / own.mean_seconds(own.cut_seconds) for own in watchings]
        row[f"scale_{minutes}"] = np.average(scales, weights=totals)
    rows = pl.concat(stretches(*own) for own in views).sort("start")
    opens = (pl.col.start - pl.col.last_start.cum_max().shift(1) > 60 * gap_minutes).fill_null(True)
    table = rows.select(
        user_id=pl.lit(name),
        timestamp=pl.from_epoch("start").dt.replace_time_zone("UTC"),
        watch_seconds="watch_seconds",
        session_id=opens.cum_sum(),
        platform=pl.lit(platform),
    )
    return table, row
