"""The second half of a commit: moving staged files into place, in steps that can be repeated after a crash."""

from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import TypeVar

from addictsim.basics import in_threads
from addictsim.store.manifest import MANIFEST, Manifest
from addictsim.store.shelves import Shelf

STAGING = ".staging"
"""A stage's ordinary files."""
COMMIT = f"{STAGING}/{MANIFEST}"
"""Writing this is the commit point."""
RESERVE = f"{STAGING}/.reserve"
"""Room on a disk for the folders that a commit will make, so that it cannot fill up after the commit point."""
WORK = ".work"
"""Parts and spills, each under a random name, so that a task which outlives its command cannot write into the next."""
_Item = TypeVar("_Item")


def publish(run: Shelf, old: Manifest, new: Manifest) -> None:
    staging, waiting = run / STAGING, run / WORK / new.commit
    run.remove(RESERVE)
    staged = staging.entries(recursive=True)
    files = new.files().keys() & {info.path.rpartition(f"/{STAGING}/")[2] for info in staged if info.is_file}
    parts = waiting.sizes().keys() if new.commit else set()
    # A table is emptied before its first new part arrives, as sizes alone might not show that parts are mixed.
    unstarted = {table for table, own in new.tables().items() if own.keys() <= parts}
    outdated = (old.files().keys() | old.tables().keys()) - new.files().keys() - new.tables().keys()
    for name in sorted(outdated | unstarted | (old.tables().keys() & files)):
        remove(run, name)
    each(lambda name: staging.move(name, run), files)
    listed = [part for own in new.tables().values() for part in own if part in parts]
    each(lambda name: waiting.move(name, run), listed)
    staging.move(MANIFEST, run)


def each(act: Callable[[_Item], object], items: Iterable[_Item]) -> None:
    """On several threads, since on S3 each step mostly waits for an answer."""
    list(in_threads(act, list(items), threads=16))


def remove(run: Shelf, name: str) -> None:
    """With the folders that it leaves empty. A link that leads out of the run is not followed."""
    if not run.remote and not Path(run.location, name).parent.resolve().is_relative_to(Path(run.location).resolve()):
        return
    run.remove(name)
    for folder in map(str, PurePosixPath(name).parents[:-1]):
        if (run / folder).is_bare():
            run.remove(folder)
