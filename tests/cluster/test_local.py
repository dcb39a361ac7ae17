import subprocess
import sys
from pathlib import Path

import psutil

from addictsim.distributed.local import LocalCluster

SCRIPT = Path(__file__).parents[2] / "cluster" / "local.py"


def test_the_script_starts_and_ends_only_its_own_processes(tmp_path):
    def script(*words):
        command = [sys.executable, SCRIPT, *words, "--object-store-mib", "100"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    def running(processes):
        return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]

    others = running(psutil.Process().children())
    started = script("start")
    try:
        cluster = LocalCluster.model_validate_json((tmp_path / "runs" / "cluster.json").read_bytes())
        own = psutil.Process(cluster.keeper[0]).children(recursive=True)
        assert cluster.dashboard in started.stdout
        assert (cluster.folder / "token").read_text() not in started.stdout + started.stderr
        assert "still running" in script("start").stderr
        assert script("kill-worker").returncode == 0
        assert [process.name() for process in running(own)].count("raylet") == 1
    finally:
        stopped = script("stop")
    assert stopped.returncode == 0 and not running(own) and not cluster.folder.exists()
    assert running(others) == others
