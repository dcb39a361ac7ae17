"""The pooled fit, prevalence and usage of each group (Fig. 5, Table 2), and which groups differ."""

import numpy as np
from scipy.special import stdtr

from addictsim.addiction.curve import Extent, Pooled, describe_fit
from addictsim.addiction.estimates import MIN_USERS, around, holm, wilson
from addictsim.addiction.grouping import Grouping
from addictsim.addiction.prevalence import Signs
from addictsim.addiction.regression import PooledFit, Sums, fit_pooled
from addictsim.addiction.usage import Usage, UserTotals
from addictsim.basics import Array, Interval, Record


class Cohort(Record):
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

    @property
    def differs(self) -> bool:
        return self.p_adjusted is not None and self.p_adjusted < 0.05


def compare_cohorts(
    grouping: Grouping, sums: Sums, stock_totals: Array, extent: Extent, signs: Signs, totals: UserTotals
) -> list[Cohort]:
    """Differences are tested on pooled fits: shrinkage pulls light users further than heavy ones, which moves rates."""
    cohorts: list[Cohort] = []
    p_values: dict[int, float] = {}
    positive = int(signs.positive.sum())
    for attribute, levels in grouping.attributes.items():
        members = [np.flatnonzero(levels.codes == code) for code in range(len(levels.names))]
        fits = [fit_pooled(sums[users]) for users in members]
        # Raw fits leave users out, and a group with too few left would be given away by the other groups' rates.
        rated = all(signs.known[users].sum() >= MIN_USERS for users in members)
        for code, (name, users) in enumerate(zip(levels.names, members, strict=True)):
            difference, p_value = _against_the_rest(fits, code)
            if difference:
                p_values[len(cohorts)] = p_value
            own_extent = Extent(stock_totals[users].sum() / sums.views[users].sum(), extent.longest_consumption)
            has_share = rated and positive >= MIN_USERS
            cohorts.append(
                Cohort(
                    attribute=attribute,
                    group=name,
                    users=len(users),
                    pooled=describe_fit(fits[code], own_extent),
                    rate=signs[users].rate() if rated else None,
                    share=wilson(signs.positive[users].sum() / positive, positive) if has_share else None,
                    w_difference=difference,
                    usage=totals.usage(users),
                )
            )
    for index, adjusted in zip(p_values, holm(np.array(list(p_values.values()))), strict=True):
        cohorts[index] = cohorts[index].model_copy(update={"p_adjusted": float(adjusted)})
    return cohorts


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
    return around(difference, error, int(freedom) + 1), 2 * stdtr(freedom, -abs(difference) / error)
