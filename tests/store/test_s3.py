"""What is particular to a run on S3, against a real server."""

import os
import pickle
import socket
import stat
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
from deltalake import DeltaTable, write_deltalake

import addictsim
from addictsim.basics import InputError, in_threads
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.files import locate
from addictsim.store import bucket as lease
from addictsim.store.filesystem import StoragePath
from addictsim.store.folder import RunFolder
from addictsim.store.s3 import store
from tests.support import read_log

QUICK = {"simulator": "fast", "fast_epochs": 2, "fast_members": 2, "policies": ["nfm"], "samples": 1, "sessions": 40}
WRITER = """
import sys
from addictsim.store.folder import RunFolder
folder = RunFolder(sys.argv[1])
with folder.writing("audit", {}) as out, folder.spill() as spill, spill.create("rows"):
    (folder.scratch("audit", {}, []) / "checkpoint").write_text("step 7")
    print(folder.path, (folder / "audit.json").read_text(), flush=True)
    (out / "audit.json").write_text(sys.stdin.read())
"""


def write(folder, text):
    with folder.writing("audit", {}) as out:
        (out / "audit.json").write_text(text)


def put(shelf, name, content):
    with shelf.create(name) as stream:
        stream.write(content)


def other_process(location):
    """One that is in the middle of a stage, with its mirror and what it read there."""
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER, location], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    mirror, read = process.stdout.readline().split()
    return process, Path(mirror), read


def eventually(condition):
    return any(condition() or time.sleep(0.1) for _ in range(300))


def test_the_mirror_is_private_follows_other_writers_and_ends_with_its_process(s3):
    folder = RunFolder(s3)
    write(folder, "one")
    process, mirror, read = other_process(s3 + "/")
    assert read == "one" and stat.S_IMODE(mirror.stat().st_mode) == 0o700
    process.communicate("two")
    assert process.returncode == 0 and not mirror.parent.exists()
    assert folder.finished("audit") and (folder / "audit.json").read_text() == "two"
    with pytest.raises(InputError, match="not an AddictSim run"):
        RunFolder(folder.path)


def test_damage_is_mended_in_the_mirror_and_noticed_in_the_bucket(s3):
    folder = RunFolder(s3)
    write(folder, "one")
    (folder / "audit.json").write_text("damaged")
    assert folder.finished("audit") and (folder / "audit.json").read_text() == "one"
    for damage in (lambda: put(folder.storage, "audit.json", b"damaged"), lambda: folder.storage.remove("audit.json")):
        damage()
        with folder.locked():
            assert not folder.finished("audit") and not (folder / "audit.json").exists()
            write(folder, "one")
        assert folder.finished("audit") and folder.storage.read("audit.json") == b"one"


def test_after_a_kill_the_mirror_goes_the_lease_expires_and_checkpoints_stay(s3, monkeypatch):
    folder = RunFolder(s3)
    write(folder, "one")
    process, mirror, _ = other_process(s3)
    with process:
        for own in (*psutil.Process(process.pid).children(recursive=True), process):
            own.kill()
    assert eventually(lambda: not mirror.parent.exists())
    with pytest.raises(InputError, match="Another command is writing"):
        write(folder, "two")
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", -1)
    with folder.locked():
        assert folder.finished("audit")
        checkpoint = folder.scratch("audit", {}, []) / "checkpoint"
        assert checkpoint.read_text() == "step 7" and stat.S_IMODE(checkpoint.parents[2].stat().st_mode) == 0o700
        write(folder, "two")
    assert not checkpoint.parents[2].exists()
    assert {entry.base_name for entry in folder.storage.entries(recursive=True)} == {"audit.json", "run.json"}


def test_a_writer_that_lost_its_lease_commits_nothing(s3, monkeypatch):
    folder = RunFolder(s3)
    write(folder, "one")
    process, _, _ = other_process(s3)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", -1)
    with folder.writing("audit", {}) as out:
        put(folder.parts, "views.parquet/part-0.parquet", b"mine")
        process.communicate("stale")
        (out / "audit.json").write_text("two")
    assert process.returncode != 0
    assert folder.finished("audit").parts and folder.storage.read("audit.json") == b"two"


def test_the_heartbeat_keeps_a_lease_past_its_expiry(s3, monkeypatch):
    shelf = StoragePath(s3)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 2)

    def span():
        times = [entry.mtime_ns for entry in shelf.entries()]
        return (max(times) - min(times)) / 1e9

    with lease.Lease(shelf):
        assert eventually(lambda: span() > 2)
        with pytest.raises(InputError, match="Another command is writing"), lease.Lease(shelf):
            pass
    assert shelf.is_bare()


def test_of_racing_writers_at_most_one_is_in_at_a_time(s3):
    inside, crowds = [], []

    def attempt(k):
        time.sleep(k % 6 * 0.03)
        try:
            with lease.Lease(StoragePath(s3)):
                inside.append(k)
                time.sleep(0.05)
                crowds.append(len(inside))
                inside.remove(k)
        except InputError as error:
            assert "Another command is writing" in str(error)

    list(in_threads(attempt, range(30), threads=3))
    attempt(0)
    assert set(crowds) == {1}


