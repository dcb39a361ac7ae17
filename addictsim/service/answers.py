"""Check each request against the served run, resolve its ids, and answer it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction import UNKNOWN
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array, InputError, Progress, no_progress
from addictsim.logs.read.measures import derived_click
from addictsim.logs.sessions import Split, positions
from addictsim.service import messages
from addictsim.service.messages import BaseRequest, CompareRequest, Feed, NewUser, RunDescription, SimulateRequest
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.newcomers import welcome
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.studies import StudyConfig
from addictsim.studies.design import in_group
from addictsim.studies.policies import SESSION_POLICIES, needs_days
from addictsim.studies.results import RAN_OUT_WARNING
from addictsim.studies.study import compare_sessions
from addictsim.studies.take_up import ASSUMED, BreakTakeUp

PLAYS_AT_ONCE = 8192
type AddKnownIds = Callable[[Features, Iterable[str], Iterable[str]], Features]
"""Adds those of some user ids and video ids that are in the log but not in the basis."""
_VIDEO = {"duration_seconds": pl.Float64} | dict.fromkeys(["video_id", "category", "title", "tags"], pl.String)


@dataclass(frozen=True)
class ResolvedFeeds:
    """The feeds of all the requests, end to end."""

    basis: Features
    user: Array
    video: Array
    lengths: Array


def resolve_ids(
    basis: Features, known: AddKnownIds, requests: Sequence[tuple[BaseRequest, Sequence[Feed]]]
) -> ResolvedFeeds:
    """The codes of the requests' users and videos, in one basis that knows all that they describe."""
    user_ids = [[feed.user_id for feed in feeds] for _, feeds in requests]
    video_ids = [[name for feed in feeds for name in feed.video_ids] for _, feeds in requests]
    watched = [
        view.video_id for request, _ in requests for user in request.users for past in user.history for view in past
    ]
    basis = known(basis, _joined(user_ids), _joined([*video_ids, watched]))
    users: list[tuple[str, NewUser, dict[str, str]]] = []
    videos: list[dict[str, Any]] = []
    for number, (request, _) in enumerate(requests):
        # Requests may describe one id differently, so each has its own names, too long for another to request for.
        prefix = f"{number:0{messages.MAX_ID_CHARACTERS}}:" if len(requests) > 1 else ""
        if new_videos := {own.video_id: own for own in request.videos}:
            new_videos = {
                name: new_videos[name]
                for name in compress(new_videos, basis.catalog.video_codes(list(new_videos)) == UNKNOWN)
            }
        renamed = {name: prefix + name for name in new_videos}
        videos += [vars(own) | {"video_id": renamed[name]} for name, own in new_videos.items()]
        video_ids[number] = [renamed.get(name, name) for name in video_ids[number]] if renamed else video_ids[number]
        if request.users:
            new = basis.catalog.user_codes([own.user_id for own in request.users]) == UNKNOWN
            new_users = {own.user_id: own for own in compress(request.users, new)}
            users += [(prefix + name, own, renamed) for name, own in new_users.items()]
            user_ids[number] = [prefix + name if name in new_users else name for name in user_ids[number]]
    if videos:
        basis = welcome(basis, videos=pl.DataFrame(videos, _VIDEO))
    if users:
        basis = welcome(basis, _profiles(basis, users), history=_history(basis, users))
    lengths = np.array([len(feed.video_ids) for _, feeds in requests for feed in feeds])
    codes = basis.catalog.user_codes(_joined(user_ids)), basis.catalog.video_codes(_joined(video_ids))
    return ResolvedFeeds(basis, *codes, lengths)


def _joined(lists: Iterable[list[str]]) -> list[str]:
    return [name for names in lists for name in names]


