"""What-if studies of feed policies. Here are their settings."""

import re
from typing import Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from addictsim.basics import InputError, Settings
from addictsim.studies.policies import MAX_FEED_VIEWS, POLICIES, Policy, needs_days

MAX_POLICIES, MAX_DAYS = 64, 182
_DEFAULTS = [Policy.parse(name).name for name in POLICIES]
_POLICIES_HELP = f"""Any of {", ".join(f"{name} ({Policy.parse(name).label})" for name in _DEFAULTS)}. The number
is a strength, which you may change or leave out. The last two need --days, which also lets you join policies with +.
By default all that suit the study, or only your own where you give feeds."""
_CONDITION = re.compile(r"\s*([^<>=!]*[^<>=!\s])\s*(<=|>=|==|!=|<|>|=)\s*([^<>=!\s].*?)\s*")


class GroupCondition(NamedTuple):
    """One comparison on a profile column, as given to --group."""

    column: str
    sign: str
    value: str

    @classmethod
    def parse(cls, text: str) -> GroupCondition:
        """Read `age<18` or `gender = 'female'`."""
        match = _CONDITION.fullmatch(text)
        if not match:
            raise InputError("Cannot read the group: write it as in 'age<18' or 'gender=female'.")
        return cls(match[1], match[2].replace("==", "="), match[3].strip("'\""))


class StudyConfig(Settings):
    """What a study plays, for whom, and how often."""

    policies: tuple[str, ...] = Field((), max_length=MAX_POLICIES, description=_POLICIES_HELP)
    days: int | None = Field(None, ge=1, le=MAX_DAYS)
    """Play this many days after the log's end, with users' returns, in place of single sessions."""
    compliance: float = Field(1.0, ge=0, le=1)
    """Over days, the share of users who keep to a policy. The others get round it."""
    baseline: str = "logged"
    """The policy that changes are measured from: an order, a re-ranker or one of your own."""
    rerank_from: str | None = None
    """The ranking that re-rankers adjust: logged, score (the platform's own), nfm or one of your own. By default the
    baseline's, so that a re-ranker's change is all its own."""
    providers: Literal["category", "creator"] = "category"
    """What re-rankers spread exposure over."""
    group: tuple[str, ...] = Field((), max_length=16)
    """Apply the policies only to users who meet every condition, as in "age<18" or "residence=rural". The others keep
    the baseline."""
    candidates: Literal["pool", "own"] = "pool"
    """Extend each held-out session to the horizon with earlier videos, or keep only its own, which truncates it."""
    horizon: int | None = Field(None, ge=1, le=MAX_FEED_VIEWS)
    """Videos in each extended feed. By default 1.5 times the length that 99% of earlier sessions stay within."""
    leaving: bool = True
    """Let users leave. Without it every feed is watched to its end, as in the paper."""
    sessions: int = Field(2000, ge=1, le=10_000_000)
    """The most held-out sessions to use. Your own feeds are all played."""
    samples: int | None = Field(None, ge=1, le=256)
    """Plays of each session by each of a simulator's refits. By default enough for about 300,000 views a policy."""
    llm_views: int = Field(5000, ge=100)
    """About how many views an LLM simulates in all."""
    sweep: tuple[str, ...] = Field((), max_length=len(POLICIES))
    """Policies to try at several strengths. Unless you choose the policies: mmr, cap and limit, or over days
    daily-limit, curfew and limit."""
    page: int = Field(5, ge=1, le=100)
    """Videos that a re-ranker chooses at a time."""
    long_minutes: float = Field(20.0, gt=0)
    """A session with more watching than this counts as long."""
    take_up_low: float = Field(0.05, ge=0, le=1)
    """The lowest assumed share of break prompts that end the session."""
    take_up_high: float = Field(0.35, ge=0, le=1)
    """The highest assumed share of break prompts that end the session."""

    @field_validator("group", mode="before")
    @classmethod
    def _one_or_several(cls, group: object) -> object:
        return (group,) if isinstance(group, str) else group or ()

    @field_validator("policies")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            needs_days(name)
        return tuple(dict.fromkeys(names))

    @field_validator("sweep")
    @classmethod
    def _adjustable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        kinds = tuple(dict.fromkeys(Policy.parse(name).kind for name in names))
        if fixed := [kind for kind in kinds if not POLICIES[kind].sweep]:
            choices = ", ".join(name for name, kind in POLICIES.items() if kind.sweep)
            raise InputError(f"The policy {fixed[0]} has no strength to sweep: choose from {choices}.")
        return kinds

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.take_up_low > self.take_up_high:
            raise InputError("--take-up-low is above --take-up-high: swap them.")
        of_days = [name for name in (*self.policies, *self.sweep) if needs_days(name)]
        if self.compliance < 1:
            of_days.append("--compliance")
        if of_days and self.days is None:
            raise InputError(f"{of_days[0]} acts across days: say how many, as in --days 14.")
        for condition in self.group:
            GroupCondition.parse(condition)
        return self

    @property
    def group_name(self) -> str:
        """The name in a study's `groups` of the users whom the policies apply to."""
        return " and ".join(self.group)
