"""The audit: everything that is found in one log, as aggregates that name no user."""

from addictsim.addiction.carryover import Carryover
from addictsim.addiction.cohorts import Cohort, compare_cohorts
from addictsim.addiction.curve import Curve, Extent, Pooled, describe_fit, draw_curve
from addictsim.addiction.grouping import Minors
from addictsim.addiction.prevalence import PerUser
from addictsim.addiction.quality import Quality, VideoCounts, assess_quality
from addictsim.addiction.robustness import Robustness, check_robustness
from addictsim.addiction.survey import Census, Sample, Survey, Surveyor
from addictsim.addiction.usage import Usage, usage_limits, usage_of
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Record
from addictsim.logs import LogFacts
from addictsim.stats.intervals import Interval


class SampleSize(Record):
    """What a large log's models were fitted to."""

    users: int
    views: int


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
    sample: SampleSize | None = None
    """What the models of a streamed log were fitted to. Null where that is the whole log."""


def conclude(
    sample: Sample,
    surveyor: Surveyor,
    census: Census,
    survey: Survey,
    videos: VideoCounts,
    carryover: Carryover,
    click_auc: Interval | None,
    seed: int,
) -> Audit:
    """Turn the sums of all passes into the findings."""
    views, facts, config = sample.log.views, sample.log.facts, sample.config
    fit, everyone, coverage = surveyor.prior.pooled, survey.everyone, census.coverage
    extent = Extent(everyone.mean_stock, Extent.of(views).longest_consumption)
    quality = assess_quality(views, coverage, videos, facts, fit.users, fit.identified)
    withheld, notes = usage_limits(views, facts, quality, fit.users)
    return Audit(
        rows_read=facts.rows_read,
        views=coverage.views,
        users=fit.users,
        sessions=coverage.sessions,
        dropped=facts.dropped,
        users_not_identified=survey.not_identified,
        pooled=describe_fit(fit, extent),
        carryover=carryover,
        click_auc=click_auc,
        curve=None if quality.too_thin else draw_curve(survey.bands, fit, extent),
        robustness=None if quality.too_thin else check_robustness(views, sample.sums.light(), config, extent, seed),
        per_user=survey.counts.describe(surveyor.scale) if survey.counts and surveyor.scale else None,
        usage=usage_of(everyone.usage, withheld),
        usage_withheld=withheld,
        usage_notes=notes,
        minors=surveyor.grouping.minors,
        groups=compare_cohorts(survey.groups, everyone.signs.positive, extent, withheld),
        not_compared=surveyor.grouping.not_compared,
        quality=quality,
        source=facts,
        settings=config,
        sample=SampleSize(users=len(sample.sums), views=len(views)) if len(views) < coverage.views else None,
    )
