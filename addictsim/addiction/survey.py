"""The audit's two passes over the views. Each takes any set of whole users, and gives sums that add up.

The census finds the pooled fit and the size of each group. The survey, which needs both, fits each user and each group.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction.cohorts import CohortSums
from addictsim.addiction.curve import BandSums, sum_bands
from addictsim.addiction.grouping import Grouping, Levels, Rule, count_levels, find_rules
from addictsim.addiction.prevalence import Scale, Signs, UserCounts
from addictsim.addiction.quality import Coverage
from addictsim.addiction.regression import COEFFICIENTS, PooledSums, Sums, fit_pooled, fit_users
from addictsim.addiction.shrinkage import Prior
from addictsim.addiction.usage import user_totals
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Array
from addictsim.logs import Log
from addictsim.stats.sums import Additive, Ratio


@dataclass(frozen=True)
class Census(Additive):
    moments: PooledSums
    coverage: Coverage
    levels: dict[str, Array]


@dataclass(frozen=True)
class Canvass:
    """What the census needs of the sample."""

    near: Array
    rules: dict[str, Rule]

    def census(self, log: Log) -> Census:
        sums = Sums.of(log.views, halves=False)
        levels = count_levels(self.rules, log.profiles, sums.views)
        return Census(PooledSums.of(sums, self.near), Coverage.of(log.views), levels)


@dataclass(frozen=True)
class Sample:
    """Scored views that fit in memory: all of a small log's, or those of a random set of users."""

    log: Log
    config: UtilityConfig
    sums: Sums
    canvass: Canvass

    @classmethod
    def of(cls, log: Log, config: UtilityConfig) -> "Sample":
        sums = Sums.of(log.views)
        return cls(log, config, sums, Canvass(fit_pooled(sums).coefficients, find_rules(log, sums.views)))


@dataclass(frozen=True)
class Survey(Additive):
    everyone: CohortSums
    groups: dict[str, dict[str, CohortSums]]
    not_identified: int
    counts: UserCounts | None
    bands: list[BandSums]


@dataclass(frozen=True)
class Surveyor:
    prior: Prior
    shrink: bool
    scale: Scale | None
    grouping: Grouping

    @classmethod
    def of(cls, sample: Sample, census: Census) -> "Surveyor":
        prior = Prior.fit(sample.sums, census.moments.fit())
        scale = Scale.of(fit_users(sample.sums), prior.apply(sample.sums))
        return cls(prior, sample.config.shrink, scale, Grouping.of(sample.canvass.rules, census.levels))

    def survey(self, log: Log) -> tuple[Survey, pl.DataFrame, dict[str, Levels]]:
        """The sums, the table of each user's fits, and each user's groups."""
        views, sums, pooled = log.views, Sums.of(log.views, halves=False), self.prior.pooled
        raw, shrunk, usage = fit_users(sums), self.prior.apply(sums), user_totals(views, log.facts)
        stock = np.bincount(views["user"].to_numpy(), views["stock"].to_numpy())

        def cohort(users: Array) -> CohortSums:
            own = (
                (shrunk.coefficients[users, 2], shrunk.perturbed_w_22u[..., users]) if self.shrink else (raw[users, 2],)
            )
            ratios = {name: Ratio.of(totals[users], counts[users]) for name, (totals, counts) in usage.items()}
            return CohortSums(
                PooledSums.of(sums[users], pooled.coefficients), stock[users].sum(), Signs.of(*own), ratios
            )

        groups = self.grouping.assign(log.profiles, sums.views)
        survey = Survey(
            cohort(np.arange(len(sums))),
            {
                attribute: {name: cohort(np.flatnonzero(levels.codes == k)) for k, name in enumerate(levels.names)}
                for attribute, levels in groups.items()
            },
            int(np.isnan(raw[:, 2]).sum()),
            UserCounts.of(raw, shrunk, self.scale) if self.scale else None,
            sum_bands(views, pooled),
        )
        fits = dict(zip(COEFFICIENTS, raw.T, strict=True))
        fits |= {f"{name}_shrunk": values for name, values in zip(COEFFICIENTS, shrunk.coefficients.T, strict=True)}
        users = pl.DataFrame({"user_id": log.profiles["user_id"], "views": sums.views.astype(np.int64), **fits})
        return survey, users.fill_nan(None), groups
