"""What the analyst's page is given: the figures of `whatif`, the small-group rule, and the true cause of a failure."""

import json
import shutil
from datetime import timedelta

import polars as pl
import pytest

import addictsim
from addictsim import InputError
from addictsim.basics import no_progress
from addictsim.logs.synthetic import FIRST_DAY
from addictsim.pipeline.hosting import ServedRun
from addictsim.pipeline.options import Options
from addictsim.service.answers import check_request
from addictsim.service.messages import SimulateRequest, StudyJob, StudyRequest, WhatifRequest
from addictsim.service.scenarios import ScenarioAnswer

FEEDS = [{"user_id": user, "video_ids": list(range(30))} for user in range(3)]


def described(run):
    served = ServedRun.checked(run, Options("serve", {}))
    return served.describe(served.open("fast", 1) if served.has_videos else None)


def study(run, description, **asked):
    return ServedRun(run.location).study(description.run, StudyJob(**asked).model_dump_json(), 1, no_progress)


@pytest.fixture(scope="module")
def ask(video_run):
    about = described(video_run)
    settings = {"seed": about.seed, "scenario_of": about.run, "samples": 2}
    return lambda **asked: ScenarioAnswer.model_validate_json(study(video_run, about, **settings | asked))


def test_a_scenario_has_the_figures_of_whatif_for_the_group_and_for_everyone(ask, video_run, tmp_path):
    asked = {"policies": ["mmr", "limit:2"], "group": ["gender=female"]}
    copy = shutil.copytree(video_run.path, tmp_path / "run")
    expected = addictsim.whatif(copy, samples=1, quiet=True, **asked).study.simulators["fast"].policies
    effects = {(own.policy, own.group): own for own in ask(**asked).effects}
    for name in asked["policies"]:
        everyone, group = effects[name, None], effects[name, "gender=female"]
        assert everyone.outcomes["minutes_per_session"].change == expected[name].minutes_per_session.change
        own = expected[name].groups["gender=female"]
        assert group.outcomes["minutes_per_session"].change == own.minutes_per_session.change
        assert group.sessions_changed * own.sessions == pytest.approx(
            everyone.sessions_changed * expected[name].sessions
        )
        assert group.sessions_changed > 1.3 * everyone.sessions_changed > 0
    assert expected["mmr"].minutes_against_start is None  # so all of its change is its own
    assert effects["limit:2", "gender=female"].outcomes["minutes_per_session"].verdict == "lower"
    assert effects["limit:2", "gender: male"].outcomes["minutes_per_session"].verdict == "unchanged"


def test_what_was_not_measured_gets_no_verdict(ask):
    answer = ask(policies=["limit:1", "score"], held_out=60)
    figures = [figure for effect in answer.effects for figure in effect.outcomes.values()]
    assert all((figure.verdict is None) == (figure.change is None) for figure in figures)
    assert {effect.policy for effect in answer.effects} == {"limit:1"} and "no rank_score" in " ".join(answer.warnings)
    outcomes = ask(policies=["daily-limit:1"], days=1).effects[0].outcomes
    never, retention = outcomes["over_120_share"], outcomes["retention"]
    assert never.before.mean == 0 and never.verdict is never.change is None and "too rare" in never.no_verdict
    assert retention.verdict is None and "quit" in retention.no_verdict


@pytest.mark.parametrize("days", [None, 2])
def test_a_scenario_describes_no_few_users_and_repeats_no_exact_value(ask, video_run, days):
    oldest = video_run.sample_profiles["age"].top_k(3).min() - 0.125
    answer = ask(policies=["limit:1"], group=[f"age<{oldest}"], days=days)
    assert answer.group == "age<(withheld)" and str(oldest) not in answer.model_dump_json()
    assert all(effect.users >= 20 and effect.group != answer.group for effect in answer.effects)
    assert any("Only the effect on everyone" in text for text in answer.warnings)


@pytest.mark.parametrize(
    ("asked", "field"),
    [
        ({"held_out": 10}, "held_out"),
        ({"held_out": 22, "group": ["gender=female"]}, "held_out"),
        ({"held_out": 10, "days": 2, "policies": ["mmr"]}, "held_out"),
        ({"group": ["age>200"]}, "group"),
        ({"group": ["age>200"], "days": 2}, "group"),
    ],
)
def test_too_few_users_are_refused_by_the_field_that_can_mend_it(ask, asked, field):
    with pytest.raises(InputError, match=f"(?i)^{field}: .*fewer than 20"):
        ask(**{"policies": ["limit"]} | asked)


def test_a_log_of_whole_sessions_is_served_over_days(session_run):
    about = described(session_run)
    assert not about.has_videos and not about.no_days and about.findings == session_run.first_page()
    assert session_run.folder.finished("days") and about.profile["level"].numeric
    testable = [name for name, policy in about.policies.items() if not policy.untestable_over_days]
    assert testable == ["limit", "break", "daily-limit", "curfew"]
    for request in (SimulateRequest(sessions=FEEDS), WhatifRequest(sessions=FEEDS), StudyRequest()):
        with pytest.raises(InputError, match=r"^days: .*whole sessions"):
            check_request(request, about)
    asked = {"policies": ["curfew+daily-limit:3", "mmr"], "days": 2, "samples": 8}
    check_request(StudyRequest(**asked), about)
    answer = json.loads(study(session_run, about, **asked))
    assert answer["policies"]["curfew+daily-limit:3"]["minutes_per_day"]["change"]["mean"] < 0
    assert "no feed to change" in " ".join(answer["warnings"]) and "mmr" not in answer["policies"]


def test_an_experiment_changes_the_version_and_gives_every_study_its_take_up(video_run, tmp_path):
    run = addictsim.Run(shutil.copytree(video_run.path, tmp_path / "run"))
    arms = run.sample_profiles.select("user_id", arm=pl.col.user_id.cast(int) % 2).cast(pl.String)
    dates = {"start": FIRST_DAY.date() + timedelta(7), "end": FIRST_DAY.date() + timedelta(8)}
    addictsim.experiment(run, arms, control="0", policies="break:1", quiet=True, **dates)
    about, asked = described(run), {"policies": ["break:1"], "samples": 2}
    assert about.run != described(video_run).run
    expected = addictsim.whatif(run, quiet=True, **asked | {"samples": 1}).study.simulators["fast"].policies["break:1"]
    assert "was measured in the experiment" in expected.assumption
    held_out = json.loads(study(run, about, seed=about.seed, **asked))["policies"]["break:1"]
    assert held_out["minutes_per_session"] == expected.minutes_per_session.model_dump()
    given = json.loads(study(run, about, sessions=FEEDS, **asked))["policies"]["break:1"]
    assert held_out["assumption"] == given["assumption"] == expected.assumption
