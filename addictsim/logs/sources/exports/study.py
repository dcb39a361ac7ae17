"""All participants' exports → a log of stretches of watching, and what is known of each participant."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from addictsim.basics import Progress, cores, in_threads, no_progress
from addictsim.logs.read.cleaning import PLACEHOLDER_ID
from addictsim.logs.read.values import spell_ids
from addictsim.logs.sources.exports import Problem, UnusableExport
from addictsim.logs.sources.exports.histories import History, read_histories
from addictsim.logs.sources.exports.participants import Participant
from addictsim.logs.sources.exports.watch_time import Watching, infer, stretches

OTHER_CUTS_MINUTES = (1, 2, 3, 5, 10, 20, 30)
_MOST_THREADS = 8
"""Each holds one participant's unpacked history."""


@dataclass(frozen=True)
class Donated:
    """What is kept of a folder of exports."""

    stretches: pl.DataFrame
    """`user_id`, `timestamp`, `watch_seconds`, `session_id`, `views`, `seen_views` and `seen_seconds`."""
    participants: pl.DataFrame
    """`user_id`, `platform`, `cut_seconds`, and `scale_N`: the factor on the totals under a cut of N minutes."""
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
    return Donated(pl.concat(tables, rechunk=True), pl.DataFrame(rows), unusable, dict(dropped))


def _read(participant: Participant) -> list[History] | Problem:
    _, spelled = spell_ids(pl.Series([participant.id]), "A participant's name")
    if spelled[0] != participant.id or re.search(PLACEHOLDER_ID, participant.id):
        return Problem.NO_ID
    try:
        return read_histories(participant.files, participant.root)
    except UnusableExport as error:
        return error.problem


def _describe(gap_minutes: float, owned: tuple[str, list[Watching]]) -> tuple[pl.DataFrame, dict[str, object]]:
    """One participant's stretches and their row. With several platforms, the cut is that of the most watched."""
    name, watchings = owned
    tables = [stretches(*watching.views()) for watching in watchings]
    totals = np.array([table["watch_seconds"].sum() for table in tables])
    platform = " and ".join(sorted(watching.history.platform for watching in watchings))
    row = {"user_id": name, "platform": platform, "cut_seconds": watchings[totals.argmax()].cut_seconds}
    for minutes in OTHER_CUTS_MINUTES:
        scales = [own.mean_seconds(60 * minutes) / own.mean_seconds(own.cut_seconds) for own in watchings]
        row[f"scale_{minutes}"] = np.average(scales, weights=totals)
    opens = (pl.col.start - pl.col.last_start.cum_max().shift(1) > 60 * gap_minutes).fill_null(True)
    timestamp = pl.from_epoch("start").dt.replace_time_zone("UTC")
    table = (
        pl.concat(tables)
        .sort("start")
        .with_columns(user_id=pl.lit(name), timestamp=timestamp, session_id=opens.cum_sum())
    )
    return table.drop("start", "last_start"), row
