"""What --help prints: an example, the few options that most people need, and the names of the others.

Typer's own panels cut long names short, and both of its layouts break them at a hyphen.
"""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

HELP_ALL = "--help-all"
_NAME_WIDTH, _WIDEST = 26, 100


class Usage(NamedTuple):
    """How a verb is mostly used."""

    example: str
    main: str = ""
    """The options to show first, in order. With none, all are shown."""


USAGES = {
    "audit": Usage("watch.csv --out mine --timezone Europe/Paris", "out timezone column where users videos overwrite"),
    "run": Usage("watch.csv --out mine --simulator fast", "out simulator timezone column where policy days overwrite"),
    "train": Usage("mine --simulator fast", "simulator recipe model steps overwrite"),
    "evaluate": Usage("mine", "predictions export-views"),
    "whatif": Usage("mine --days 14 --policy curfew:22-6 --group 'age<18'", "policy days group compliance name feeds"),
    "experiment": Usage(
        "mine --arms arms.csv --start 2025-03-17 --end 2025-03-30", "arms start end control policy plan effect"
    ),
    "serve": Usage("mine --port 8000", "port host llm-replicas"),
    "submit": Usage("--address http://HOST:8265 run LOG --out RUN"),
    "job": Usage("audit /shared/logs/watch --out /shared/runs/first"),
    "compare": Usage("march april"),
    "show": Usage("mine"),
    "update": Usage("mine"),
    "export": Usage("mine"),
    "reproduce": Usage("watch.csv --out paper", "out simulator method strategy seeds steps recipe"),
    "generate": Usage("--out log.csv --users 500 --days 28", "out users days carryover experiment exports seed"),
    "download": Usage("kuairand-pure"),
}
HEADINGS = {
    "Execution": "Where it runs",
    "Replacing": "General",
    "Naming": "Study",
    "Read": "Reading the log",
    "Donation": "Reading the log",
    "Session": "Sessions",
    "Utility": "The audit",
    "Sample": "The audit",
    "Train": "LLM training",
    "Resources": "LLM hardware",
    "Inference": "Where it runs",
    "Fast": "The fast simulator",
    "Grid": "The paper's grid",
    "Serve": "Replicas",
    "World": "The generated world",
    "PlantedExperiment": "Experiment",
}
"""Of a config's options, where its own name without "Config" would not do."""
_VALUES = {
    "--column": "NAME=SOURCE",
    "--timezone": "ZONE",
    "--model": "NAME|FOLDER",
    **dict.fromkeys(("--where", "--group"), "CONDITION"),
    **dict.fromkeys(("--users", "--videos"), "FILE"),
    **dict.fromkeys(("--start", "--end"), "DATE"),
    **dict.fromkeys(("--policy", "--sweep", "--baseline", "--experiment"), "POLICY"),
    **dict.fromkeys(("--profile", "--survey", "--arm-column"), "COLUMN"),
    "--control": "ARM",
    "--name": "NAME",
}


def value_name(flag: str, kind: object) -> str:
    """What stands for an option's value, as FILE does in `--users FILE`."""
    return {int: "N", float: "NUMBER"}.get(kind) or _VALUES.get(flag, "TEXT")  # type: ignore[call-overload]


def help_text(verb: str, summary: str, parameters: Sequence[Any], everything: bool) -> str:
    """`parameters` are Typer's. With `everything`, the other options are described as well as named."""
    usage, shown = USAGES[verb], [own for own in parameters if not own.hidden]
    arguments = [own for own in shown if own.param_type_name == "argument"]
    options = {own.opts[0][2:]: own for own in shown if own.param_type_name == "option"}
    main = [options.pop(name) for name in usage.main.split() or list(options)]
    words = [*(own.metavar for own in arguments), *(_name(own) for own in main if own.required), "[OPTIONS]"]
    lines = [f"Usage: addictsim {verb} {' '.join(words)}", "", *_wrapped(summary, 0), ""]
    lines += ["Example:", *_wrapped(f"addictsim {verb} {usage.example}", 2)]
    lines += _section("Arguments", arguments) + _section("Main options" if options else "Options", main)
    others = defaultdict(list)
    for option in options.values():
        others[option.rich_help_panel or "General"].append(option)
    if others and not everything:
        lines += ["", f"More options, which {HELP_ALL} describes:"]
    for heading, own in others.items():
        lines += _section(heading, own) if everything else _row(heading, "  ".join(map(_flags, own)))
    return "\n".join(lines)


def _section(heading: str, parameters: Sequence[Any]) -> list[str]:
    rows = [line for own in parameters for line in _row(_name(own), _description(own))]
    return ["", f"{heading}:", *rows] if rows else []


def _flags(option: Any) -> str:
    """A switch that is on by default also shows how to turn it off."""
    is_on = option.default is True or option.show_default == "on"
    return "/".join([*option.opts, *(option.secondary_opts if is_on else ())])


def _name(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    return _flags(parameter) if parameter.is_flag else f"{_flags(parameter)} {parameter.metavar}"


def _description(parameter: Any) -> str:
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    has_default = default is not None and not isinstance(default, bool)
    repeats = parameter.param_type_name == "option" and parameter.multiple
    return f"{parameter.help or ''}{' Repeat it for more.' * repeats}{f' Default: {default}.' * has_default}"


def _row(name: str, text: str) -> Iterator[str]:
    """Two columns. A name that is too long for its own has a line to itself."""
    lines = _wrapped(text, _NAME_WIDTH)
    if lines and len(name) + 4 <= _NAME_WIDTH:
        yield f"  {name}".ljust(_NAME_WIDTH) + lines.pop(0).lstrip()
    else:
        yield f"  {name}"
    yield from lines


def _wrapped(text: str, indent: int) -> list[str]:
    width, margin = min(shutil.get_terminal_size().columns, _WIDEST), " " * indent
    lines = textwrap.wrap(
        text.strip(),
        width,
        initial_indent=margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
    # A word that is too long for the column, such as a model's name, moves left and stays whole.
    return [line if len(line) <= width else line.lstrip().rjust(width) for line in lines]
