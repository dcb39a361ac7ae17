"""The audit's findings as tables."""

from addictsim.addiction.carryover.checks import Instrumented
from addictsim.addiction.carryover.findings import Finding, GroupFinding
from addictsim.addiction.days.measures import MEASURES
from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import MINORS
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.addiction.utility.curve import Band, Peak
from addictsim.addiction.utility.shrinkage import PERCENTILES
from addictsim.report import Cell, Table
from addictsim.report.days import day_tables
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS

_WIDEST_EFFECT = 1.0
_GROUP = {"Attribute": "", "Group": "", "Users": ""}


def effect_of(finding: Finding | Instrumented | None) -> Interval | None:
    """None where there is no estimate, where its interval tells next to nothing, or where too few users gave it."""
    if finding is None or finding.effect is None or finding.low is None or finding.high is None:
        return None
    if finding.high - finding.low > _WIDEST_EFFECT or finding.users < MIN_USERS:
        return None
    return Interval(mean=finding.effect, low=finding.low, high=finding.high)


def peak_cell(peak: Peak) -> Cell:
    """The peak in seconds, or that there is none."""
    return peak.seconds or "no peak"


def carryover_gaps(audit: Audit) -> list[tuple[GroupFinding, GroupFinding]]:
    """The highest and lowest group of each attribute where they differ.

    The groups' intervals hold all at once, so a gap between two of them is already corrected for multiple comparisons.
    """
    gaps = []
    for attribute in dict.fromkeys(finding.attribute for finding in audit.carryover.groups):
        measured = [(e, f) for f in audit.carryover.groups if f.attribute == attribute and (e := effect_of(f))]
        if measured:
            top, highest = max(measured, key=lambda pair: pair[0].low)
            bottom, lowest = min(measured, key=lambda pair: pair[0].high)
            if top.low > bottom.high:
                gaps.append((highest, lowest))
    return gaps


def usage_gaps(audit: Audit) -> list[tuple[Cohort, str]]:
    """Each group and figure of time spent that clearly differs from other users': minors first, then nights."""
    gaps = [(cohort, figure) for cohort in audit.groups for figure, gap in cohort.usage_gaps.items() if gap.is_clear]
    return sorted(
        gaps, key=lambda gap: (not is_minors(gap[0]), gap[1] != "night_share", gap[0].usage_gaps[gap[1]].p_adjusted)
    )


def is_minors(cohort: Cohort) -> bool:
    """Whether this is the group of users under 18."""
    return (cohort.attribute, cohort.group) == ("age", MINORS)


def audit_tables(audit: Audit) -> dict[str, Table]:
    """A log that is too thin gives only the tables about the log itself."""
    tables = {"rows": _rows(audit), "quality": _quality(audit)}
    if not audit.quality.too_thin and audit.source.has_videos:
        tables |= {"carryover": _carryover(audit), "leaving": _leaving(audit), "pooled": _pooled(audit)}
        tables |= {"carryover_checks": _checks(audit), "content": _content(audit)}
        tables |= _curves(audit) | _robustness(audit) | _per_user(audit) | _groups(audit)
    tables |= day_tables(audit) | {"usage_differences": _usage_differences(audit)}
    return {name: table for name, table in tables.items() if table.rows}


def _rows(audit: Audit) -> Table:
    counts = [
        ("Used as views" if audit.source.has_videos else "Used", audit.views),
        *((f"Dropped: {why}", rows) for why, rows in audit.dropped.items() if rows),
    ]
    rows: list[list[Cell]] = [[name, count, count / max(audit.rows_read, 1)] for name, count in counts]
    return Table({"Rows": "", "Count": "", "Share": ".1%"}, [*rows, ["Read", audit.rows_read, 1.0]])


def _quality(audit: Audit) -> Table:
    quality = audit.quality
    rows: list[list[Cell]] = [
        ["Users", audit.users],
        ["Sessions", audit.sessions],
        ["Videos", quality.videos],
        ["Views per session", quality.views_per_session],
        ["Sessions with one view, %", 100 * quality.one_view_session_share],
        ["Views that share a timestamp, %", 100 * quality.tied_share],
        ["Views of a video that appears once, %", 100 * quality.seen_once_share],
        ["Median gap between a session's timestamps, seconds", quality.median_gap_seconds],
        ["Median watched in that gap, seconds", quality.median_watched_seconds],
        ["Users whose raw a, b and w are not identified", audit.users_not_identified],
        ["Held-out AUC of the click model (NFM)", audit.click_auc],
    ]
    if not audit.source.has_videos:
        rows = rows[:2]
    for join in audit.source.joins:
        rows.append([f"Views joined to {join.table}, %", 100 * join.views_joined / max(join.views, 1)])
    return Table({"Measure": "", "Value": ""}, [row for row in rows if row[1] is not None])