@pytest.mark.parametrize(
    ("variable", "says"),
    [
        (None, "bucket does not exist"),
        ("AWS_ACCESS_KEY_ID", "access was denied"),
        ("AWS_SECRET_ACCESS_KEY", "access was denied"),
        ("AWS_ENDPOINT_URL", "does not answer"),
    ],
)
def test_a_mistake_in_reaching_s3_is_one_line_without_credentials(s3, monkeypatch, variable, says):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if variable:
            wrong = f"http://127.0.0.1:{deaf.getsockname()[1]}" if "URL" in variable else "mistyped0key"
            monkeypatch.setenv(variable, wrong)
            monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
        with pytest.raises(InputError, match=says) as caught:
            write(RunFolder(s3 if variable else "s3://no-such-bucket/run"), "one")
    for hidden in ("\n", os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert hidden not in str(caught.value)


@pytest.mark.parametrize(
    "address", ["s3://key:hush@runs/a", "s3://key:hu/hush@runs/a", "s3://runs/a?secret_key=hush", "gs://hush", "s3://"]
)
def test_an_address_with_more_than_bucket_and_prefix_is_refused_unquoted(address):
    with pytest.raises(InputError, match="s3://BUCKET/PREFIX") as caught:
        RunFolder(address)
    assert "hush" not in str(caught.value)


class Busy(BaseHTTPRequestHandler):
    """Holds one object, and answers 503 while `server.refusals` last."""

    def do_HEAD(self):
        self.server.refusals -= 1
        self.send_response(503 if self.server.refusals >= 0 else 200 if self.path.endswith(".csv") else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD


def test_a_busy_server_is_tried_again_for_runs_logs_and_workers(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "REGION": "us-east-1"}
        variables |= {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "EC2_METADATA_DISABLED": "true"}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        server.refusals = 5
        (log,) = locate("s3://logs/log.csv")
        for client in (store(), pickle.loads(pickle.dumps(log)).store):
            server.refusals = 5
            assert client.get_file_info("logs/log.csv").is_file
        server.shutdown()


def test_a_delta_table_on_s3_gives_its_current_rows(s3, sample_log, tmp_path, monkeypatch):
    write_deltalake(tmp_path / "views", sample_log.to_arrow())
    DeltaTable(tmp_path / "views").delete("watch_seconds < 5")
    for file in (path for path in (tmp_path / "views").rglob("*") if path.is_file()):
        with store().open_output_stream(f"{s3[5:]}/{file.relative_to(tmp_path)}") as stream:
            stream.write(file.read_bytes())
    expected = read_log(sample_log.filter(sample_log["watch_seconds"] >= 5), ReadConfig()).views
    assert read_log(s3, ReadConfig()).views.equals(expected)
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL")
    key, secret, server = (os.environ[name] for name in names)
    for name in names:
        monkeypatch.delenv(name)
    spelled_out = f"s3://{key}:{secret}@{s3[5:]}/views?scheme=http&region=us-east-1&endpoint_override={server[7:]}"
    assert read_log(spelled_out, ReadConfig()).views.equals(expected)


def test_an_address_never_becomes_a_local_folder(s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert RunFolder(Path(s3)).location == s3
    with pytest.raises(InputError, match="give a local path"):
        addictsim.generate(f"{s3}/log.csv", users=5)
    assert not list(tmp_path.iterdir())


def test_log_and_run_on_s3_give_the_results_of_a_disk(s3, sample_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shelf in (StoragePath(s3), StoragePath(str(tmp_path / "logs"))):
        for k, rows in enumerate(sample_log.iter_slices(len(sample_log) // 2 + 1)):
            with shelf.create(f"day-{k}.parquet") as stream:
                rows.write_parquet(stream)
    local = addictsim.run("logs", "on-disk", quiet=True, **QUICK)
    remote = addictsim.run(s3, f"{s3}/on-s3", quiet=True, **QUICK)
    assert (remote.audit, remote.evaluation, remote.study) == (local.audit, local.evaluation, local.study)
    assert remote.users.equals(local.users) and remote.views.equals(local.views)
    shelf, manifest = remote.folder.storage, remote.folder.storage.read("run.json")
    assert shelf.sizes().keys() == local.folder.storage.sizes().keys()
    assert not any(os.environ["AWS_ACCESS_KEY_ID"].encode() in shelf.read(name) for name in shelf.sizes())

    # The run now lies inside the log's folder, and another process has an empty mirror.
    again = f"import addictsim; addictsim.run({s3!r}, {remote.location!r}, **{QUICK!r})"
    subprocess.run([sys.executable, "-c", again], check=True)
    assert shelf.read("run.json") == manifest

    exported = addictsim.export(remote.location).path
    assert exported == tmp_path / "on-s3-export"
    assert (exported / "report.html").read_bytes() == shelf.read("report.html")
    page = addictsim.compare([remote.location, local]).path.read_text(encoding="utf-8")
    assert "on-s3" in page and "on-disk" in page


def test_ray_workers_spill_and_write_their_parts_to_s3(s3, sample_log, tmp_path):
    sample_log.write_parquet(log := tmp_path / "log.parquet")
    large = {"partitions": 3, "sample_views": len(sample_log) // 2, "quiet": True}
    local = addictsim.audit(log, tmp_path / "run", engine="local", **large)
    remote = addictsim.audit(log, s3, engine="ray", **large)
    assert remote.audit == local.audit and remote.users.equals(local.users) and remote.views.equals(local.views)
    assert len((remote.folder.storage / "views.parquet").names()) == 3 and not (remote.path / "views.parquet").exists()
    assert (remote.folder.storage / ".work").is_bare()
