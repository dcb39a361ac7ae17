import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from pyarrow import fs


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A real SeaweedFS on loopback with the bucket `runs`. Gives the variables that reach it."""
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    home, key, secret = tmp_path_factory.mktemp("seaweedfs"), secrets.token_hex(8), secrets.token_hex(16)
    owner = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (home / "s3.json").write_text(json.dumps({"identities": [owner]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=32"]
    command += ["-volume.minFreeSpace=0", "-master.raftHashicorp", "-master.electionTimeout=1s"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": endpoint}
    variables |= {"AWS_REGION": "us-east-1", "AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    with (home / "log").open("w") as log, subprocess.Popen(command, cwd=home, stdout=log, stderr=log) as server:
        try:
            with pytest.MonkeyPatch.context() as patch:
                set_aws(patch, variables)
                store = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
                for _ in range(600):
                    assert server.poll() is None, (home / "log").read_text()[-2000:]
                    try:
                        store.create_dir("runs")
                        with store.open_output_stream("runs/ready") as stream:
                            stream.write(b"ready")
                        break
                    except OSError:
                        time.sleep(0.2)
                else:
                    pytest.fail("SeaweedFS did not start")
            yield variables
        finally:
            server.kill()
    for port in ports.values():
        for own in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            own.unlink()
    shutil.rmtree(home)


def set_aws(patch, variables):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    for name, value in variables.items():
        patch.setenv(name, value)


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """An unused prefix."""
    set_aws(monkeypatch, s3_server)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"s3://runs/{secrets.token_hex(4)}"


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """Where a run or a storage can go, on each kind of storage in turn."""
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('s3')}/my run ü"