def _carryover(audit: Audit) -> Table:
    test = audit.carryover
    rows: list[list[Cell]] = [
        [name, effect_of(finding), finding.verdict, finding.power, finding.pairs, finding.users]
        for name, finding in (("The last view", test), ("About the last ten views", test.long_memory))
    ]
    if random := test.instrumented:
        strength = "weak instrument" if random.weak else "strong instrument"
        strength += "" if random.first_stage_f is None else f", F = {random.first_stage_f:,.0f}"
        rows.append(["A randomised last view", effect_of(random), strength, None, random.pairs, random.users])
    if test.persistence:
        rows.append(["Persistence, mood included", test.persistence, "a description", None, test.pairs, test.users])
    columns = {
        "Carry-over from": "",
        "Effect": "z.3f",
        "Verdict": "",
        "Power": ".0%",
        "Pairs of views": "",
        "Users": "",
    }
    return Table(columns, rows)


def _leaving(audit: Audit) -> Table:
    leaving = audit.carryover.leaving
    stocks = (("This view", leaving.short_memory), ("About the ten before it", leaving.long_memory))
    rows: list[list[Cell]] = [[name, stock.change, stock.verdict] for name, stock in stocks if stock.change]
    return Table({"Longer watching in": "", "Change in the chance of leaving": "+z.2pt", "Verdict": ""}, rows)


def _checks(audit: Audit) -> Table:
    results = {True: "passed", False: "failed", None: "not possible"}
    rows: list[list[Cell]] = [[c.name.capitalize(), results[c.passed], c.statement] for c in audit.carryover.checks]
    return Table({"Check": "", "Result": "", "Finding": ""}, rows)


def _content(audit: Audit) -> Table:
    columns = {"Attribute": "", "Content": "", "Views": "", "Carry-over": "z.3f", "Verdict": ""}
    columns |= {"Change in the next view": "z.3f", "Change in leaving": "+z.2pt", "Verdict on leaving": ""}
    rows: list[list[Cell]] = [
        [
            *(own.attribute, own.name, own.views, effect_of(own.carryover), own.carryover.verdict),
            *(own.next_view, own.leaving.change, own.leaving.verdict),
        ]
        for own in audit.carryover.content
    ]
    return Table(columns, rows, sectioned=True)


def _pooled(audit: Audit) -> Table:
    pooled, robustness = audit.pooled, audit.robustness
    rows: list[list[Cell]] = [
        ["a, the gain from the first moments of a video", pooled.intervals["a"]],
        ["b, how fast that gain fades", pooled.intervals["b"]],
        ["w, how much earlier watching adds to it", pooled.intervals["w"]],
    ]
    if robustness and robustness.shuffled:
        rows.append(["w with each session's views shuffled", robustness.shuffled.w])
        rows.append(["w less the shuffled w", robustness.shuffled.excess])
    peaks = (
        ("a/b", "a session's first video", pooled.peak),
        ("(a + wT)/b", "the mean stock", pooled.peak_at_mean_stock),
    )
    for formula, where, peak in peaks:
        rows.append([f"{formula}, in units of C", peak.consumption or peak.ratio])
        rows.append([f"Peak watch time at {where}, seconds", peak_cell(peak)])
    if robustness and robustness.folds:
        rows.append(["Test error on other users, RMSE", robustness.folds.test_rmse])
        rows.append(["The same for a constant", robustness.folds.constant_rmse])
    return Table({"Quantity": "", "Estimate": ""}, rows)


