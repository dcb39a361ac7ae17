"""The guarantees of a run, on a disk and on S3 alike."""

import hashlib
import json
from itertools import count

import pytest

from addictsim.basics import InputError
from addictsim.store.filesystem import StoragePath
from addictsim.store.folder import RunFolder


def put(storage, name, text):
    with storage.create(name) as stream:
        stream.write(text.encode())


def write(folder, text, parts):
    """With no parts, the table is a single ordinary file."""
    with folder.writing("audit", {"text": text}) as out:
        (out / "audit.json").write_text("same")
        if not parts:
            (out / "views.parquet").write_text(text)
        for k in range(parts):
            put(folder.parts / "views.parquet", f"part-{k}.parquet", text)


def tree(place):
    """Every file and folder, hidden ones too."""
    start = len(place.removeprefix("s3://")) + 1
    return {entry.path[start:] for entry in StoragePath(place).entries(recursive=True)} - {".lock"}


def expected(parts):
    return {"run.json", "audit.json", "views.parquet", *(f"views.parquet/part-{k}.parquet" for k in range(parts))}


def contents(folder):
    return {folder.storage.read(name).decode() for name in folder.storage.sizes() if name.startswith("views")}


def test_a_table_turns_from_file_to_parts_and_back_leaving_nothing_stale(place):
    folder = RunFolder(place)
    for step, parts in enumerate((0, 3, 2, 0, 1)):
        write(folder, str(step), parts)
        assert RunFolder(folder.location).is_current("audit", {"text": str(step)})
        assert tree(place) == expected(parts) and contents(folder) == {str(step)}
        assert (folder.path / "views.parquet").exists() == (not parts or not folder.storage.remote)


def test_an_outdated_stage_takes_its_parts_and_folders_with_it(place):
    folder = RunFolder(place)
    write(folder, "one", 0)
    with folder.writing("later", {}, ["views.parquet"]) as out:
        (out / "deep/er").mkdir(parents=True)
        (out / "deep/er/model").write_text("m")
        put(folder.parts, "deep/scores.parquet/part-0.parquet", "s")
        put(folder.parts, "alone.parquet", "a")
    assert folder.finished("later").parts == {"alone.parquet": 1, "deep/scores.parquet/part-0.parquet": 1}
    write(folder, "two", 0)
    assert tree(place) == expected(0) and not (folder.path / "deep").exists()


@pytest.mark.parametrize("damage", ["part-0.parquet", "part-7.parquet", None])
def test_a_cut_extra_or_missing_part_is_noticed_and_mended(place, damage):
    folder = RunFolder(place)
    write(folder, "one", 2)
    table = folder.storage / "views.parquet"
    put(table, damage, "o") if damage else table.remove("part-1.parquet")
    assert not folder.finished("audit")
    write(folder, "one", 2)
    assert folder.finished("audit") and tree(place) == expected(2)


def test_a_failure_leaves_no_part_and_no_spill(place):
    folder = RunFolder(place)
    for earlier in (set(), expected(2)):
        with pytest.raises(ZeroDivisionError), folder.writing("audit", {}) as out, folder.spill() as spill:
            (out / "audit.json").write_text("half")
            put(folder.parts, "views.parquet/part-0.parquet", "two")
            put(spill, "rows", "spilled")
            raise ZeroDivisionError
        assert tree(place) == earlier
        assert not earlier or (folder.finished("audit") and contents(folder) == {"one"})
        write(folder, "one", 2)


def test_what_a_crash_or_a_late_task_leaves_is_swept_and_never_published(place):
    folder = RunFolder(place)
    with folder.locked():
        with folder.writing("audit", {}), folder.spill() as spill:
            late = folder.parts
        put(late, "views.parquet/part-9.parquet", "late")
        put(spill, "rows", "late")
        write(folder, "one", 1)
    with RunFolder(place).locked():
        pass
    assert tree(place) == expected(1)


@pytest.mark.parametrize(("before", "after"), [(2, 2), (0, 2), (2, 0)])
def test_a_commit_cut_at_any_move_shows_no_mixture_and_is_finished_by_the_next_writer(
    place, monkeypatch, before, after
):
    folder, move = RunFolder(place), StoragePath.move
    for allowed in range(2 + max(after, 1)):
        write(folder, "one", before)
        moves = count()

        def cut(*arguments, moves=moves, allowed=allowed):
            if next(moves) >= allowed:
                raise KeyboardInterrupt
            move(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(StoragePath, "move", cut)
            write(folder, "two", after)
        assert not folder.finished("audit") or len(contents(folder)) == 1
        with RunFolder(place).locked():
            assert folder.is_current("audit", {"text": "two"})
        assert tree(place) == expected(after) and contents(folder) == {"two"}


def test_a_second_writer_is_refused_and_other_things_are_left_alone(place):
    folder = RunFolder(place)
    with folder.locked():
        with pytest.raises(InputError, match="Another command"):
            write(RunFolder(place), "two", 1)
        write(folder, "one", 1)
    put(folder.storage, "mine/thesis", "text")
    for other in ("mine", "mine/thesis"):
        with pytest.raises(InputError, match="not an AddictSim run"):
            RunFolder(f"{place}/{other}")
    assert tree(place) == expected(1) | {"mine", "mine/thesis"}


def version_1(text, name="audit.json"):
    files = {name: hashlib.sha256(text.encode()).hexdigest()}
    stage = {"settings": {"text": text}, "needs": {}, "files": files, "costly": False, "version": "0.1.0"}
    stages = {"audit": stage | {"created": "2026-01-01T00:00:00+00:00"}}
    return json.dumps({"kind": "addictsim run", "format_version": 1, "stages": stages})


def test_a_version_1_run_opens_unchanged_and_its_cut_commit_is_finished(place):
    storage = StoragePath(place)
    put(storage, "audit.json", "one")
    put(storage, "run.json", version_1("one"))
    with (folder := RunFolder(place)).locked():
        assert folder.is_current("audit", {"text": "one"}) and (folder / "audit.json").read_text() == "one"
    assert storage.read("run.json").decode() == version_1("one")
    put(storage, ".staging/audit.json", "two")
    put(storage, ".staging/run.json", version_1("two"))
    with folder.writing("later", {}, ["audit.json"]):
        assert folder.is_current("audit", {"text": "two"})
    assert json.loads(storage.read("run.json"))["format_version"] == 3 and folder.finished("later")


def test_a_manifest_cannot_name_a_file_outside_the_run(place):
    put(StoragePath(place), "run.json", version_1("one", "../outside"))
    with pytest.raises(InputError, match="not an AddictSim run"):
        RunFolder(place)
