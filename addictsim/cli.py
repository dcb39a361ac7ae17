"""The command line. Its options are the fields of the configs, and each command calls the function of its name."""

import inspect
import io
import signal
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

import addictsim
from addictsim.basics import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")

Log = Annotated[
    str, typer.Argument(metavar="LOG", help="A file, a folder or a quoted glob: CSV, JSON Lines or Parquet.")
]
Folder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[str, typer.Option(metavar="RUN", help="A new or empty folder, or an earlier run to bring up to date.")]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a verb. Its configs are imported only if it is the one being called, so that --help is instant."""
    fixed = list(inspect.signature(function).parameters.values())
    if fixed[-1].kind is inspect.Parameter.VAR_KEYWORD:
        settings = _setting_options(function.__name__) if sys.argv[1:2] == [function.__name__] else ()
        function.__signature__ = inspect.Signature([*fixed[:-1], *settings])  # type: ignore[attr-defined]
        function.__annotations__ = {p.name: p.annotation for p in inspect.signature(function).parameters.values()}
    return app.command()(function)


def _setting_options(verb: str) -> Iterator[inspect.Parameter]:
    from addictsim.pipeline.options import CONFIGS, fields_of, flag, keywords

    panels = {keyword: config for config in CONFIGS[verb] for keyword in fields_of(config)}
    for keyword, field in keywords(verb).items():
        kind, name = field.annotation, flag(keyword)
        if get_origin(kind) in (Union, UnionType):
            kind = next(option for option in get_args(kind) if option is not NoneType)
        choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else None
        kind = list[str] if get_origin(kind) in (tuple, dict) else str if choices else kind
        option = typer.Option(
            f"{name}/--no-{name[2:]}" if kind is bool else name,
            help=" ".join(filter(None, [*(field.description or "").split(), choices and f"({choices})"])).replace(
                "[", r"\["
            ),
            show_default=str(field.default) if isinstance(field.default, str | int | float) else False,
            rich_help_panel=panels[keyword].__name__.removesuffix("Config"),
        )
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        yield inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _call(verb: str, *arguments: Any, **settings: Any) -> None:
    if pairs := settings.get("columns"):
        if not all("=" in pair for pair in pairs):
            raise InputError("--column takes NAME=SOURCE or NAME=SOURCE:UNIT, as in watch_seconds=playing_time:ms.")
        settings["columns"] = dict(pair.split("=", 1) for pair in pairs)
    if settings.get("policies"):
        settings["policies"] = [name for names in settings["policies"] for name in names.split(",")]
    if (result := getattr(addictsim, verb)(*arguments, **settings)) is not None:
        print(result)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("addictsim"))
        raise typer.Exit


@app.callback()
def _about(_version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False) -> None:
    """Does watching feed more watching, for whom, and what would a change to the feed do about it?"""


@command
def run(log: Log, out: Out, **settings: Any) -> None:
    """Audit a log, train and evaluate simulators, try feed policies, and write the report."""
    _call("run", log, out, **settings)


@command
def audit(log: Log, out: Out, **settings: Any) -> None:
    """Test a log for carry-over and fit the addiction model."""
    _call("audit", log, out, **settings)


@command
def train(folder: Folder, **settings: Any) -> None:
    """Train the simulators of an audited run."""
    _call("train", folder, **settings)


@command
def evaluate(folder: Folder, **settings: Any) -> None:
    """Score the simulators, and baselines, on each user's last sessions."""
    _call("evaluate", folder, **settings)


@command
def whatif(
    folder: Folder,
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    feeds: Annotated[str | None, typer.Option(metavar="FILE", help="Your own rankings.")] = None,
    export_feeds: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write candidates for you to reorder.")
    ] = None,
    **settings: Any,
) -> None:
    """Simulate feed policies on held-out sessions."""
    # In `--policy nfm mmr`, the names after the first arrive as arguments.
    settings["policies"] = [*(settings["policies"] or []), *(more or [])] or None
    _call("whatif", folder, feeds, export_feeds, **settings)


@command
def serve(folder: Folder, port: Annotated[int, typer.Option(help="On 127.0.0.1.")] = 8000, **settings: Any) -> None:
    """Answer what-if requests over HTTP."""
    _call("serve", folder, port, **settings)


@command
def compare(
    folders: Annotated[list[str], typer.Argument(metavar="RUN...")],
    out: Annotated[str, typer.Option(metavar="FILE")] = "comparison.html",
) -> None:
    """Set audited platforms, content types or periods side by side."""
    _call("compare", folders, out)


@command
def export(
    folder: Folder, out: Annotated[str | None, typer.Option(metavar="FOLDER", show_default="RUN-export")] = None
) -> None:
    """Copy the report and its aggregate tables to a folder that can be shared."""
    _call("export", folder, out)


@command
def reproduce(log: Log, out: Out = "runs/reproduction", **settings: Any) -> None:
    """Train the paper's grid of strategies, and set the results beside the published ones."""
    _call("reproduce", log, out, **settings)


@command
def generate(
    out: Annotated[str, typer.Option(metavar="LOG", help=".csv, .csv.gz, .jsonl or .parquet")], **settings: Any
) -> None:
    """Write a synthetic log and its planted truth."""
    _call("generate", out, **settings)


@command
def download(
    name: Annotated[str, typer.Argument(help="kuairec, kuairand-pure, kuairand-1k or kuairand-27k.")],
    out: Annotated[str, typer.Option(metavar="FOLDER")] = "data",
    url: Annotated[str | None, typer.Option(help="Another copy of the archive.")] = None,
) -> None:
    """Fetch an openly licensed data set."""
    _call("download", name, out, url)


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(app(standalone_mode=False))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        if message := error.format_message():
            print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