def _curves(audit: Audit) -> dict[str, Table]:
    def bands(unit: str, values: list[Band]) -> Table:
        columns = dict.fromkeys((f"From {unit}", f"Mean {unit}", "Preference", "Fitted utility"), "")
        return Table(columns, [[band.start, band.middle, band.preference, band.fitted] for band in values])

    if not (curve := audit.curve):
        return {}
    model: list[list[Cell]] = [[point.watch_seconds, point.at_zero_stock, point.at_mean_stock] for point in curve.model]
    return {
        "utility_curve": Table(dict.fromkeys(("Seconds", "Utility at zero stock", "Utility at mean stock"), ""), model),
        "preference_by_watch_time": bands("seconds", curve.by_watch_seconds),
        "preference_by_session_time": bands("minutes", curve.by_session_minutes),
    }


def _robustness(audit: Audit) -> dict[str, Table]:
    if not (robustness := audit.robustness):
        return {}
    fits = robustness.folds.fits if robustness.folds else []
    folds: list[list[Cell]] = [[k, fit.a, fit.b, fit.w, fit.test_rmse] for k, fit in enumerate(fits, 1)]
    sigmas: list[list[Cell]] = [[at.sigma, at.w, at.peak.consumption, peak_cell(at.peak)] for at in robustness.by_sigma]
    return {
        "folds": Table(dict.fromkeys(("Fold", "a", "b", "w", "Test RMSE"), ""), folds),
        "sigma": Table(dict.fromkeys(("Sigma", "w", "a/b", "Peak seconds"), ""), sigmas),
    }


def _per_user(audit: Audit) -> dict[str, Table]:
    if not (users := audit.per_user):
        return {}
    spreads = {name: spread for name, spread in (("raw", users.raw), ("shrunk", users.shrunk)) if spread}
    percentiles: list[list[Cell]] = [
        [name, fit, *spread.percentiles[name]] for name in "abw" for fit, spread in spreads.items()
    ]
    shares: list[list[Cell]] = [[f"{fit.capitalize()} w above zero", s.users, s.positive] for fit, s in spreads.items()]
    shares.append(["Own w above zero, at least 95% sure", audit.users, users.clearly_positive])
    shares.append(["Own w below zero, at least 95% sure", audit.users, users.clearly_negative])
    return {
        "user_percentiles": Table(
            {"Percentiles of": "", "Fit": ""} | {f"{p}th": "z.3f" for p in PERCENTILES}, percentiles
        ),
        "prevalence": Table({"Users with": "", "Out of": "", "Share": ".0%"}, shares),
    }


def _groups(audit: Audit) -> dict[str, Table]:
    tested = {(finding.attribute, finding.group): finding for finding in audit.carryover.groups}
    findings: list[list[Cell]] = []
    fits: list[list[Cell]] = []
    for cohort in audit.groups:
        who: list[Cell] = [cohort.attribute, cohort.group, cohort.users]
        finding, pooled = tested.get((cohort.attribute, cohort.group)), cohort.pooled
        verdict = finding.verdict if finding else "inconclusive"
        findings.append([*who, effect_of(finding), verdict, cohort.rate, cohort.share])
        fits.append([*who, *pooled.intervals.values(), peak_cell(pooled.peak), cohort.w_difference, cohort.p_adjusted])
    finding_columns = {"Carry-over": "z.3f", "Verdict": "", "Rate of w > 0": ".0%", "Share of all with w > 0": ".0%"}
    fit_columns = {"a": "z.2f", "b": "z.2f", "w": "z.3f", "Peak seconds": ",.0f", "w less others": "z.3f"}
    return {
        "groups": Table(_GROUP | finding_columns, findings, sectioned=True),
        "group_fits": Table(_GROUP | fit_columns | {"Adjusted p": ".3f"}, fits, sectioned=True),
    }


def _usage_differences(audit: Audit) -> Table:
    rows: list[list[Cell]] = []
    for cohort, figure in usage_gaps(audit):
        measure, gap = MEASURES[figure], cohort.usage_gaps[figure]
        # Shares are in percent, so that one column can hold them and minutes.
        scale, unit = (100, ", % (the difference in points)") if measure.is_share else (1, "")
        own, difference = getattr(cohort.usage, figure).mean, {end: scale * value for end, value in gap.difference}
        levels = [scale * own, scale * gap.others, Interval(**difference)]
        rows.append([cohort.attribute, cohort.group, measure.heading + unit, *levels, gap.p_adjusted])
    numbers = {"This group": ".1f", "Other users": ".1f", "Difference": "+z.1f", "Adjusted p": ".3f"}
    return Table({"Attribute": "", "Group": "", "Figure": ""} | numbers, rows)
