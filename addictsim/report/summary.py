"""Every finding in an analyst's terms, for the report's appendix and for `addictsim show --details`."""

import re

from addictsim.addiction.days.measures import MEASURES
from addictsim.addiction.donations import Donation
from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import FREQUENCY, MINORS
from addictsim.evaluation import Evaluation, Reproduction
from addictsim.evaluation.verdict import llm_sentence
from addictsim.experiments.results import NO_EXPERIMENTS, Experiments
from addictsim.report import show
from addictsim.report.audit_tables import carryover_gaps, effect_of, is_minors, usage_gaps
from addictsim.report.day_studies import day_study_sentences, week_sentences
from addictsim.report.days import response_sentences, returns_sentence, trend_sentences
from addictsim.report.donations import cut_sentence, origin_sentence, reliability_sentence, survey_sentences
from addictsim.report.experiments import experiments_sentences
from addictsim.report.sharing import Shared
from addictsim.report.tables import evaluation_sentences
from addictsim.studies import results as study_summary
from addictsim.studies.days.results import DayStudy
from addictsim.studies.results import Study
from addictsim.training.config import TrainingLog

SYNTHETIC = "This log is synthetic: its figures describe no real users."
VERDICTS = {
    "reinforcing": "In this log, a longer view causes a longer next view: carry-over is reinforcing.",
    "satiating": "In this log, a longer view causes a shorter next view: carry-over is satiating.",
    "none detected": "There is no sign that one view lengthens or shortens the next: the verdict is none detected.",
    "inconclusive": "This log cannot say whether watching leads to more watching: the verdict is inconclusive.",
}
_ONLY_DAYS = "This log names no videos, so it gives results across days. Carry-over from view to view is inconclusive."
_NO_CAUSES = "Donated histories cannot show what causes watching: carry-over, habit and rebound are inconclusive."
_NAMED_GROUPS = 3


def summarise(
    audit: Audit,
    evaluation: Evaluation | None = None,
    study: Study | DayStudy | None = None,
    trainings: dict[str, TrainingLog] | None = None,
    reproduction: Reproduction | None = None,
    experiments: Experiments = NO_EXPERIMENTS,
    overview: Study | DayStudy | None = None,
) -> list[str]:
    """A run's stored results in sentences that may be shared."""
    shared = Shared.of(audit, evaluation, study, trainings, reproduction, experiments, overview)
    labels = [SYNTHETIC if audit.source.synthetic else "", selection(shared.audit)]
    sentences = [label for label in labels if label] + audit_sentences(shared.audit) + simulator_sentences(shared)
    sentences += experiments_sentences(shared.experiments)
    if shared.reproduction:
        sentences += shared.reproduction.sentences()
    if not evaluation:
        sentences += [f"{name}: {log}" for name, log in shared.trainings.items() if log.steps]
    return sentences + llm_sentences(shared)


def selection(audit: Audit) -> str:
    """Says that --where left rows out, if it did."""
    filters = " and ".join(audit.source.filters)
    return filters and f"These figures cover only part of the log: the rows that --where selected, with {filters}."


def simulator_sentences(shared: Shared) -> list[str]:
    """The findings of the evaluation and the study."""
    sentences = score_sentences(shared)
    sentences += day_study_sentences(shared.day_study) if shared.day_study else []
    return sentences + (study_summary.summarise(shared.study) if shared.study else []) + shared.withheld


def score_sentences(shared: Shared) -> list[str]:
    """How well the simulators predict held-out views and days."""
    sentences = evaluation_sentences(shared.evaluation) if shared.evaluation else []
    return sentences + (week_sentences(shared.week) if shared.week else [])


def llm_sentences(shared: Shared) -> list[str]:
    """Whether the LLM helped: M2A, where there are several."""
    trained = [name for name, log in shared.trainings.items() if log.steps]
    names = ["llm-m2a"] if "llm-m2a" in trained else trained[-1:]
    return [llm_sentence(name, shared.trainings[name], shared.evaluation) for name in names]


def audit_sentences(audit: Audit) -> list[str]:
    """The verdict comes first."""
    cautions = audit.quality.cautions
    if audit.quality.too_thin:
        reasons = [caution.text for caution in cautions if caution.fatal] + audit.source.alerts
        return ["This log is too thin to audit: the verdict is inconclusive.", *reasons, audit.minors.statement]
    individuals = audit.carryover.individuals.statement if audit.carryover.individuals.spread else ""
    limits = ", ".join(caution.kind for caution in cautions)
    time_spent = [" ".join(filter(None, [_usage(audit), returns_sentence(audit)])), *usage_gap_sentences(audit)]
    across_days = [*time_spent, *trend_sentences(audit), *response_sentences(audit)]
    across_days_only = [_ONLY_DAYS, *audit.source.alerts, *across_days, audit.minors.statement]
    if study := audit.donation:
        inferred = donation_sentences(study)
        across_days_only = [origin_sentence(study), *audit.source.alerts, *time_spent, *inferred, _NO_CAUSES]
    every_finding = [
        VERDICTS[audit.carryover.verdict],
        " ".join(filter(None, [_carryover(audit), _persistence(audit), _surfaces(audit)])),
        *audit.source.alerts,
        " ".join(filter(None, [rest_of_session(audit), _leaving(audit)])),
        content_findings(audit),
        " ".join(filter(None, [_minors(audit), _groups(audit), individuals])),
        *across_days,
        _curve(audit),
    ]
    sentences = every_finding if audit.source.has_videos else across_days_only
    sentences.append(limits and f"The log has limits that bear on these figures: {limits}.")
    return [sentence for sentence in sentences if sentence]


