"""Players often write several rows for one view: progress, a start and a stop, each loop, or a row that is sent again.

Two consecutive rows of one user and video are a pair. The clock and the watch times give each pair a pattern, and a
pattern counts only if the log has far more of it than a feed that repeats a video by chance would give.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numba
import numpy as np

from addictsim.basics import Array, InputError, Rows
from addictsim.logs.read.measures import Timeline

LONGEST_PAUSE_SECONDS = 1800.0
"""After a longer one, the same video is another view."""
_SAME_SECONDS = 0.0015
_SHARE_OF_PAIRS = 0.15
"""A pattern must explain this share of the pairs that the others leave, or it is a coincidence among them."""
_TIMES_CHANCE, _TIMES_CHANCE_IF_SWIPED = 3, 10
"""A video that comes again after an ordinary swipe is just what a feed with few choices gives."""
_NEGLIGIBLE_SHARE = 0.01
"""Of the rows. So few pairs are not worth stopping for."""


class Action(IntEnum):
    """What the later row of a pair does to the view."""

    NEW_VIEW = 0
    REPLACES = 1
    ADDS = 2


_EXACT_PATTERNS = {
    "start row": Action.ADDS,
    "stalled": Action.REPLACES,
    "total by step": Action.REPLACES,
    "one step": Action.ADDS,
    "one step, tied": Action.ADDS,
    "total by loop": Action.REPLACES,
    "one loop": Action.ADDS,
    "one loop, tied": Action.ADDS,
    "total by clock": Action.REPLACES,
}
"""In order of precedence. The patterns `tied`, `swiped` and `paused` take the rest, and have no action of their own."""


@dataclass(frozen=True)
class RowForm:
    """How a log writes its views. The default is one row for each."""

    actions: dict[str, Action] = field(default_factory=dict)
    step_seconds: float = np.nan
    """How often a progress row is written."""
    resend_seconds: float | None = None
    """How late a copy of a row can come, even if there was time to play the video again. None: only at once."""
    tolerance_seconds: float = 0.25
    """How exact the clock is."""
    swipe_seconds: tuple[float, float] = (0.0, 0.0)
    """The usual range of the time between the end of one video and the start of another."""


@dataclass(frozen=True)
class Merged:
    """What to do with some rows, all as indices into the timeline."""

    repeats: Array
    """Those that repeat the user, video and time of another row, and add nothing to it."""
    resent: Array
    parts: Array
    """All rows of the views that have several, with each view's earliest row first."""
    starts: Array
    """Where each of those views starts in `parts`."""
    watch_seconds: Array
    """Of each of those views."""


@dataclass(frozen=True)
class _Pairs(Rows):
    earlier: Array
    later: Array
    seconds: Array
    """Between their timestamps."""
    first: Array
    second: Array
    """The two watch times."""
    duration: Array

    @classmethod
    def of(cls, rows: Timeline, earlier: Array, later: Array) -> _Pairs:
        first, second = np.nan_to_num(rows.watch[earlier]), np.nan_to_num(rows.watch[later])
        seconds = (rows.time_us[later] - rows.time_us[earlier]) / 1e6
        duration = np.where(np.isnan(rows.duration[earlier]), rows.duration[later], rows.duration[earlier])
        return cls(earlier, later, seconds, first, second, duration)

    def patterns(self, form: RowForm) -> dict[str, Array]:
        """Which pairs fit each pattern. A pair can fit several."""
        first, second, seconds, tied = self.first, self.second, self.seconds, self.seconds == 0
        fits = {"start row": first == 0}
        on_beat = np.abs(seconds - form.step_seconds) <= form.tolerance_seconds
        fits["stalled"] = _same(first, second) & ~_same(first, form.step_seconds) & on_beat
        for name, unit in (("step", form.step_seconds), ("loop", np.where(self.duration > 0, self.duration, np.nan))):
            is_multiple = _same(first, unit * np.maximum(np.round(first / unit), 1))
            fits[f"total by {name}"] = is_multiple & (second > first) & (second <= first + unit + _SAME_SECONDS)
            fits[f"one {name}"] = ~tied & _same(first, unit) & (second <= unit + _SAME_SECONDS)
            fits[f"one {name}, tied"] = tied & _same(second, unit)
        fits["total by clock"] = ~tied & (second > first) & (np.abs(seconds - second + first) <= form.tolerance_seconds)
        swiped = (seconds - first >= form.swipe_seconds[0]) & (seconds - first <= form.swipe_seconds[1])
        return fits | {"tied": tied, "swiped": ~tied & swiped, "paused": ~tied & ~swiped}


