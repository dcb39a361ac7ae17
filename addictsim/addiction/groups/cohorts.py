"""The pooled fit, prevalence and usage of each group (Fig. 5, Table 2), and which groups differ."""

from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from addictsim.addiction.days import TRENDS, Figure, Usage, usage_of
from addictsim.addiction.days.measures import MEASURES
from addictsim.addiction.days.sums import UseSums
from addictsim.addiction.days.trends import Trend
from addictsim.addiction.groups import FREQUENCY
from addictsim.addiction.utility import PooledFit, PooledSums
from addictsim.addiction.utility.curve import Extent, Pooled, describe_fit
from addictsim.addiction.utility.shrinkage import Signs
from addictsim.basics import Record
from addictsim.stats import Additive, add, intervals
from addictsim.stats.intervals import Interval, around, holm, wilson
from addictsim.stats.small_groups import MIN_USERS, shown_groups


class UsageGap(Record):
    """One figure of time spent in a group, against the attribute's other users."""

    others: float
    difference: Interval
    """The group's figure less the others'."""
    p_adjusted: float
    """By Holm's method over every figure of every group."""

    @property
    def is_clear(self) -> bool:
        """Whether the difference is more than chance, allowing for the number of comparisons."""
        return self.p_adjusted < 0.05


class Cohort(Record):
    """What the audit found in one group of users."""

    attribute: str
    group: str
    users: int
    pooled: Pooled
    rate: Interval | None
    """The share of this group's users whose w is above zero."""
    share: Interval | None
    """This group's share of all users whose w is above zero, as in Table 2. It mostly reflects the group's size."""
    w_difference: Interval | None = None
    """The group's pooled w less the mean of the attribute's other groups, weighted by their users."""
    p_adjusted: float | None = None
    """For that difference, by Holm's method over every group of every attribute."""
    usage: Usage
    usage_gaps: dict[str, UsageGap] = {}
    """By the name of the figure in `usage`."""
    trend: Trend | None = None

    @property
    def differs(self) -> bool:
        """Whether the group's w clearly differs from the other groups'."""
        return self.p_adjusted is not None and self.p_adjusted < 0.05


@dataclass(frozen=True)
class CohortSums(Additive):
    """All that the fit of a set of users is computed from."""

    moments: PooledSums
    stock: float
    signs: Signs

    @property
    def mean_stock(self) -> float:
        """Over the users' views."""
        return self.stock / self.moments.views


def describe_cohorts(groups: dict[str, dict[str, UseSums]], withheld: dict[str, str]) -> list[Cohort]:
    """Each group's use across days, with no fit yet. `groups` is by attribute and then group."""
    shown = {attribute: _shown_figures(attribute, members, withheld) for attribute, members in groups.items()}
    gaps = _usage_gaps(groups, shown)
    return [
        Cohort(
            attribute=attribute,
            group=name,
            users=sums.users,
            pooled=Pooled.unfitted(),
            rate=None,
            share=None,
            usage=usage_of({figure: own for figure, own in sums.figures.items() if name in shown[attribute][figure]}),
            usage_gaps=gaps[attribute, name],
            trend=sums.trend.describe() if sums.trend and name in shown[attribute][TRENDS] else None,
        )
        for attribute, members in groups.items()
        for name, sums in members.items()
    ]


def with_fits(
    cohorts: list[Cohort], groups: dict[str, dict[str, CohortSums]], positive: int, extent: Extent
) -> list[Cohort]:
    """Differences are tested on pooled fits: shrinkage pulls light users further than heavy ones, which moves rates.

    `groups` is by attribute and then group, and `positive` counts all the users whose w is above zero.
    """
    found: dict[tuple[str, str], dict[str, Any]] = {}
    p_values: dict[tuple[str, str], float] = {}
    for attribute, members in groups.items():
        fits = [sums.moments.fit() for sums in members.values()]
        # Raw fits leave users out, and a group with too few left would be given away by the other groups' rates.
        rated = all(sums.signs.known >= MIN_USERS for sums in members.values())
        for code, (name, sums) in enumerate(members.items()):
            difference, p_value = _against_the_rest(fits, code)
            if difference:
                p_values[attribute, name] = p_value
            found[attribute, name] = {
                "pooled": describe_fit(fits[code], Extent(sums.mean_stock, extent.longest_consumption)),
                "rate": sums.signs.rate() if rated else None,
                "share": wilson(sums.signs.positive / positive, positive) if rated and positive >= MIN_USERS else None,
                "w_difference": difference,
            }
    for group, adjusted in zip(p_values, holm(np.array(list(p_values.values()))), strict=True):
        found[group]["p_adjusted"] = float(adjusted)
    return [cohort.model_copy(update=found[cohort.attribute, cohort.group]) for cohort in cohorts]


