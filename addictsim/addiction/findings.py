"""The audit: everything that is found in one log, as aggregates that name no user."""

from addictsim.addiction.carryover import Carryover
from addictsim.addiction.days import Usage
from addictsim.addiction.groups import Minors
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.addiction.quality import Quality
from addictsim.addiction.utility import UtilityConfig
from addictsim.addiction.utility.curve import (
    Curve,
    Pooled,
    Robustness,
)
from addictsim.addiction.utility.shrinkage import PerUser
from addictsim.basics import Record
from addictsim.logs import LogFacts
from addictsim.stats.intervals import Interval


class SampleSize(Record):
    """What a large log's models were fitted to."""

    users: int
    views: int


class Audit(Record):
    """audit.json. `curve`, `robustness` and `per_user` are null where the log is too thin."""

    rows_read: int
    views: int
    users: int
    sessions: int
    dropped: dict[str, int]
    users_not_identified: int
    """Users whose own views cannot tell a, b and w apart. Their raw fit is null."""
    pooled: Pooled
    carryover: Carryover
    click_auc: Interval | None
    """The NFM's, on views that it did not train on; null where the log has its own click score."""
    curve: Curve | None
    robustness: Robustness | None
    per_user: PerUser | None
    usage: Usage
    usage_withheld: dict[str, str]
    """Why each missing figure of `usage` is missing."""
    usage_notes: list[str]
    minors: Minors
    groups: list[Cohort]
    not_compared: dict[str, str]
    """Why a profile column has no groups."""
    quality: Quality
    source: LogFacts
    settings: UtilityConfig
    sample: SampleSize | None = None
    """What the models of a streamed log were fitted to. Null where that is the whole log."""
