"""What a user is told: the command line's help, and the name that an error offers in place of a wrong one."""

import re
import shlex
import subprocess
import sys

import polars as pl
import pytest

import addictsim
from addictsim.cli import _COMMANDS, _parse
from addictsim.cli_help import USAGES
from addictsim.experiments.arms import read_arms
from addictsim.logs.read import ReadConfig
from addictsim.pipeline.options import CONFIGS, Options, flag, keywords
from addictsim.pipeline.own import load_feeds, load_predictions
from addictsim.studies.design import in_group
from addictsim.suggestions import did_you_mean


@pytest.mark.parametrize("verb", _COMMANDS)
def test_help_leads_with_a_few_options_and_names_all_in_full(verb, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    flags = {flag(keyword) for keyword in keywords(verb)} if verb in CONFIGS.keys() - {"submit"} else set()
    texts = []
    for option in ("--help", "--help-all"):
        with pytest.raises(SystemExit, match="0"):
            _parse([verb, option])
        texts.append(text := capsys.readouterr().out)
        assert flags <= set(re.findall(r"--[\w-]+", text))
        assert max(map(len, text.splitlines())) <= 80 and "…" not in text and not re.search(r"\w-\n", text)
    short, whole = (re.findall(r"^  (--[\w-]+)", text, re.MULTILINE) for text in texts)
    assert 1 <= len(short) <= 8 and whole[: len(short)] == short and flags <= set(whole)
    assert len(texts[0].splitlines()) < 90


@pytest.mark.parametrize("verb", sorted(USAGES.keys() - {"job", "submit"}))
def test_the_example_in_the_help_is_a_valid_command(verb):
    call = _parse([verb, *shlex.split(USAGES[verb].example)])
    assert call.verb == verb and (verb not in CONFIGS or Options(verb, call.settings))


def test_help_loads_no_model_or_cluster():
    def imported(*words):
        lines = subprocess.run([sys.executable, "-X", "importtime", "-m", "addictsim", *words], capture_output=True)
        return set(re.findall(r"\| +(\w+)\n", lines.stderr.decode()))

    assert imported("--help") & {"typer", "numpy", "polars", "scipy"} == {"typer"}
    assert imported("run", "--help") & {"typer", "torch", "ray", "pandas", "matplotlib", "lightgbm"} == {"typer"}


@pytest.mark.parametrize(
    ("wanted", "names", "meant"),
    [
        ("gendre", "age gender residence", "gender"),
        ("aeg", "gender age", "age"),
        ("user_id", "video_id session_id user_age uid", "uid"),
        ("user_id", "video_id session_id", None),
        ("watch_seconds", "duration_seconds watch_secnds", "watch_secnds"),
        ("watch_seconds", "duration_seconds event_time", None),
        ("duration", "user_id watch_seconds duration_seconds", "duration_seconds"),
        ("Age", "income age", "age"),
        ("height", "age gender income", None),
    ],
)
def test_the_nearest_name_is_offered_or_none(wanted, names, meant):
    assert did_you_mean(wanted, names.split()) == (f" Did you mean {meant}?" if meant else "")


@pytest.mark.parametrize(
    "own",
    [
        "uid item_id event_time play_time video_length",
        "member clip ts watched_s length",
        "user_idx videoid time_stamp watch_time video_duration",
    ],
)
def test_the_mapping_that_an_error_offers_reads_the_log(own, sample_log, tmp_path):
    ours = ["user_id", "video_id", "timestamp", "watch_seconds", "duration_seconds"]
    mapping = dict(zip(ours, own.split(), strict=True))
    log = sample_log.rename(mapping).with_columns(user_age="age", request_id=1)
    with pytest.raises(addictsim.InputError) as error:
        addictsim.audit(log.select(reversed(log.columns)), tmp_path)
    assert dict(re.findall(r"--column (\w+)=(\w+)", str(error.value))[:5]) == mapping


@pytest.mark.parametrize(
    ("settings", "offer"),
    [
        ({"where": "categry=news"}, "Did you mean category?"),
        ({"profile": "resident"}, "Did you mean residence?"),
        ({"columns": {"watch_time": "x"}}, "Did you mean watch_seconds?"),
        ({"columns": {"surface": "screen_nme"}}, "--column surface=screen_name"),
    ],
)
def test_a_misspelt_column_of_the_log_is_answered_with_the_nearest(settings, offer, sample_log, tmp_path):
    with pytest.raises(addictsim.InputError, match=re.escape(offer)):
        addictsim.audit(sample_log.with_columns(screen_name=pl.lit("feed")), tmp_path, quiet=True, **settings)


def table(header):
    return pl.DataFrame({name: ["1"] for name in header.split()})


@pytest.mark.parametrize(
    ("mistake", "offer"),
    [
        (lambda: in_group(table("user_id age gender income"), ["incme>5"]), "Did you mean income?"),
        (lambda: read_arms(table("note user_id bucket"), ReadConfig()), "rename bucket to arm."),
        (lambda: load_feeds(table("policy user_id session_id score item_id")), "rename item_id to video_id."),
        (lambda: load_predictions(table("user_id session position prediction")), "prediction to predicted_seconds."),
        (lambda: Options("whatif", {"policies": ["curfw:22-6"]}), "Did you mean curfew?"),
    ],
)
def test_other_tables_and_names_get_the_nearest_too(mistake, offer):
    with pytest.raises(addictsim.InputError, match=re.escape(offer)):
        mistake()


def test_a_table_with_no_header_gives_no_user_away(tmp_path):
    (tmp_path / "arms.csv").write_text("user_4711,control\nuser_4712,limit\n")
    with pytest.raises(addictsim.InputError, match="header") as error:
        read_arms(tmp_path / "arms.csv", ReadConfig())
    assert "4711" not in str(error.value)
