"""The HTTP requests and answers, and their limits."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from addictsim.basics import Record
from addictsim.studies.config import MAX_FEED_VIEWS, MAX_POLICIES

MAX_BODY_BYTES = 16 << 20
MAX_SESSIONS = 10_000
MAX_VIEWS, MAX_LLM_VIEWS = 20_000_000, 20_000
"""Videos in all feeds, times samples, times policies."""

Id = Annotated[
    str,
    Field(max_length=256),
    BeforeValidator(lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int),
]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Feed(Message):
    user_id: Id
    video_ids: list[Id] = Field(min_length=1, max_length=MAX_FEED_VIEWS)
    """In the order shown."""


class SimulateRequest(Message):
    sessions: list[Feed] = Field(min_length=1, max_length=MAX_SESSIONS)
    seed: int = Field(0, ge=0, lt=2**63)
    simulator: str = Field("fast", max_length=128)
    """One of those that GET /v1/run lists."""
    samples: int | None = Field(None, ge=1, le=256)
    """Plays of each session: by default 32 with the fast simulator and 4 with an LLM."""
    leaving: bool = True
    """Let the user leave before the feed's end."""


class WhatifRequest(SimulateRequest):
    policies: list[Annotated[str, Field(max_length=64)]] = Field(
        ["nfm", "cpfair", "pmmf"], min_length=1, max_length=MAX_POLICIES
    )
    """Each reorders or cuts the given videos, and is compared with the given order."""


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
    """A user or a video that the log lacks is simulated as an ordinary one."""


class SimulateAnswer(Record):
    simulator: str
    samples: int
    sessions: list[SimulatedSession]


class RunDescription(Record):
    simulators: list[str]
    users: int
    videos: int
    categories: int
    synthetic: bool
