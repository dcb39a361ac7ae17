"""Validation rows choose how far each source may move the fast forecast, down to not at all."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from addictsim.basics import Array
from addictsim.simulators.llm.config import LlmConfig
from addictsim.simulators.llm.readout import SOURCES, Readout
from addictsim.stats.intervals import ClusteredEstimate
from addictsim.training import objectives
from addictsim.training.batches import Targets
from addictsim.training.config import Trust

SHARES = (0.25, 0.5, 0.75, 1.0)
CHANCE = 0.01
"""A source is used only if luck would give its gain less often than this, with users as the units."""


@torch.no_grad()
def errors(readout: Readout, said: Tensor, views: Targets, config: LlmConfig) -> Array:
    """For each view, the CRPS over the bins' centres in units of C, and the log loss of leaving."""
    log_p, leave = readout.policy(said, views.given, config)
    below, rows = log_p.exp().cumsum(-1)[:, :-1].numpy(), np.arange(len(views))
    truth = np.arange(below.shape[1]) >= views.bin[:, None]
    stays = objectives.two_way(leave).numpy()[rows, views.bin, views.left.astype(int)]
    return np.column_stack([((below - truth) ** 2 * np.diff(views.given.centres_nk)).sum(1), -stays])


def choose_trust(readout: Readout, said: Tensor, views: Targets, config: LlmConfig) -> dict[str, Trust]:
    """Try the sources one after another, on watching and on leaving. Each keeps its best share, or else gets none."""
    trust_s2, chosen = torch.zeros_like(readout.trust_s2), {}
    current_n2 = errors(replace(readout, trust_s2=trust_s2), said, views, config)
    fast_crps = max(current_n2[:, 0].mean(), 1e-12)
    for s in np.flatnonzero(readout.trust_s2.any(1).numpy()):
        tried, gains = [], [0.0, 0.0]
        for share in SHARES:
            trial_s2 = trust_s2.clone()
            trial_s2[s] = share * readout.trust_s2[s]
            tried.append(errors(replace(readout, trust_s2=trial_s2), said, views, config))
        for d, best in enumerate(np.mean(tried, axis=1).argmin(0)):
            gain = ClusteredEstimate.mean(current_n2[:, d] - tried[best][:, d], views.user)
            if gain.value > 0 and len(gain.influence) > 1 and gain.p_value() < 2 * CHANCE:
                trust_s2[s, d], current_n2[:, d], gains[d] = SHARES[best], tried[best][:, d], gain.value
        if trust_s2[s].any():
            name = "answers" if s == 0 and config.prompt != "words" else SOURCES[s]
            watching, leaving = trust_s2[s].tolist()
            chosen[name] = Trust(watching=watching, leaving=leaving, gain=gains[0] / fast_crps)
    readout.trust_s2 = trust_s2
    return chosen
