"""Markers are planted wherever someone could be named, and looked for in all that may be shared."""

import html
import json
import re

import numpy as np
import polars as pl

import addictsim
from addictsim.addiction.findings import Audit
from addictsim.report.first_page.printed import brief
from addictsim.report.page import render_comparison, render_report
from addictsim.report.sharing import Shared
from addictsim.report.summary import summarise
from addictsim.report.tables import aggregate_tables
from addictsim.studies import StudyConfig
from addictsim.studies.feeds import export_feeds
from addictsim.studies.results import Study
from addictsim.studies.study import run_study

QUICK = {"simulator": "fast", "fast_epochs": 1, "fast_members": 2, "quiet": True}


def everything(audit, evaluation=None, study=None, trainings=None, settings=None):
    """All that can be shared of some results, as the text that a reader sees."""
    page = render_report(audit, {"settings": settings}, evaluation, trainings, study)
    parts = [
        page,
        *summarise(audit, evaluation, study, trainings),
        *brief(Shared.of(audit, evaluation, study, trainings), "evaluation"),
        *aggregate_tables(audit, evaluation, study).values(),
    ]
    text = html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", "\n".join([*parts, str(study or "")])))
    return re.sub(r"(?<=\d),(?=\d{3}\b(?!\.))", "", text)


def study_of(run, feeds=None, **settings):
    config = StudyConfig(samples=1, **settings)
    return run_study(run.basis(), run.views, {"fast": run.fast()}, config, 0, feeds)


def test_no_marker_leaves_a_run(tmp_path):
    rng = np.random.default_rng(0)

    def markers(count, form="{}"):
        return [form.format("zq" + "".join(rng.choice(list("ghjkmnpqrstvwxyz"), 8))) for _ in range(count)]

    users = pl.DataFrame({"user_id": range(70), "id": markers(70), "email": markers(70, "{}@example.org")})
    numbers = {
        "phone": (13_800_000_001, 13_999_999_999),
        "born": (19_700_101, 20_101_231),
        "income": (5_231_701, 5_239_999),
    }
    users = users.with_columns(**{name: rng.integers(*ends, 70) for name, ends in numbers.items()})
    ids, emails = users["id"].to_list(), users["email"].to_list()
    users = users.with_columns(
        tel=pl.format("+1 {}", "phone"), invited_by=pl.Series(rng.choice([ids[1], emails[2]], 70))
    )
    log = addictsim.generate(users=70, videos=120, sessions_per_user=5).log.drop("income", strict=False)
    log = log.join(users.select(pl.col.user_id.cast(log["user_id"].dtype), "id", "email"), on="user_id")
    log = log.with_columns(
        user_id="id", category=pl.format("zqkind{}", "category"), title=pl.format("zqtitle{}", "video_id")
    ).drop("id")
    folder, table = tmp_path / markers(1)[0], tmp_path / markers(1, "{}.csv")[0]
    folder.mkdir()
    for (user,), rows in log.group_by("user_id"):
        rows.write_csv(folder / f"{user}.csv")
    users.drop("user_id", "email").rename({"id": "user_id"}).write_csv(table)
    where = [f"email!={emails[3]}", f"User ID not in {ids[4]},{ids[5]}"]
    run = addictsim.audit(folder, tmp_path / f"with {ids[12]}", users=table, where=where, quiet=True)
    addictsim.train(run, **QUICK)
    custom = dict.fromkeys(
        [f"for {ids[6]}", emails[7], f"call {users['phone'][8]}", "shortest first"],
        lambda t: t.sort("duration_seconds"),
    )
    custom[markers(1)[0]] = lambda table: table.filter(pl.col.user_id == ids[9])
    group = [f"tel!=+1 {users['phone'][10]}", f"income>{users['income'].min()}", f"invited_by={ids[1]}"]
    addictsim.whatif(run, custom=custom, group=group, samples=1, quiet=True)
    other = addictsim.audit(folder / f"{ids[11]}.csv", tmp_path / ids[11], quiet=True)

    files = [*addictsim.export(run, tmp_path / "export").path.iterdir(), run.report, other.report]
    comparison = addictsim.compare([run, other], tmp_path / "both.html")
    results = run, addictsim.show(run, details=True), run.first_page().model_dump_json(), run.study, other, comparison
    printed = [line for own in results for line in str(own).splitlines()]
    texts = [file.name + file.read_text("utf-8", "replace") for file in [*files, comparison.path]]
    text = "\n".join(texts + [line for line in printed if str(tmp_path) not in line])
    assert not re.findall(r"zq[g-z]{4}\w*", text)
    digits = set(re.findall(r"(?<![\d.])\d{7,}", text + re.sub(r"(?<=\d),(?=\d{3})", "", text)))
    assert not digits & {str(value) for name in numbers for value in users[name]}
    assert "shortest first" in addictsim.show(run, details=True) and "Own policy 1" in str(run)
    title = re.search("<title>(.*)</title>", run.report.read_text())[1]
    assert "Part of the log" in title
    assert all("--where" in part for part in (str(run), str(comparison), comparison.path.read_text()))


