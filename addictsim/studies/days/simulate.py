"""Play every case of a study over days on one chunk of users. Chunks are independent, and their sums add up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from addictsim.addiction.days.outcomes import DAY_OUTCOMES, Days
from addictsim.basics import Array
from addictsim.simulators.days.forecast import MEMBERS, DaySimulator
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.loop import Limits, Plays, Response
from addictsim.simulators.days.schedules import RealDays
from addictsim.stats import Additive
from addictsim.studies.design import in_group

CLUSTERS = 20
EVERYONE, GROUP, UNDER_18 = range(3)
_PLAYED_DAYS_AT_ONCE = 250_000


class Users(NamedTuple):
    """A chunk of users: their past, and their profiles in the order of its codes."""

    past: Past
    profiles: pl.DataFrame


class Case(NamedTuple):
    """A policy under one set of assumptions."""

    limits: Limits
    response: Response
    compliance: float


NO_POLICY = Case(Limits(), Response(), 0.0)


@dataclass(frozen=True)
class DaySums(Additive):
    """Sums over plays, by cluster of users, member and group, of each outcome on each day and, last, over all days."""

    outcomes_cmgod: dict[Case, Array]
    """A case that needs no interval of its own has one cluster and one member."""
    plays_cmg: Array
    users_g2: Array
    """Those of each group whom the policies do not apply to, and those whom they do."""


@dataclass(frozen=True)
class DaySimulation:
    """Plays its cases on any chunk."""

    simulator: DaySimulator
    cases: dict[Case, bool]
    """Whether each is summed by cluster and member."""
    days: int
    plays: int
    """Of each user."""
    group: tuple[str, ...]
    seed: int

    def __call__(self, chunk: tuple[int, Callable[[], Users]]) -> DaySums | None:
        number, load = chunk
        past, profiles = load()
        if not past.sessions["minutes"].sum():  # a tiny partition, whose users came only on a day that is not whole
            return None
        users, rng = len(past), np.random.default_rng([self.seed, 14, number])
        treated = in_group(profiles, self.group)[:-1]
        groups_gu = np.stack([np.ones(users, bool), treated, _under_18(profiles)])
        state, real = past.state(self.simulator.typical_minutes), RealDays(past)
        cluster, user = rng.permutation(users) % CLUSTERS, np.tile(np.arange(users), self.plays)
        member_of = (rng.permutation(users)[user] + np.arange(len(user)) // users) % MEMBERS
        shape = len(groups_gu), len(DAY_OUTCOMES), self.days + 1
        sums = {
            case: np.zeros((*((CLUSTERS, MEMBERS) if apart else (1, 1)), *shape)) for case, apart in self.cases.items()
        }
        plays_cmg = np.zeros((CLUSTERS, MEMBERS, len(groups_gu)))
        for member in np.unique(member_of):
            own = user[member_of == member]
            for part in np.array_split(own, 1 + len(own) * self.days // _PLAYED_DAYS_AT_ONCE):
                plays = Plays.of(self.simulator, state, real, part, self.days, member, rng)
                cells_cgn = (cluster[part] == np.arange(CLUSTERS)[:, None, None]) * groups_gu[:, part].astype(float)
                plays_cmg[:, member] += cells_cgn.sum(-1)
                for case, apart in self.cases.items():
                    applies = treated[part] & (plays.compliance_draw < case.compliance)
                    values_nv = _values(plays.under(case.limits, case.response, applies))
                    cells = cells_cgn.reshape(-1, len(part)) if apart else cells_cgn.sum(0)
                    sums[case][:, member if apart else 0] += (cells @ values_nv).reshape(-1, *shape)
        return DaySums(sums, plays_cmg, np.stack([(groups_gu & ~treated).sum(1), (groups_gu & treated).sum(1)], 1))


def _under_18(profiles: pl.DataFrame) -> Array:
    if "age" not in profiles.columns or not profiles["age"].dtype.is_numeric():
        return np.zeros(len(profiles), bool)
    return in_group(profiles, ["age<18"])[:-1]


def _values(days: Days) -> Array:
    values_nod = np.empty((len(days), len(DAY_OUTCOMES), days.minutes_ud.shape[1] + 1))
    for o, outcome in enumerate(DAY_OUTCOMES.values()):
        values_nod[:, o, :-1] = outcome.by_day(days)
        values_nod[:, o, -1] = outcome.total(values_nod[:, o, :-1])
    return values_nod.reshape(len(days), -1)