def _shown_figures(attribute: str, members: dict[str, UseSums], withheld: dict[str, str]) -> dict[str, list[str]]:
    """The groups for which each figure, and the trend, may be shown. Not every user counts towards every figure."""
    counts = {figure: [sums.figures[figure].users for sums in members.values()] for figure in MEASURES}
    counts[TRENDS] = [sums.trend.change.users if sums.trend else 0 for sums in members.values()]
    # Users who stay have more views, so groups that are made by views would show retention that they did not cause.
    hidden = {*withheld, *(("retention", TRENDS) if attribute == FREQUENCY else ())}
    return {
        figure: [] if figure in hidden else list(compress(members, shown_groups([[n] for n in users], [0])))
        for figure, users in counts.items()
    }


def _usage_gaps(
    groups: dict[str, dict[str, UseSums]], shown: dict[str, dict[str, list[str]]]
) -> dict[tuple[str, str], dict[str, UsageGap]]:
    """Test each figure of time spent in each group against the attribute's other users."""
    gaps: dict[tuple[str, str], dict[str, UsageGap]] = {}
    tests = []
    for attribute, members in groups.items():
        for name, sums in members.items():
            gaps[attribute, name] = {}
            for figure, own in sums.figures.items():
                # Groups that are made by how much users watch differ in that by construction.
                if name not in shown[attribute][figure] or (attribute == FREQUENCY and figure != "night_share"):
                    continue
                rest = reduce(add, (other.figures[figure] for other in members.values() if other is not sums))
                if min(own.users, rest.users) >= MIN_USERS:
                    tests.append((gaps[attribute, name], figure, rest.mean, *_ratio_gap(own, rest)))
    for (found, figure, others, difference, _), p in zip(tests, holm(np.array([t[-1] for t in tests])), strict=True):
        if difference:
            found[figure] = UsageGap(others=others, difference=difference, p_adjusted=p)
    return gaps


def _ratio_gap(own: Figure, rest: Figure) -> tuple[Interval | None, float]:
    """The difference and its p-value, with the larger of Welch's error and that of a random split of the users.

    Welch's alone is far too small where a group happens to have none of something rare, such as long sessions.
    """
    both, users = add(own, rest), min(own.users, rest.users)
    split = both.standard_error * np.sqrt(both.users / own.users + both.users / rest.users)
    gap, error = own.mean - rest.mean, max(np.hypot(own.standard_error, rest.standard_error), split)
    return around(gap, error, users), intervals.p_value(gap, error, users) if error > 1e-9 else 1.0


def _against_the_rest(fits: list[PooledFit], code: int) -> tuple[Interval | None, float]:
    """Welch's test. Groups share no user, so their fits are independent."""
    w, variance, users = np.array([(fit.coefficients[2], fit.covariance[2, 2], fit.users) for fit in fits]).T
    usable = variance > 1e-20
    if not usable[code] or usable.sum() < 2:
        return None, 1.0
    contrast = -users / (users[usable].sum() - users[code])
    contrast[code] = 1.0
    difference, parts = (contrast * w)[usable].sum(), (contrast**2 * variance)[usable]
    error, freedom = np.sqrt(parts.sum()), parts.sum() ** 2 / (parts**2 / (users[usable] - 1)).sum()
    return around(difference, error, int(freedom) + 1), intervals.p_value(difference, error, freedom + 1)
