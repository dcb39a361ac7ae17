"""The share of break prompts that end a session, where an experiment has measured it."""

from dataclasses import dataclass
from typing import Self

from addictsim.stats.intervals import Interval
from addictsim.studies import StudyConfig
from addictsim.studies.days.results import Causes
from addictsim.studies.results import Comparison, Study


@dataclass(frozen=True)
class BreakTakeUp:
    """For a study of sessions. Without a `measured` one, the study keeps the range that its config assumes."""

    measured: Interval | None = None

    @classmethod
    def of(cls, causes: Causes, config: StudyConfig) -> Self:
        """The experiment's, unless the user assumes another. A study over days takes it from `causes` itself."""
        is_assumed = config.model_fields_set & {"take_up_low", "take_up_high"}
        return cls(None if config.days or is_assumed else causes.take_up.get("break"))

    def in_config(self, config: StudyConfig) -> StudyConfig:
        """The settings that play it."""
        if not (own := self.measured):
            return config
        return config.model_copy(update={"take_up_low": round(own.low, 2), "take_up_high": round(own.high, 2)})

    def in_comparison(self, found: Comparison) -> Comparison:
        """A comparison calls any take-up assumed. This one says where it came from."""
        if not self.measured:
            return found
        policies = dict(found.policies)
        for name, policy in found.policies.items():
            if policy.assumption:
                said = policy.assumption.replace("is assumed, not learned", "was measured in the experiment")
                policies[name] = policy.model_copy(update={"assumption": said})
        return found.model_copy(update={"policies": policies})

    def in_study(self, study: Study) -> Study:
        """`in_comparison` for each simulator."""
        simulators = {name: self.in_comparison(found) for name, found in study.simulators.items()}
        return study.model_copy(update={"simulators": simulators})


ASSUMED = BreakTakeUp()