def infer_form(rows: Timeline, choice: str | None, from_gaps: bool) -> RowForm:
    """`choice` is `ReadConfig.repeated_rows`. Watch times that come `from_gaps` between rows can only add up."""
    if choice == "separate" or not len(rows) or (not choice and rows.video.min() == rows.video.max()):
        return RowForm()
    form = RowForm(tolerance_seconds=0.25 if (rows.time_us % 1_000_000).any() else 1.0)
    form = replace(form, resend_seconds=None if from_gaps else _resend_seconds(rows))
    rows = rows[~_copies(rows, form)]
    opens = np.append(True, (np.diff(rows.user) != 0) | (np.diff(rows.video) != 0))
    run, is_tied = np.cumsum(opens), ~opens & (np.diff(rows.time_us, prepend=0) == 0)
    if is_tied.any():  # in the order that their pairs have
        rows = rows[np.lexsort((np.nan_to_num(rows.watch), np.cumsum(~is_tied)))]
    pairs = _consecutive_pairs(rows)
    pairs = pairs[run[pairs.earlier] == run[pairs.later]]
    changes = np.flatnonzero(opens[1:] & (np.diff(rows.user) == 0))
    others = _Pairs.of(rows, changes, changes + 1)
    others = others[others.seconds <= others.first + LONGEST_PAUSE_SECONDS]
    idle = np.quantile(others.seconds - others.first, [0.05, 0.5, 0.95]) if len(others) else np.zeros(3)
    form = replace(form, swipe_seconds=(idle[0] - 0.01, idle[2] + 0.01))
    if not from_gaps:
        form = replace(form, step_seconds=_step_seconds(pairs, rows.watch[opens & np.append(opens[1:], True)]))

    fits, chance_fits, repeats = pairs.patterns(form), others.patterns(form), _chance_repeats(rows[opens])
    actions, left = dict[str, Action](), np.ones(len(pairs), bool)

    def beyond_chance(name: str) -> bool:
        expected = repeats * chance_fits[name].sum() / max(len(others), 1)
        times = _TIMES_CHANCE_IF_SWIPED if name == "swiped" else _TIMES_CHANCE
        return bool((fits[name] & left).sum() > times * expected + min(6, len(rows) / 10))

    for name in [] if from_gaps else 3 * list(_EXACT_PATTERNS):  # a rare form shows once the common ones are out
        if name not in actions and beyond_chance(name) and (fits[name] & left).sum() >= _SHARE_OF_PAIRS * left.sum():
            actions[name], left = _EXACT_PATTERNS[name], left & ~fits[name]
    given = Action.ADDS if from_gaps else {"cumulative": Action.REPLACES, "increments": Action.ADDS}.get(choice or "")
    for name in ("tied", "swiped", "paused"):
        if (fits[name] & left).any() and (choice or beyond_chance(name)):
            action = given or _decide(rows, pairs[fits[name] & left], run, idle[1], actions)
            actions |= {name: action} if action else {}
    if "paused" in actions and idle[2] - idle[0] > 2:  # then a short pause cannot be told from a swipe
        actions.setdefault("swiped", actions["paused"])
    return replace(form, actions={name: actions[name] for name in (*_EXACT_PATTERNS, *fits) if name in actions})


