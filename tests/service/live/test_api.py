import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families

from addictsim import InputError
from addictsim.pipeline.hosting import ServedRun
from addictsim.service import messages
from addictsim.service.client import Client

ROOT = Path(__file__).parents[3]
FEED = {"user_id": 1, "video_ids": [1, 2, 3]}


def metric(http, name, **labels):
    samples = [own for family in text_string_to_metric_families(http.get("/metrics").text) for own in family.samples]
    return sum(own.value for own in samples if own.name == name and labels.items() <= own.labels.items())


@pytest.mark.parametrize("simulator", ["fast", "llm-m2a"])
def test_callers_at_once_get_what_each_gets_alone(service, http, simulator):
    videos = service.run.views["video_id"].unique().sort().to_list()
    requests = [
        {
            "sessions": [
                {"user_id": int(n), "video_ids": videos[:1]},
                {"user_id": "x", "video_ids": [*videos[:9], "y"]},
            ],
            "videos": [{"video_id": "y", "duration_seconds": 5 + 20 * n, "title": f"Part {n}"}] * (n % 2),
            "seed": n // 4,
            "simulator": simulator,
            "leaving": False,
        }
        for n in range(48 if simulator == "fast" else 6)
    ]
    alone = [http.post("/v1/simulate", json=request).json() for request in requests]
    short, long = alone[0]["sessions"]
    assert 0 < short["minutes"] < long["minutes"] and short["views"] == 1 and alone[0]["simulator"] == simulator
    assert (short["known_user"], long["known_user"], long["unknown_videos"]) == (True, False, 1)
    assert alone[1]["sessions"][1]["minutes"] != alone[3]["sessions"][1]["minutes"]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda request: http.post("/v1/simulate", json=request), [{}, *requests]))
    assert answers[0].status_code == 422 and [answer.json() for answer in answers[1:]] == alone
    if simulator == "fast":
        local = ServedRun(service.run.location, "llm-m2a").open("fast", 1)
        assert local.simulate([messages.SimulateRequest(**requests[5])])[0].model_dump() == alone[5]
        batches = "addictsim_batch_requests"
        service.wait_until(lambda: metric(http, f"{batches}_sum") > metric(http, f"{batches}_count"))


@pytest.mark.parametrize(
    ("field", "mistake"),
    [
        ("sessions.0.video_ids", {"sessions": [FEED | {"video_ids": []}]}),
        ("sessions.0.video_ids", {"sessions": [FEED | {"video_ids": [1] * 2001}]}),
        ("sessions.1.user_id", {"sessions": [FEED, FEED | {"user_id": 1.5}]}),
        ("sessions", {"sessions": [FEED] * 10_001}),
        ("sessions", {"sessions": [FEED] * 100, "simulator": "llm-m2a", "samples": 256}),
        ("samples", {"samples": 257}),
        ("sead", {"sead": 1}),
        ("simulator", {"simulator": "oracle"}),
        ("policies.1", {"policies": ["nfm", "mmr:7"]}),
        ("group", {"group": "height<3"}),
        ("group", {"group": ""}),
        ("users.0.profile.age", {"users": [{"user_id": "x", "profile": {"age": "young"}}]}),
        ("users.0.profile.agee", {"users": [{"user_id": "x", "profile": {"agee": 3}}]}),
        ("videos.0.duration_seconds", {"videos": [{"video_id": "x", "duration_seconds": 0}]}),
        ("videos", {"videos": [{"video_id": "x", "duration_seconds": seconds} for seconds in (1, 2)]}),
    ],
)
def test_a_mistake_is_refused_by_its_field(http, field, mistake):
    refusal = http.post("/v1/whatif", json={"sessions": [FEED]} | mistake)
    assert refusal.status_code == 422 and refusal.json()["detail"].removeprefix("body.").startswith(f"{field}: ")


