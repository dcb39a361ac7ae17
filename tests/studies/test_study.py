import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.basics import InputError
from addictsim.logs import Log, LogFacts
from addictsim.logs.sessions import Split
from addictsim.logs.synthetic.world import play_feeds
from addictsim.pipeline.hosting import ServedRun
from addictsim.report.page import render_report
from addictsim.service.answers import check_request
from addictsim.service.messages import SimulateRequest
from addictsim.studies import StudyConfig, simulate
from addictsim.studies.design import AveragedSimulator, breakdown, in_group
from addictsim.studies.feeds import export_feeds, sample_rows
from addictsim.studies.policies import SESSION_POLICIES
from addictsim.studies.results import Study
from addictsim.studies.study import compare_sessions, run_study


def _minutes(study, policy):
    return study.simulators["fast"].policies[policy].minutes_per_session


def test_the_default_study_finds_the_planted_effect_and_matches_the_held_out_sessions(full_study):
    fast = full_study.simulators["fast"]
    assert fast.policies.keys() == set(SESSION_POLICIES) - {"score"} and list(full_study.simulators) == [
        "fast",
        "llm-twin",
    ]
    assert fast.policies["cap"].verdict == fast.policies["random"].verdict == "shorter"
    assert fast.policies["mmr"].minutes_per_session.change.high < 0 < fast.policies["mmr"].sessions_reranked
    assert fast.policies["cap"].repeat_share.mean < 0.01 < 0.35 < fast.policies["logged"].repeat_share.mean
    for check in [fast.checks.leaving, *fast.checks.totals[:2], *fast.checks.tails[:2], fast.checks.user_spread]:
        assert check.simulated == pytest.approx(check.real, rel=0.15)
    swept = [point.minutes_per_session.mean for point in fast.sweeps["limit"]]
    assert swept == sorted(swept, reverse=True) and swept[-1] < 5
    assert "hold users for less time" in str(full_study)


def test_an_llm_plays_a_sample_within_its_budget_and_is_compared(full_study):
    twin = full_study.simulators["llm-twin"]
    assert list(twin.policies) == ["logged", "nfm", "cpfair", "pmmf"]
    assert 10_000 < twin.simulated_views + 2 * twin.checks.views < 26_000
    assert [(row.verdict, row.gap.mean) for row in full_study.agreement] == [("agree", 0)] * 3


def test_a_study_is_plain_json_with_no_small_group(full_study):
    text = full_study.model_dump_json()
    json.loads(text, parse_constant=pytest.fail)
    assert Study.model_validate_json(text) == full_study
    groups = full_study.simulators["fast"].policies["cap"].groups
    assert "age: under 18" in groups and min(own.users for own in groups.values()) >= 20


def test_the_report_shows_the_checks_before_any_policy(planted, full_study):
    page = render_report(planted.run.audit, {}, study=full_study)
    headings = ["can the simulator be trusted", "What the policies do", "Fig. 8", "sessions cost", "simulators agree"]
    places = [page.rindex(heading) for heading in headings]
    assert places == sorted(places)


def test_own_feeds_get_the_worlds_true_change(planted):
    exported = export_feeds(planted.basis, planted.views, StudyConfig(horizon=100), 0)
    turn = pl.int_range(pl.len()).over("user_id", "session_id", "category")
    varied = exported.with_columns(turn=turn).sort("user_id", "session_id", "turn", "category")
    change = _minutes(planted.study(varied, horizon=100, samples=2), "custom").change

    def true_minutes(table):
        users, videos = table["user_id"].to_numpy()[::100], table["video_id"].to_numpy().reshape(-1, 100)
        return (
            play_feeds(planted.world, np.tile(users, 20), np.tile(videos, (20, 1))).watch_seconds_sk.sum(1).mean() / 60
        )

    assert change.low < true_minutes(varied) - true_minutes(exported) < change.high < 0


def test_exported_feeds_and_functions_reproduce_the_known_policies(planted):
    exported = export_feeds(planted.basis, planted.views, StudyConfig(sessions=80), 0)
    custom = {"best first": lambda table: table.to_pandas().sort_values("score", ascending=False)}
    study = planted.study(exported, custom, sessions=80, policies=("nfm",))
    assert study.simulators["fast"].policies["custom"].verdict == "unchanged"
    assert _minutes(study, "best first") == _minutes(study, "nfm")
    assert _minutes(study, "nfm") == _minutes(planted.study(sessions=80, policies=("nfm",)), "nfm")


def test_feeds_are_played_as_given_and_running_out_is_reported(planted):
    rows = [(name, str(u), "s", str(v)) for name, n in (("two", 2), ("one", 1)) for u in range(50) for v in range(n)]
    table = pl.DataFrame(
        [*rows, ("one", "stranger", "s", "new")], ["policy", "user_id", "session_id", "video_id"], orient="row"
    )
    study = planted.study(table, policies=("cap", "limit:0.1"))
    one = study.simulators["fast"].policies["one"]
    assert (study.baseline, one.sessions, one.views_per_session.mean, one.verdict) == ("two", 51, 1, "shorter")
    assert one.ran_out_share > 0.8 and "ran out" in str(study) and "does not know" in str(study)


