"""A full disk, told in one line whichever library ran into it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from addictsim.basics import InputError

_SAYS_FULL = re.compile(r"No space left on device|Dis[kc] quota exceeded|os error (28|122)\b|The disk at .+ is full")
_LAST_BYTES = 1 << 20


@contextmanager
def needing_room(folder: Path, name: object = None) -> Iterator[None]:
    """Around writes to `folder`, and inside whatever removes the partial files, which would hide the cause."""
    try:
        yield
    except Exception as error:
        chain = list(_chain(error))
        said = any(_SAYS_FULL.search(str(link)) for link in chain)
        # PyTorch and NumPy report a short write without its reason, so the disk itself is asked as well.
        if not said and (isinstance(error, InputError) or not _is_full(folder)):
            raise
        # The first to notice knew best, and may have been a worker.
        named = [found[1] for link in chain if (found := re.search(r"The disk at (.+?) is full", str(link)))]
        files = [Path(link.filename) for link in chain if isinstance(link, OSError) and isinstance(link.filename, str)]
        full = next((path for path in (folder, Path(tempfile.gettempdir())) if _is_full(path)), folder)
        disk = named[-1] if named else _mount(files[-1] if files else full)
        raise InputError(
            f"The disk at {disk} is full, so {name or folder} could not be written: free some space and try again."
        ) from error


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _mount(path: Path) -> Path:
    path = path.resolve()
    return next(folder for folder in (path, *path.parents) if os.path.ismount(folder))


def _is_full(path: Path) -> bool:
    usage = shutil.disk_usage(_mount(path))
    return usage.free < min(_LAST_BYTES, usage.total / 100)