def _profiles(basis: Features, users: Sequence[tuple[str, NewUser, Any]]) -> pl.DataFrame:
    columns = [
        pl.Series("user_id", [name for name, _, _ in users]),
        pl.Series("surface", [own.surface for _, own, _ in users], pl.String),
    ]
    for name, kind in basis.profiles.drop("user_id").schema.items():
        values = [own.profile.get(name) for _, own, _ in users]
        if not kind.is_numeric():
            values = [str(value).removesuffix(".0") if isinstance(value, float) else value for value in values]
        columns.append(pl.Series(name, values, pl.Float64 if kind.is_numeric() else pl.String))
    return pl.DataFrame(columns)


def _history(basis: Features, users: Sequence[tuple[str, NewUser, dict[str, str]]]) -> pl.DataFrame | None:
    """As the views of a run."""
    catalog, nobody = basis.catalog, np.array([UNKNOWN])
    usual = [*catalog.surfaces, None][catalog.show(nobody, nobody).surface[0]]
    rows = [
        vars(view)
        | {"user_id": name, "video_id": renamed.get(view.video_id, view.video_id)}
        | {"surface": usual if user.surface is None else user.surface, "position": at, "session_length": len(past)}
        for name, user, renamed in users
        for past in user.history
        for at, view in enumerate(past)
    ]
    if not rows:
        return None
    views = pl.DataFrame(rows, schema_overrides={"surface": pl.String})
    category = catalog.video_category[catalog.video_codes(views["video_id"].to_list())]
    return views.with_columns(
        category=pl.Series([*catalog.categories, None], dtype=pl.String).gather(category),
        consumption=np.minimum(to_consumption(views["watch_seconds"].to_numpy()), basis.bins.limit),
        click=derived_click(views["watch_seconds"], views["duration_seconds"]),
        own_score=False,
        split=int(Split.TRAIN),
    )


