"""Donated histories: how close minutes a day come to the truth, and the time and memory of a large study.

python -m benchmarks.donations [--only accuracy|scale] [--views N] [--form NAME] [--folder DIR]

With --folder the large study's exports are kept, and used again. Linux only.
"""

import argparse
import resource
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import addictsim
from addictsim.basics import Array
from addictsim.logs.synthetic.exports import FORMS, PAUSE_SECONDS, timeline, true_use, write_export
from benchmarks.scale import measure

PARTICIPANTS, FIRST_SECOND = 150, 1_600_000_000
Draw = Callable[[np.random.Generator, int], Array]
WATCH: dict[str, Draw] = {
    "Log-normal, σ 0.8": lambda rng, n: rng.lognormal(0, 0.8, n),
    "Log-normal, σ 1.1": lambda rng, n: rng.lognormal(0, 1.1, n),
    "Log-normal, σ 1.4": lambda rng, n: rng.lognormal(0, 1.4, n),
    "Pareto, α 2.5": lambda rng, n: 0.1 + 3 * rng.pareto(2.5, n),
    "Skipped or finished": lambda rng, n: np.where(rng.random(n) < 0.5, 0.15, rng.lognormal(1, 0.6, n)),
}
"""As multiples of the participant's typical view, which is about 12 s, or 36 s on YouTube."""
PAUSES: dict[str, tuple[float, Draw]] = {
    "2%, spread evenly": (0.02, lambda rng, n: rng.uniform(*PAUSE_SECONDS, n)),
    "2%, mostly short": (0.02, lambda rng, n: np.exp(rng.uniform(*np.log(PAUSE_SECONDS), n))),
    "10%, spread evenly": (0.1, lambda rng, n: rng.uniform(*PAUSE_SECONDS, n)),
    "None": (0.0, lambda rng, n: np.zeros(n)),
}


def write_exports(folder: Path, views: int, shape: str, pauses: str, forms: list[str]) -> pl.DataFrame:
    """Participants differ in their views' length, and in how long and how often they come. Returns the truth."""
    rng, truth, (share, draw_pauses) = np.random.default_rng(0), [], PAUSES[pauses]
    for number in range(PARTICIPANTS):
        form = forms[number % len(forms)]
        is_youtube = form.startswith("youtube")
        watch = (36 if is_youtube else 12) * rng.lognormal(0, 0.35) * WATCH[shape](rng, views)
        opens = rng.random(views) < 1 / (60 * rng.lognormal(0, 0.4))
        earliest = FIRST_SECOND + np.cumsum(opens * rng.exponential(86_400 / rng.uniform(2, 8), views))
        entries = timeline(earliest, watch, (rng.random(views) < share) * draw_pauses(rng, views), is_youtube, rng)
        write_export(folder / f"P{number}.zip", form, entries)
        truth.append({"user_id": f"P{number}", **true_use(entries)})
    return pl.DataFrame(truth)


def errors(run: addictsim.Run, truth: pl.DataFrame) -> str:
    """Cells for the error of the mean, the share of participants within 10%, the worst, and the correlation."""
    both = truth.join(run.users, "user_id", suffix="_found")
    assert len(both) == len(truth)
    true, found = both["minutes_per_day"].to_numpy(), both["minutes_per_day_found"].to_numpy()
    off = np.abs(found / true - 1)
    figures = f"{found.mean() / true.mean() - 1:+.1%} | {(off < 0.1).mean():.0%} | {off.max():.0%}"
    return f"{figures} | {np.corrcoef(true, found)[0, 1]:.3f}"


def accuracy() -> None:
    print("| Watch times | Pauses | Error of the mean | Participants within 10% | Largest error | Correlation |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        study = addictsim.generate(Path(name, "exports"), exports=True, users=PARTICIPANTS, days=28, session_views=60)
        run = addictsim.audit(study.path, Path(name, "run"), quiet=True)
        print(f"| `generate --exports` | 2%, spread evenly | {errors(run, study.participants)} |", flush=True)
    for shape, pauses in product(WATCH, PAUSES):
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name, "exports")).mkdir()
            truth = write_exports(folder, 4000, shape, pauses, list(FORMS))
            run = addictsim.audit(folder, Path(name, "run"), quiet=True)
            print(f"| {shape} | {pauses} | {errors(run, truth)} |", flush=True)


def scale(views: int, form: str | None, kept: str | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(kept or name, f"exports-{form or 'mixed'}-{views}"), Path(name, "run")
        if not (truth := folder / "truth.csv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            forms = [form] if form else list(FORMS)
            write_exports(folder, views, "Log-normal, σ 1.1", "2%, spread evenly", forms).write_csv(truth)
        seconds, memory, _, _ = measure(["audit", folder, "--out", out, "--timezone", "UTC"], Path(name))
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run = addictsim.Run(out)
        print(f"{run.audit.views:,} views: {seconds:.0f} s, {cpu:.0f} s of CPU, {memory / 2**30:.1f} GiB")
        print(
            "Error of the mean, participants within 10%, largest error, correlation:", errors(run, pl.read_csv(truth))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "scale"])
    parser.add_argument("--views", type=int, default=200_000, help="of each participant of the large study")
    parser.add_argument("--form", choices=list(FORMS), help="of all its exports, in place of a mix")
    parser.add_argument("--folder", help="where its exports are kept")
    chosen = parser.parse_args()
    if chosen.only != "scale":
        accuracy()
    if chosen.only != "accuracy":
        scale(chosen.views, chosen.form, chosen.folder)


if __name__ == "__main__":
    main()