def test_nor_one_that_an_earlier_release_stored(fast_run, evaluation, trainings):
    audit = json.loads(fast_run.audit.model_dump_json(exclude={"source": {"alerts", "filters"}}))
    audit["source"] |= {
        "inputs": [{"name": "zqann.csv", "size_bytes": 1, "sha256": "0" * 64}],
        "joins": [{"table": "zqbob.csv", "views_joined": 1, "views": 2}],
        "notes": ["Not read, as no part of this log: zqcy.csv."],
        "dropped": {"not selected by --where": 40},
    }
    old = json.dumps(audit).replace('"female"', '"under 13,800,138,001"').replace('"male"', '"zqdee@example.org"')
    feeds = export_feeds(fast_run.basis(), fast_run.views, StudyConfig(), 0).with_columns(policy=pl.lit("zqeve"))
    study = json.loads(study_of(fast_run, feeds, policies=("limit:60",)).model_dump_json(exclude={"plain_texts"}))
    study["config"]["group"] = "email!=zqfay"
    study["notes"] = ["The feeds are not exported sessions, so their first policy, zqeve, is the baseline."]
    for policy in study["simulators"]["fast"]["policies"].values():
        del policy["users_treated"]
        policy["label"] = policy["label"].removesuffix(" per session")
        policy["groups"]["email!=zqfay"] = policy | {"users": policy["users"] - 1, "groups": {}}
    renamed = type(evaluation).model_validate_json(evaluation.model_dump_json().replace("llm-m2a", "llm-zqgus"))
    trained = {"llm-zqgus": trainings["llm-m2a"].model_copy(update={"model": "zqhal/zqhal"})}
    settings = {
        "audit": {"reading": {"where": ["mail=zqida"], "users": "zqjo.csv", "min_views": 5, "date_order": "dmy"}},
        "llm-zqgus": {"training": {"model": "zqhal/zqhal", "strategy": "m2a"}, "own_reward": "zqkim 0a1b"},
    }
    audit, study = Audit.model_validate_json(old), Study.model_validate(study)
    text = everything(audit, renamed, study, trained, settings) + render_comparison({"a": audit, "b": audit})
    assert not re.findall(r"zq[a-z]+|13,?800,?138", text)
    for shown in (
        "--where",
        "Part of the log",
        "Limit of 60 min per session",
        "llm-own-1.training.strategy",
        "date_order",
        "min_views",
    ):
        assert shown in text
    assert "study_groups.csv" not in aggregate_tables(audit, None, study)


def test_a_run_of_one_user_shares_no_figure(audit_of, rows, evaluation, trainings):
    audit = audit_of(rows.filter(pl.col.user_id == "person9x"), timezone="UTC")
    text = everything(audit, evaluation, None, trainings) + re.sub(
        r"(?s)<style.*?</style>|<[^>]+>", "", render_comparison({"a": audit})
    )
    assert set(re.findall(r"\d+", text)) <= {"1", "18", "20", "95"}


def test_nor_does_a_study_or_an_evaluation_of_a_few(fast_run, evaluation):
    feeds = export_feeds(fast_run.basis(), fast_run.views, StudyConfig(), 0).filter(user_id="7")
    study, few = study_of(fast_run, feeds), evaluation.model_copy(update={"users": 19})
    assert aggregate_tables(fast_run.audit, few, study) == aggregate_tables(fast_run.audit)
    added = summarise(fast_run.audit, few, study)[len(summarise(fast_run.audit)) :]
    assert len(added) == 2 and set(re.findall(r"\d+", " ".join([*added, str(study)]))) == {"20"}
    assert not re.search('id="(study|simulators)"', render_report(fast_run.audit, {}, few, study=study))


def test_alerts_are_in_the_summary_and_on_the_first_screen(fast_run):
    facts = fast_run.audit.source.model_copy(update={"alerts": ["41% of the rows were dropped."]})
    audit = fast_run.audit.model_copy(update={"source": facts})
    assert facts.alerts[0] in summarise(audit) and facts.alerts[0] in render_report(audit, {}).partition("<nav")[0]
