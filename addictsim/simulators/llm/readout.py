"""From a language model's answers to a forecast. It needs only the answers' logits, which every backend gives.

Words do not name a watch time. They say by how much C is above the fast simulator's forecast, and how far the log odds
of leaving are above it. The forecast is then moved as the fast simulator itself would move it for a keener user.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from addictsim.basics import Array, Rows
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Context
from addictsim.simulators.llm.config import LlmConfig
from addictsim.simulators.llm.prompts import NONE, TEXTS

SOURCES = (*TEXTS, "session", "user")
"""What can move the forecast: each text, the session so far in the same way for everyone, and the user's own response.
With letters, the model's whole answer takes the place of the first."""
SESSION, USER = map(SOURCES.index, ("session", "user"))
RESPONDS_TO = ("surprise", "grip")
"""A user has their own slope on each, of the last view. Only the second is something that a policy can move."""
_HISTORY = [FEATURE_NAMES.index(name) for name in ("last_surprise", "session_surprise", "user_consumption")]
_KEENNESS = [*_HISTORY, FEATURE_NAMES.index("expected_consumption")]
_C_FOR_PRAISE = 0.05
"""What an untrained model adds to C for each unit by which it prefers praise to blame."""
PLAIN_TILT = np.array([0.0, 5.0])
"""The `steer` that needs no fitting: a tilt along C, whose variance is about a fifth."""
_FILE = "readout.safetensors"


@dataclass(frozen=True)
class Given(Rows):
    """All that goes into each view's forecast, apart from the language model's answers."""

    prior_n2k: Array
    """The logits of watching and of leaving that the model's are added to."""
    direction_nk: Array
    """About what one unit more of C adds to the logits of watching. Its mean under the fast forecast is 0."""
    centres_nk: Array
    """The C of each bin."""
    novelty_np: Array
    """For each text, the share of its video's or user's habit that their own views have not yet told."""
    session_nh: Array
    """1, the session's surprises and the user's habit. No policy moves them."""
    own_nr: Array
    """What the user's own response adds to C, through each of `RESPONDS_TO`."""

    @classmethod
    def of(
        cls, basis: Features, fast: FastSimulator, context: Context, config: LlmConfig, steer: Array, response_nr: Array
    ) -> Given:
        """`steer` weighs the two `directions`."""
        forecast = fast.replay(context)
        leave = forecast.leave_nk.clip(1e-6, 1 - 1e-6)
        watch, leave = np.log(forecast.watch_nk.clip(1e-12)), np.log(leave / (1 - leave))
        prior = np.stack([watch * config.prior, leave * (config.prior or not config.leaving)], axis=1)
        direction = directions(basis, fast, context, forecast.watch_nk) @ steer if steer.any() else np.zeros_like(watch)
        centres, own = basis.bins.centres(context.showing.duration_seconds), response_nr * stimuli(context)
        return cls(prior, direction, centres, novelty(basis, context), session_of(context), own)

    def pooled(self) -> Given:
        """As in stage 1, where nobody has a response of their own."""
        return replace(self, own_nr=np.zeros_like(self.own_nr))


def directions(basis: Features, fast: FastSimulator, context: Context, watch_nk: Array) -> Array:
    """View × bin × two ways to lengthen a view: as the fast simulator does for a keener user, and in step with C."""
    features, scale = context.features.copy(), fast.weights["scale"][_KEENNESS]
    features[:, _KEENNESS] += 0.5 / np.where(scale > 0, scale, np.inf)
    keener = np.log(fast.replay(replace(context, features=features)).watch_nk.clip(1e-12) / watch_nk.clip(1e-12))
    both_nk2 = np.stack([keener, basis.bins.centres(context.showing.duration_seconds)], axis=-1)
    return both_nk2 - np.einsum("nk,nkd->nd", watch_nk, both_nk2)[:, None]


def stimuli(context: Context) -> Array:
    """Those of `RESPONDS_TO`. The surprise is beyond the session's level, or a response would amplify the mood too."""
    last, level, grip = (
        context.features[:, FEATURE_NAMES.index(name)] for name in ("last_surprise", "session_surprise", "last_grip")
    )
    return np.column_stack([last - level, grip])


def session_of(context: Context) -> Array:
    """See `Given.session_nh`."""
    return np.column_stack([np.ones(len(context)), context.features[:, _HISTORY]])


def novelty(basis: Features, context: Context) -> Array:
    """See `Given.novelty_np`."""
    video, user = (
        1 / (1 + np.expm1(context.features[:, FEATURE_NAMES.index(f"{of}_views")]) / basis.habits.tables[name][0])
        for of, name in (("video", "video.priors"), ("user", "user.priors"))
    )
    return np.stack([video, video, user], axis=1)


