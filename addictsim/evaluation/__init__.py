"""Held-out errors, calibration and paired tests: how much of the log they use, and the records that hold them."""

from typing import Literal

from pydantic import Field

from addictsim.addiction.utility.curve import Band
from addictsim.basics import Record, Settings
from addictsim.simulators.config import Sample, TextReading
from addictsim.stats.intervals import Interval

FAST_VIEWS, LLM_VIEWS = 1_000_000, 50_000
NO_TEXT, WITH_TEXT = "fast-no-text", "fast-text"
"""The fast simulator under the choice about titles and tags that validation did not make."""
PARTS = {
    "known_videos": "Known videos",
    "new_videos": "New videos",
    "known_users": "Known users",
    "new_users": "New users",
}
"""A new video has no training view. New users are one test session each of some users, forecast with their id, profile
and history hidden. Known users are the same sessions as they were logged."""


class EvaluationConfig(Settings):
    """The sizes of the test set and of the free run."""

    test_views: int | None = Field(None, ge=1)
    """A larger test set is sampled down to about this many views, in whole sessions: by default 50,000 with an LLM and
    a million without."""
    free_views: int = Field(1500, ge=1)
    """About how many views each simulator plays on its own answers."""


ERRORS = ("video_mae", "video_rmse", "session_mae", "session_rmse", "crps")


class Errors(Record):
    """Eqs. 15 to 17 for the predictive median, and the CRPS of the whole distribution."""

    views: int
    video_mae: float
    video_rmse: float
    session_mae: float
    session_rmse: float
    crps: float
    intervals: dict[str, Interval]
    """Of each error, clustered by user; empty with a single user."""


class Difference(Interval):
    """One simulator's error minus another's on the same views, so below zero is better."""

    p_value: float
    """Two-sided, clustered by user, with no correction for the number of comparisons."""


class Totals(Record):
    """The CRPS of each session's summed C, over several plays on a simulator's own answers."""

    crps: float
    interval: Interval | None
    versus: dict[str, Difference]
    """By the other simulator."""


class Scores(Errors):
    """A simulator's errors and calibration on one set of views."""

    video_mae_seconds: float
    video_rmse_seconds: float
    session_mae_seconds: float
    session_rmse_seconds: float
    xauc: float | None
    """The share of pairs of views that the prediction puts in the right order."""
    coverage: list[float]
    """The share of views below each predicted quantile. A calibrated simulator's equals `Evaluation.levels`."""
    mean_ratio: float | None
    """The mean of C under the simulator's distributions, over the log's."""
    spread_ratio: float | None
    """The same for the standard deviation."""
    versus: dict[str, dict[str, Difference]]
    """By the other simulator, then by error."""
    groups: dict[str, dict[str, Errors]]
    """By attribute, then by group (Table 5)."""
    totals: Totals | None = None
    """Only of a free run."""


class PartScores(Errors):
    """A simulator's errors on one of `PARTS`. A session's error is that of its views in the part."""

    users: int
    versus: dict[str, dict[str, Difference]]
    """By the other simulator, then by error."""
    versus_known: dict[str, Difference] = {}
    """For new users, by error: this simulator's, less its own where the same users are known."""


class SimulatorScores(Scores):
    """Given the logged history of each session."""

    free_running: Scores | None
    """Given only its own answers, on a sample of sessions with their logged videos and lengths. Null for baselines."""
    curve: list[Band]
    """Preference by minutes into those free-running sessions (Fig. 6)."""
    parts: dict[str, PartScores] = {}
    """By the keys of `PARTS`, without those that are empty or that the small-group rule hides."""


class DayScores(Record):
    """One forecast of the log's last seven days, for the users who were seen before them. Lower errors are better."""

    users: int
    crps: float
    """Of each user's minutes on each day, in minutes."""
    return_crps_hours: float
    """Of the wait from the cut to the user's next use, up to a week."""
    active_brier: float
    """The mean squared error of the chance that the user comes at all in the week."""
    intervals: dict[str, Interval]
    """Of each of those errors, clustered by user."""
    coverage_80: float
    """The share of days inside the forecast's 80% interval."""
    total_ratio: Interval | None
    """The week's forecast minutes over its real ones. The interval shows how much of a miss can be chance."""
    active_share: float
    real_active_share: float
    """The share of users who come at all in the week, as forecast and as it was."""
    versus: dict[str, dict[str, Difference]]
    """By the other forecast, then by error."""


class ExposureScores(Record):
    """A forecast of views that the simulator did not train on."""

    views: int
    real: float
    forecast: float
    """The mean of C, as it was and as forecast."""
    gap: Interval | None
    crps: float


class RandomisedCheck(Record):
    """A fast simulator that was trained on ranked views alone, on held-out ranked views and on the random ones."""

    ranked: ExposureScores
    random: ExposureScores
    off: bool
    """It clearly misses the random views' mean, by over 5%."""

    def sentence(self) -> str:
        """The finding in plain words."""
        verdict = "It is off: distrust studies that change the feed much" if self.off else "It is not clearly off"
        return (
            f"Trained on ranked views alone, the simulator forecasts a mean C of {self.random.forecast:.3f} for the "
            f"randomised views. They have {self.random.real:.3f}, and ranked views {self.ranked.real:.3f}. {verdict}."
        )


class Evaluation(Record):
    """evaluation.json. A log of whole sessions has only `days`."""

    views: int = 0
    sessions: int = 0
    users: int = 0
    free_users: int | None = None
    """Those whose sessions also ran free. Null in an older evaluation."""
    held_out_views: int = 0
    """More than `views` where the test set was sampled."""
    sample: Sample | None = None
    """Null where the simulators were built on the whole log. Otherwise the counts above are of this sample."""
    levels: list[float] = []
    logged_curve: list[Band] = []
    """The log's own preference by minutes, in the sessions that ran free."""
    simulators: dict[str, SimulatorScores] = {}
    days: dict[str, DayScores] = {}
    """By forecast: `recent` (the user's own last two weeks), `boosted` and `fast`."""
    days_skipped: str | None = None
    """Why there are none."""
    randomised: RandomisedCheck | None = None
    """Only where the log marks enough views as randomised."""
    text: TextReading | None = None
    """Only where the log has titles or tags, and the fast simulator was to read them."""


class GridCell(Record):
    """One simulator's place in the paper's grid."""

    simulator: str
    part: Literal["strategy", "seed", "ablation", "backbone", "setting"]
    label: str
    strategy: str
    model: str
    seed: int


class Reproduction(Record):
    """reproduction.json: the grid, and M2A against GRPO over seeds."""

    cells: list[GridCell]
    seeds: int
    m2a_minus_grpo: dict[str, Interval]
    """By error, on logged history: the mean over seeds, with the uncertainty of both users and seeds."""
    grpo: dict[str, float]
    """GRPO's own errors, likewise averaged."""

    def sentences(self) -> list[str]:
        """The comparison with GRPO in plain words."""
        if not self.cells:
            return [
                "No LLM was trained, so the paper's strategies are not compared: leave out --simulator fast for that."
            ]
        if not (gap := self.m2a_minus_grpo.get("session_mae")):
            return []
        outcome = "lower than" if gap.high < 0 else "higher than" if gap.low > 0 else "not clearly different from"
        seeds = f"{self.seeds} seeds" if self.seeds > 1 else "one seed"
        return [
            f"Over {seeds}, M2A's session MAE is {outcome} GRPO's {self.grpo['session_mae']:.3f}: the difference is "
            f"{gap:+z.3f}. The paper reports 13% less on THU."
        ]