def test_the_logged_length_does_not_reach_the_simulation(planted):
    first_only = planted.views.filter((pl.col.split != Split.TEST) | (pl.col.position == 0))
    first_only = first_only.with_columns(session_length=pl.len().over("user", "session").cast(pl.Int32))
    whole, cut = (planted.study(views=views, policies=("logged",), samples=4) for views in (planted.views, first_only))
    assert _minutes(cut, "logged").mean == pytest.approx(_minutes(whole, "logged").mean, rel=0.05)
    own = planted.study(policies=("logged",), candidates="own")
    assert own.truncated and "truncated" in str(own) and _minutes(own, "logged").high < _minutes(whole, "logged").low


def test_a_policy_for_minors_leaves_the_others_alone(planted):
    study = planted.study(policies=("cap", "limit:2"), group="age<18")
    for name in ("cap", "limit:2"):
        groups = study.simulators["fast"].policies[name].groups
        assert groups["age<18"].minutes_per_session.change.high < 0
        assert groups["age: 18 to 35"].minutes_per_session.change.mean == 0


def test_every_condition_of_a_group_must_hold(planted):
    conditions = ["age>=18", "gender=female"]
    study, profiles = planted.study(policies=("limit:2",), group=conditions), planted.basis.profiles
    limit = study.simulators["fast"].policies["limit:2"]
    assert (
        20 <= limit.groups["age>=18 and gender=female"].users <= len(profiles.filter(pl.col.age >= 18, gender="female"))
    )
    assert "age>=18 and gender=female" in str(study) and "Limit of 2 min per session" in str(study)
    assert StudyConfig.model_validate_json('{"group": "age<18"}').group == ("age<18",)


@pytest.mark.parametrize("group", [None, "age<18", "age<21", "age>=14", "age!=40"])
def test_no_few_users_can_be_had_by_subtraction(planted, group):
    config, profiles = StudyConfig(group=group), planted.basis.profiles
    users = np.unique(planted.views["user"].to_numpy()[sample_rows(planted.views, 220, 0)])
    shown = planted.study(policies=("limit:2",), group=group, sessions=220).simulators["fast"].policies["limit:2"]
    masks = breakdown(Log(planted.views, profiles, LogFacts(rows_read=0)), config)
    treated = in_group(profiles, config.group)[users]
    for attribute in {attribute for attribute, _ in masks}:
        sets = [mask[users] for (own, name), mask in masks.items() if own == attribute and name in shown.groups]
        sides = [True, treated, ~treated] if config.group_name in shown.groups else [True, treated]
        for members in [*sets, ~np.any([np.zeros_like(treated), *sets], axis=0)]:
            assert not any(0 < (members & side).sum() < 20 for side in sides)
    assert shown.groups


def test_a_sampled_feed_gives_no_limits_breaks_or_long_sessions(planted):
    config, facts = (
        StudyConfig(samples=1, sessions=60, policies=("cap", "limit", "break")),
        LogFacts(rows_read=0, sampled_feed=True),
    )
    study = run_study(planted.basis, planted.views, {"fast": planted.fast}, config, 0, facts=facts)
    fast = study.simulators["fast"]
    assert set(study.untestable) == {"limit", "break"} and fast.policies["cap"].long_session_share is None
    assert "sample of each feed" in fast.withheld["long_session_share"]
    assert "Limit of 20 min per session and Break prompt every 10 min cannot be tested" in str(study)
    assert "Long sessions" not in render_report(planted.run.audit, {}, study=study).partition('id="study"')[2]


def test_chunks_and_their_order_do_not_matter(planted, monkeypatch):
    whole, counts = planted.study(policies=("pmmf", "random", "break:2")), []

    def elsewhere(function, chunks):
        counts.append(len(chunks))
        return [pickle.loads(pickle.dumps(function))(chunk) for chunk in reversed(chunks)]

    monkeypatch.setattr(simulate, "CHUNK_PLAYS", 1)
    parts = planted.study(policies=("pmmf", "random", "break:2"), mapper=elsewhere)
    assert counts[0] > 1
    for name in ("pmmf", "random", "break:2"):
        assert dict(_minutes(parts, name).change) == pytest.approx(dict(_minutes(whole, name).change), rel=1e-9)


