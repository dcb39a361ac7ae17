"""`help()` and editors show every setting. Run this file with Python to rewrite addictsim/__init__.pyi."""

import ast
import inspect
import pydoc
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Union, get_args, get_origin

import addictsim
from addictsim.pipeline.options import CONFIGS, keywords

STUB = Path(addictsim.__file__).with_suffix(".pyi")
HEADER = """\
# Generated from the verbs and their configs by `python tests/pipeline/test_signatures.py`.
# fmt: off
# ruff: noqa: E501, RUF036
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from addictsim.basics import InputError as InputError
from addictsim.experiments.results import Experiment
from addictsim.logs.read.reading import LogSource
from addictsim.pipeline.compare import Compared
from addictsim.pipeline.export import Written
from addictsim.pipeline.generate import Generated
from addictsim.pipeline.results import Run as Run
from addictsim.pipeline.submit import Submission
from addictsim.service.client import Client as Client
from addictsim.studies.feeds import CustomPolicy
from addictsim.studies.live import Agent as Agent
from addictsim.studies.live import LiveRanker as LiveRanker
from addictsim.training.rewards import Reward
"""


def written(annotation):
    """A type as it would be typed below HEADER."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(pathlib|datetime|collections\.abc|typing|addictsim[\w.]*)\.", "", text).replace("'", '"')


def stub():
    def setting(parameter):
        kind = parameter.annotation
        kinds = get_args(kind) if get_origin(kind) is Union else [kind]
        text = " | ".join("None" if kind is type(None) else written(kind) for kind in kinds)
        return f"{parameter.name}: {text} = {parameter.default!r}".replace("'", '"')

    parts = [HEADER]
    for name in sorted(filter(str.islower, addictsim.__all__)):
        verb = getattr(addictsim, name)
        source = ast.parse(inspect.getsource(verb)).body[0]
        source.args.kwarg = None
        own = {node.arg for node in ast.walk(source.args) if isinstance(node, ast.arg)}
        words = re.sub(r"=", " = ", ast.unparse(source.args)).replace("own_feeds.", "").replace("'", '"').split(", ")
        settings = [setting(p) for p in inspect.signature(verb).parameters.values() if p.name not in own]
        if settings and not source.args.vararg:
            words.append("*")
        lines = [""]
        for word in [re.sub(r': "(.*?)"', r": \1", word) for word in words] + settings:
            if len(lines[-1]) + len(word) > 114:
                lines.append("")
            lines[-1] += f" {word},"
        body = "".join(f"   {line}\n" for line in lines)
        summary = ast.get_docstring(source).partition("\n")[0]
        parts.append(f'def {name}(\n{body}) -> {ast.unparse(source.returns)}:\n    """{summary}"""\n')
    return "\n".join(parts)


def test_the_stub_is_what_the_configs_give():
    assert STUB.read_text() == stub(), "run `python tests/pipeline/test_signatures.py`"


def test_help_shows_every_setting_with_its_type_and_meaning():
    for verb in CONFIGS:
        text = pydoc.render_doc(getattr(addictsim, verb), renderer=pydoc.plaintext)
        assert "**settings" not in text and all(f"{name}: " in text for name in keywords(verb))
    text = pydoc.render_doc(addictsim.audit, renderer=pydoc.plaintext)
    assert "min_views: int = 5\n" in text and "Users with fewer usable views are dropped." in text


def test_a_type_checker_finds_a_misspelt_or_mistyped_setting(tmp_path):
    # Alone, so that mypy need not read the package and its libraries.
    (tmp_path / "addictsim").mkdir()
    shutil.copy(STUB, tmp_path / "addictsim")
    calls = ["gap_minutes=30, where=['a=1'], engine='ray'", "gap_minute=30", "gap_minutes='30'", "engine='spark'"]
    (tmp_path / "use.py").write_text("import addictsim\n" + "".join(f"addictsim.audit('a', 'b', {c})\n" for c in calls))
    words = [sys.executable, "-m", "mypy", "--no-site-packages", "--ignore-missing-imports", "use.py"]
    found = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = re.findall(r"^use.py:(\d): error: .*\[(.*)\]$", found, re.MULTILINE)
    assert errors == [("3", "call-arg"), ("4", "arg-type"), ("5", "arg-type")], found


if __name__ == "__main__":
    STUB.write_text(stub())