def merge_rows(rows: Timeline, form: RowForm) -> Merged:
    """Find the rows that belong to one view."""
    is_copy = _copies(rows, form)
    same_time = np.zeros(len(rows), bool)
    ties = _ordered(rows, _near_another(rows, 0.0), rows.time_us)
    same_time[ties[1:]] = _same_video(rows, ties) & (np.diff(rows.time_us[ties]) == 0)
    kept = np.flatnonzero(~is_copy)
    pairs = _consecutive_pairs(rows[kept]) if form.actions else _Pairs.of(rows, kept[:0], kept[:0])
    fits = pairs.patterns(form)
    actions = [int(action) for action in form.actions.values()]
    action = np.select([fits[name] for name in form.actions] or [pairs.seconds < 0], actions or [0])
    # A running total that falls has been started again, as after a pause.
    action = np.where((action == Action.REPLACES) & (pairs.second < pairs.first), Action.ADDS, action)
    pairs, action = pairs[action > 0], action[action > 0]

    opens = pairs.earlier != np.append(-1, pairs.later)[:-1]
    view = np.cumsum(opens) - 1
    gained = pairs.second - pairs.first * (action == Action.REPLACES) + pairs.first * opens
    parts, views = kept[np.append(pairs.earlier[opens], pairs.later)], np.append(view[opens], view)
    order = np.lexsort((parts, views))
    is_part = np.zeros(len(rows), bool)
    is_part[parts] = True
    return Merged(
        repeats=np.flatnonzero(same_time & ~is_part),
        resent=np.flatnonzero(is_copy & ~same_time),
        parts=parts[order],
        starts=np.flatnonzero(np.diff(views[order], prepend=-1)),
        watch_seconds=np.bincount(view, gained).round(6),
    )


def _same(seconds: Array, other: Array | float) -> Array:
    return np.abs(seconds - other) <= _SAME_SECONDS


def _ordered(rows: Timeline, chosen: Array, *keys: Array) -> Array:
    """The chosen rows by user, video and these keys."""
    index = np.flatnonzero(chosen)
    return index[np.lexsort([key[index] for key in (*reversed(keys), rows.video, rows.user)])]


def _same_video(rows: Timeline, index: Array) -> Array:
    return (np.diff(rows.user[index]) == 0) & (np.diff(rows.video[index]) == 0)


def _consecutive_pairs(rows: Timeline) -> _Pairs:
    """Those with no other timestamp between them. Rows that share a timestamp are in order of their watch time."""
    index = _ordered(rows, _near_another(rows, LONGEST_PAUSE_SECONDS), rows.time_us, np.nan_to_num(rows.watch))
    moment = np.cumsum(np.diff(rows.time_us, prepend=0) != 0)
    pairs = _Pairs.of(rows, index[:-1], index[1:])
    is_near = pairs.seconds <= np.maximum(pairs.first, pairs.second) + LONGEST_PAUSE_SECONDS
    return pairs[_same_video(rows, index) & (np.diff(moment[index]) <= 1) & is_near]


def _equal_pairs(rows: Timeline) -> _Pairs:
    """Successive rows of one user, video and watch time, whatever lies between them."""
    index = _ordered(rows, _near_another(rows, LONGEST_PAUSE_SECONDS), np.nan_to_num(rows.watch))
    pairs = _Pairs.of(rows, index[:-1], index[1:])
    return pairs[_same_video(rows, index) & (pairs.first == pairs.second)]


