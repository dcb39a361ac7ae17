"""An axis, and its limits and ticks for some values. A tick is always written in full, never as a power of ten."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

type Spacing = Literal["linear", "log1p", "log"]
_FORWARD: dict[Spacing, Callable[[float], float]] = {"linear": float, "log1p": math.log1p, "log": math.log}
_BACK: dict[Spacing, Callable[[float], float]] = {"linear": float, "log1p": math.expm1, "log": math.exp}
_MARGIN = 0.06


@dataclass(frozen=True)
class Scale:
    """An axis with its limits."""

    low: float
    high: float
    ticks: dict[float, str]
    spacing: Spacing = "linear"

    def place(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end."""
        low, own, high = map(_FORWARD[self.spacing], (self.low, value, self.high))
        return (own - low) / (high - low)

    @property
    def crosses_zero(self) -> bool:
        """Whether a line at zero belongs in the chart."""
        return self.spacing == "linear" and self.low <= 0 <= self.high


@dataclass(frozen=True)
class Axis:
    """What an axis measures, and how it is marked."""

    label: str = ""
    unit: Literal["", "%", "points"] = ""
    """Shares are marked in percent, and changes in shares in points."""
    spacing: Spacing = "linear"
    includes: Sequence[float] = (0.0,)
    """Values that it must reach, whatever the data."""
    whole: bool = False
    ticks: Mapping[float, str] | None = None
    """Its own, in place of round numbers."""

    @property
    def title(self) -> str:
        """The label with its unit."""
        return ", ".join(filter(None, [self.label, "points" if self.unit == "points" else ""]))

    def fit(self, values: Sequence[float], most_ticks: int) -> Scale:
        """The scale that holds these values with a margin. Values that start at zero need none there."""
        forward, back = _FORWARD[self.spacing], _BACK[self.spacing]
        known = [forward(value) for value in (*values, *self.includes) if math.isfinite(value)] or [0.0]
        least, most = min(known), max(known)
        if most - least < 1e-9:
            least, most = least - abs(least) / 2, most + (abs(most) / 2 or 1)
        margin = _MARGIN * (most - least)
        low, high = back(least - margin if least else 0), back(most + margin)
        ticks = self.ticks or self._round_ticks(low, high, most_ticks)
        return Scale(low, high, {at: text for at, text in ticks.items() if low <= at <= high}, self.spacing)

    def _round_ticks(self, low: float, high: float, most: int) -> dict[float, str]:
        if self.spacing != "linear":
            marks = [at for at in (0, *(k * 10**power for power in range(13) for k in (1, 3))) if low <= at <= high]
            marks = marks if len(marks) <= most + 2 else [at for at in marks if str(at)[0] != "3"]
            return {at: f"{at:,}" for at in marks or [round((low + high) / 2)]}
        factor = 100 if self.unit else 1
        low, high = factor * low, factor * high
        finest = max(math.floor(math.log10((high - low) / (most + 1))), 0 if self.whole else -12)
        steps = ((k * 10.0**power, power) for power in range(finest, finest + 3) for k in (1, 2, 5))
        step, power = next(own for own in steps if math.floor(high / own[0]) - math.ceil(low / own[0]) < most)
        places, sign = max(-power, 0), "%" if self.unit == "%" else ""
        multiples = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return {at / factor: f"{at:,.{places if at else 0}f}{sign}".replace("-", "−") for at in multiples}


def axis_for(spec: str, label: str = "") -> Axis:
    """For numbers that a table writes in this format."""
    return Axis(label, "%" if spec.endswith("%") else "points" if spec.endswith("pt") else "")
