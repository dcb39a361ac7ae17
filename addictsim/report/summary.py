"""The answer in a few plain sentences, for the top of the report and for the command line."""

from typing import TYPE_CHECKING, Any

from addictsim.addiction.findings import Audit
from addictsim.addiction.grouping import MINORS
from addictsim.report.audit_tables import effect_of
from addictsim.report.cells import show

if TYPE_CHECKING:
    from addictsim.studies.results import Study

SYNTHETIC = "This log is synthetic: its figures show how the tool works and describe no real users."
_HEADLINES = {
    "reinforcing": "Watching feeds more watching in this log: carry-over is reinforcing.",
    "satiating": "Watching wears off in this log: carry-over is satiating.",
    "none detected": "No carry-over was detected: watching one video for longer does not lengthen the next.",
    "inconclusive": "This log cannot say whether watching feeds more watching: the carry-over test is inconclusive.",
}
_NAMED_GROUPS = 4


def summarise(audit: Audit, evaluation: Any = None, study: "Study | None" = None) -> list[str]:
    label = [SYNTHETIC] if audit.source.synthetic else []
    return label + audit_sentences(audit) + (study.sentences() if study else [])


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
    if audit.quality.sampled_feed or not (change := leaving.long_memory.change):
        return ""
    odds = {"stays longer": "less", "leaves sooner": "more"}.get(leaving.long_memory.verdict)
    if odds is None:
        return ""
    return (
        f"After watching more than usual, users are {odds} likely to leave: the chance, {show(leaving.chance, '.1%')} "
        f"a view, moves by {show(change, '+z.2%').replace('%', '')} points."
    )


def _minors(audit: Audit) -> str:
    for finding in audit.carryover.groups:
        if (finding.attribute, finding.group) == ("age", MINORS):
            effect = effect_of(finding)
            size = f", with an effect of {show(effect, '+z.3f')}" if effect else ""
            return f"For users under 18 the verdict is {finding.verdict}{size}."
    return audit.minors.statement


def _groups(audit: Audit) -> str:
    if not any(cohort.p_adjusted is not None for cohort in audit.groups):
        return ""
    differing = list(dict.fromkeys(cohort.attribute for cohort in audit.groups if cohort.differs))
    if not differing:
        return "No group's w differs clearly from the others'."
    more = f" and {len(differing) - _NAMED_GROUPS} more" * (len(differing) > _NAMED_GROUPS)
    return f"The paper's w differs by {', '.join(differing[:_NAMED_GROUPS])}{more}."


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