def donation_sentences(study: Donation) -> list[str]:
    """How much the inferred times can be relied on, and what they go with."""
    return [cut_sentence(study), reliability_sentence(study), *survey_sentences(study)]


def _carryover(audit: Audit) -> str:
    test, effect = audit.carryover, effect_of(audit.carryover)
    if effect is None:
        return test.reason
    estimate = f"The effect is {show(effect, '+z.3f')}"
    if test.verdict in ("none detected", "inconclusive"):
        return f"{test.reason} {estimate}."
    # C is a logarithm, so doubling one watch time multiplies the next by two to the power of the effect.
    change = f"{abs(2**effect.mean - 1):.0%} {'longer' if effect.mean > 0 else 'shorter'}"
    return f"After a view twice as long as expected, the next is about {change}. {estimate}."


def _persistence(audit: Audit) -> str:
    persistence, share = audit.carryover.persistence, audit.carryover.causal_share
    if persistence is None or share is None or persistence.mean < 0 or share.high >= 1:
        return ""
    text = f"Long views follow long views more than that (persistence is {show(persistence.mean, '+z.3f')})"
    causal = f"{show(share, '.0%')} of it is causal" if share.low > 0 else "none of it is clearly causal"
    return f"{text}: {causal}, and the rest is mood or circumstance."


def _surfaces(audit: Audit) -> str:
    names = [f"“{name}”" for name in audit.carryover.surfaces_left_out]
    return f"The test leaves out views on {', '.join(names)}, where users may pick the video." if names else ""


def rest_of_session(audit: Audit) -> str:
    """What one more gripping video does to the rest of the session."""
    if (seconds := audit.carryover.rest_of_session_seconds) is None:
        return ""
    video = "One more gripping video, which holds a user twice as long as expected,"
    clear = "" if seconds.low > 0 or seconds.high < 0 else ", which is no clear change"
    return f"{video} changes the rest of the session by {show(seconds, '+z.1f')} seconds{clear}."


def _leaving(audit: Audit) -> str:
    leaving, sentences = audit.carryover.leaving, []
    for cause, found in (("A longer view", leaving.short_memory), ("A run of longer views", leaving.long_memory)):
        odds = {"stays longer": "less", "leaves sooner": "more"}.get(found.verdict)
        if odds and found.change and leaving.chance is not None:
            after = min(max(leaving.chance + found.change.mean, 0.0), 1.0)
            chances = f"about {after:.1%} a view, against {leaving.chance:.1%} on average"
            sentences.append(f"{cause} than usual makes users {odds} likely to leave: {chances}.")
    return " ".join(sentences)


def content_findings(audit: Audit, with_carryover: bool = True) -> str:
    """The categories and durations that clearly stand out, the largest changes first."""
    leaving, watching, carrying, overall = [], [], [], audit.carryover
    for own in overall.content:
        videos = f"videos in “{own.name}”" if own.attribute == "category" else f"videos of {_spelt_out(own.name)}"
        if own.leaving.verdict in ("stays longer", "leaves sooner") and (share := own.leaving_share):
            leaving.append((abs(share), f"{videos} {'cut' if share < 0 else 'raise'} leaving by {abs(share):.0%}"))
        if (change := own.next_view) and (change.low > 0 or change.high < 0):
            text = f"{abs(10**change.mean - 1):.0%} {'longer' if change.mean > 0 else 'shorter'}"
            watching.append((abs(change.mean), f"{videos} make the next view {text}"))
        effect, usual = effect_of(own.carryover) if with_carryover else None, overall.effect or 0.0
        if effect and own.carryover.verdict in ("reinforcing", "satiating") and not effect.low < usual < effect.high:
            carrying.append((abs(effect.mean - usual), f"{videos} have a carry-over of {show(effect, '+z.2f')}"))
    clauses = [text for found in (leaving, watching, carrying) for _, text in sorted(found)[: -_NAMED_GROUPS - 1 : -1]]
    if clauses:
        return f"Compared with typical content, {'; '.join(clauses)}."
    measured = overall.content and overall.verdict != "inconclusive"
    return "No topic or length of video clearly stands out." if measured else ""


def _spelt_out(duration: str) -> str:
    return re.sub(r"\bmin\b", "minutes", re.sub(r"\bs\b", "seconds", duration))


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
    found = {"Carry-over": gaps, "The paper's w": differing}
    sentences = [f"{what} differs {_listed(items)}." for what, items in found.items() if items]
    measured = audit.carryover.verdict != "inconclusive" and any(map(effect_of, audit.carryover.groups))
    return " ".join(sentences) or ("Carry-over does not clearly differ between groups." if measured else "")


def _listed(items: list[str]) -> str:
    more = len(items) - _NAMED_GROUPS
    return " and ".join(items[:_NAMED_GROUPS]) + (f", and by {more} more" if more > 0 else "")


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
        spec = MEASURES[figure].spec
        own, others = show(getattr(cohort.usage, figure).mean, spec), show(cohort.usage_gaps[figure].others, spec)
        text = f"by {cohort.attribute} in {MEASURES[figure].words} ({cohort.group} {own}, other users {others})"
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