@dataclass(frozen=True)
class Answerer:
    """One simulator of one run."""

    run: str
    basis: Features
    simulator_for: Callable[[Features], Simulator]
    """An LLM's prompts describe users and videos, so it must be told of newcomers."""
    known: AddKnownIds
    sampled: bool = False
    """The log holds only a sample of each feed."""
    take_up: BreakTakeUp = ASSUMED

    def simulate(self, requests: Sequence[SimulateRequest]) -> list[messages.SimulateAnswer | Exception]:
        """Each request gets what it would get alone: its answer, to the last bit, or its error.

        That holds for the fast simulator. An LLM's rounding depends on the shape of its batch, so give it one request.
        """
        try:
            answers: dict[int, messages.SimulateAnswer] = {}
            for leaving in {request.leaving for request in requests}:
                alike = {n: request for n, request in enumerate(requests) if request.leaving == leaving}
                answers.update(zip(alike, self._simulate_batch(list(alike.values()), leaving), strict=True))
            return [answers[n] for n in range(len(requests))]
        except Exception as error:
            return [error] if len(requests) == 1 else [self.simulate([request])[0] for request in requests]

    def compare(
        self, request: CompareRequest, feeds: Sequence[Feed], progress: Progress = no_progress
    ) -> messages.WhatifAnswer:
        """Play the request's policies on these feeds."""
        own = resolve_ids(self.basis, self.known, [(request, feeds)])
        simulator, videos = self.simulator_for(own.basis), np.split(own.video, own.lengths.cumsum()[:-1])
        config = self.take_up.in_config(study_config(request, request.plays, simulator.members))
        found = compare_sessions(own.basis, simulator, own.user, videos, config, request.seed, progress, self.sampled)
        found, warnings = self.take_up.in_comparison(found), []
        for what, codes in (("sessions have a user", own.user), ("videos in the feeds have an id", own.video)):
            if count := int((codes == UNKNOWN).sum()):
                warnings.append(f"{count:,} of {len(codes):,} {what} that is unknown, and counts as an ordinary one.")
        if (ran_out := max(policy.ran_out_share for policy in found.policies.values())) > RAN_OUT_WARNING:
            warnings.append(f"Up to {ran_out:.0%} of a policy's sessions end with their feed, so totals are too low.")
        return messages.WhatifAnswer(**dict(found), run=self.run, simulator=request.simulator, warnings=warnings)

    def warm_up(self) -> None:
        """Numba compiles or loads a kernel on its first use, which should not be a caller's."""
        catalog = self.basis.catalog
        videos = catalog.videos["video_id"][:8].to_list()
        past = messages.PastView(video_id="", watch_seconds=1, duration_seconds=1)
        # The log's ids may be longer than a request's, so they are not validated.
        feeds = [Feed.model_construct(user_id=user, video_ids=videos) for user in (catalog.users["user_id"][0], "")]
        users = [NewUser(user_id="", history=[[past]])]
        self.compare(CompareRequest(users=users, policies=list(SESSION_POLICIES), samples=1), feeds)

    def _simulate_batch(self, requests: list[SimulateRequest], leaving: bool) -> list[messages.SimulateAnswer]:
        own = resolve_ids(self.basis, self.known, [(request, request.sessions) for request in requests])
        counts, seeds, offsets, plays = np.array([(len(r.sessions), r.seed, r.offset, r.plays) for r in requests]).T
        samples = plays.repeat(counts)
        session, draw = np.arange(len(samples)).repeat(samples), positions(samples)
        stream = streams(seeds.repeat(counts)[session], (offsets.repeat(counts) + positions(counts))[session], draw)
        outcomes_3p, columns = self._play(own, session, draw, stream, leaving), np.empty((5, len(samples)))
        for size in np.unique(samples):
            minutes, views, ran_out = outcomes_3p.compress(samples[session] == size, axis=1).reshape(3, -1, size)
            spread = np.quantile(minutes, [0.1, 0.9], axis=1)
            columns[:, samples == size] = minutes.mean(1), *spread, views.mean(1), ran_out.mean(1)
        unknown = np.add.reduceat((own.video == UNKNOWN).astype(int), own.lengths.cumsum() - own.lengths)
        rows = zip(*columns.tolist(), (own.user != UNKNOWN).tolist(), unknown.tolist(), strict=True)
        names = list(messages.SimulatedSession.model_fields)
        sessions = [messages.SimulatedSession(**dict(zip(names, row, strict=True))) for row in rows]
        return [
            messages.SimulateAnswer(
                run=self.run, simulator=r.simulator, samples=r.plays, sessions=sessions[end - count : end]
            )
            for r, count, end in zip(requests, counts, counts.cumsum(), strict=True)
        ]

    def _play(self, own: ResolvedFeeds, session: Array, draw: Array, stream: Array, leaving: bool) -> Array:
        """(Minutes, views, whether the feed ran out) × play."""
        showing, starts = own.basis.catalog.show(own.user.repeat(own.lengths), own.video), own.lengths.cumsum()
        simulator, starts, outcomes = self.simulator_for(own.basis), starts - own.lengths, []
        for first in range(0, len(session), PLAYS_AT_ONCE):
            part = slice(first, first + PLAYS_AT_ONCE)
            feeds = Feeds(showing, starts[session[part]], own.lengths[session[part]])
            played = play(own.basis, simulator, feeds, stream[part], draw[part] % simulator.members, leaving)
            outcomes.append([played.minutes, played.views, ~played.left])
        return np.concatenate(outcomes, axis=1)