@dataclass
class Readout:
    """The weights that an LLM simulator has outside its network."""

    centre_pa: Tensor
    slopes_pa2: Tensor
    """For each text, from its words' logits less the centre to C and to the log odds of leaving."""
    foreseen_ph: Tensor
    """For each text, from `Given.session_nh` to the C that the fast forecast already expects of it. A ranker serves
    better titles after long views, and the fast simulator has taken that for the user's mood."""
    session_h: Tensor
    """The slopes of C on `Given.session_nh`."""
    gain_r: Tensor
    """Multiplies every user's own response."""
    trust_s2: Tensor
    """How far each of `SOURCES` may move watching and leaving, from 0 to 1."""
    steer: Tensor
    response_ur: Tensor
    """By user code. Any other user has none."""

    @classmethod
    def untrained(cls, config: LlmConfig, praise_a: Array, centre_pa: Array | None = None) -> Readout:
        """Praise lengthens a view. With letters, the answer is taken as it is."""
        shape, in_words = (len(TEXTS), len(praise_a)), config.prompt == "words"
        slopes_pa2, trust_s2 = torch.zeros(*shape, 2), torch.ones(len(SOURCES), 2)
        slopes_pa2[..., 0], trust_s2[1:USER] = torch.tensor(_C_FOR_PRAISE * praise_a), float(in_words)
        return cls(
            torch.tensor(np.zeros(shape) if centre_pa is None else centre_pa, dtype=torch.float32),
            slopes_pa2,
            torch.zeros(len(TEXTS), 1 + len(_HISTORY)),
            torch.zeros(1 + len(_HISTORY)),
            torch.ones(len(RESPONDS_TO)),
            trust_s2,
            torch.tensor(PLAIN_TILT * in_words),
            torch.zeros(0, len(RESPONDS_TO)),
        )

    def save(self, folder: Path) -> None:
        """Beside the adapter."""
        save_file({name: values.detach().cpu().contiguous() for name, values in vars(self).items()}, folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> Readout | None:
        """None for an adapter that has none."""
        return cls(**load_file(folder / _FILE)) if (folder / _FILE).exists() else None

    def to(self, device: torch.device | str) -> Readout:
        """A copy on this device, without gradients."""
        return Readout(*(values.detach().to(device, copy=True) for values in vars(self).values()))

    @property
    def texts_p(self) -> Array:
        """Whether each text is worth a forward pass."""
        return self.trust_s2[: len(TEXTS)].any(1).cpu().numpy()

    def responses(self, user: Array) -> Array:
        """Of these user codes."""
        table, is_known = self.response_ur.numpy(), (user >= 0) & (user < len(self.response_ur))
        found = np.zeros((len(user), len(RESPONDS_TO)), np.float32)
        found[is_known] = table[user[is_known]]
        return found

    def said(self, logits_ma: Tensor, answer_np: Array, config: LlmConfig) -> Tensor:
        """View × text × (C, leaving) from the logits of all the answers. With letters, view × 1 × the logits."""
        if config.prompt != "words":
            return pick(logits_ma, answer_np)
        # vLLM gives log-probabilities, which are logits less a constant.
        logits_ma = logits_ma - logits_ma.mean(-1, keepdim=True)
        said_mp2 = torch.einsum("mpa,pad->mpd", logits_ma[:, None] - self.centre_pa, self.slopes_pa2)
        return torch.stack([pick(said_mp2[:, p], answer_np[:, p]) for p in range(len(TEXTS))], dim=1)

    def moves(self, said_np2: Tensor, novelty_np: Array) -> Tensor:
        """How far each text moves C and the log odds of leaving."""
        return said_np2 * said_np2.new_tensor(novelty_np)[..., None] * self.trust_s2[: len(TEXTS)]

    def policy(self, said: Tensor, given: Given, config: LlmConfig) -> tuple[Tensor, Tensor]:
        """Each bin's log-probability, and the log odds of leaving after it. Training and simulation share this."""
        trust, (watch, leave) = self.trust_s2, said.new_tensor(given.prior_n2k).unbind(1)
        slopes_h = trust[SESSION, 0] * self.session_h - trust[: len(TEXTS), 0] @ self.foreseen_ph
        longer = said.new_tensor(given.session_nh) @ slopes_h
        longer = longer + trust[USER, 0] * said.new_tensor(given.own_nr) @ self.gain_r
        if config.prompt == "words":
            by_words, stop = self.moves(said, given.novelty_np).sum(1).unbind(1)
            longer = longer + by_words
        else:
            bins = watch.shape[1]
            watch = watch + trust[0, 0] * said[:, 0, :bins]
            stop = trust[0, 1] * (said[:, 0, bins + 1] - said[:, 0, bins])
        watch = _lengthened(watch, longer[:, None], *map(said.new_tensor, (given.direction_nk, given.centres_nk)))
        return watch.log_softmax(-1), leave + stop[:, None] * config.leaving


def _lengthened(logits_nk: Tensor, longer_n1: Tensor, direction_nk: Tensor, centres_nk: Tensor) -> Tensor:
    """Go along the direction until the mean of C has risen by this much, or as far as is sane, by Newton's method."""
    wanted = (logits_nk.softmax(-1) * centres_nk).sum(-1, keepdim=True) + longer_n1
    amount, limit = longer_n1, 3 * longer_n1.detach().abs() + 1e-3
    for _ in range(3):
        chance_nk = (logits_nk + amount * direction_nk).softmax(-1)
        mean = (chance_nk * centres_nk).sum(-1, keepdim=True)
        slope = (chance_nk * direction_nk * (centres_nk - mean)).sum(-1, keepdim=True).detach()
        amount = (amount + (wanted - mean) / slope.clamp(min=0.2)).clamp(-limit, limit)
    return logits_nk + amount * direction_nk


def pick(values_m: Tensor, answer: Array) -> Tensor:
    """These rows, with zeros for `NONE`."""
    padded = torch.cat([values_m, values_m.new_zeros(1, *values_m.shape[1:])])
    return padded[torch.tensor(np.where(answer == NONE, len(values_m), answer), device=values_m.device)]
