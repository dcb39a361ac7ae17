"""What re-rankers start from and spread exposure over, and the feed that is not personalised."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.basics import InputError
from addictsim.logs.synthetic import World, generate_log
from addictsim.pipeline.options import Options
from addictsim.studies import StudyConfig
from addictsim.studies.feeds import choose_sessions, with_platform_scores
from addictsim.studies.policies import Policy
from addictsim.studies.providers import Creators, unpersonalised
from addictsim.studies.rerankers import Ranker
from addictsim.studies.results import Study
from addictsim.studies.study import run_study

RERANKERS = ("cpfair", "pmmf", "mmr", "dpp", "calibrated")


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    """A feed that follows tastes, from a file with creators and with scores that favour long videos."""
    world, folder = (
        World(users=300, videos=300, rank_by_taste=1.5, taste_spread=0.1, seed=21),
        tmp_path_factory.mktemp("p"),
    )
    log = generate_log(world).with_columns(author=pl.col.video_id % 37, logit=40 * pl.col.duration_seconds - 900)
    log.write_csv(folder / "log.csv")
    columns = {"creator": "author", "rank_score": "logit"}
    run = addictsim.audit(folder / "log.csv", folder / "run", columns=columns, quiet=True)
    run = addictsim.train(run, simulator="fast", fast_members=4, fast_epochs=2, quiet=True)
    basis, views, fast = run.basis(), run.views, run.fast()

    def study(views=views, custom=None, **settings):
        return run_study(
            basis, views, {"fast": fast}, StudyConfig(**{"samples": 1, "sessions": 80} | settings), 0, None, custom
        )

    sessions = choose_sessions(basis, views, None, StudyConfig(sessions=60), 0)[0]
    return SimpleNamespace(world=world, run=run, basis=basis, views=views, study=study, sessions=sessions)


def policies(study):
    return study.simulators["fast"].policies


@pytest.mark.parametrize("baseline", ["logged", "nfm", "score", "mine"])
def test_a_reranker_with_no_strength_changes_nothing_whatever_the_baseline(platform, baseline):
    names, custom = [f"{name}:0" for name in RERANKERS if name != "pmmf"], {"mine": lambda table: table.reverse()}
    found = policies(platform.study(custom=custom, policies=(*names, "mmr"), baseline=baseline))
    assert [found[name].verdict for name in names] == ["unchanged"] * 4 and found["mmr"].sessions_changed > 0.1


def test_another_start_is_played_too_and_its_share_is_told_apart(platform):
    study = platform.study(policies=("mmr:0",), rerank_from="score")
    found = policies(study)
    assert found["mmr:0"].minutes_per_session == found["score"].minutes_per_session
    assert found["mmr:0"].minutes_against_start.mean == 0 and "their start, Platform's score" in str(study)


def test_the_papers_set_up_starts_from_the_nfm_and_older_studies_say_so(platform):
    for verb, given in (("reproduce", {}), ("whatif", {"method": "paper"})):
        assert Options(verb, given).get(StudyConfig).rerank_from == "nfm"
    study = platform.study(policies=("mmr",), rerank_from="nfm")
    stored = study.model_dump()
    del stored["simulators"]["fast"]["rerank_from"]
    del stored["simulators"]["fast"]["policies"]["mmr"]["minutes_against_start"]
    assert policies(study)["mmr"].minutes_against_nfm and Study.model_validate(stored) == study


def test_the_platforms_score_ranks_on_any_scale_and_unscored_videos_come_last(platform):
    squashed = platform.views.with_columns(pl.col.rank_score.arcsinh() / 1000)
    settings = {"policies": RERANKERS, "baseline": "score"}
    assert policies(platform.study(squashed, **settings)) == policies(platform.study(**settings))
    sessions = with_platform_scores(platform.sessions, platform.views, "rank_score")
    feeds = Ranker(platform.basis, sessions, 5, 0).feeds(Policy.parse("score")).video.reshape(len(sessions), -1)
    for user, session, feed in zip(sessions.user, sessions.session, feeds, strict=True):
        shown = platform.views.filter(pl.col.session <= session, user=user)["video"].to_numpy()
        scored = np.isin(feed, shown)
        seconds = platform.basis.catalog.videos["duration_seconds"].to_numpy()[feed[scored]]
        assert scored[: scored.sum()].all() and (np.diff(seconds) <= 0).all()


@pytest.mark.parametrize("name", ["cpfair:3", "mmr", "dpp:0.5", "calibrated:0.9"])
def test_creators_as_providers_give_what_categories_would_in_their_place(platform, name):
    creators = Creators.of(platform.basis, platform.views.with_columns(creator="category"))
    by_category = Ranker(platform.basis, platform.sessions, 5, 0, Policy.parse("logged"))
    ours, theirs = (
        own.feeds(Policy.parse(name)).video for own in (replace(by_category, creators=creators), by_category)
    )
    assert (ours == theirs).all() and (ours != platform.sessions.candidates.video).any()


def test_pmmf_gives_more_of_the_first_page_to_a_creator_whom_the_ranking_buries(platform):
    creators, lists = Creators.of(platform.basis, platform.views), platform.sessions.candidates
    feeds_sk = lists.video.reshape(len(platform.sessions), -1)
    order = np.argsort(creators.by_video[feeds_sk] == 1, axis=1, kind="stable")
    buried = replace(lists, video=np.take_along_axis(feeds_sk, order, 1).ravel())
    ranker = Ranker(
        platform.basis, replace(platform.sessions, candidates=buried), 5, 0, Policy.parse("logged"), creators
    )
    first_pages = [
        ranker.feeds(Policy.parse(name)).video.reshape(feeds_sk.shape)[:, :5] for name in ("logged", "pmmf:9")
    ]
    before, after = ((creators.by_video[pages] == 1).sum() for pages in first_pages)
    assert before == 0 < after


def test_a_page_repeats_no_creator(platform):
    creators = Creators.of(platform.basis, platform.views)
    ranker = Ranker(platform.basis, platform.sessions, 5, 0, Policy.parse("logged"), creators)
    ids = platform.basis.catalog.videos["video_id"].cast(pl.Int64).to_numpy()
    pages = ids[ranker.feeds(Policy.parse("mmr")).video].reshape(len(platform.sessions), -1)[:, :5] % 37
    assert all(len(set(page)) == 5 for page in pages)
    assert "exposure over creators" in str(platform.study(policies=("mmr",), providers="creator"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"providers": "creator"}, "--column creator"),
        ({"rerank_from": "score"}, "no rank_score"),
        ({"rerank_from": "cap"}, "is no ranking"),
        ({"rerank_from": "ours"}, "no policy 'ours'"),
    ],
)
def test_a_start_or_provider_that_the_log_lacks_is_refused(planted, settings, message):
    with pytest.raises(InputError, match=message):
        planted.study(policies=("mmr",), **settings)


def test_a_feed_that_is_not_personalised_gets_the_change_of_a_world_that_ignores_taste(platform):
    def minutes(**changes):
        log = generate_log(platform.world.model_copy(update={"sessions_per_user": 60} | changes))
        return log["watch_seconds"].sum() / 60 / (60 * platform.world.users)

    change = policies(platform.study(policies=("unpersonalised",), sessions=2000, samples=2))["unpersonalised"]
    change = change.minutes_per_session.change
    assert change.low < minutes(rank_by_taste=0.0) - minutes() < change.high and change.mean < -0.5
    assert platform.basis.stickiness == pytest.approx(platform.world.repeat_share, abs=0.05)


@pytest.mark.parametrize(("stickiness", "repeats"), [(0.5, 0.53), (0, 1 / 8), (-1, 0)])
def test_that_feed_keeps_the_platforms_runs_of_one_category(platform, stickiness, repeats):
    basis = replace(platform.basis, stickiness=stickiness)
    category = basis.catalog.video_category[unpersonalised(basis, np.arange(100), np.full(100, 100))].reshape(100, 100)
    assert (category[:, 1:] == category[:, :-1]).mean() == pytest.approx(repeats, abs=0.02)
