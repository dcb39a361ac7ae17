"""A simulator against the real held-out sessions, which a reader should see before any policy."""

from collections.abc import Collection

import numpy as np

from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array, Interval
from addictsim.logs.sessions import Split
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Logged, Simulator
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.stats.small_groups import MIN_USERS
from addictsim.studies import tally
from addictsim.studies.config import MAX_FEED_VIEWS
from addictsim.studies.groups import count_users
from addictsim.studies.outcomes import NAMES, Measured
from addictsim.studies.results import Check, Checks

MAX_VIEWS = 200_000
_MIN_BAND_VIEWS = 200
_POSITIONS = {"1": 0, "2": 1, "3 to 5": 2, "6 to 10": 5, "11 to 20": 10, "21 to 50": 20, "over 50": 50}
_SHORT_SECONDS, _LONG_SECONDS = 3, (30, 60, 180)
_TOTALS = {
    "minutes_per_session": "minutes per session",
    "views_per_session": "views per session",
    "long_session_share": "the share of long sessions",
}


def check_views(basis: Basis, simulator: Simulator, logged: Logged, max_views: int, seed: int) -> Checks | None:
    """On random held-out sessions with about `max_views` views in all. None where they are of too few users."""
    longest = min(max(max_views // MIN_USERS, 1), MAX_FEED_VIEWS)
    real = logged[logged.session_rows(Split.TEST, max_views, np.random.default_rng([seed, 5]), longest)]
    starts = np.flatnonzero(real.context.position == 0)
    user = np.unique(real.context.showing.user, return_inverse=True)[1]
    if count_users(user) < MIN_USERS:
        return None
    chance = simulator.replay(real.context).leave_nk[np.arange(len(real)), real.bin].astype(float)

    def leaving(bands: dict[str, Array]) -> list[Check]:
        shown = {label: rows for label, rows in bands.items() if count_users(user[rows]) >= MIN_USERS}
        return [_compare(label, real.left[rows], chance[rows], user[rows]) for label, rows in shown.items()]

    bands = int(np.clip(real.left.sum() // 25, 1, 8))
    ranked = np.array_split(np.argsort(chance, kind="stable"), bands)
    stage = np.searchsorted(list(_POSITIONS.values()), real.context.position, "right") - 1
    stages = {label: np.flatnonzero(stage == k) for k, label in enumerate(_POSITIONS)}

    # The same videos, so that each user has as many simulated views as real ones and the two are equally noisy.
    feeds = Feeds(real.context.showing, starts, np.diff(starts, append=len(real)))
    member = np.arange(len(starts)) * simulator.members // len(starts)
    free = play(basis, simulator, feeds, streams(seed, 5, starts), member, leaving=False).consumption
    both = to_seconds(np.stack([real.consumption, free])).round(6)
    tails = {f"the share of views under {_SHORT_SECONDS} s": both < _SHORT_SECONDS}
    tails |= {f"the share of views over {seconds} s": both > seconds for seconds in _LONG_SECONDS}
    return Checks(
        views=len(real),
        leaving=_compare("the chance of leaving", real.left, chance, user),
        leaving_by_forecast=leaving({f"band {k + 1}": rows for k, rows in enumerate(ranked)}),
        leaving_by_position=leaving({label: rows for label, rows in stages.items() if len(rows) >= _MIN_BAND_VIEWS}),
        tails=[_compare(label, hits[0], hits[1], user) for label, hits in tails.items()],
        user_spread=_spread(real.consumption, free, user),
    )


def check_totals(
    simulated_cms: Array, cluster: Array, minutes: Array, views: Array, long_minutes: float, withheld: Collection[str]
) -> list[Check]:
    """The logged order's simulated sessions against what really happened in the same ones."""
    real_cms = np.zeros_like(simulated_cms)
    columns = {tally.PLAYS: None, tally.MINUTES: minutes, tally.VIEWS: views, tally.LONG: minutes > long_minutes}
    for column, values in columns.items():
        real_cms[..., column] = np.bincount(cluster, values)[:, None]
    real, simulated = Measured.of(real_cms), Measured.of(simulated_cms)
    gaps = (simulated - real).intervals()
    return [
        Check(label=label, real=real.values[k], simulated=simulated.values[k], gap=gaps[name])
        for name, label in _TOTALS.items()
        if name not in withheld
        for k in [NAMES.index(name)]
    ]


def _compare(label: str, real: Array, simulated: Array, user: Array) -> Check:
    gap, counts = simulated.astype(float) - real, np.bincount(user)
    influence = (np.bincount(user, gap) - gap.mean() * counts)[counts > 0] / len(gap)
    interval = Interval.clustered(gap.mean(), influence) if len(influence) > 1 else None
    return Check(label=label, real=real.mean(), simulated=simulated.mean(), gap=interval)


def _spread(real: Array, simulated: Array, user: Array) -> Check | None:
    counts = np.bincount(user)
    means_2u = np.stack([np.bincount(user, values) for values in (real, simulated)]) / counts
    spread = means_2u.std(1, keepdims=True)
    if len(counts) < 3 or not spread.all():
        return None
    influence_2u = ((means_2u - means_2u.mean(1, keepdims=True)) ** 2 - spread**2) / (2 * spread * len(counts))
    gap = Interval.clustered(spread[1, 0] - spread[0, 0], influence_2u[1] - influence_2u[0])
    return Check(label="the spread between users", real=spread[0, 0], simulated=spread[1, 0], gap=gap)
