"""The audit: everything that is found in one log, as aggregates that name no user."""

import numpy as np
import polars as pl

from addictsim.addiction.carryover import Carryover, measure_carryover
from addictsim.addiction.cohorts import Cohort, compare_cohorts
from addictsim.addiction.curve import Curve, Extent, Pooled, describe_fit, trace_curve
from addictsim.addiction.grouping import Minors, group_users
from addictsim.addiction.prevalence import PerUser, Signs, describe_users
from addictsim.addiction.quality import Quality, assess_quality
from addictsim.addiction.regression import COEFFICIENTS, Sums, fit_pooled, fit_users
from addictsim.addiction.robustness import Robustness, check_robustness
from addictsim.addiction.shrinkage import shrink
from addictsim.addiction.usage import Usage, total_usage
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Interval, Record
from addictsim.logs.table import Log, LogFacts


class Audit(Record):
    """audit.json. `curve`, `robustness` and `per_user` are null where the log is too thin."""

    rows_read: int
    views: int
    users: int
    sessions: int
    dropped: dict[str, int]
    users_not_identified: int
    """Users whose own views cannot tell a, b and w apart. Their raw fit is null."""
    pooled: Pooled
    carryover: Carryover
    click_auc: Interval | None
    """The NFM's, on views that it did not train on; null where the log has its own click score."""
    curve: Curve | None
    robustness: Robustness | None
    per_user: PerUser | None
    usage: Usage
    usage_withheld: dict[str, str]
    """Why each missing figure of `usage` is missing."""
    usage_notes: list[str]
    minors: Minors
    groups: list[Cohort]
    not_compared: dict[str, str]
    """Why a profile column has no groups."""
    quality: Quality
    source: LogFacts
    settings: UtilityConfig


def describe(
    log: Log, views: pl.DataFrame, sums: Sums, config: UtilityConfig, click_auc: Interval | None, seed: int
) -> tuple[Audit, pl.DataFrame]:
    """The audit of all of a log's scored views, and the table of each user's raw and shrunk fit."""
    fit, raw, extent = fit_pooled(sums), fit_users(sums), Extent.of(views)
    shrunk, sums = shrink(sums, fit), sums.light()
    quality = assess_quality(views, log.facts, len(sums), fit.identified)
    grouping, totals = group_users(log, sums.views), total_usage(views, log.facts, quality)
    signs = Signs.of(shrunk.coefficients[:, 2], shrunk.perturbed_w_22u) if config.shrink else Signs.of(raw[:, 2])
    stock_totals = np.bincount(views["user"].to_numpy(), views["stock"].to_numpy())
    audit = Audit(
        rows_read=log.facts.rows_read,
        views=len(views),
        users=len(sums),
        sessions=round(sums.sessions.sum()),
        dropped=log.facts.dropped,
        users_not_identified=int(np.isnan(raw[:, 2]).sum()),
        pooled=describe_fit(fit, extent),
        carryover=measure_carryover(views, grouping.labels(), seed, sampled_feed=log.facts.sampled_feed),
        click_auc=click_auc,
        curve=None if quality.too_thin else trace_curve(views, fit, extent),
        robustness=None if quality.too_thin else check_robustness(views, sums, config, extent, seed),
        per_user=describe_users(raw, shrunk),
        usage=totals.usage(),
        usage_withheld=totals.withheld,
        usage_notes=totals.notes,
        minors=grouping.minors,
        groups=compare_cohorts(grouping, sums, stock_totals, extent, signs, totals),
        not_compared=grouping.not_compared,
        quality=quality,
        source=log.facts,
        settings=config,
    )
    fits = dict(zip(COEFFICIENTS, raw.T, strict=True))
    fits |= {f"{name}_shrunk": values for name, values in zip(COEFFICIENTS, shrunk.coefficients.T, strict=True)}
    users = pl.DataFrame({"user_id": log.profiles["user_id"], "views": sums.views.astype(np.int64), **fits})
    return audit, users.fill_nan(None)
