"""The command line. Its options are the fields of the configs, and each command calls the function of its name."""

import inspect
import io
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial, wraps
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import typer
from typer.core import TyperCommand

import addictsim
from addictsim.basics import InputError
from addictsim.cli_help import HEADINGS, HELP_ALL, help_text, value_name

Log = Annotated[
    str,
    typer.Argument(
        metavar="LOG", help="A file, a folder or a quoted glob: CSV, JSON Lines, Parquet or personal exports."
    ),
]
Folder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[str, typer.Option(metavar="RUN", help="A new or empty folder, or an earlier run to bring up to date.")]
KeptStudy = Annotated[str | None, typer.Option(metavar="NAME", help="A kept study.", show_default="the latest")]
Recipe = Annotated[str, typer.Option(metavar="NAME|FILE", help="cpu, gpu, a800x4, nodes, or a YAML file of your own.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only check placement, memory and paths.")]
Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="COMMAND", help="Any verb that makes or adds to a run, as you would type it."),
]

_FIRST_STEPS = "Start with `addictsim audit LOG --out RUN`, and open RUN/report.html. Each command has its own --help."
_COMMANDS: dict[str, Callable[..., Any]] = {}


class Call(NamedTuple):
    """What a command line asks for."""

    verb: str
    arguments: tuple[Any, ...]
    settings: dict[str, Any]


class _Command(TyperCommand):
    """Has our own help, and refuses a second value for an option that takes one, where Typer would keep the last."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(help_text(self.name or "", self.help or "", self.params, ctx.meta[HELP_ALL]))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[HELP_ALL] = HELP_ALL in args
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                contrary = {*option.opts, *option.secondary_opts} <= set(args) and option.secondary_opts
                if contrary or not option.is_flag:
                    raise InputError(f"{option.opts[0]} is given more than once, and takes one value: keep one.")
        return super().parse_args(ctx, args)


def command(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register a function as the command of its name."""
    _COMMANDS[function.__name__] = function
    return function


def _parse(words: list[str]) -> Call:
    """Only the configs of the verb that is called are imported, so that --help is instant."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(epilog=_FIRST_STEPS, context_settings={"help_option_names": ["-h", "--help"]})(_about)
    for name, function in _COMMANDS.items():
        parameters = list(inspect.signature(function).parameters.values())
        if parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
            parameters[-1:] = _setting_options(name) if words[:1] == [name] else ()
        typed: Any = wraps(function)(partial(function))
        typed.__signature__ = inspect.Signature(parameters)
        typed.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        context = {"ignore_unknown_options": name in ("submit", "job"), "help_option_names": ["-h", "--help", HELP_ALL]}
        app.command(cls=_Command, short_help=function.__doc__, context_settings=context)(typed)
    call = app(words or ["--help"], prog_name="addictsim", standalone_mode=False)
    if not isinstance(call, Call):
        sys.exit(call)
    return call


def _setting_options(verb: str) -> Iterator[inspect.Parameter]:
    from addictsim.pipeline.options import CONFIGS, fields_of, flag, keywords

    panels = {keyword: config for config in CONFIGS[verb] for keyword in fields_of(config)}
    for keyword, field in keywords(verb).items():
        kind, name = field.annotation, flag(keyword)
        if get_origin(kind) in (Union, UnionType):
            kind = next(option for option in get_args(kind) if option is not NoneType)
        item = get_args(kind)[0] if get_origin(kind) is tuple else kind
        choices = "|".join(get_args(item)) if get_origin(item) is Literal else None
        heading = panels[keyword].__name__.removesuffix("Config")
        kind = list[str] if get_origin(kind) in (tuple, dict) else str if choices else kind
        option = typer.Option(
            f"{name}/--no-{name[2:]}" if kind is bool else name,
            metavar=choices or value_name(name, kind),
            help=" ".join((field.description or "").split()),
            show_default=_shown(field.default),
            rich_help_panel=HEADINGS.get(heading, heading),
        )
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        yield inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _shown(default: object) -> str | bool:
    """A default as the help gives it, or False for one that goes without saying."""
    if isinstance(default, bool):
        return default and "on"
    return isinstance(default, str | int | float) and str(default).removesuffix(".0")


def _call(verb: str, *arguments: Any, **settings: Any) -> Call:
    if pairs := settings.get("columns"):
        if not all("=" in pair for pair in pairs):
            raise InputError("--column takes NAME=SOURCE or NAME=SOURCE:UNIT, as in watch_seconds=playing_time:ms.")
        settings["columns"] = {}
        for name, source in (pair.split("=", 1) for pair in pairs):
            if settings["columns"].setdefault(name, source) != source:
                raise InputError(f"--column {name} is given more than once, and takes one source: keep one.")
    if settings.get("policies"):
        settings["policies"] = [name for names in settings["policies"] for name in names.split(",")]
    return Call(verb, arguments, {name: value for name, value in settings.items() if value is not None})


def _inner(words: list[str] | None) -> Call:
    if not words or words[0] in ("submit", "job"):
        raise InputError("Say what the job is to do, as in `addictsim submit run LOG --out RUN`.")
    return _parse(words)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("addictsim"))
        raise typer.Exit


def _about(
    _version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Does watching feed more watching, for whom, and what would a change to the feed do about it?"""


@command
def audit(log: Log, out: Out, **settings: Any) -> Call:
    """Find out whether watching feeds watching in a log, and for whom, and write the report."""
    return _call("audit", log, out, **settings)


