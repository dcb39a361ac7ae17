"""A/B tests: who was in which arm, what the arms did, and how large a test has to be. Here are the settings."""

from datetime import date
from typing import Literal

from pydantic import Field, field_validator

from addictsim.basics import Settings
from addictsim.logs.read import ARM

MAX_ARMS = 32


class ExperimentConfig(Settings):
    """How an experiment was run, and how it is analysed."""

    control: str | int | None = None
    """The arm that the others are compared with. By default the one called control, baseline or holdout."""
    start: str | date | None = None
    """The first day, as in 2025-03-17, for users who have no start of their own."""
    end: str | date | None = None
    """The last day, which is included. Give the planned one while the experiment is running."""
    arm_column: str = ARM
    """The column of the log that holds the arms, where there is no --arms."""
    split: tuple[str, ...] = Field((), max_length=MAX_ARMS)
    """The planned share of each arm, as in control=90,limit=10. By default the arms are meant to be equal."""
    policies: tuple[str, ...] = Field((), max_length=MAX_ARMS)
    """What an arm ran, as in limit=daily-limit:60. With one treated arm, or to plan, leave out the arm's name."""
    adjust: Literal["weeks", "total", "none"] = "weeks"
    """Adjust for each user's own use before the start: period by period, as one total (CUPED), or not at all."""
    cap_minutes: float | None = Field(None, gt=0)
    """Count at most this many minutes for one user on one day, so that no bot decides the mean."""

    @field_validator("control", "start", "end", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, date | int) else value


class PlanConfig(Settings):
    """What an experiment that has not been run should be able to see."""

    plan: bool = False
    """Work out how many users and days it takes to see the effect of --policy, or --effect."""
    effect: float | None = Field(None, ge=-1440, le=1440)
    """The change in minutes a day to plan for, in place of a simulated one."""
    habit: float | None = Field(None, gt=0, le=1)
    """The habit to plan for, as the audit defines it. By default the audit's, or 0.25 if it found none."""
    power: float = Field(0.8, ge=0.5, le=0.99)
    """The chance of seeing the effect."""
