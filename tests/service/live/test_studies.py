import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from addictsim import InputError
from addictsim.pipeline.days import study_days
from addictsim.service.messages import OPEN_STUDIES
from addictsim.studies import StudyConfig
from addictsim.studies.study import run_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LONG = {"samples": 256, "leaving": False, "policies": [f"mmr:{n / 10}" for n in range(6)]}


def study_processes(service):
    children = psutil.Process(service.cluster.keeper[0]).children(recursive=True)
    return [child for child in children if child.is_running() and "ray::_execute" in child.name()]


def test_a_job_gives_what_a_request_or_the_library_gives(service, client, feeds):
    given, held_out = client.submit(feeds, policies=["mmr:0.3"], seed=2), client.submit(policies=["cap"], samples=4)
    assert_frame_equal(client.result(given), client.whatif(feeds, ["mmr:0.3"], seed=2))
    run, config = service.run, StudyConfig(policies=("cap",), samples=2)
    found = run_study(run.basis(), run.sample, {"fast": run.fast()}, config, 0).simulators["fast"].policies["cap"]
    row = client.result(held_out).filter(policy="cap", group="everyone", outcome="minutes_per_session")
    assert row["change"].item() == found.minutes_per_session.change.mean
    assert client.cancel(given).state == "done"


def test_a_job_over_days_gives_what_the_library_gives(service, http, client):
    asked = {"policies": ["daily-limit:3+limit:2"], "days": 3, "compliance": 0.5}
    with pytest.warns(UserWarning, match="50% of users are assumed to keep to a policy"):
        rows = client.result(client.submit(**asked))
    found = study_days(service.run, StudyConfig(**asked), 0, False, None).main.policies["daily-limit:3+limit:2"]
    row = rows.filter(policy="daily-limit:3+limit:2", group="everyone", outcome="minutes_per_day")
    assert row["change"].item() == pytest.approx(found.change("minutes_per_day").mean) and row["change"].item() < 0
    refusal = http.post("/v1/studies", json={"policies": ["curfew"]})
    assert refusal.status_code == 422 and "with days" in refusal.json()["detail"]


def test_a_job_can_use_the_llm_and_can_fail(client, feeds):
    few, asked = feeds.filter(pl.col.user_id.is_in(["1", "2"])), {"simulator": "llm-m2a", "samples": 1}
    study, failing = client.submit(few, policies=["nfm"], **asked), client.submit(policies=["nfm"], group="age>200")
    assert_frame_equal(client.result(study), client.whatif(few, ["nfm"], **asked))
    with pytest.raises(InputError, match="widen the group"):
        client.result(failing)


def test_jobs_are_bounded_and_can_be_cancelled(service, http, client, feeds):
    def submit(key):
        return http.post("/v1/studies", json=LONG, headers={"Idempotency-Key": str(key)})

    studies = [submit(key).json()["id"] for key in range(OPEN_STUDIES)]
    assert submit(0).json()["id"] == studies[0] and len(set(studies)) == OPEN_STUDIES
    assert submit("another").status_code == 429
    service.wait_until(lambda: client.status(studies[0]).state == "running")
    assert {client.status(study).state for study in studies[1:]} == {"queued"}
    assert [process.nice() for process in study_processes(service)] == [19]
    assert len(client.simulate(feeds)) and http.get(f"/v1/studies/{studies[0]}/result").status_code == 409
    assert {client.cancel(study).state for study in reversed(studies)} == {"cancelled"}
    service.wait_until(lambda: not study_processes(service))
    assert client.status(studies[0]).state == "cancelled" and http.get("/v1/studies/absent").status_code == 404
