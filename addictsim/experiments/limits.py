"""What a log shows of a limit at work: how often users went past it, and the minutes that lay beyond it."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.basics import Array

_SLACK_MINUTES = 2.0
"""Someone who finishes the video and then stops has kept to the limit."""


class Limit(NamedTuple):
    """The part of a policy that users can keep to or not. A prompt is judged by a session's first."""

    kind: Literal["day", "session", "prompt", "curfew"]
    minutes: float = 0.0
    hours: tuple[float, float] = (0.0, 0.0)
    """At which a curfew starts and ends."""

    def sums(self, sessions: pl.DataFrame, cell: Array) -> tuple[Array, Array, Array | None]:
        """For each row of a session table: the minutes beyond the limit, and whether the row goes past it.

        Last comes whether it goes past half of it, and so had the chance. A curfew's chances are the days.
        `cell` numbers each row's user and day.
        """
        minutes = sessions["minutes"].to_numpy().astype(float)
        if self.kind == "curfew":
            start, end = (sessions[name].to_numpy().astype(float) for name in ("start_minute", "end_minute"))
            begins, length = 60 * self.hours[0], 60 * (self.hours[1] - self.hours[0]) % DAY_MINUTES
            inside = sum(
                (np.minimum(end, edge + length) - np.maximum(start, edge)).clip(0)
                for edge in (begins - DAY_MINUTES, begins)
            )
            opened = sessions["opens"].to_numpy() & ((start - begins) % DAY_MINUTES < length)
            return minutes * inside / (end - start).clip(1e-9), opened, None
        before = sessions["earlier_minutes"].to_numpy().astype(float)
        if self.kind == "day":
            before = np.cumsum(minutes) - minutes
            before -= np.maximum.accumulate(np.where(np.diff(cell, prepend=-1) != 0, before, 0))
        after, past = before + minutes, self.minutes + min(_SLACK_MINUTES, self.minutes / 2)
        beyond = (after - np.maximum(before, self.minutes)).clip(0)
        return beyond, (before <= past) & (past < after), (before <= self.minutes / 2) & (self.minutes / 2 < after)
