"""From requests that have been admitted to their answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from addictsim.addiction.catalog import UNKNOWN
from addictsim.basics import Array, Progress, no_progress
from addictsim.logs.sessions import positions
from addictsim.service.casting import Cast, Known, cast
from addictsim.service.messages import Comparing, Feed, NewUser, PastView, SimulateRequest
from addictsim.service.replies import SimulateAnswer, SimulatedSession, WhatifAnswer
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Simulator
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.studies.config import KINDS, StudyConfig
from addictsim.studies.study import compare_sessions
from addictsim.studies.summary import RAN_OUT_WARNING

PLAYS_AT_ONCE = 8192


@dataclass(frozen=True)
class Answerer:
    """One simulator of one run."""

    run: str
    basis: Basis
    simulator_for: Callable[[Basis], Simulator]
    """An LLM's prompts describe users and videos, so it must be told of newcomers."""
    known: Known
    sampled_feed: bool = False

    def simulate(self, requests: Sequence[SimulateRequest]) -> list[SimulateAnswer | Exception]:
        """Each request gets what it would get alone: its answer, to the last bit, or its error.

        That holds for the fast simulator. An LLM's rounding depends on the shape of its batch, so give it one request.
        """
        try:
            answers: dict[int, SimulateAnswer] = {}
            for leaving in {request.leaving for request in requests}:
                alike = {n: request for n, request in enumerate(requests) if request.leaving == leaving}
                answers.update(zip(alike, self._together(list(alike.values()), leaving), strict=True))
            return [answers[n] for n in range(len(requests))]
        except Exception as error:
            return [error] if len(requests) == 1 else [self.simulate([request])[0] for request in requests]

    def compare(self, request: Comparing, feeds: Sequence[Feed], progress: Progress = no_progress) -> WhatifAnswer:
        own = cast(self.basis, self.known, [(request, feeds)])
        simulator, videos = self.simulator_for(own.basis), np.split(own.video, own.lengths.cumsum()[:-1])
        config = study_config(request, request.plays, simulator.members)
        found = compare_sessions(
            own.basis, simulator, own.user, videos, config, request.seed, progress, self.sampled_feed
        )
        warnings = []
        for what, codes in (("sessions have a user", own.user), ("videos in the feeds have an id", own.video)):
            if count := int((codes == UNKNOWN).sum()):
                warnings.append(f"{count:,} of {len(codes):,} {what} that is unknown, and counts as an ordinary one.")
        if (ran_out := max(policy.ran_out_share for policy in found.policies.values())) > RAN_OUT_WARNING:
            warnings.append(f"Up to {ran_out:.0%} of a policy's sessions end with their feed, so totals are too low.")
        return WhatifAnswer(**dict(found), run=self.run, simulator=request.simulator, warnings=warnings)

    def warm_up(self) -> None:
        """Numba compiles or loads a kernel on its first use, which should not be a caller's."""
        catalog = self.basis.catalog
        videos, past = (
            catalog.videos["video_id"][:8].to_list(),
            PastView(video_id="", watch_seconds=1, duration_seconds=1),
        )
        # The log's ids may be longer than a request's, so they are not validated.
        feeds = [Feed.model_construct(user_id=user, video_ids=videos) for user in (catalog.users["user_id"][0], "")]
        users = [NewUser(user_id="", history=[[past]])]
        self.compare(Comparing(users=users, policies=list(KINDS), samples=1), feeds)

    def _together(self, requests: list[SimulateRequest], leaving: bool) -> list[SimulateAnswer]:
        own = cast(self.basis, self.known, [(request, request.sessions) for request in requests])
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
        names = list(SimulatedSession.model_fields)
        sessions = [SimulatedSession(**dict(zip(names, row, strict=True))) for row in rows]
        return [
            SimulateAnswer(run=self.run, simulator=r.simulator, samples=r.plays, sessions=sessions[end - count : end])
            for r, count, end in zip(requests, counts, counts.cumsum(), strict=True)
        ]

    def _play(self, own: Cast, session: Array, draw: Array, stream: Array, leaving: bool) -> Array:
        """(Minutes, views, whether the feed ran out) × play."""
        showing, starts = own.basis.catalog.show(own.user.repeat(own.lengths), own.video), own.lengths.cumsum()
        simulator, starts, outcomes = self.simulator_for(own.basis), starts - own.lengths, []
        for first in range(0, len(session), PLAYS_AT_ONCE):
            part = slice(first, first + PLAYS_AT_ONCE)
            feeds = Feeds(showing, starts[session[part]], own.lengths[session[part]])
            played = play(own.basis, simulator, feeds, stream[part], draw[part] % simulator.members, leaving)
            outcomes.append([played.minutes, played.views, ~played.left])
        return np.concatenate(outcomes, axis=1)


def study_config(request: Comparing, plays: int | None, members: int, **more: int) -> StudyConfig:
    """A study counts its samples for each member."""
    shared = {"policies": request.policies, "group": request.group, "leaving": request.leaving}
    return StudyConfig.model_validate(shared | {"samples": plays and -(-plays // members)} | more)
