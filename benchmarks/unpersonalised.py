"""Does the policy `unpersonalised` find what the generator's feed gives when it ignores taste?

python -m benchmarks.unpersonalised --seeds 401 402 403
"""

import argparse

import polars as pl

from addictsim.logs.synthetic import World, generate_log
from addictsim.studies import StudyConfig
from addictsim.studies.study import run_study
from benchmarks.whatif import fit

TRUE_SESSIONS_PER_USER = 100


def true_minutes(world: World) -> float:
    """Per session, from a far longer log of the same users."""
    log = generate_log(world.model_copy(update={"sessions_per_user": TRUE_SESSIONS_PER_USER}))
    return log["watch_seconds"].sum() / 60 / (TRUE_SESSIONS_PER_USER * world.users)


def case(world: World) -> dict[str, float]:
    """The change in minutes per session, as estimated and as it truly is."""
    basis, views, simulator = fit(generate_log(world), world.seed)
    study = run_study(basis, views, {"fast": simulator}, StudyConfig(policies=("unpersonalised",)), world.seed)
    minutes, logged = study.simulators["fast"].policies["unpersonalised"].minutes_per_session, true_minutes(world)
    assert minutes and minutes.change
    true = true_minutes(world.model_copy(update={"rank_by_taste": 0.0})) - logged
    return {
        "rank_by_taste": world.rank_by_taste,
        "seed": world.seed,
        "logged": logged,
        "true": true,
        **dict(minutes.change),
    }


def main() -> None:
    """Run the seeds that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[401, 402, 403])
    worlds = [
        World(users=1500, taste_spread=0.1, rank_by_taste=strength, seed=seed)
        for strength in (0.0, 0.75, 1.5)
        for seed in parser.parse_args().seeds
    ]
    with pl.Config(tbl_rows=-1, float_precision=2):
        print(pl.DataFrame([case(world) for world in worlds]))


if __name__ == "__main__":
    main()
