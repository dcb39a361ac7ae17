"""Several audits side by side, and what makes them unlike for like."""

from collections.abc import Callable

from addictsim.addiction.findings import Audit
from addictsim.report.audit_tables import USAGE, effect_of, peak_cell
from addictsim.report.cells import Cell, Table, show
from addictsim.report.sharing import is_few, public_audit

_SETTINGS: dict[str, Callable[[Audit], object]] = {
    "the rows selected by --where": lambda audit: " and ".join(audit.source.filters) or "all",
    "σ": lambda audit: audit.settings.sigma,
    "the stock's form": lambda audit: audit.settings.stock,
    "the cap on completion": lambda audit: "on" if audit.settings.cap_completion else "off",
    "shrinkage": lambda audit: "on" if audit.settings.shrink else "off",
    "the click label": lambda audit: "from watch time" if audit.source.click_derived else "the log's own",
    "the watch time": lambda audit: "gaps between events" if audit.source.watch_from_gaps else "logged",
    "the feed": lambda audit: "a sample" if audit.quality.sampled_feed else "whole",
}


def differences(audits: dict[str, Audit], settings: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Each setting that is not the same in every run, with each run's value."""
    audits = {name: audit for name, audit in audits.items() if not is_few(audit)}
    values = {label: {name: str(read(audit)) for name, audit in audits.items()} for label, read in _SETTINGS.items()}
    for label in dict.fromkeys(label for own in settings.values() for label in own):
        values[label] = {name: own.get(label, "none") for name, own in settings.items()}
    return {label: by_run for label, by_run in values.items() if len(set(by_run.values())) > 1}


def period(audit: Audit) -> str:
    quality = audit.quality
    if quality.first_day is None:
        return f"{quality.span_days:.1f} days on a relative clock"
    return f"{quality.first_day}" + f" to {quality.last_day}" * (quality.last_day != quality.first_day)


def side_by_side(audits: dict[str, Audit]) -> list[Table]:
    """A row per run, so that any number of runs fits the page."""
    logs: list[list[Cell]] = []
    verdicts: list[list[Cell]] = []
    curves: list[list[Cell]] = []
    usage: list[list[Cell]] = []
    for name, audit in audits.items():
        limits = ", ".join(caution.kind for caution in audit.quality.cautions)
        counts: list[Cell] = [None] * 4 if is_few(audit) else [period(audit), audit.users, audit.sessions, audit.views]
        logs.append([name, *counts, " and ".join(audit.source.filters) or None, limits or None])
        if audit.quality.too_thin:
            verdicts.append([name, "too thin to audit", None, None, None])
            continue
        test, pooled = audit.carryover, audit.pooled
        shuffled = audit.robustness.shuffled if audit.robustness else None
        verdicts.append([name, test.verdict, effect_of(test), effect_of(test.long_memory), test.power])
        curves.append([name, *pooled.intervals.values(), shuffled.w if shuffled else None, peak_cell(pooled.peak)])
        usage.append([name, *(getattr(audit.usage, figure) or "withheld" for figure in USAGE)])
    return [
        Table({"Run": "", "Verdict": "", "Carry-over": "z.3f", "Long memory": "z.3f", "Power": ".0%"}, verdicts),
        Table({"Run": "", "a": "z.2f", "b": "z.2f", "w": "z.3f", "Shuffled w": "z.3f", "Peak seconds": ",.0f"}, curves),
        Table({"Run": ""} | dict(USAGE.values()), usage),
        Table(dict.fromkeys(("Run", "Period", "Users", "Sessions", "Views", "Only rows with", "Limits"), ""), logs),
    ]


def comparison_sentences(audits: dict[str, Audit]) -> list[str]:
    """Each run's verdict, and what it is a verdict on."""
    sentences = []
    for name, audit in audits.items():
        effect, label = effect_of(audit.carryover), f"{name} (synthetic)" if audit.source.synthetic else name
        if filters := public_audit(audit).source.filters:
            label += f", only the rows that --where selected, with {' and '.join(filters)}"
        if audit.quality.too_thin:
            sentences.append(f"{label}: too thin to audit.")
        else:
            size = f", with an effect of {show(effect, '+z.3f')}" if effect else ""
            sentences.append(f"{label}: carry-over is {audit.carryover.verdict}{size}.")
    return sentences
