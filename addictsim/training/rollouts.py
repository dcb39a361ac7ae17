"""Groups of sessions played on the policy's own answers, in the trainer or in a rollout actor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from addictsim.basics import Array
from addictsim.simulators.interface import Logged
from addictsim.simulators.llm.network import Passage
from addictsim.simulators.llm.simulator import LlmSimulator, prior_logits
from addictsim.simulators.rollout import Feeds, Sessions, in_session_order, steps, streams
from addictsim.training.lessons import Course, Lesson


@dataclass(frozen=True)
class Group:
    """G rollouts of one logged session. Flat arrays run through one rollout after another."""

    logged: Logged
    passages: list[Passage]
    prior_n2k: Array
    bin: Array
    log_p: Array
    """Of each answer, by the model that gave it."""
    consumption_gj: Array


Pending: TypeAlias = Callable[[], list[Group]]
"""Waits for rollouts that were asked for earlier."""


def roll_out(simulator: LlmSimulator, course: Course, lesson: Lesson, own: list[int]) -> list[Group]:
    """Play the sessions of a lesson with these indices, each on its logged videos and to its logged length."""
    if not own:
        return []
    size, sessions = course.config.group_size, [lesson.sessions[index] for index in own]
    lengths = np.array([len(session) for session in sessions])
    showing = Logged.join(sessions).context.showing
    feeds = Feeds(showing, np.repeat(np.cumsum(lengths) - lengths, size), np.repeat(lengths, size))
    stream = streams(course.seed, lesson.step, np.repeat(own, size), np.tile(np.arange(size), len(own)), 1)
    playing = Sessions(course.basis, simulator, stream, np.zeros(len(stream), int))
    played = in_session_order(steps(playing, feeds, leaving=False))
    groups = []
    for index, session in enumerate(sessions):
        views = played[played.rows // size == index]
        log_p = np.log(views.forecast.watch_nk[np.arange(len(views)), views.bin].clip(1e-30))
        prior, passages = (
            prior_logits(course.fast, views.context, course.config),
            simulator.prompter.passages(views.context),
        )
        groups.append(Group(session, passages, prior, views.bin, log_p, views.consumption.reshape(size, -1)))
    return groups
