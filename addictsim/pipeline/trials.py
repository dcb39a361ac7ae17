"""What an experiment and its plan ask of a run's simulators."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.findings import Audit
from addictsim.basics import InputError, Progress
from addictsim.experiments import ExperimentConfig, PlanConfig
from addictsim.experiments.effects import Comparison, persistence
from addictsim.experiments.limits import Limit
from addictsim.experiments.planning import Noise, possible_lengths
from addictsim.experiments.results import Experiment, Plan, Size
from addictsim.logs.keys import keys_of, places
from addictsim.pipeline.days import causes_of, sample_past, sample_tables, whole_days
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work
from addictsim.simulators.days.forecast import MIN_DAYS
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.loop import Response
from addictsim.studies import StudyConfig
from addictsim.studies.days.calibration import Replays, Trial, calibrate, predict
from addictsim.studies.days.causes import audited_causes
from addictsim.studies.days.policies import DayArm, limits_of, plan_days, session_config
from addictsim.studies.days.results import Causes
from addictsim.studies.policies import POLICIES, combined
from addictsim.studies.study import run_study

_USUAL_HABIT = 0.25


def limit_of(policy: str) -> Limit | None:
    """The part of a policy whose take-up the log can show. Of several, it is the first in this order."""
    limits = limits_of(policy)
    for kind, minutes in (("day", limits.daily_minutes), ("session", limits.session_minutes)):
        if np.isfinite(minutes):
            return Limit(kind, minutes)  # type: ignore[arg-type]
    if limits.curfew_start != limits.curfew_end:
        return Limit("curfew", hours=(limits.curfew_start, limits.curfew_end))
    return Limit("prompt", limits.break_minutes) if np.isfinite(limits.break_minutes) else None


def _as_studied(run: Run, audit: Audit, causes: Causes, policies: list[str]) -> tuple[dict[str, DayArm], list[str]]:
    """Each policy as a study over days plays it, and a sentence for each that the log cannot test."""
    config, sessions = StudyConfig(policies=tuple(policies), days=WEEK), None
    if (of_sessions := session_config(config, False)) and audit.source.has_videos:
        basis, facts = run.basis(), audit.source.model_copy(update={"sampled_feed": audit.quality.sampled_feed})
        sessions = run_study(basis, run.sample, {"fast": run.fast()}, of_sessions, run.general["seed"], facts=facts)
    design = plan_days(config, False, sessions, audit, causes, run.find_users)
    return design.arms["fast"], [f"{label} cannot be simulated, as {why}." for label, why in design.untestable.items()]


def hold_to(run: Run, found: Experiment, comparisons: Mapping[str, Comparison]) -> Experiment:
    """Add the simulator's predictions for the arms whose policies are known, and its calibration."""
    audit, seed = run.logged_audit, run.general["seed"]
    policies = {name: arm.policy for name, arm in found.arms.items() if arm.policy}
    causes = audited_causes(audit)
    arms, notes = _as_studied(run, audit, causes, list(policies.values()))
    trials = [
        Trial(name, policy, _kinds(policy), arms[policy], comparisons[name])
        for name, policy in policies.items()
        if policy in arms
    ]
    changes: dict[str, object] = {"notes": found.notes + notes}
    if trials:
        replays = _replays(run, trials[0].comparison, seed)
        changes["track_record"] = [own for trial in trials for own in predict(trial, replays, causes)]
        changes["calibration"] = calibrate(trials, replays, causes, seed)
    return found.model_copy(update=changes)


def _kinds(policy: str) -> list[str]:
    """Those whose take-up an arm measures. Beside a limit, a prompt's cannot be told from the limit's."""
    kinds = [part.kind for part in combined(policy) if POLICIES[part.kind].sets]
    return [kind for kind in kinds if len(kinds) == 1 or not POLICIES[kind].is_prompt]


def _replays(run: Run, comparison: Comparison, seed: int) -> Replays:
    """From each assigned user's start. With too few days before it, from the control's last day in the log."""
    assignment, windows, days = comparison.design.assignment, comparison.design.windows, whole_days(run)
    sessions, profiles = sample_tables(run, days)
    place = places(assignment.keys, keys_of(profiles["user_id"]))
    start, end = assignment.start[place], np.minimum(assignment.end[place], days.last_day)
    cut, is_played = start, (place >= 0) & (start >= days.first_day + MIN_DAYS)
    if is_played.sum() < (place >= 0).sum() / 2:
        cut, is_played = np.full(len(place), days.last_day + 1), (place >= 0) & (assignment.arm[place] == 0)
    past = Past.of(sessions, len(profiles), days.first_day, np.where(is_played, cut, days.first_day))
    users = np.flatnonzero(is_played)
    return Replays.of(run.days(), past, users, (end - start + 1)[users], min(windows.days["after"], WEEK), seed)


def plan_stage(work: Work, config: ExperimentConfig, wanted: PlanConfig, needs: list[str]) -> None:
    """Write plan.json. `needs` are the files of the simulators that its policy is played on."""
    run = work.run
    days, policy = whole_days(run), next(iter(config.policies), None)
    lengths = possible_lengths(days.first_day, days.last_day)

    def write(out: Path, _progress: Progress) -> None:
        audit, past, causes = run.audit, sample_past(run, days), causes_of(run)
        is_found = audit.habit.verdict == "habit-forming" and wanted.habit is None
        habit = audit.habit.effect if is_found and audit.habit.effect else wanted.habit or _USUAL_HABIT
        untreated = np.flatnonzero(past.cut > days.last_day)
        sessions, sizes = past.sessions.filter(pl.col.user.is_in(untreated)), []
        if policy:
            arms, reasons = _as_studied(run, audit, causes, [policy])
            if policy not in arms:
                raise InputError(" ".join([*reasons, "Plan with --effect instead."]))
        for length, has_week_after in lengths:
            noise, change = Noise(sessions, days.first_day, days.last_day, length), wanted.effect or 0.0
            if policy:
                replays = Replays.of(
                    run.days(), past, untreated, np.full(len(untreated), length), 0, run.general["seed"]
                )
                response = Response(causes.rebound.mean, causes.habit.mean, causes.habit_kept)
                change = arms[policy].compliance.mean * replays.changes(arms[policy].limits[0], response)[0]
            size = Size(days=length, change=change, users=noise.users_for(change, wanted.power, config.adjust))
            if has_week_after:
                after = change * habit * persistence({"during": length, "after": WEEK})
                noise = Noise(sessions, days.first_day, days.last_day, length, WEEK)
                users = noise.users_for(after, wanted.power, config.adjust)
                size = size.model_copy(update={"change_after": after, "users_for_habit": users})
            sizes.append(size)
        plan = Plan(
            policy=policy,
            power=wanted.power,
            habit=habit,
            habit_assumed=not is_found,
            log_users=audit.users,
            sizes=sizes,
        )
        (out / "plan.json").write_text(plan.model_dump_json(indent=1), encoding="utf-8")

    work.stage("plan", "Plan the experiment", write, {"experiment": config, "plan": wanted}, sorted(set(needs)))
