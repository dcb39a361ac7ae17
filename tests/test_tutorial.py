"""The tutorial's commands print what it shows. Run this file with Python to see all that they print now."""

import contextlib
import re
import shlex
import tempfile
from pathlib import Path

import pytest

import addictsim
from addictsim.cli import _parse

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"
TOKEN = re.compile(r"\d{4}-\d\d-\d\d|\d+:\d\d|(?P<number>\d+(?:,\d{3})+|\d+\.\d+|\d+(?=%| million))|\w+|\S")


def steps():
    """Each command, and the excerpts of its output. A line of three dots stands for text that is left out."""
    text = "".join(re.findall(r"^```console\n(.*?)^```$", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE))
    for step in text.replace("\\\n", " ").split("$ addictsim ")[1:]:
        command, _, shown = step.partition("\n")
        yield command, re.split(r"(?m)^\.\.\.$", shown)


def output_of(command):
    verb, arguments, settings = _parse(shlex.split(command))
    return str(getattr(addictsim, verb)(*arguments, **settings)).replace(f"{Path.cwd()}/", "")


def agree(shown, printed):
    """Words, signs, dates and small counts must be equal. Another CPU's rounding changes a network's training, so
    an estimate may be off by a tenth, or by one in its last digit."""
    if not (shown["number"] and printed["number"]):
        return shown[0] == printed[0]
    last_digit = 10.0 ** -len(shown[0].partition(".")[2])
    expected, found = (float(token[0].replace(",", "")) for token in (shown, printed))
    return found == pytest.approx(expected, rel=0.1, abs=1.01 * last_digit)


def holds(printed, excerpts):
    """Whether the excerpts are in the text in order, with nothing left out but at the dots."""
    tokens, places = list(TOKEN.finditer(printed)), [0]
    for number, excerpt in enumerate(excerpts):
        wanted = list(TOKEN.finditer(excerpt))
        starts = range(places[0], len(tokens) + 1) if number else places
        fitting = (start for start in starts if start + len(wanted) <= len(tokens))
        if not (places := [at + len(wanted) for at in fitting if all(map(agree, wanted, tokens[at:], strict=False))]):
            return False
    return len(tokens) in places


def test_the_comparison_allows_rounding_and_nothing_else():
    printed = "A first line.\nThe curfew removes 3.4 minutes from 2025-03-17.\nA last line."
    assert holds(printed, ["", "The curfew removes\n3.5 minutes from 2025-03-17.", ""])
    for wrong in ("limit removes 3.4", "curfew removes 4.4", "curfew removes -3.4", "from 2025-03-18"):
        assert not holds(printed, ["", wrong, ""])
    assert not holds(printed, ["A first line."]) and not holds(printed, ["A last line."])


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verbs = []
    for command, excerpts in steps():
        printed = output_of(command)
        assert any(map(str.strip, excerpts)) and holds(printed, excerpts), f"{command} now prints:\n{printed}"
        verbs.append(command.split()[0])
    assert {"generate", "audit", "whatif", "experiment"} <= set(verbs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for command, _ in steps():
            print(f"$ addictsim {command}\n{output_of(command)}\n")