@pytest.mark.parametrize("users", [[3], [-1, -1], [0, 1, 2, 2]])
def test_a_few_given_sessions_get_intervals(planted, users):
    videos = [np.arange(-1, 30 + k) for k in range(len(users))]
    found = compare_sessions(planted.basis, planted.fast, np.array(users), videos, StudyConfig(leaving=False), 0)
    for policy in found.policies.values():
        assert policy.views_per_session.mean == np.mean([len(own) for own in videos])
        assert policy.minutes_per_session.low < policy.minutes_per_session.mean < policy.minutes_per_session.high


@pytest.mark.parametrize(("views", "drop", "reason"), [(14, "category", "no categories"), (1.3, [], "long enough")])
def test_a_log_that_cannot_test_a_policy_says_so(tmp_path, views, drop, reason):
    log = addictsim.generate(users=60, session_views=views, seed=1).log.drop(drop)
    run = addictsim.train(
        addictsim.audit(log, tmp_path / "run", quiet=True), simulator="fast", fast_epochs=1, quiet=True
    )
    study = run_study(run.basis(), run.views, {"fast": run.fast()}, StudyConfig(samples=1), 0)
    assert reason in study.untestable["pmmf"] and "pmmf" not in study.simulators["fast"].policies
    assert "cannot be tested on this log" in render_report(run.audit, {}, study=study)
    if "nfm" not in study.untestable:
        return
    parts = run.basis(), run.views, {"fast": run.fast()}, StudyConfig(samples=1), 0
    own = run_study(*parts, custom={"best first": lambda table: table.sort("score", descending=True)})
    assert own.untestable == {"best first": study.untestable["nfm"]} and "best first cannot be tested" in str(own)
    assert "Ann Lee" not in str(run_study(*parts, custom={"Ann Lee": lambda table: table.head(3)}))
    served, feeds = ServedRun(run.location), [{"user_id": 1, "video_ids": [1, 2]}]
    for refused in (
        lambda: run_study(*parts, feeds=run.views.select("user_id", "video_id", policy=pl.lit("mine"), session_id=1)),
        run.environment,
        lambda: check_request(SimulateRequest(sessions=feeds), served.describe(served.open("fast", 1))),
    ):
        with pytest.raises(InputError, match=reason):
            refused()


ROW = {"policy": ["mine"], "user_id": ["1"], "session_id": ["1"], "video_id": ["1"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policies": ("magic",)}, "no policy 'magic'"),
        ({"policies": ("mmr:2",)}, "from 0 to 1"),
        ({"policies": ("cap:1.5",)}, "whole number"),
        ({"policies": ("nfm:1",)}, "no strength"),
        ({"sweep": ("random",)}, "no strength to sweep"),
        ({"baseline": "limit"}, "cannot be one"),
        ({"group": "minors"}, "Cannot read the group"),
        ({"group": "gender!=male and age<18"}, "one --group for each"),
        ({"group": "height>2"}, "not a profile column"),
        ({"group": "age<young"}, "holds numbers"),
        ({"group": "gender<male"}, "holds text"),
        ({"group": "age>200"}, "Fewer than 20"),
        ({"feeds": pl.DataFrame(ROW).drop("video_id")}, "lacks video_id"),
        ({"feeds": pl.DataFrame(ROW).clear()}, "no rows"),
        ({"feeds": pl.DataFrame(ROW | {"session_id": [None]})}, "no session_id in row 1"),
        ({"feeds": pl.DataFrame(ROW | {"video_id": ["1.0"]})}, "No video_id"),
        ({"feeds": pl.concat([pl.DataFrame(ROW)] * 2001)}, "over 2,000 videos"),
        ({"custom": {"mine": len}}, "return a DataFrame"),
    ],
)
def test_a_mistake_gets_one_line(planted, settings, message):
    with pytest.raises(InputError, match=message) as caught:
        planted.study(**settings)
    assert "\n" not in str(caught.value)


def test_settings_and_policies_load_without_the_heavy_libraries():
    code = "import sys, addictsim.studies; print({'numpy', 'polars', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_wrong_simulator_is_called_out(planted):
    leave = planted.fast.weights["leave"].copy()
    leave[:, -1] += 1
    hasty = replace(planted.fast, weights=planted.fast.weights | {"leave": leave})
    warning = planted.study(simulators={"fast": hasty}, policies=("logged",)).sentences()[0]
    assert warning.startswith("Take care") and "chance of leaving" in warning and "minutes per session" in warning
    both = planted.study(simulators={"fast": planted.fast, "llm": AveragedSimulator(hasty)}, policies=("cap",))
    assert [row.verdict for row in both.agreement] == ["disagree"]


def test_one_sessions_interval_covers_what_many_plays_give(planted):
    def minutes(seed, samples=None):
        config = StudyConfig(policies=("logged",), samples=samples)
        found = compare_sessions(planted.basis, planted.fast, np.array([3]), [np.arange(60)], config, seed)
        return found.policies["logged"].minutes_per_session

    settled = minutes(0, 256).mean
    assert sum(own.low < settled < own.high for own in map(minutes, range(1, 41))) >= 34