def _resend_seconds(rows: Timeline) -> float:
    """From the copies that came too soon to be a second play."""
    pairs = _equal_pairs(rows)
    delays = pairs.seconds[(pairs.seconds > 0) & (pairs.seconds < pairs.first / 2)]
    return 1.5 * float(np.quantile(delays, 0.99)) if len(delays) >= min(10, 1 + len(rows) // 20) else 0.0


def _copies(rows: Timeline, form: RowForm) -> Array:
    """Marks the rows that say again what an earlier one said."""
    pairs, is_copy = _equal_pairs(rows), np.zeros(len(rows), bool)
    is_step, is_loop = _same(pairs.first, form.step_seconds), _same(pairs.first, pairs.duration)
    copied = pairs.seconds == 0
    if form.resend_seconds is not None:
        copied |= (pairs.seconds < pairs.first / 2) | ((pairs.seconds <= form.resend_seconds) & ~is_step & ~is_loop)
    # Where a view's steps or loops share one timestamp, they look alike and each counts.
    counts = (is_step & ("one step, tied" in form.actions)) | (is_loop & ("one loop, tied" in form.actions))
    is_copy[pairs.later[copied & ~(counts & (pairs.seconds == 0))]] = True
    return is_copy


def _step_seconds(pairs: _Pairs, single_watch: Array) -> float:
    """The commonest watch time in views of several rows, if views of a single row seldom have it."""
    pairs = pairs[(pairs.first > 0) & ~_same(pairs.first, pairs.duration) & ~_same(pairs.second, pairs.duration)]
    ends_tie = (pairs.seconds == 0) & ~np.isin(pairs.later, pairs.earlier)
    values, counts = np.unique(np.append(pairs.first, pairs.second[ends_tie]), return_counts=True)
    if not len(values):
        return np.nan
    step = values[counts.argmax()]
    is_rare_alone = counts.max() > 2 * _same(single_watch, step).sum()
    return float(step) if is_rare_alone and counts.max() >= max(2, 0.02 * len(pairs)) else np.nan


def _chance_repeats(runs: Timeline) -> int:
    """How often a video comes again two or three videos later. Swiping back inflates only the first."""
    second, third = (
        np.count_nonzero((runs.user[lag:] == runs.user[:-lag]) & (runs.video[lag:] == runs.video[:-lag]))
        for lag in (2, 3)
    )
    return int(min(second, 2 * third))


def _decide(rows: Timeline, pairs: _Pairs, run: Array, swipe_seconds: float, known: dict[str, Action]) -> Action:
    """Whether these pairs hold running totals or increments, going by how long it is until the next video."""
    tied = pairs.seconds.max() == 0
    if not tied and (pairs.second > pairs.first).mean() < 0.8:
        return Action.ADDS
    after = rows.gaps()[1][pairs.later] - swipe_seconds
    judged = (np.bincount(run)[run[pairs.later]] == 2) & (after < pairs.second + LONGEST_PAUSE_SECONDS)
    played = {Action.ADDS: pairs.second + tied * pairs.first, Action.REPLACES: pairs.second - (not tied) * pairs.first}
    if tied:
        played[Action.NEW_VIEW] = np.where(rows.row[pairs.earlier] < rows.row[pairs.later], pairs.first, pairs.second)
    if judged.any():
        misfit = {action: _misfit((after - seconds)[judged]) for action, seconds in played.items()}
        best, *worse = sorted(misfit, key=misfit.__getitem__)
        if misfit[best] < misfit[worse[-1]] / 2:
            return best
    if len(pairs) < max(20, len(rows) * _NEGLIGIBLE_SHARE * (10 if tied else 1)):
        return Action.NEW_VIEW if tied else Action.ADDS
    if any(name.startswith("total") for name in known):
        return Action.REPLACES
    raise InputError(
        f"{len(pairs) / len(rows):.0%} of the rows repeat the user and video of the row before, and the clock does not "
        "show what their watch times mean. Give --repeated-rows cumulative (each holds the view's total so far), "
        "increments (they add up) or separate (each is a view of its own)."
    )


def _misfit(errors: Array) -> float:
    """Their scatter counts for more than their level, which any steady delay in logging would move."""
    middle = np.median(errors)
    return float(np.median(np.abs(errors - middle)) + abs(middle) / 4)


def _near_another(rows: Timeline, pause_seconds: float) -> Array:
    """Marks the rows whose user has another of that video soon before or after. Most logs have few."""
    return _mark_near(rows.user, rows.video, rows.time_us, np.nan_to_num(rows.watch), pause_seconds)


@numba.njit(cache=True, nogil=True)
def _mark_near(user: Array, video: Array, time_us: Array, watch: Array, pause_seconds: float) -> Array:
    near, latest = np.zeros(len(user), np.bool_), np.full(video.max() + 1 if len(video) else 0, -1, np.int32)
    for row in range(len(user)):
        before, latest[video[row]] = latest[video[row]], row
        if before >= 0 and user[before] == user[row]:
            reach = pause_seconds + max(watch[before], watch[row]) if pause_seconds else 0.0
            if time_us[row] - time_us[before] <= reach * 1e6:
                near[before] = near[row] = True
    return near
