"""On a real file system of 8 MiB."""

import os
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import addictsim
from addictsim.basics import InputError
from addictsim.store.folder import RunFolder

NOISE = np.random.default_rng(0).random(1_500_000)
TABLE = pl.DataFrame({"x": NOISE})


def with_torch(path):
    import torch

    torch.save(torch.from_numpy(NOISE), path)


def with_safetensors(path):
    from safetensors.numpy import save_file

    save_file({"x": NOISE}, path)


WRITERS = {
    "python": lambda path: path.write_bytes(NOISE.tobytes()),
    "numpy": lambda path: np.save(path, NOISE),
    "polars": TABLE.write_parquet,
    "polars csv": TABLE.write_csv,
    "polars sink": TABLE.lazy().sink_parquet,
    "pyarrow": lambda path: pq.write_table(TABLE.to_arrow(), path),
    "safetensors": with_safetensors,
    "torch": with_torch,
}


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m,nr_inodes=200", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.fixture
def folder(disk):
    folder = RunFolder(disk / "run")
    with folder.writing("audit", {}) as out, folder.parts.create("views.parquet/part-0.parquet") as stream:
        (out / "audit.json").write_text("earlier")
        stream.write(b"earlier")
    return folder


def fill(disk, leaving=0):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as file:
        file.write(bytes(shutil.disk_usage(disk).free - leaving))


def full(disk, folder):
    return pytest.raises(InputError, match=f"^The disk at {disk} is full, so {folder} could not be written: [^\n]*$")


def assert_whole(folder):
    assert folder.is_current("audit", {}) and (folder / "audit.json").read_text() == "earlier"
    left = {path.name for path in folder.path.rglob("*")}
    assert left == {".lock", "run.json", "audit.json", "views.parquet", "part-0.parquet"}


@pytest.mark.parametrize("library", WRITERS)
def test_whichever_library_fills_the_disk(disk, folder, library):
    with full(disk, folder.path), folder.writing("audit", {"new": 1}) as out:
        (out / "audit.json").write_text("later")
        WRITERS[library](out / "large")
    assert_whole(folder)


@pytest.mark.parametrize("write", [TABLE.write_parquet, TABLE.write_ipc, lambda stream: stream.write(NOISE.data)])
def test_in_a_part_or_a_spill(disk, folder, write):
    with full(disk, folder.path), folder.writing("audit", {}), folder.parts.create("views.parquet/part") as stream:
        write(stream)
    assert_whole(folder)
    with full(disk, folder.path), folder.spill() as spill, spill.create("rows") as stream:
        write(stream)
    assert_whole(folder)


def test_at_the_commit(disk, folder):
    with full(disk, folder.path), folder.writing("audit", {"new": 1}) as out:
        (out / "audit.json").write_text("later")
        fill(disk)
    assert_whole(folder)


def test_with_any_number_of_inodes_left_the_run_is_the_earlier_or_the_later(disk, folder):
    fillers = [disk / str(k) for k in range(os.statvfs(disk).f_ffree)]
    for filler in fillers:
        filler.touch()
    while not folder.is_current("audit", {"new": 1}):
        assert_whole(folder)
        try:
            with folder.writing("audit", {"new": 1}) as out:
                for name in ("a/b/c/d/one", "audit.json"):
                    (out / name).parent.mkdir(parents=True, exist_ok=True)
                    (out / name).write_text("later")
        except InputError as error:
            assert f"The disk at {disk} is full" in str(error)
            fillers.pop().unlink()


def test_at_the_very_first_manifest(disk):
    fill(disk)
    with full(disk, disk / "run"), RunFolder(disk / "run").locked():
        pass
    assert [path.name for path in disk.iterdir()] == ["filler"]


def test_another_error_is_not_blamed_on_the_disk(folder):
    with pytest.raises(PermissionError), folder.writing("audit", {}):
        raise PermissionError


@pytest.mark.parametrize("streamed", [{}, {"partitions": 3, "sample_views": 1000}])
def test_a_new_audit_leaves_the_earlier_run_whole(disk, sample_log, streamed):
    run = addictsim.audit(sample_log, disk / "run", quiet=True)
    before = run.audit, run.folder.stages()
    fill(disk, leaving=20_000)
    with full(disk, run.path):
        addictsim.audit(sample_log, run.path, gap_minutes=5, quiet=True, **streamed)
    with full(disk, disk / "log.csv"):
        addictsim.generate(disk / "log.csv", users=60)
    run = addictsim.Run(run.path)
    assert (run.audit, run.folder.stages()) == before and len(run.views) and run.folder.finished("report")
    assert {path.name for path in disk.iterdir()} == {"filler", "run"}
