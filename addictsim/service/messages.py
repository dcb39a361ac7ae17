"""The HTTP requests with their limits, and the answers."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictFloat

from addictsim.basics import InputError, Record
from addictsim.report.first_page import FirstPage
from addictsim.studies import MAX_DAYS, MAX_POLICIES
from addictsim.studies.days.results import Causes, DayComparison
from addictsim.studies.policies import MAX_FEED_VIEWS, combined
from addictsim.studies.results import Comparison

MAX_BODY_BYTES = 16 << 20
MAX_SESSIONS, MAX_STUDY_SESSIONS = 10_000, 100_000
MAX_NEW_VIDEOS, MAX_SAMPLES, MAX_ID_CHARACTERS = 100_000, 256, 256
MAX_VIEWS, MAX_LLM_VIEWS = 20_000_000, 20_000
"""Videos in all feeds, times samples, times policies."""
STUDY_FACTOR = 100
"""A study may simulate this many times as much as a request."""
MAX_PLAYED_DAYS = 300_000_000
"""Of a study over days: users, times days, times samples, times policies."""
HELD_OUT = 2000
OPEN_STUDIES, KEPT_STUDIES = 8, 100
STUDY_SECONDS, STUDY_KEPT_SECONDS = 3600, 24 * 3600


def _known_policy(name: str) -> str:
    try:
        combined(name)
    except InputError as error:
        raise ValueError(str(error).replace(", or give it in --feeds", "")) from None
    return name


def _many(most: int, least: int = 0, **more: Any) -> Any:
    """A list's field. It stops at the first mistake, as a million of them would take long to describe."""
    return Field(min_length=least, max_length=most, fail_fast=True, **more)


Text = Annotated[str, Field(max_length=MAX_ID_CHARACTERS)]
Id = Annotated[
    Text,
    BeforeValidator(lambda value: str(value) if type(value) is int else value, json_schema_input_type=Text | int),
]
PolicyName = Annotated[str, Field(max_length=128, examples=["mmr:0.3"]), AfterValidator(_known_policy)]
GroupCondition = Annotated[str, Field(max_length=512, examples=["age<18"])]
Duration = Annotated[float, Field(ge=0.001, le=1e6)]


class Message(BaseModel):
    """Part of a request. Unknown fields are refused."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class Feed(Message):
    """One session's user and videos."""

    user_id: Id
    video_ids: list[Id] = _many(MAX_FEED_VIEWS, 1)
    """In the order shown."""


class PastView(Message):
    """One view in a new user's history."""

    video_id: Id
    watch_seconds: float = Field(ge=0, le=1e6)
    duration_seconds: Duration


class NewUser(Message):
    """A user whom the log lacks."""

    user_id: Id
    surface: Id | None = None
    """By default the log's most common one."""
    profile: dict[Text, StrictFloat | Text | None] = Field({}, max_length=64)
    """Values of the run's profile columns, such as age."""
    history: list[Annotated[list[PastView], _many(MAX_FEED_VIEWS, 1)]] = _many(MAX_SESSIONS, default=[])
    """Whole earlier sessions, oldest first. The user's habits are learned from them."""


class NewVideo(Message):
    """A video that the log lacks."""

    video_id: Id
    duration_seconds: Duration
    category: Id | None = None
    """One that the log lacks counts as none."""
    title: str | None = Field(None, max_length=2000)
    tags: str | None = Field(None, max_length=2000)
    """Like the title, they are read by an LLM, and by a fast simulator that was trained with text."""


class BaseRequest(Message):
    """What every request may hold."""

    users: list[NewUser] = _many(MAX_SESSIONS, default=[])
    videos: list[NewVideo] = _many(MAX_NEW_VIDEOS, default=[])
    """Like `users`: features of ids that the log lacks, for this request alone. Those that it has keep their own."""
    seed: int = Field(0, ge=0, lt=2**63)
    simulator: str = Field("fast", max_length=128)
    """One of those that GET /v1/run lists."""
    samples: int | None = Field(None, ge=1, le=MAX_SAMPLES)
    """Plays of each session: by default 32 with the fast simulator and 4 with an LLM."""
    leaving: bool = True
    """Let the user leave before the feed's end."""

    @property
    def plays(self) -> int:
        """`samples`, or its default."""
        return self.samples or (32 if self.simulator == "fast" else 4)


class SimulateRequest(BaseRequest):
    """Feeds to play as given."""

    sessions: list[Feed] = _many(MAX_SESSIONS, 1)
    offset: int = Field(0, ge=0, lt=2**53)
    """How many sessions come before these. With it, a list that is sent in parts gets the answers of the whole."""


