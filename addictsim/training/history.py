"""What happened during training."""

from addictsim.basics import Record
from addictsim.training.config import Phase


class StepLog(Record):
    step: int
    phase: Phase
    reward: float | None
    """The mean over the step's answers; null in supervised steps."""
    kl: float
    entropy: float
    views: int
    """Logged views that the step learned from."""
    seconds: float
    rollout_gap: float | None = None
    """The largest difference between the rollouts' log-probabilities and the trainer's own."""
    validation_crps: float | None = None


class TrainingLog(Record):
    model: str
    strategy: str
    steps: list[StepLog] = []
    chosen_step: int = 0
    """The checkpoint of the last phase with the lowest validation CRPS."""

    @property
    def views(self) -> int:
        return sum(step.views for step in self.steps)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __str__(self) -> str:
        if not self.steps:
            return f"{self.model}, untrained."
        return (
            f"{self.model} trained with {self.strategy} for {len(self.steps)} steps on {self.views:,} views "
            f"({self.views / self.seconds:,.0f} a second); validation chose step {self.chosen_step}."
        )
