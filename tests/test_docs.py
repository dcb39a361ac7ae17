"""The manual's examples run, and its links lead somewhere. Other files test the API, the cluster and the tutorial."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import addictsim
from addictsim.cli import _parse
from addictsim.pipeline.options import CONFIGS, Options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("api.md", "cluster.md")
NOT_HERE = re.compile(r"s3://|--recipe gpu|^addictsim (serve|reproduce|submit|experiment) ")
"""These need a server, a GPU, an experiment or many minutes, so only their options are checked."""


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in fenced if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("addictsim ")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    log = addictsim.generate(users=200, videos=100, sessions_per_user=5, session_views=8).log
    run = addictsim.audit(log, tmp_path_factory.mktemp("docs"), quiet=True)
    return addictsim.train(run, simulator="fast", fast_members=2, fast_epochs=1, quiet=True)


@pytest.fixture
def desk(trained, sample_log, brief, tmp_path, monkeypatch):
    """A folder with the files that the examples name, in which training and studies are kept short."""
    monkeypatch.chdir(tmp_path)
    for name in ("RUN", "RUN1", "RUN2"):
        shutil.copytree(trained.path, name)
    Path("my-model").symlink_to(brief["model"])
    sample_log.write_csv("LOG")
    Path("exports").mkdir()
    own = sample_log.with_columns(played=pl.col.watch_seconds * 1000, surface=pl.lit("feed")).drop("watch_seconds")
    own.rename({"user_id": "member"}).to_pandas().to_csv("exports/2024-03-01.csv.gz", index=False)
    own.select(member="user_id", plan=pl.col.user_id % 2).unique().write_csv("members.csv")
    own.select("video_id", "category").unique().write_parquet("catalogue.parquet")
    llm, fast = brief | {"engine": "local"}, {"simulator": "fast", "fast_members": 2, "fast_epochs": 3}
    scoring, study = {"free_views": 200}, {"sessions": 300, "samples": 1, "horizon": 30}

    def briefly(verb, short, *arguments, **settings):
        return verb(*arguments, **short | {name: value for name, value in settings.items() if value is not None})

    for name, short in {"train": llm, "evaluate": scoring, "whatif": study, "run": fast | scoring | study}.items():
        monkeypatch.setattr(addictsim, name, partial(briefly, getattr(addictsim, name), short))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in RUN_ELSEWHERE and blocks(p, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page, desk):
    names = {"addictsim": addictsim}
    for example in blocks(page, "python"):
        exec(example, names)
    assert len(names) > 2


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in RUN_ELSEWHERE and commands(p)], ids=lambda page: page.name
)
def test_the_commands_run(page, desk):
    for line in commands(page):
        words = shlex.split(line, comments=True)
        if words[1] == "audit" and "RUN" in words:
            shutil.rmtree("RUN")  # it was trained on another log
        if "reordered.csv" in words:
            Path("reordered.csv").write_text(Path("candidates.csv").read_text().replace("\nlogged,", "\nmine,"))
        verb, arguments, settings = _parse(words[1:])
        if not NOT_HERE.search(line):
            assert getattr(addictsim, verb)(*arguments, **settings), line
        elif verb in CONFIGS and verb != "submit":
            Options(verb, settings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_linked_from_the_readme(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
