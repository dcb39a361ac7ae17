"""Whether an LLM helped, in one sentence."""

from addictsim.evaluation import Evaluation
from addictsim.training.config import TrainingLog

_READ = {"title": "titles", "tags": "tags", "profile": "profiles", "answers": "sessions"}
_OUTSIDE = {"user": "each user's own response", "session": "a correction that is the same for all users"}


def llm_sentence(name: str, training: TrainingLog, evaluation: Evaluation | None) -> str:
    """The size of a gain is from test rows. What it came from is from validation rows."""
    if training.trust == {}:
        return "The LLM did not help: validation found no clear gain, so it leaves the fast forecast as it is."
    scores = evaluation.simulators if evaluation else {}
    gap = scores[name].versus.get("fast", {}).get("crps") if name in scores else None
    if not gap or not scores["fast"].crps:
        return f"Whether the LLM helped has not been measured on held-out sessions{_sources(training)}."
    mean, low, high = (value / scores["fast"].crps for value in (gap.mean, gap.low, gap.high))
    if high < 0:
        outcome, size = "helped", f"{-mean:.1%} ({-high:.1%} to {-low:.1%}) below"
    elif low > 0:
        outcome, size = "did harm", f"{mean:.1%} ({low:.1%} to {high:.1%}) above"
    else:
        outcome, size = "did not clearly help", f"within {max(-low, high, 0.001):.1%} of"
    return f"The LLM {outcome}: its error (CRPS) on held-out views is {size} the fast simulator's{_sources(training)}."


def _sources(training: TrainingLog) -> str:
    if not training.trust:
        return ""
    read, outside = ([words for name, words in own.items() if name in training.trust] for own in (_READ, _OUTSIDE))
    kept = " and ".join(([f"the language model's reading of {' and '.join(read)}"] if read else []) + outside)
    return f"; validation kept {kept}" + ("" if read else ", and nothing from the language model itself")