def study_config(request: CompareRequest, plays: int | None, members: int, **more: int) -> StudyConfig:
    """A study counts its samples for each member."""
    shared = request.model_dump(include={"policies", "group", "leaving", "rerank_from"})
    shared |= request.model_dump(include={"days", "compliance"}, exclude_none=True)
    return StudyConfig.model_validate(shared | {"samples": plays and -(-plays // members)} | more)


def check_request(
    request: SimulateRequest | messages.WhatifRequest | messages.StudyRequest, run: RunDescription
) -> int:
    """The most views that the request can simulate, if nothing is wrong with it."""
    if request.simulator not in run.simulators:
        raise InputError(f"simulator: this run has {', '.join(run.simulators)}.")
    if not (run.has_videos or getattr(request, "days", None)):
        raise InputError("days: this log's rows are whole sessions, with no feed to play. Submit a study with days.")
    _check_newcomers(request, run)
    if (reason := run.policies["nfm"].untestable) and any(len(feed.video_ids) > 1 for feed in request.sessions or ()):
        raise InputError(f"sessions: an order of your own cannot be tested on this log: {reason}. Use a fuller log.")
    fast, study = request.simulator == "fast", isinstance(request, messages.StudyRequest)
    plays, videos, field = request.plays, sum(len(feed.video_ids) for feed in request.sessions or ()), "sessions"
    if isinstance(request, CompareRequest):
        _check_group(request.group, run)
        _check_days(request, run)
        members = run.members if fast else 1
        plays = (
            -(-plays // members)
            * members
            * (len(request.policies) + 1 + (request.rerank_from not in ["logged", *request.policies]))
        )
    if isinstance(request, messages.StudyRequest) and request.sessions is None:
        if request.users or request.videos:
            raise InputError("sessions: new users and videos are in no held-out session. Give the feeds too.")
        # An LLM plays a sample of fixed size.
        videos, field = request.held_out * run.horizon * fast, "held_out"
    limit = (messages.MAX_VIEWS if fast else messages.MAX_LLM_VIEWS) * (messages.STUDY_FACTOR if study else 1)
    if (views := videos * plays) > limit:
        job = ", or submit it to /v1/studies" if isinstance(request, messages.WhatifRequest) else ""
        fix = "Play fewer sessions or policies" if field == "held_out" else f"Send fewer, lower samples{job}"
        raise InputError(f"{field}: this would simulate {views:,} views, over {limit:,}. {fix}.")
    return views


def _check_days(request: CompareRequest, run: RunDescription) -> None:
    study = request if isinstance(request, messages.StudyRequest) else messages.StudyRequest()
    if study.days is None:
        if name := next(filter(needs_days, request.policies), None):
            raise InputError(f"policies: {name} acts across days. Submit it to /v1/studies, with days.")
        if study.compliance is not None:
            raise InputError("compliance: it applies only over days. Give days too.")
    elif run.no_days:
        raise InputError(f"days: this log has no days to play, as {run.no_days}.")
    elif study.sessions:
        raise InputError("sessions: a study over days plays the log's own users. Leave out sessions or days.")
    elif (played := run.users * study.days * (study.samples or 1) * len(study.policies)) > messages.MAX_PLAYED_DAYS:
        most = messages.MAX_PLAYED_DAYS
        raise InputError(f"days: this would play {played:,} days, over {most:,}. Ask for fewer days or policies.")


def _check_newcomers(request: SimulateRequest | CompareRequest, run: RunDescription) -> None:
    described = {"users": [own.user_id for own in request.users], "videos": [own.video_id for own in request.videos]}
    for field, ids in described.items():
        if len(set(ids)) < len(ids):
            raise InputError(f"{field}: an id is described twice. Describe each once.")
    for place, user in enumerate(request.users):
        for name, value in user.profile.items():
            if name not in run.profile:
                raise InputError(f"users.{place}.profile.{name}: the run has {', '.join(run.profile) or 'no profile'}.")
            if isinstance(value, str) and run.profile[name].numeric:
                raise InputError(f"users.{place}.profile.{name}: give a number.")


def _check_group(rule: str | list[str] | None, run: RunDescription) -> None:
    if rule is not None:
        nobody = pl.DataFrame(schema={name: pl.Float64 if c.numeric else pl.String for name, c in run.profile.items()})
        try:
            in_group(nobody, StudyConfig.model_validate({"group": rule}).group)
        except InputError as error:
            raise InputError(f"group: {error}".replace("--group", "condition")) from None
