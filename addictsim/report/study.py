"""A what-if study in tables. The first simulator is the one shown in full."""

from collections.abc import Iterator

from addictsim.basics import Interval
from addictsim.report.cells import Cell, Table
from addictsim.studies.config import Policy
from addictsim.studies.results import Comparison, Estimate, Outcomes, PolicyResult, Study

_TIME = {
    "minutes_per_session": ("Minutes", ".2f"),
    "views_per_session": ("Views", ".1f"),
    "long_session_share": ("Long sessions", ".1%"),
    "mean_preference": ("Preference", ".3f"),
    "category_diversity": ("Diversity", ".1%"),
    "repeat_share": ("Repeats", ".1%"),
}
_CURVE = {
    "a": ("a", ".2f"),
    "b": ("b", ".2f"),
    "w": ("w", ".3f"),
    "peak_ratio": ("a/b", ".2f"),
    "peak_seconds": ("Peak, seconds", ".1f"),
    "carryover": ("Carry-over", ".3f"),
}
_BY_GROUP = {
    name: (_TIME | _CURVE)[name] for name in ("minutes_per_session", "long_session_share", "mean_preference", "w")
}


def main_of(study: Study) -> Comparison:
    return next(iter(study.simulators.values()))


def change_of(estimate: Estimate | None) -> Interval | None:
    return estimate.change if estimate else None


def study_tables(study: Study) -> dict[str, Table]:
    main, several = main_of(study), len(study.simulators) > 1
    every = [(name, own) for name, found in study.simulators.items() for own in found.policies.values()]
    checks: list[list[Cell]] = [
        [
            name,
            check.label.removeprefix("the ").capitalize(),
            check.real,
            check.simulated,
            check.gap,
            "off" if check.off else None,
        ]
        for name, found in study.simulators.items()
        if found.checks
        for check in (found.checks.leaving, *found.checks.totals, *found.checks.tails, found.checks.user_spread)
        if check
    ]
    reach: list[list[Cell]] = [
        [name, p.label, p.sessions_changed, p.sessions_reranked, p.ran_out_share, *_outside(p)] for name, p in every
    ]
    reranked: list[list[Cell]] = [[p.label, p.minutes_against_nfm] for p in main.policies.values()]
    sweeps: list[list[Cell]] = [
        [Policy(kind, point.strength).label, change_of(point.minutes_per_session), change_of(point.mean_preference)]
        for kind, points in main.sweeps.items()
        for point in points
    ]
    agreement: list[list[Cell]] = [
        [row.simulator, main.policies[row.policy].label, row.llm, row.fast, row.gap, row.verdict]
        for row in study.agreement
    ]
    changes = dict.fromkeys(("By the LLM", "By the fast simulator", "Difference"), "+z.2f")
    shares = dict.fromkeys(("Sessions changed", "Changed from NFM", "Feed ran out", "Views outside training"), ".1%")
    tables = {
        "study_checks": _sectioned(
            {"Simulator": "", "Figure": "", "Real": "", "Simulated": "", "Difference": "", "": ""}, checks, several
        ),
        "study_feeds": _sectioned({"Simulator": "", "Policy": ""} | shares | {"Mostly by": ""}, reach, several),
        "study_levels": _outcomes(every, _TIME, False, several),
        "study_changes": _outcomes(every, _TIME, True, several),
        "study_against_nfm": Table({"Re-ranker": "", "Minutes": "+z.2f"}, [row for row in reranked if row[1]]),
        "study_curve_levels": _outcomes(every, _CURVE, False, several),
        "study_curve_changes": _outcomes(every, _CURVE, True, several),
        "study_sweeps": Table({"Policy": "", "Minutes": "+z.2f", "Preference": "+z.3f"}, sweeps),
        "study_groups": Table({"Policy": "", "Group": "", "Users": ""} | _group_columns(), list(_groups(main)), True),
        "study_agreement": Table({"Simulator": "", "Policy": ""} | changes | {"Verdict": ""}, agreement, True),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _outside(policy: PolicyResult) -> list[Cell]:
    return [policy.outside_training_share, policy.outside_training_feature]


def _cells(outcomes: Outcomes, names: dict[str, tuple[str, str]], changes: bool) -> list[Cell]:
    return [change_of(getattr(outcomes, name)) if changes else getattr(outcomes, name) for name in names]


def _outcomes(
    every: list[tuple[str, PolicyResult]], names: dict[str, tuple[str, str]], changes: bool, several: bool
) -> Table:
    columns = {heading: "+" * changes + "z" + spec for heading, spec in names.values()}
    shown = [(name, policy) for name, policy in every if not changes or policy.verdict != "baseline"]
    rows: list[list[Cell]] = [[name, policy.label, *_cells(policy, names, changes)] for name, policy in shown]
    return _sectioned({"Simulator": "", "Policy": ""} | columns, rows, several)


def _sectioned(columns: dict[str, str], rows: list[list[Cell]], several: bool) -> Table:
    """With one simulator there is no need to name it."""
    return Table(columns, rows, True) if several else Table(dict(list(columns.items())[1:]), [row[1:] for row in rows])


def _group_columns() -> dict[str, str]:
    return {"Minutes": ".2f"} | {f"Change in {heading.lower()}": "+z" + spec for heading, spec in _BY_GROUP.values()}


def _groups(main: Comparison) -> Iterator[list[Cell]]:
    for policy in main.policies.values():
        for group, own in policy.groups.items():
            yield [policy.label, group, own.users, own.minutes_per_session, *_cells(own, _BY_GROUP, True)]
