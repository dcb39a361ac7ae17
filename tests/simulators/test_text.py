import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError
from addictsim.logs.read.values import as_tags
from addictsim.logs.sessions import Split
from addictsim.logs.synthetic.titles import TITLES
from addictsim.simulators.config import TEXT_MODEL
from addictsim.simulators.features import FEATURE_NAMES, fit_basis
from addictsim.simulators.features.encoder import open_encoder
from addictsim.simulators.features.text_choice import read_text
from addictsim.simulators.newcomers import welcome
from addictsim.simulators.rollout import Sessions, streams

QUICK = {"simulator": "fast", "fast_members": 2, "fast_epochs": 3, "quiet": True}
USUAL, REWORDED = zip(*TITLES["english"], strict=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model):
    """Trained with a model that is then removed. Four views in five are of a new video."""
    folder = tmp_path_factory.mktemp("text")
    log = addictsim.generate(users=70, videos=200, video_spread=0.25, titles="english", new_share=0.8).log
    run = addictsim.audit(log, folder / "run", quiet=True)
    addictsim.train(run, fast_text_model=str(shutil.copytree(tiny_model(), folder / "model")), **QUICK)
    shutil.rmtree(folder / "model")
    return addictsim.evaluate(run, free_views=100, quiet=True)


@pytest.fixture(scope="module")
def plain(run):
    return run.basis().with_text(run.views, run.basis().text, used=False)


def grip_of(basis, fast, **columns):
    """Of new videos that differ only in these columns."""
    videos = pl.DataFrame(columns).with_row_index("video_id").with_columns(duration_seconds=20.0)
    wider = welcome(basis, videos=videos.with_columns(pl.format("new {}", "video_id").alias("video_id")))
    rows = np.arange(len(videos))
    showing = wider.catalog.show(0 * rows, len(basis.catalog.videos) + rows)
    context = Sessions(wider, fast, streams(rows), 0 * rows).preview(rows, showing)
    return context.features[:, FEATURE_NAMES.index("grip")]


def test_titles_help_on_new_videos_and_the_evaluation_needs_no_model(run):
    evaluation = run.evaluation
    assert evaluation.text.used and evaluation.text.encoded == 16 and evaluation.text.error_change.high < -0.1
    assert "uses titles and tags" in evaluation.text.sentence()
    parts = evaluation.simulators["fast"].parts
    assert parts["new_videos"].versus["fast-no-text"]["crps"].high < -0.02
    trained = run.views.filter(split=Split.TRAIN)["video_id"].implode()
    new = run.predictions.filter(~pl.col.video_id.is_in(trained), simulator="fast")
    assert (parts["new_videos"].views, parts["new_videos"].crps) == (len(new), pytest.approx(new["crps"].mean()))
    assert parts["new_videos"].views + parts["known_videos"].views == evaluation.views


def test_without_text_the_features_are_those_of_a_log_without_titles(run, plain):
    untitled = fit_basis(run.views.drop("title"), plain.profiles, False, UtilityConfig(), 0)
    assert np.array_equal(plain.logged(run.views).context.features, untitled.logged(run.views).context.features)


def test_a_described_video_gets_the_grip_of_its_text_or_a_clear_refusal(run, tiny_model):
    basis, fast = run.basis(), run.fast()
    assert len(set(grip_of(basis, fast, title=[None, " "]))) == 1
    with pytest.raises(InputError, match="need the run's text model") as refusal:
        grip_of(basis, fast, title=["a cat"])
    assert basis.text.model not in str(refusal.value)
    text = replace(basis.text, model=tiny_model())
    by_title, by_tags = (grip_of(replace(basis, text=text), fast, **{name: USUAL}) for name in ("title", "tags"))
    assert np.array_equal(by_title, by_tags)
    # The worst and the best four grades are 2.5 standard deviations of quality apart.
    assert by_title[-4:].mean() - by_title[:4].mean() == pytest.approx(2.5 * 0.25, rel=0.15)
    with pytest.raises(InputError, match="has changed"):
        grip_of(replace(basis, text=replace(text, probe_d=-text.probe_d)), fast, title=["a cat"])


def test_no_video_sees_its_own_views_nor_any_held_out_one(run, plain, tiny_model):
    def effects(views):
        return read_text(plain, views, open_encoder(tiny_model()), 100).text.by_video_v4

    views, before = run.views, effects(run.views)
    assert np.array_equal(before, effects(views.with_columns(pl.col.consumption + (pl.col.split != Split.TRAIN))))
    video = views.filter(split=Split.TRAIN)["video"][0]
    after = effects(views.with_columns(pl.col.consumption + 2 * (pl.col.video == video)))
    moved = np.abs(after - before)[:, 0]
    assert moved[video] < moved.max() / 20


def test_text_that_says_nothing_is_left_out_and_the_limit_holds(run, plain, tiny_model):
    videos = plain.catalog.videos.with_columns(title=pl.format("part {}", pl.int_range(pl.len()).shuffle(0) % 300))
    plain = replace(plain, catalog=replace(plain.catalog, videos=videos))
    basis = read_text(plain, run.views, open_encoder(tiny_model()), 100)
    assert not basis.used_text and basis.habits is plain.habits
    assert "leaves out" in basis.text.reading.sentence() and "100 of the 300" in basis.text.reading.sentence()


def test_a_model_that_cannot_load_gives_a_note_unless_it_was_asked_for(run, own_run, tmp_path, monkeypatch):
    addictsim.train(own_run, fast_text_model=str(tmp_path), overwrite=True, **QUICK)  # it has no titles to read
    titled = addictsim.Run(shutil.copytree(run.path, tmp_path / "titled"))
    with pytest.raises(InputError, match="--fast-text-model"):
        addictsim.train(titled, fast_text_model=str(tmp_path), overwrite=True, **QUICK)
    monkeypatch.setattr("addictsim.pipeline.train.TEXT_MODEL", str(tmp_path))
    addictsim.train(titled, fast_text_model=str(tmp_path), overwrite=True, **QUICK)
    evaluation = addictsim.evaluate(titled, free_views=100, quiet=True).evaluation
    assert "could not be loaded" in evaluation.text.sentence()
    assert evaluation.simulators["fast"].crps == run.evaluation.simulators["fast-no-text"].crps


def test_the_real_embedding_reads_other_words_and_another_language(run, plain):
    basis = read_text(plain, run.views, open_encoder(TEXT_MODEL), 100)
    for titles in (REWORDED, [title for title, _ in TITLES["chinese"]]):
        assert np.corrcoef(grip_of(basis, run.fast(), title=titles), np.arange(16))[0, 1] > 0.7
    open_encoder.cache_clear()


def test_tags_are_read_from_lists_and_printed_lists():
    assert as_tags(pl.Series([["a", "b"], [], None])).to_list() == ["a, b", None, None]
    written = pl.Series(["['a b', 'c']", '["猫","狗"]', "[]", "it's [live]"])
    assert as_tags(written).to_list() == ["a b, c", "猫, 狗", None, "it's [live]"]
