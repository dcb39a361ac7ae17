import subprocess
import sys
from pathlib import Path

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth"


def test_schemathesis_finds_no_server_error(service, http, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('headers = { Authorization = "Bearer ${ADDICTSIM_TOKEN}" }')
    words = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--checks", CHECKS]
    words += [
        "--request-timeout",
        "300",
        "--seed",
        "1",
        "--max-examples",
        "30",
        "--phases",
        "fuzzing",
        "--suppress-health-check",
        "all",
    ]
    # The queue is full, so that valid studies are refused once they are checked, and leave no work behind.
    blockers = [http.post("/v1/studies", json={"samples": 256, "policies": ["nfm"] * 6}).json()["id"] for _ in range(8)]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    for study in blockers:
        http.delete(f"/v1/studies/{study}")
    assert done.returncode == 0, done.stdout