@command
def run(log: Log, out: Out, **settings: Any) -> Call:
    """Audit a log, train and evaluate simulators, try feed policies, and write the report."""
    return _call("run", log, out, **settings)


@command
def train(folder: Folder, **settings: Any) -> Call:
    """Train the simulators of an audited run."""
    return _call("train", folder, **settings)


@command
def evaluate(
    folder: Folder,
    predictions: Annotated[str | None, typer.Option(metavar="FILE", help="Your own predictions, to score.")] = None,
    export_views: Annotated[str | None, typer.Option(metavar="FILE", help="Write views for you to predict.")] = None,
    **settings: Any,
) -> Call:
    """Score the simulators, and baselines, on each user's last sessions."""
    return _call("evaluate", folder, predictions, export_views, **settings)


@command
def whatif(
    folder: Folder,
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    feeds: Annotated[str | None, typer.Option(metavar="FILE", help="Your own rankings, to simulate.")] = None,
    export_feeds: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write candidates for you to reorder.")
    ] = None,
    **settings: Any,
) -> Call:
    """Simulate changes to the feed, daily limits and curfews."""
    # In `--policy nfm mmr`, the names after the first arrive as arguments.
    settings["policies"] = [*(settings["policies"] or []), *(more or [])] or None
    return _call("whatif", folder, feeds, export_feeds, **settings)


@command
def experiment(
    folder: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a log to measure without an audit.")],
    arms: Annotated[str | None, typer.Option(metavar="FILE", help="A table of user_id and arm.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="For a log: write the results as JSON.")] = None,
    **settings: Any,
) -> Call:
    """Measure an A/B test and check the simulator against it, or plan one."""
    return _call("experiment", folder, arms, **settings, out=out)


@command
def serve(
    folder: Folder,
    port: Annotated[int, typer.Option(metavar="N", help="The port to listen on, at --host.")] = 8000,
    **settings: Any,
) -> Call:
    """Answer what-if requests over HTTP."""
    return _call("serve", folder, port, **settings)


@command
def submit(
    words: Words = None,
    address: Annotated[str | None, typer.Option(metavar="URL", help="Ray's dashboard: http://HOST:8265.")] = None,
    recipe: Recipe = "cpu",
    dry_run: DryRun = False,
    wait: Annotated[bool, typer.Option(help="Follow the job's output, and exit as it does.")] = True,
) -> Call:
    """Run a command as a job on a Ray cluster, with this copy of AddictSim."""
    verb, paths, settings = _inner(words)
    own = {"address": address, "recipe": recipe, "dry_run": dry_run, "wait": wait}
    return Call("submit", (verb, *paths), settings | own)


@command
def job(
    words: Words = None,
    recipe: Recipe = "cpu",
    dry_run: DryRun = False,
    spec: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Be the entry point of a Ray job: check the cluster, then run a command on it."""
    from addictsim.pipeline.job import Job, absolute_only, carry_out

    print(carry_out(Job.model_validate_json(spec) if spec else Job.of(*_inner(words), recipe, dry_run, absolute_only)))


@command
def compare(
    folders: Annotated[list[str], typer.Argument(metavar="RUN...", help="Two or more run folders.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The page to write.")] = "comparison.html",
) -> Call:
    """Set audited platforms, content types or periods side by side."""
    return _call("compare", folders, out)


@command
def show(
    folder: Folder,
    study: KeptStudy = None,
    details: Annotated[bool, typer.Option("--details", help="Give every finding, in technical terms.")] = False,
) -> Call:
    """Print a run's summary, and the names of its kept studies."""
    return _call("show", folder, study, details)


@command
def update(folder: Folder, **settings: Any) -> Call:
    """Redo an outdated audit and fast simulator from what the run holds."""
    return _call("update", folder, **settings)


@command
def export(
    folder: Folder,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where to write.", show_default="RUN-export")
    ] = None,
    study: KeptStudy = None,
) -> Call:
    """Write the report, its tables and its figures to a folder that can be shared."""
    return _call("export", folder, out, study)


@command
def reproduce(log: Log, out: Out = "runs/reproduction", **settings: Any) -> Call:
    """Train the paper's grid of strategies, and set the results beside the published ones."""
    return _call("reproduce", log, out, **settings)


@command
def generate(
    out: Annotated[
        str, typer.Option(metavar="LOG", help=".csv, .csv.gz, .jsonl or .parquet; with --exports, a folder.")
    ],
    **settings: Any,
) -> Call:
    """Write a synthetic log and its planted truth."""
    return _call("generate", out, **settings)


@command
def download(
    name: Annotated[str, typer.Argument(metavar="NAME", help="kuairec, kuairand-pure, kuairand-1k or kuairand-27k.")],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where to unpack it.")] = "data",
    url: Annotated[str | None, typer.Option(metavar="URL", help="Another copy of the archive.")] = None,
) -> Call:
    """Fetch an openly licensed data set."""
    return _call("download", name, out, url)


def main(*first: str) -> None:
    """`first` goes before the words of the command line."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        verb, arguments, settings = _parse([*first, *sys.argv[1:]])
        if (result := getattr(addictsim, verb)(*arguments, **settings)) is not None:
            print(result)
        sys.exit(getattr(result, "exit_code", 0))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")
    except KeyboardInterrupt, typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        print(f"Error: {error.format_message()}", file=sys.stderr)
        sys.exit(2)
