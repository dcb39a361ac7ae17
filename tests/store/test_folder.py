import json
import stat

import pytest

from addictsim.basics import InputError
from addictsim.store.filesystem import StoragePath
from addictsim.store.folder import RunFolder


def write(folder, name, text, needs=(), costly=False):
    with folder.writing(name, {"text": text}, needs, costly) as out:
        (out / f"{name}.txt").write_text(text)
        (out / f"{name}.more").write_text(text)


def test_a_stage_is_current_until_its_settings_or_files_change(tmp_path):
    folder = RunFolder(tmp_path / "run")
    write(folder, "first", "one")
    assert folder.is_current("first", {"text": "one"})
    assert not folder.is_current("first", {"text": "two"})
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700
    (folder.path / "first.txt").write_text("damaged")
    assert not folder.finished("first")


def test_outdated_results_go_and_costly_stages_wait_to_be_valid_again(tmp_path):
    folder = RunFolder(tmp_path)
    write(folder, "first", "one")
    write(folder, "result", "r", ["first.txt"])
    write(folder, "model", "m", ["first.txt"], costly=True)
    (tmp_path / "notes.txt").write_text("mine")
    write(folder, "first", "two")
    assert not (tmp_path / "result.txt").exists()
    assert (tmp_path / "model.txt").exists() and not folder.finished("model")
    write(folder, "first", "one")
    assert folder.finished("model")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_failed_stage_leaves_the_earlier_one_whole(tmp_path):
    folder = RunFolder(tmp_path)
    write(folder, "first", "one")
    with pytest.raises(ZeroDivisionError), folder.writing("first", {}) as out:
        (out / "first.txt").write_text("half")
        raise ZeroDivisionError
    assert folder.is_current("first", {"text": "one"})


def test_a_commit_cut_short_is_finished_by_the_next_writer(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    write(folder, "first", "one")
    move = StoragePath.move

    def crash_on_one_file(source, name, target):
        if name == "first.more":
            raise KeyboardInterrupt
        return move(source, name, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoragePath, "move", crash_on_one_file)
        write(folder, "first", "two")
    with RunFolder(tmp_path).locked():
        assert folder.is_current("first", {"text": "two"})


@pytest.mark.parametrize("name", ["thesis.docx", "run.json"])
def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not an AddictSim run"):
        RunFolder(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_a_link_out_of_the_run_is_not_followed_when_results_are_removed(tmp_path):
    folder = RunFolder(tmp_path / "run")
    with folder.writing("first", {}) as out:
        (out / "models").mkdir()
        (out / "models/weights").write_text("w")
    (folder / "models").rename(tmp_path / "elsewhere")
    (folder / "models").symlink_to(tmp_path / "elsewhere")
    write(folder, "first", "two")
    assert (tmp_path / "elsewhere/weights").exists()


def test_a_newer_format_and_a_second_writer_are_refused(tmp_path):
    folder = RunFolder(tmp_path)
    write(folder, "first", "one")
    with folder.locked(), pytest.raises(InputError, match="Another command"):
        write(RunFolder(tmp_path), "first", "two")
    (tmp_path / "run.json").write_text(json.dumps({"kind": "addictsim run", "format_version": 99}))
    with pytest.raises(InputError, match="newer"):
        RunFolder(tmp_path)
