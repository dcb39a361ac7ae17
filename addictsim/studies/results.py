"""What a study found, as stored in whatif.json."""

from typing import Literal

from pydantic import Field

from addictsim.basics import Interval, Record
from addictsim.simulators.sample import Sample
from addictsim.stats.small_groups import FindUsers, is_plain
from addictsim.studies.config import Condition, StudyConfig

SAMPLED_FEED = "it seems to hold only a sample of each feed, so its sessions are far shorter than real ones"
FIRST_IS_BASELINE = "The feeds are not exported sessions, so their first policy is the baseline."


class Estimate(Interval):
    """An outcome's level under one policy."""

    change: Interval | None = None
    """The level minus the baseline's; null for the baseline itself."""


class Outcomes(Record):
    """Each is null where the simulated sessions do not determine it."""

    users: int
    sessions: int
    minutes_per_session: Estimate | None = None
    views_per_session: Estimate | None = None
    long_session_share: Estimate | None = None
    mean_preference: Estimate | None = None
    """Click score plus completion (Eq. 5), per view."""
    category_diversity: Estimate | None = None
    """The chance that two views of one session differ in category, averaged over sessions."""
    repeat_share: Estimate | None = None
    """The share of views, after a session's first, that have the category of the one before."""
    carryover: Estimate | None = None
    """How much of one view's unexpected C shows in the next."""
    a: Estimate | None = None
    b: Estimate | None = None
    w: Estimate | None = None
    peak_ratio: Estimate | None = None
    """a/b in units of C, wherever it falls. The paper calls this number minutes. Null unless b is clearly positive."""
    peak_consumption: Estimate | None = None
    """The same, but null where the curve has no peak inside the data."""
    peak_seconds: Estimate | None = None
    """The same peak as a watch time for one video."""


class PolicyResult(Outcomes):
    label: str
    verdict: Literal["baseline", "shorter", "longer", "no clear change", "unchanged"]
    """What happens to minutes per session, going by the change's interval."""
    sessions_changed: float
    """The share of sessions that were shown something other than under the baseline, or were stopped."""
    sessions_reranked: float | None = None
    """For a re-ranker, the share that were shown something other than under the NFM ranking."""
    minutes_against_nfm: Interval | None = None
    """For a re-ranker, the change in minutes from the NFM ranking that it adjusts."""
    ran_out_share: float
    """The share of sessions whose feed ended before the user left. Their totals are too low."""
    outside_training_share: float | None
    """The share of views with a feature outside the middle 99% of the training views."""
    outside_training_feature: str | None = None
    """The feature that is outside most often."""
    assumption: str | None = None
    users_treated: int | None = None
    """Those of `users` whom the policy applies to. Null in an older study, whose groups were not held against them."""
    groups: dict[str, Outcomes] = Field(default_factory=dict)


class SweepPoint(Record):
    strength: float
    minutes_per_session: Estimate | None
    mean_preference: Estimate | None


class Check(Record):
    """One figure of the real held-out sessions beside the simulator's."""

    label: str
    real: float
    simulated: float
    gap: Interval | None
    """Simulated minus real, clustered by user."""

    @property
    def off(self) -> bool:
        """The simulator is clearly wrong here, by more than a tenth of the real figure and more than 0.001."""
        if self.gap is None:
            return False
        return (self.gap.low > 0 or self.gap.high < 0) and abs(self.gap.mean) > max(0.1 * abs(self.real), 0.001)


class Checks(Record):
    views: int
    leaving: Check
    """The chance of leaving after a view, given the logged history."""
    leaving_by_forecast: list[Check]
    leaving_by_position: list[Check]
    tails: list[Check]
    """Shares of very short and very long views, when the simulator runs free over the logged videos."""
    user_spread: Check | None
    """The standard deviation between users of their mean C, in that same run."""
    totals: list[Check] = Field(default_factory=list)
    """Minutes, views and long sessions under the logged order, when the simulator also decides when users leave."""


class Comparison(Record):
    """Policies played on the same sessions with the same random draws."""

    baseline: str
    members: int
    """With one, the intervals leave out the model's own uncertainty."""
    sessions: int
    samples: int
    simulated_views: int
    policies: dict[str, PolicyResult]
    sweeps: dict[str, list[SweepPoint]] = Field(default_factory=dict)
    untestable: dict[str, str] = Field(default_factory=dict)
    """Why each policy that was asked for and is missing cannot be tested."""
    withheld: dict[str, str] = Field(default_factory=dict)
    """Why each outcome that the log cannot give is null."""
    checks: Checks | None = None


class Agreement(Record):
    """One policy's change in minutes by an LLM and by the fast simulator, both on the LLM's sample of sessions."""

    simulator: str
    policy: str
    llm: Interval
    fast: Interval
    gap: Interval
    verdict: Literal["agree", "disagree", "too uncertain"]


class Study(Record):
    config: StudyConfig
    seed: int
    baseline: str
    horizon: int | None
    """Null where feeds were not extended."""
    truncated: bool
    """Feeds end where the logged session did, so totals are too low and no policy can lengthen a session."""
    sampled_feed: bool = False
    """The log holds only some of each user's views, so a simulated session is only as long as a logged one."""
    sample: Sample | None = None
    """Null where the simulators were built on the whole log."""
    simulators: dict[str, Comparison]
    untestable: dict[str, str] = Field(default_factory=dict)
    agreement: list[Agreement] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    plain_texts: list[str] = Field(default_factory=list)
    """The names of the user's own policies, and the values in the group's conditions, that name nobody."""

    def checked(self, find_users: FindUsers) -> "Study":
        """With `plain_texts` filled in, given a way to look up the log's user ids."""
        own = [name for found in self.simulators.values() for name, p in found.policies.items() if name == p.label]
        texts = dict.fromkeys([*own, *self.untestable, *(Condition.parse(text).value for text in self.config.group)])
        return self.model_copy(update={"plain_texts": [text for text in texts if is_plain(text, find_users)]})

    def sentences(self) -> list[str]:
        """The findings in plain words, warnings first."""
        from addictsim.studies.summary import shareable, summarise

        return summarise(shareable(self))

    def __str__(self) -> str:
        return "\n".join(self.sentences())
