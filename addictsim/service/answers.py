"""From a request to its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from addictsim.addiction.catalog import UNKNOWN
from addictsim.basics import Array, InputError
from addictsim.service.messages import (
    MAX_LLM_VIEWS,
    MAX_VIEWS,
    RunDescription,
    SimulateAnswer,
    SimulatedSession,
    SimulateRequest,
    WhatifRequest,
)
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Simulator
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.studies.config import StudyConfig
from addictsim.studies.results import Comparison
from addictsim.studies.study import compare_sessions

PLAYS_AT_ONCE = 8192


@dataclass(frozen=True)
class Answerer:
    basis: Basis
    simulators: Mapping[str, Simulator]
    synthetic: bool
    _busy: Lock = field(default_factory=Lock)
    """One simulation already uses every core, and vLLM takes one caller at a time."""

    def describe(self) -> RunDescription:
        catalog = self.basis.catalog
        sizes = {name: len(getattr(catalog, name)) for name in ("users", "videos", "categories")}
        return RunDescription(simulators=list(self.simulators), synthetic=self.synthetic, **sizes)

    def simulate(self, request: SimulateRequest) -> SimulateAnswer:
        simulator, samples, users, videos = self._admit(request, policies=1)
        lengths = np.array([len(feed) for feed in videos])
        showing, starts = (
            self.basis.catalog.show(users.repeat(lengths), np.concatenate(videos)),
            lengths.cumsum() - lengths,
        )
        session, sample = np.divmod(np.arange(len(users) * samples), samples)
        outcomes = []
        with self._busy:
            for first in range(0, len(session), PLAYS_AT_ONCE):
                own, draw = session[first : first + PLAYS_AT_ONCE], sample[first : first + PLAYS_AT_ONCE]
                feeds, stream = Feeds(showing, starts[own], lengths[own]), streams(request.seed, own, draw)
                played = play(self.basis, simulator, feeds, stream, draw % simulator.members, request.leaving)
                outcomes.append([played.minutes, played.views, ~played.left])
        minutes, views, ran_out = np.concatenate(outcomes, axis=1).reshape(3, len(users), samples)
        columns = {
            "minutes": minutes.mean(1),
            "minutes_p10": np.quantile(minutes, 0.1, axis=1),
            "minutes_p90": np.quantile(minutes, 0.9, axis=1),
            "views": views.mean(1),
            "ran_out_share": ran_out.mean(1),
            "known_user": users != UNKNOWN,
            "unknown_videos": np.add.reduceat((showing.video == UNKNOWN).astype(int), starts),
        }
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        sessions = [SimulatedSession(**dict(zip(columns, row, strict=True))) for row in rows]
        return SimulateAnswer(simulator=request.simulator, samples=samples, sessions=sessions)

    def compare(self, request: WhatifRequest) -> Comparison:
        simulator, samples, users, videos = self._admit(request, policies=len(request.policies) + 1)
        per_member = -(-samples // simulator.members)
        config = StudyConfig(policies=tuple(request.policies), samples=per_member, leaving=request.leaving)
        with self._busy:
            return compare_sessions(self.basis, simulator, users, videos, config, request.seed)

    def _admit(self, request: SimulateRequest, policies: int) -> tuple[Simulator, int, Array, list[Array]]:
        if request.simulator not in self.simulators:
            raise InputError(f"simulator: this run has {', '.join(self.simulators)}.")
        usual, limit = (32, MAX_VIEWS) if request.simulator == "fast" else (4, MAX_LLM_VIEWS)
        samples, catalog = request.samples or usual, self.basis.catalog
        views = sum(len(feed.video_ids) for feed in request.sessions) * samples * policies
        if views > limit:
            raise InputError(
                f"sessions: this would simulate {views:,} views, over {limit:,}. Send fewer, or lower samples."
            )
        users = catalog.user_codes([feed.user_id for feed in request.sessions])
        videos = [catalog.video_codes(feed.video_ids) for feed in request.sessions]
        return self.simulators[request.simulator], samples, users, videos
