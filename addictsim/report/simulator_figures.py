"""The simulators' figures: paired errors, calibration, the paper's Fig. 6, and training."""

from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from addictsim.evaluation.results import Evaluation
from addictsim.report.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    as_svg,
    colour_of,
    forest_row,
    means_of,
    panels,
    points,
    time_axis,
)
from addictsim.report.simulators import featured, pairings
from addictsim.training.history import TrainingLog

_PHASES = {"sft": ("supervised", GREY), "pooled": ("stage 1", BLUE), "personal": ("stage 2", ORANGE)}


@as_svg
def paired_errors(evaluation: Evaluation) -> Figure:
    pairs = pairings(evaluation)
    gaps = [evaluation.simulators[name].versus[rival] for name, rival in pairs]
    titles = {"video_mae": "Video MAE", "session_mae": "Session MAE", "crps": "CRPS"}
    columns = {title: [gap.get(error) for gap in gaps] for error, title in titles.items()}
    return forest_row([f"{name} less {rival}" for name, rival in pairs], columns)


@as_svg
def calibration(evaluation: Evaluation) -> Figure:
    figure, row = panels(2 if evaluation.logged_curve else 1, 3.2, left_inches=0.8, gap=0.26)
    levels = np.array(evaluation.levels)
    row[0].axhline(0, color=INK, linewidth=0.8)
    for k, (name, scores) in enumerate(featured(evaluation).items()):
        # A baseline that gives one number has no distribution to calibrate, and would flatten the others' lines.
        if np.ptp(scores.coverage) > 0.5:
            row[0].plot(levels, scores.coverage - levels, color=colour_of(k), label=name)
        if scores.curve and evaluation.logged_curve:
            minutes, preference = means_of(scores.curve)
            row[1].plot(minutes, [value.mean for value in preference], color=colour_of(k), label=name)
    row[0].set(title="Calibration", xlabel="predicted quantile", ylabel="views below it, less the quantile")
    for axis in (row[0].xaxis, row[0].yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if evaluation.logged_curve:
        points(row[1], *means_of(evaluation.logged_curve), INK, label="the log")
        row[1].set(title="Running free", ylabel="preference")
        time_axis(row[1], "minutes watched earlier in the session")
    for axes in row:
        axes.margins(y=0.35)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", ncols=3, columnspacing=1, handlelength=1.2)
    return figure


@as_svg
def training_curves(log: TrainingLog) -> Figure:
    figure, row = panels(5, 2.2, left_inches=0.5, gap=0.5)
    reward, drift, entropy, speed, validation = row
    for phase, grouped in groupby(log.steps, lambda step: step.phase):
        steps, (label, colour) = list(grouped), _PHASES[phase]
        numbers, style = [step.step for step in steps], {"color": colour, "marker": "." if len(steps) < 30 else ""}
        reward.plot(numbers, np.array([step.reward for step in steps], float), linewidth=1, **style)
        drift.plot(numbers, [step.kl for step in steps], linewidth=1, label=label, **style)
        entropy.plot(numbers, [step.entropy for step in steps], linewidth=1, **style)
        speed.plot(numbers, [step.views / step.seconds for step in steps], linewidth=1, **style)
    checked = [step for step in log.steps if step.validation_crps is not None]
    validation.plot([step.step for step in checked], [step.validation_crps for step in checked], "o-", color=INK)
    validation.axvline(log.chosen_step, color=GREY, linestyle=":")
    for axes, title in zip(row, ("Mean reward", "KL", "Entropy", "Views a second", "Validation CRPS"), strict=True):
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    if all(step.reward is None for step in log.steps):
        reward.set(xticks=[], yticks=[], xlabel="none in SFT")
    drift.legend()
    return figure
