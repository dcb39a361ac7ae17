"""The one thing that the reader should do next, and the requests to the platform that go with it."""

from addictsim.experiments.results import Arm
from addictsim.report.first_page import Ranking
from addictsim.report.first_page.gaps import EARLIER_VERSION, FULL_LOG, can_simulate, carryover_gap, habit_gap, requests
from addictsim.report.first_page.ranking import parts_of, plain_name
from addictsim.report.sharing import Shared


def arm_name(label: str, arm: Arm) -> str:
    """The policy that an arm ran, or else its own name."""
    return plain_name(parts_of(arm.policy or "")) or label


def next_step(shared: Shared, ranking: Ranking | None) -> tuple[str, list[str]]:
    """What to do, and what to ask the platform for."""
    step, asked = _for_real_users(shared, ranking)
    if shared.audit.source.synthetic:
        step = (
            f"Run this audit on a real log, as these users are made up. If they were real: {step[0].lower()}{step[1:]}"
        )
    return step, asked


def _for_real_users(shared: Shared, ranking: Ranking | None) -> tuple[str, list[str]]:
    audit, experiment, asked = shared.audit, shared.experiments.measured, requests(shared)
    if EARLIER_VERSION in (carryover_gap(audit), habit_gap(shared)):
        return "Have the analyst repeat the audit with the current version, before you decide anything.", asked
    if experiment and experiment.broken:
        return "Ask the platform to mend the trial's fault, which the report describes, and to repeat it.", asked
    if experiment and experiment.running:
        return "Let the trial run to its planned end, and then repeat this report.", asked
    arms = experiment.arms if experiment else {}
    best = ranking.policies[0] if ranking and ranking.policies[0].benefit.high < 0 else None
    if ranking and best and not any(best.name == arm_name(label, arm) for label, arm in arms.items()):
        return _trial(shared, ranking), requests(shared, best.name, ranking.group)
    worked = [arm_name(label, arm) for label, arm in arms.items() if arm.verdict == "fewer minutes"]
    if best and best.name not in worked:
        return f"Do not rely on the forecast for “{best.name}”: the trial did not show that it cuts use.", asked
    if worked:
        name = best.name if best else worked[0]
        return f"Decide whether to make “{name}” a rule. The trial shows that it cuts use, and by how much.", asked
    lacking = " Also ask the platform for what the log lacks." if asked else ""
    if can_simulate(audit) and not shared.overview:
        return f"Have the analyst simulate possible changes, such as a daily limit, on this log.{lacking}", asked
    if FULL_LOG in asked:
        log = "a complete log: every video shown to a random sample of users over four weeks"
        return f"Ask the platform for {log}. Until then, treat the question as open.", asked
    return f"Have the analyst simulate stricter or other changes.{lacking}", asked


def _trial(shared: Shared, ranking: Ranking) -> str:
    best, plan = ranking.policies[0], shared.experiments.plan
    size = "for two weeks"
    if plan and plan.policy and parts_of(plan.policy) == parts_of(best.typed or "") and (last := plan.sizes[-1]).users:
        size = f"for {last.days} days, with {last.users:,} users in the trial"
    trial = f"Ask the platform to try “{best.name}” on randomly chosen {ranking.group or 'users'} {size}"
    return f"{trial}. A forecast alone is too little to base a rule on."