class CompareRequest(BaseRequest):
    """Policies to compare."""

    policies: list[PolicyName] = _many(MAX_POLICIES, 1, default=["nfm", "cpfair", "pmmf"])
    """Each reorders or cuts the feeds, and is compared with their given order. A strength follows a colon."""
    group: GroupCondition | Annotated[list[GroupCondition], _many(16)] | None = None
    """Apply the policies only to users who meet this condition, or all of these."""
    rerank_from: Literal["logged", "nfm"] = "logged"
    """The ranking that re-rankers adjust: the given order, or the NFM's."""


class WhatifRequest(CompareRequest):
    """Policies to compare on the given sessions."""

    sessions: list[Feed] = _many(MAX_SESSIONS, 1)


class StudyRequest(CompareRequest):
    """Policies to compare in a job."""

    sessions: list[Feed] | None = _many(MAX_STUDY_SESSIONS, 1, default=None)
    """Without them, the study plays the log's held-out sessions, as `addictsim whatif` does."""
    held_out: int = Field(HELD_OUT, ge=1, le=MAX_STUDY_SESSIONS)
    """The most held-out sessions to play."""
    days: int | None = Field(None, ge=1, le=MAX_DAYS)
    """Play this many days after the log's end, for all its users. Then `daily-limit` and `curfew` can be tested, and
    policies can be joined with +."""
    compliance: float | None = Field(None, ge=0, le=1)
    """Over days, the share of users who keep to a policy. By default all do, unless an experiment measured it."""


class ScenarioRequest(Message):
    """A question of the analyst's page: a study of the log's own users, with the run's seed. The fields are a
    `StudyRequest`'s.
    """

    run: Text | None = None
    """The version of the run that the question is about. Any other run refuses it, with a 409."""
    policies: list[PolicyName] = _many(MAX_POLICIES, 1)
    group: list[GroupCondition] = _many(16, default=[])
    days: int | None = Field(None, ge=1, le=MAX_DAYS)
    compliance: float | None = Field(None, ge=0, le=1)
    simulator: str = Field("fast", max_length=128)
    held_out: int = Field(HELD_OUT, ge=1, le=MAX_STUDY_SESSIONS)


class StudyJob(StudyRequest):
    """A request as its job gets it."""

    scenario_of: str | None = None
    """For a scenario, the version of its run. That goes into the job's name, so two runs never share a job."""


StudyState = Literal["queued", "running", "done", "failed", "cancelled"]


class Refusal(Record):
    """Why a request was not answered."""

    detail: str
    """The field at fault, the cause and the fix."""


class SimulatedSession(Record):
    """What happened in the plays of one feed."""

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
    """A result for each feed, in the order of the request."""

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


class DaysAnswer(DayComparison):
    """Policies played over days."""

    run: str
    simulator: str
    days: int
    causes: Causes
    warnings: list[str]
    """What these answers rest on, and what could not be tested."""


class StudyStatus(Record):
    """How far a job has come."""

    id: str
    state: StudyState
    progress: float
    """From 0 to 1."""
    error: str | None


class PolicyDescription(Record):
    """A built-in policy."""

    label: str
    """{} stands for the strength."""
    plain_name: str
    """The same for a reader who knows no acronym."""
    does: str
    strength: float | None
    """The default, for a policy that has one."""
    strength_means: str
    limits: tuple[float, float]
    whole: bool
    changes_feed: bool
    """The others are limits. Over days, + joins any limits and at most one change to the feed."""
    untestable: str | None
    """Why this log cannot test it on single sessions."""
    untestable_over_days: str | None


class OutcomeDescription(Record):
    """An outcome that the analyst's page offers. The `spec` of a share ends in %."""

    label: str
    unit: str
    spec: str
    meaning: str


class ProfileColumn(Record):
    """A column that a group or a new user may name."""

    numeric: bool
    values: list[str]
    """For a text column, its most common values. Those that few users have are left out."""


class RunDescription(Record):
    """What the served run holds."""

    run: str
    """A version, which changes with all that an answer rests on: the audit, a simulator, an experiment, the release."""
    seed: int
    """The audit's, which `addictsim whatif` and scenarios use."""
    simulators: list[str]
    users: int
    videos: int
    categories: int
    synthetic: bool
    has_videos: bool
    """Without them the log's rows are whole sessions, and it can be studied only over days."""
    no_days: str | None
    """Why the log cannot be studied over days."""
    members: int
    """The fast simulator's refits. A comparison plays each session at least once with each."""
    horizon: int
    """Videos in the feed of a held-out session."""
    policies: dict[str, PolicyDescription]
    profile: dict[str, ProfileColumn]
    outcomes: dict[str, OutcomeDescription]
    day_outcomes: dict[str, OutcomeDescription]
    findings: FirstPage
    """The first page of the run's report, as it was when the service started."""
