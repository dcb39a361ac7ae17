"""The HTTP answers."""

from typing import Literal

from addictsim.basics import Record
from addictsim.studies.results import Comparison

StudyState = Literal["queued", "running", "done", "failed", "cancelled"]


class Refusal(Record):
    detail: str
    """The field at fault, the cause and the fix."""


class SimulatedSession(Record):
    minutes: float
    """The mean over the plays, like `views`."""
    minutes_p10: float
    minutes_p90: float
    """Eight plays in ten fall between these two. They are a spread of outcomes, not an interval for the mean."""
    views: float
    ran_out_share: float
    """The share of plays in which the feed ended before the user left."""
    known_user: bool
    unknown_videos: int
    """A user or a video that neither the log nor the request describes is simulated as an ordinary one."""


class SimulateAnswer(Record):
    run: str
    """The version of the run that answered."""
    simulator: str
    samples: int
    sessions: list[SimulatedSession]


class WhatifAnswer(Comparison):
    """Policies played on the same sessions with the same random draws."""

    run: str
    simulator: str
    warnings: list[str]
    """Why these answers may not hold."""


class StudyStatus(Record):
    id: str
    state: StudyState
    progress: float
    """From 0 to 1."""
    error: str | None


class PolicyDescription(Record):
    label: str
    """{} stands for the strength."""
    strength: float | None
    """The default, for a policy that has one."""
    limits: tuple[float, float]
    untestable: str | None
    """Why this log cannot test it."""


class ProfileColumn(Record):
    numeric: bool
    values: list[str]
    """For a text column, its most common values. Those that few users have are left out."""


class RunDescription(Record):
    run: str
    """A version, which changes whenever a simulator does."""
    simulators: list[str]
    users: int
    videos: int
    categories: int
    synthetic: bool
    members: int
    """The fast simulator's refits. A comparison plays each session at least once with each."""
    horizon: int
    """Videos in the feed of a held-out session."""
    policies: dict[str, PolicyDescription]
    profile: dict[str, ProfileColumn]
