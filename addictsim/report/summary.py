"""The answer in a few plain sentences, for the top of the report and for the command line."""

from addictsim.addiction.findings import Audit
from addictsim.addiction.grouping import FREQUENCY, MINORS
from addictsim.evaluation.grid import Reproduction
from addictsim.evaluation.results import Evaluation
from addictsim.report.audit_tables import USAGE, carryover_gaps, effect_of, is_minors, usage_gaps
from addictsim.report.cells import show
from addictsim.report.sharing import Shared
from addictsim.report.simulators import evaluation_sentences
from addictsim.studies import summary as study_summary
from addictsim.studies.results import Study
from addictsim.training.history import TrainingLog

SYNTHETIC = "This log is synthetic: its figures describe no real users."
_HEADLINES = {
    "reinforcing": "In this log, longer views are followed by longer views: carry-over is reinforcing.",
    "satiating": "In this log, longer views are followed by shorter views: carry-over is satiating.",
    "none detected": "There is no sign that one view lengthens or shortens the next: the verdict is none detected.",
    "inconclusive": "This log cannot say whether watching leads to more watching: the verdict is inconclusive.",
}
_NAMED_GROUPS = 3
_USAGE_WORDS = {
    "minutes_per_day": "minutes a day",
    "sessions_per_day": "sessions a day",
    "night_share": "the share at night",
    "long_session_share": "long sessions",
}


def summarise(
    audit: Audit,
    evaluation: Evaluation | None = None,
    study: Study | None = None,
    trainings: dict[str, TrainingLog] | None = None,
    reproduction: Reproduction | None = None,
) -> list[str]:
    """A run's stored results in sentences that may be shared."""
    shared = Shared.of(audit, evaluation, study, trainings, reproduction)
    labels = [SYNTHETIC if audit.source.synthetic else "", selection(shared.audit)]
    sentences = [label for label in labels if label] + audit_sentences(shared.audit) + simulator_sentences(shared)
    if shared.reproduction:
        sentences += shared.reproduction.sentences()
    if not evaluation:
        sentences += [f"{name}: {log}" for name, log in shared.trainings.items() if log.steps]
    return sentences


def selection(audit: Audit) -> str:
    """Says that --where left rows out, if it did."""
    filters = " and ".join(audit.source.filters)
    return filters and f"These figures cover only part of the log: the rows that --where selected, with {filters}."


def simulator_sentences(shared: Shared) -> list[str]:
    """The findings of the evaluation and the study."""
    sentences = evaluation_sentences(shared.evaluation) if shared.evaluation else []
    return sentences + (study_summary.summarise(shared.study) if shared.study else []) + shared.withheld


def audit_sentences(audit: Audit) -> list[str]:
    """The verdict comes first."""
    cautions = audit.quality.cautions
    if audit.quality.too_thin:
        reasons = [caution.text for caution in cautions if caution.fatal] + audit.source.alerts
        return ["This log is too thin to audit: the verdict is inconclusive.", *reasons, audit.minors.statement]
    limits = ", ".join(caution.kind for caution in cautions)
    sentences = [
        _HEADLINES[audit.carryover.verdict],
        _carryover(audit),
        *audit.source.alerts,
        _leaving(audit),
        " ".join(filter(None, [_minors(audit), _groups(audit)])),
        _usage(audit),
        *usage_gap_sentences(audit),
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
    return " ".join(sentences) or ("Carry-over does not clearly differ between groups." if measured else "")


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


def usage_gap_sentences(audit: Audit) -> list[str]:
    """Which groups differ in time spent. Minors' nights come first, whether or not they differ."""
    sentences, gaps = [], usage_gaps(audit)
    minors = next(filter(is_minors, audit.groups), None)
    if minors and minors.usage.night_share:
        text = f"Users under 18 spend {show(minors.usage.night_share, '.1%')} of their watch time at night"
        if gap := minors.usage_gaps.get("night_share"):
            text += f", against {gap.others:.1%} for other users: {'a' if gap.is_clear else 'no'} clear difference"
        sentences.append(f"{text}.")
    # An attribute's figure is named once, by minors or else by the group that stands out most.
    clauses: dict[tuple[str, str], str] = {}
    for cohort, figure in gaps:
        spec = USAGE[figure][1]
        own, others = show(getattr(cohort.usage, figure).mean, spec), show(cohort.usage_gaps[figure].others, spec)
        text = f"by {cohort.attribute} in {_USAGE_WORDS[figure]} ({cohort.group} {own}, other users {others})"
        clauses.setdefault((cohort.attribute, figure), text)
    tested = dict.fromkeys(c.attribute for c in audit.groups if c.usage_gaps and c.attribute != FREQUENCY)
    if clauses:
        sentences.append(f"Time spent differs {_listed(list(clauses.values()))}.")
    elif tested:
        sentences.append(f"Time spent does not clearly differ by {', '.join(tested)}.")
    return sentences


def _curve(audit: Audit) -> str:
    pooled, shuffled = audit.pooled, audit.robustness and audit.robustness.shuffled
    peak = f"a peak at {show(pooled.peak.seconds)} seconds of one video" if pooled.peak.seconds else "no peak"
    text = f"The paper's utility curve has {peak}, and w = {show(pooled.intervals['w'])}."
    control = f" Shuffled sessions give {show(shuffled.w.mean)};" if shuffled else ""
    return f"{text}{control} w alone is not evidence of addiction."
