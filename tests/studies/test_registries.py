import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import addictsim
from addictsim.studies import rerankers

OUTCOME = """
    skip_share: Annotated[_Figure, Outcome(
        "Skips", ".1%", lambda v: (v.total(v["watch_seconds"] < 3), v.counts))] = None
    \"""The share of views under three seconds.\"""
"""
POLICIES = """
    "short-first": PolicyKind("Shortest first", "order", lambda r, _: r.best_first(-r.showing.duration_seconds)),
    "views": PolicyKind("Stop after {} videos", "stop", lambda w, n: w.position + 1 >= n, 10, (1, 500), whole=True),
"""
USE = """
import json, sys, addictsim
from addictsim.pipeline.hosting import ServedRun
from addictsim.studies import StudyConfig
run = addictsim.whatif(sys.argv[1], policies=["short-first", "views:2"], samples=1, quiet=True)
served = ServedRun(run.location)
offered = served.describe(served.open("fast", 1))
levels = (addictsim.export(run).path / "study_levels.csv").read_text()
print(json.dumps([StudyConfig.model_fields["policies"].description, offered.model_dump(mode="json"), levels]))
"""


def test_an_outcome_and_a_policy_are_each_added_in_one_file(own_run, tmp_path):
    studies = shutil.copytree(Path(addictsim.__file__).parent, tmp_path / "addictsim") / "studies"
    for file, anchor, entry in (
        ("outcomes.py", "    sessions: int", OUTCOME),
        ("policies.py", "POLICIES = {", POLICIES),
    ):
        (studies / file).write_text((studies / file).read_text().replace(anchor, anchor + entry, 1))
    command = [sys.executable, "-c", USE, own_run.location]
    described, offered, levels = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert "short-first" in described and "views" in offered["policies"] and "skip_share" in offered["outcomes"]
    assert all(word in text for word in ("Skips", "Shortest first") for text in (levels, own_run.report.read_text()))
    policies = json.loads((own_run.path / "whatif.json").read_text())["simulators"]["fast"]["policies"]
    assert 0 < policies["short-first"]["skip_share"]["mean"] < 1 < policies["views:2"]["views_per_session"]["mean"] <= 2


def test_an_unknown_reranker_is_an_error():
    with pytest.raises(ValueError, match="unknown re-ranker"):
        rerankers.greedy_pages(9, 0.5, np.ones(2), np.ones(2, np.int32), np.ones(2), np.array([0, 2]), 5)