def test_a_large_body_is_refused_before_it_is_sent(service, http):
    head = f"POST /v1/simulate HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {service.token}\r\n"
    with socket.create_connection(("127.0.0.1", service.port)) as link:
        link.sendall(f"{head}Content-Length: {messages.MAX_BODY_BYTES + 1}\r\n\r\n".encode())
        assert link.recv(12) == b"HTTP/1.1 413"
    assert http.post("/v1/simulate", content=iter([b"{}"])).status_code == 411


def test_only_the_health_check_and_the_page_need_no_token(service, http):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/absent")]
    for given in (None, "Bearer wrong", f"Basic {service.token}", f"Bearer {service.token}x", "Bearer"):
        headers = {"Authorization": given} if given else {}
        with httpx.Client(base_url=service.url, headers=headers, trust_env=False) as stranger:
            statuses = {(method, path): stranger.request(method, path).status_code for method, path in routes}
        assert {path: status for (_, path), status in statuses.items() if status != 401} == {"/healthz": 200, "/": 200}
    with Client(service.url, "wrong") as client, pytest.raises(InputError, match="token"):
        client.describe()
    logs = [file for file in service.cluster.folder.rglob("*") if file.is_file() and "logs" in file.parts]
    assert logs and not any(service.token.encode() in file.read_bytes() for file in logs)
    assert service.token not in str(service.application)


def test_metrics_add_up_over_replicas_and_hold_no_callers_text(service, http):
    before = metric(http, "addictsim_requests_total", route="/v1/studies/{id}", status="404")
    for _ in range(20):
        http.get("/v1/studies/private")
    labels = {"route": "/v1/studies/{id}", "status": "404"}
    service.wait_until(lambda: metric(http, "addictsim_requests_total", **labels) >= before + 20)
    assert metric(http, "addictsim_requests_total", route="/v1/studies/{id}", status="404") == before + 20
    assert metric(http, "addictsim_replicas") == 2 and "private" not in http.get("/metrics").text


def test_the_client_takes_and_returns_tables(client, feeds, monkeypatch):
    played = client.simulate(feeds, seed=3)
    assert played["user_id"].equals(feeds["user_id"].unique(maintain_order=True)) and played["known_user"].all()
    assert_frame_equal(client.simulate(feeds.cast(pl.Float64).to_pandas(), seed=3), played)
    monkeypatch.setattr(messages, "MAX_SESSIONS", 50)
    assert_frame_equal(client.simulate(feeds.to_arrow(), seed=3), played)

    new = pl.DataFrame({"user_id": "x", "session_id": [1, 1, 2], "video_id": "y"})
    users, videos = pl.DataFrame({"user_id": "x", "age": 15}), pl.DataFrame({"video_id": "y", "duration_seconds": 30})
    history = new.with_columns(watch_seconds=1, duration_seconds=30)
    plain, skipping = (client.simulate(new, users=users, videos=videos, history=own) for own in (None, history))
    assert plain.select("session_id", "known_user", "unknown_videos").rows() == [("1", True, 0), ("2", True, 0)]
    assert (skipping["minutes"] < plain["minutes"]).all()

    with pytest.warns(UserWarning, match="too low"):
        table = client.whatif(feeds, ["nfm", "limit:1"])
    limited = table.row(
        by_predicate=(pl.col.policy == "limit:1") & (pl.col.outcome == "minutes_per_session"), named=True
    )
    assert limited["mean"] <= 1 and limited["change_low"] < limited["change"] < limited["change_high"] < 0
    with pytest.raises(InputError, match="feeds lacks video_id"):
        client.simulate(users)


def test_the_documented_clients_run(service, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)[1]
    light = "\nimport sys\nassert not {'torch', 'ray', 'numba'} & sys.modules.keys()"
    scripts = (
        ["-c", example.replace("http://127.0.0.1:8000", service.url) + light],
        [ROOT / "serve/client.py", service.url],
    )
    for words in scripts:
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and "minutes" in done.stdout, done.stderr
