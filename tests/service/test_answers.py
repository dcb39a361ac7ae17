"""Answers in this process: what a batch must not change, and what newcomers must."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import addictsim
from addictsim.addiction import UNKNOWN
from addictsim.pipeline.hosting import ServedRun
from addictsim.service.messages import SimulateRequest, WhatifRequest
from addictsim.simulators.rollout import Feeds, play, streams

USERS = st.sampled_from(["1", "2", "3", "17", "18", "19", "new", "other"])
VIDEOS = st.sampled_from([*map(str, range(0, 120, 7)), "fresh", "novel"])
SECONDS = st.floats(1, 300)
PAST = st.fixed_dictionaries({"video_id": VIDEOS, "watch_seconds": SECONDS, "duration_seconds": SECONDS})
NEW_USER = st.fixed_dictionaries(
    {
        "user_id": USERS,
        "profile": st.fixed_dictionaries({"age": st.integers(10, 70)}),
        "history": st.lists(st.lists(PAST, min_size=1, max_size=6), max_size=3),
    }
)
NEW_VIDEO = st.fixed_dictionaries({"video_id": VIDEOS, "duration_seconds": SECONDS})
FEED = st.fixed_dictionaries({"user_id": USERS, "video_ids": st.lists(VIDEOS, min_size=1, max_size=25)})
REQUESTS = st.builds(
    SimulateRequest,
    sessions=st.lists(FEED, min_size=1, max_size=4),
    users=st.lists(NEW_USER, max_size=2, unique_by=lambda user: user["user_id"]),
    videos=st.lists(NEW_VIDEO, max_size=2, unique_by=lambda video: video["video_id"]),
    seed=st.integers(0, 2**63 - 1),
    samples=st.sampled_from([None, 1, 2, 7, 33, 256]),
    leaving=st.booleans(),
)


@pytest.fixture(scope="module")
def answerer(fast_run):
    return ServedRun(fast_run.location).open("fast", 1)


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    """Of a run whose simulator was built on only some of the log's users."""
    log = addictsim.generate(users=900, videos=120, seed=5).log.sort("timestamp").group_by("user_id").head(40)
    run = addictsim.audit(log, tmp_path_factory.mktemp("sampled") / "run", sample_views=3000, quiet=True)
    addictsim.train(run, simulator="fast", fast_members=2, fast_epochs=1, quiet=True)
    return run, ServedRun(run.location).open("fast", 1)


def ask(answerer, user="new", videos=("fresh",) * 20, **more):
    request = SimulateRequest(sessions=[{"user_id": user, "video_ids": videos}], samples=256, **more)
    return answerer.simulate([request])[0].sessions[0]


def same_in_a_batch(answerer, requests):
    alone = [answerer.simulate([request])[0] for request in requests]
    assert not any(isinstance(answer, Exception) for answer in alone), alone
    # A batch that failed would be played again one by one, and so pass.
    for leaving in {request.leaving for request in requests}:
        alike = [n for n, request in enumerate(requests) if request.leaving == leaving]
        assert answerer._simulate_batch([requests[n] for n in alike], leaving) == [alone[n] for n in alike]
    assert answerer.simulate(requests) == alone


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(REQUESTS, min_size=2, max_size=8))
def test_a_batch_changes_no_bit_of_any_answer(answerer, requests):
    same_in_a_batch(answerer, requests)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(REQUESTS, min_size=2, max_size=5))
def test_nor_where_users_are_fetched_from_a_large_log(sampled, requests):
    same_in_a_batch(sampled[1], requests)


def test_every_user_of_a_large_log_is_known(sampled):
    run, answerer = sampled
    users, videos = run.users["user_id"].to_list(), run.views["video_id"].unique().to_list()
    assert UNKNOWN in answerer.basis.catalog.user_codes(["1", "2", "3", "17", "18", "19"])
    request = SimulateRequest(sessions=[{"user_id": user, "video_ids": videos} for user in users], samples=1)
    assert all(own.known_user and not own.unknown_videos for own in answerer.simulate([request])[0].sessions)


def test_an_answer_is_the_simulators_own_play_also_when_sent_in_parts(answerer, fast_run):
    basis, feeds = answerer.basis, [{"user_id": n % 50, "video_ids": list(range(n % 9, 30))} for n in range(300)]
    whole = answerer.simulate([SimulateRequest(sessions=feeds, seed=4)])[0].sessions
    assert answerer.simulate([SimulateRequest(sessions=feeds[255:], seed=4, offset=255)])[0].sessions == whole[255:]
    videos, draw = basis.catalog.video_codes(list(map(str, feeds[7]["video_ids"]))), np.arange(32)
    showing = basis.catalog.show(basis.catalog.user_codes(["7"] * len(videos)), videos)
    played = play(
        basis, fast_run.fast(), Feeds(showing, draw * 0, draw * 0 + len(videos)), streams(4, 7, draw), draw % 2
    )
    assert (whole[7].minutes, whole[7].views) == (played.minutes.mean(), played.views.mean())


def test_one_bad_request_fails_alone(answerer):
    def known(basis, users, _videos):
        if "unreadable" in users:
            raise OSError
        return basis

    requests = [SimulateRequest(sessions=[{"user_id": user, "video_ids": [1, 2]}]) for user in (1, "unreadable", 2)]
    first, failed, last = replace(answerer, known=known).simulate(requests)
    assert isinstance(failed, OSError) and [first, last] == answerer.simulate(requests[::2])


def test_features_matter_and_leave_no_trace(answerer):
    plain = ask(answerer)
    assert (plain.known_user, plain.unknown_videos) == (False, 20)
    short, long = (
        answerer.simulate(
            [
                SimulateRequest(
                    sessions=[{"user_id": 1, "video_ids": ["fresh"]}],
                    videos=[{"video_id": "fresh", "duration_seconds": seconds}],
                )
                for seconds in (5, 200)
            ]
        )[n].sessions[0]
        for n in range(2)
    )
    assert short.unknown_videos == 0 and 2 * short.minutes < long.minutes

    def with_history(seconds, user="new"):
        past = [{"video_id": n, "watch_seconds": seconds, "duration_seconds": 40} for n in range(20)]
        return ask(answerer, user, users=[{"user_id": user, "history": [past] * 10}], leaving=False)

    assert with_history(1).minutes < ask(answerer, leaving=False).minutes < with_history(40).minutes
    assert with_history(1).known_user and ask(answerer) == plain
    assert with_history(1, user="1") == ask(answerer, "1", leaving=False)


def test_a_group_takes_in_newcomers_by_their_profile(answerer, fast_run):
    videos = fast_run.views["video_id"].unique().sort().head(25).to_list()
    feeds = [{"user_id": f"new {n}", "video_ids": videos} for n in range(30)]

    def changed(age):
        users = pl.DataFrame(feeds).select("user_id", profile=pl.struct(age=age)).to_dicts()
        request = WhatifRequest(sessions=feeds, users=users, policies=["limit:0.1"], group=["age<18", "age>9"])
        return answerer.compare(request, request.sessions).policies["limit:0.1"].sessions_changed

    assert changed(40) == 0 and changed(15) > 0.5
