"""The first page in a few lines, for the command line."""

import re

from addictsim.report import show
from addictsim.report.donations import cut_sentence, origin_sentence
from addictsim.report.experiments import arm_sentences, track_record_sentences
from addictsim.report.first_page import Finding
from addictsim.report.first_page.findings import first_page
from addictsim.report.first_page.ranking import rank
from addictsim.report.sharing import Shared
from addictsim.report.summary import SYNTHETIC, llm_sentences, score_sentences, selection
from addictsim.studies.results import Study, warnings_of

_NAMED_POLICIES = 3


def brief(shared: Shared, newest: str = "") -> list[str]:
    """A line for each question, then for what the analyst last asked for, and the next step.

    `newest` names the run's newest stage. An evaluation or an experiment has its own figures only while it is that.
    """
    page, audit = first_page(shared), shared.audit
    labels = [SYNTHETIC if audit.source.synthetic else "", selection(audit)]
    alerts = audit.source.alerts
    if study := audit.donation:
        alerts = [origin_sentence(study), *alerts, cut_sentence(study)]
    lines = [" ".join(filter(None, [*labels, f"{page.scope}."])), " ".join(alerts), *map(_line, page.findings)]
    lines += _latest_study(shared) + shared.withheld + llm_sentences(shared)
    lines += score_sentences(shared) if newest == "evaluation" else []
    if experiment := shared.experiments.measured:
        lines += [" ".join(arm_sentences(experiment))] if newest == "experiment" else []
        lines += [" ".join(track_record_sentences(experiment))] if newest == "experiment" or shared.latest else []
    lines += shared.reproduction.sentences() if shared.reproduction else []
    if plan := shared.experiments.plan:
        sizes = [
            f"{size.days} days takes {f'{size.users:,}' if size.users else 'too many'} users" for size in plan.sizes
        ]
        lines.append(f"A trial{f' of {plan.policy}' if plan.policy else ''} that lasts {'; '.join(sizes)}.")
    ready = " The report has a request to the platform, ready to send." if page.requests else ""
    return [*filter(None, lines), f"Next step: {page.next_step}{ready}"]


def _line(finding: Finding) -> str:
    # A policy's second sentence is its cost.
    size = " ".join(re.split(r"(?<=\.) (?=[A-Z“])", finding.detail)[: 2 if finding.topic == "policies" else 1])
    why = "" if finding.certainty == "High confidence" else f": {finding.basis[:1].lower()}{finding.basis[1:]}"
    certainty = "" if finding.certainty == "Cannot tell" else f"({finding.certainty}{why})"
    return " ".join(filter(None, [finding.question, finding.answer, size, certainty]))


def _latest_study(shared: Shared) -> list[str]:
    if not (study := shared.latest):
        return []
    ranking, lines = rank(study), []
    if policies := sorted(ranking.policies, key=lambda policy: policy.minutes.mean):
        changes = [f"{own.name} {show(own.group_minutes or own.minutes, '+z.2f')}" for own in policies]
        whom = ranking.group if policies[0].group_minutes else "everyone"
        unit = f"a day over {ranking.days} days" if ranking.days else "a session"
        by = "" if (simulator := next(iter(study.simulators))) == "fast" else f" by the {simulator} simulator"
        lines.append(f"Latest study{by}, in minutes {unit} for {whom}: {_first_few(changes)}.")
        lines.append(" ".join(warnings_of(study) + study.notes if isinstance(study, Study) else study.notes))
    by_reason: dict[str, list[str]] = {}
    for name, reason in zip(ranking.untestable, study.untestable.values(), strict=True):
        by_reason.setdefault(reason, []).append(name)
    untested = [f"{_first_few(names)} cannot be tested on this log: {why}." for why, names in by_reason.items()]
    return [*lines, " ".join(untested)]


def _first_few(items: list[str]) -> str:
    more = len(items) - _NAMED_POLICIES
    return "; ".join([*items[:_NAMED_POLICIES], f"and {more} more"] if more > 1 else items)
