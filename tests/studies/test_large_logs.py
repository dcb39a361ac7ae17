import polars as pl
import pytest

import addictsim
from addictsim.pipeline.lookups import with_known
from addictsim.simulators import baselines
from addictsim.simulators.baselines import MEDIAN, boosted_quantiles
from addictsim.studies import StudyConfig
from addictsim.studies.feeds import export_feeds
from addictsim.studies.policies import MAX_FEED_VIEWS

QUICK = {"simulator": "fast", "fast_members": 2, "fast_epochs": 2, "quiet": True}


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    """A run whose simulators rest on 500 of its users, and the views of the others."""
    log = addictsim.generate(users=600, videos=400, seed=4).log.filter(pl.int_range(pl.len()).over("user_id") < 50)
    log = log.with_columns(
        video_id=pl.when(pl.int_range(pl.len()) % 50 > 0).then("video_id").otherwise(-pl.col.user_id)
    )
    run = addictsim.audit(log, tmp_path_factory.mktemp("sampled") / "run", sample_views=1000, quiet=True)
    outside = run.views.join(run.sample, on="user_id", how="anti")
    return addictsim.train(run, **QUICK), outside


def test_results_say_that_they_rest_on_a_sample(sampled):
    run = addictsim.whatif(addictsim.evaluate(sampled[0], quiet=True), policies=["nfm"], samples=1, quiet=True)
    sample = run.evaluation.sample
    assert sample == run.study.sample and (sample.users, sample.log_users) == (500, run.audit.users)
    assert (sample.views, sample.log_views) == (len(run.sample), len(run.views))
    assert f"a random 500 of {run.audit.users} users" in str(run.study)


def test_feeds_may_name_any_user_and_video_of_the_log(sampled):
    run, outside = sampled
    assert not outside["video_id"].is_in(run.sample["video_id"].implode()).all()
    feeds = outside.select("user_id", "video_id", policy=pl.lit("own"), session_id="session")
    study = addictsim.whatif(run, feeds=feeds, samples=1, quiet=True).study
    own = study.simulators["fast"].policies["own"]
    assert own.users == outside["user_id"].n_unique() and not any("does not know" in note for note in study.notes)
    assert sum(group.users for name, group in own.groups.items() if name.startswith("gender")) == own.users


def test_users_are_looked_up_in_batches_to_the_same_effect(sampled, monkeypatch):
    run, outside = sampled
    users = [*outside["user_id"].unique(maintain_order=True)[:6], "nobody"]

    def habits():
        basis = with_known(run, run.basis(), users, [])
        codes = basis.catalog.user_codes(users)
        return basis.habits.describe(basis.catalog.show(codes, codes * 0))

    at_once = habits()
    monkeypatch.setattr("addictsim.pipeline.lookups.BATCH_VIEWS", 1)
    assert (habits() == at_once).all() and len({row.tobytes() for row in at_once}) == len(users)


def test_a_whole_log_needs_no_lookup(planted):
    assert with_known(planted.run, planted.basis, ["nobody"], ["nothing"]) is planted.basis


def test_an_endless_held_out_session_is_cut_to_a_feed(sample_log, tmp_path):
    endless = sample_log.head(3000).with_columns(
        user_id=sample_log["user_id"][0],
        timestamp=sample_log["timestamp"].max() + pl.duration(days=1, seconds=pl.int_range(pl.len())),
    )
    log = pl.concat([sample_log, endless], how="vertical_relaxed")
    run = addictsim.train(addictsim.audit(log, tmp_path / "run", quiet=True), **QUICK)
    feeds = export_feeds(run.basis(), run.sample, StudyConfig(candidates="own"), 0)
    assert feeds.group_by("user_id", "session_id").len()["len"].max() == MAX_FEED_VIEWS


def test_boosting_with_a_head_start_is_as_good_as_without(planted, monkeypatch):
    logged = planted.basis.logged(planted.views)
    test = logged[logged.split == 2]
    plain = boosted_quantiles(logged, test.context, 0)
    monkeypatch.setattr(baselines, "LARGE_ROWS", 15_000)
    started = boosted_quantiles(logged, test.context, 0)
    errors = [abs(own[:, MEDIAN] - test.consumption).mean() for own in (plain, started)]
    assert errors[1] != errors[0] and errors[1] < 1.01 * errors[0]
    assert (started >= test.consumption[:, None]).mean(0)[2:-2] == pytest.approx(baselines.LEVELS[2:-2], abs=0.04)
