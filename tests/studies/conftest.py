from types import SimpleNamespace

import pytest

import addictsim
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World
from addictsim.studies import StudyConfig
from addictsim.studies.design import AveragedSimulator
from addictsim.studies.study import run_study


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A run on a world in which repeating a category holds users."""
    world = World(users=300, videos=300, seed=11)
    run = addictsim.audit(generate_log(world), tmp_path_factory.mktemp("planted") / "run", quiet=True)
    run = addictsim.train(run, simulator="fast", fast_members=4, fast_epochs=4, quiet=True)
    basis, views, fast = run.basis(), run.views, run.fast()

    def study(feeds=None, custom=None, mapper=map, views=views, simulators=None, **settings):
        config = StudyConfig(**{"samples": 1} | settings)
        return run_study(basis, views, simulators or {"fast": fast}, config, 0, feeds, custom, mapper)

    return SimpleNamespace(world=world, run=run, basis=basis, views=views, fast=fast, study=study)


@pytest.fixture(scope="session")
def full_study(planted):
    return planted.study(
        simulators={"llm-twin": AveragedSimulator(planted.fast), "fast": planted.fast}, samples=2, llm_views=20_000
    )
