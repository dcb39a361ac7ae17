"""evaluation.json. Errors are in units of C unless their name says seconds."""

from addictsim.addiction.curve import Band
from addictsim.basics import Interval, Record
from addictsim.simulators.sample import Sample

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


class Scores(Errors):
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


class SimulatorScores(Scores):
    """Given the logged history of each session."""

    free_running: Scores | None
    """Given only its own answers, on a sample of sessions with their logged videos and lengths. Null for baselines."""
    curve: list[Band]
    """Preference by minutes into those free-running sessions (Fig. 6)."""


class Evaluation(Record):
    views: int
    sessions: int
    users: int
    free_users: int | None = None
    """Those whose sessions also ran free. Null in an older evaluation."""
    held_out_views: int
    """More than `views` where the test set was sampled."""
    sample: Sample | None = None
    """Null where the simulators were built on the whole log. Otherwise the counts above are of this sample."""
    levels: list[float]
    logged_curve: list[Band]
    """The log's own preference by minutes, in the sessions that ran free."""
    simulators: dict[str, SimulatorScores]
