"""The answer in a few plain sentences, for the top of the report and for the command line."""

from typing import TYPE_CHECKING

from addictsim.addiction.findings import Audit
from addictsim.addiction.grouping import MINORS
from addictsim.evaluation.results import Evaluation
from addictsim.report.audit_tables import carryover_gaps, effect_of
from addictsim.report.cells import show
from addictsim.report.simulators import evaluation_sentences

if TYPE_CHECKING:
    from addictsim.studies.results import Study

SYNTHETIC = "This log is synthetic: its figures describe no real users."
_HEADLINES = {
    "reinforcing": "In this log, longer views are followed by longer views: carry-over is reinforcing.",
    "satiating": "In this log, longer views are followed by shorter views: carry-over is satiating.",
    "none detected": "There is no sign that one view lengthens or shortens the next: the verdict is none detected.",
    "inconclusive": "This log cannot say whether watching leads to more watching: the verdict is inconclusive.",
}
_NAMED_GROUPS = 3


def summarise(audit: Audit, evaluation: Evaluation | None = None, study: "Study | None" = None) -> list[str]:
    label = [SYNTHETIC] if audit.source.synthetic else []
    return label + audit_sentences(audit) + simulator_sentences(evaluation, study)


def simulator_sentences(evaluation: Evaluation | None, study: "Study | None") -> list[str]:
    return (evaluation_sentences(evaluation) if evaluation else []) + (study.sentences() if study else [])


def audit_sentences(audit: Audit) -> list[str]:
    """The verdict comes first."""
    cautions = audit.quality.cautions
    if audit.quality.too_thin:
        reasons = [caution.text for caution in cautions if caution.fatal]
        return ["This log is too thin to audit: the verdict is inconclusive.", *reasons, audit.minors.statement]
    limits = ", ".join(caution.kind for caution in cautions)
    sentences = [
        _HEADLINES[audit.carryover.verdict],
        _carryover(audit),
        _leaving(audit),
        " ".join(filter(None, [_minors(audit), _groups(audit)])),
        _usage(audit),
        _curve(audit),
        limits and f"The log has limits that bear on these figures: {limits}.",
    ]
    return [sentence for sentence in sentences if sentence]


def _carryover(audit: Audit) -> str:
    test, effect = audit.carryover, effect_of(audit.carryover)
    if effect is None:
        return test.reason
    estimate = f"The effect is {show(effect, '+z.3f')}"
    if test.verdict in ("none detected", "inconclusive"):
        return f"{test.reason} {estimate}."
    # C is a logarithm, so doubling one watch time multiplies the next by two to the power of the effect.
    change = f"{abs(2**effect.mean - 1):.0%} {'longer' if effect.mean > 0 else 'shorter'}"
    text = f"After a view twice as long as expected, the next is about {change}. {estimate}."
    if test.instrumented and not test.instrumented.weak and (random := effect_of(test.instrumented)):
        return f"{text} After randomised videos, where mood cannot explain it, it is {show(random, '+z.3f')}."
    return f"{text} A mood that drifts within a session could also cause this."


def _leaving(audit: Audit) -> str:
    leaving = audit.carryover.leaving
    odds = {"stays longer": "less", "leaves sooner": "more"}.get(leaving.long_memory.verdict)
    if odds is None or leaving.chance is None or leaving.long_memory.change is None:
        return ""
    after = min(max(leaving.chance + leaving.long_memory.change.mean, 0.0), 1.0)
    return (
        f"After a run of longer views than usual, users are {odds} likely to leave: about {after:.1%} a view, "
        f"against {leaving.chance:.1%} on average."
    )


def _minors(audit: Audit) -> str:
    for finding in audit.carryover.groups:
        if (finding.attribute, finding.group) == ("age", MINORS):
            effect = effect_of(finding)
            size = f", with an effect of {show(effect, '+z.3f')}" if effect else ""
            return f"For users under 18 the verdict is {finding.verdict}{size}."
    return audit.minors.statement


def _groups(audit: Audit) -> str:
    gaps = [
        f"by {high.attribute} ({high.group} {show(high.effect, '+z.2f')}, {low.group} {show(low.effect, '+z.2f')})"
        for high, low in carryover_gaps(audit)
    ]
    differing = [f"by {name}" for name in dict.fromkeys(cohort.attribute for cohort in audit.groups if cohort.differs)]
    sentences = [f"Carry-over differs {_listed(gaps)}."] * bool(gaps)
    sentences += [f"The paper's w differs {_listed(differing)}."] * bool(differing)
    measured = audit.carryover.verdict != "inconclusive" and any(map(effect_of, audit.carryover.groups))
    return " ".join(sentences) or "No clear difference between groups was found." * measured


def _listed(items: list[str]) -> str:
    more = len(items) - _NAMED_GROUPS
    return " and ".join(items[:_NAMED_GROUPS]) + f", and by {more} more" * (more > 0)


def _usage(audit: Audit) -> str:
    usage = audit.usage
    parts = [
        usage.minutes_per_day and f"users watch {show(usage.minutes_per_day)} minutes on an active day",
        usage.night_share and f"{show(usage.night_share, '.1%')} of watch time is at night",
    ]
    text = ", and ".join(part for part in parts if part)
    return text and f"{text[0].upper()}{text[1:]}."


def _curve(audit: Audit) -> str:
    pooled, shuffled = audit.pooled, audit.robustness and audit.robustness.shuffled
    peak = f"a peak at {show(pooled.peak.seconds)} seconds of one video" if pooled.peak.seconds else "no peak"
    text = f"The paper's utility curve has {peak}, and w = {show(pooled.intervals['w'])}."
    control = f" Shuffled sessions give {show(shuffled.w.mean)};" if shuffled else ""
    return f"{text}{control} w alone is not evidence of addiction."
