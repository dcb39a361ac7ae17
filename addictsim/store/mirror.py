"""A private local copy of the ordinary files of a run on S3."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from addictsim.store import s3
from addictsim.store.files import matches, replacing
from addictsim.store.publishing import STAGING, each, remove
from addictsim.store.shelves import Shelf

BLOCK_BYTES = 1 << 23
_JANITOR = """
import os, shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not (hasattr(os, "fork") and os.fork()):
    sys.stdin.read()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
"""It forks to be nobody's child, since Ray ends a worker together with its children."""
_Mark = tuple[str, int | None, int | None]


class Mirror:
    """It holds no manifest, so it cannot be mistaken for the run and written to."""

    def __init__(self, source: Shelf) -> None:
        self.path = Path(tempfile.mkdtemp(dir=_root()[0].name))
        self._source = source
        self._marks: dict[str, _Mark] = {}
        self._damaged: set[tuple[str, _Mark]] = set()

    def update(self, files: dict[str, str], thorough: bool) -> None:
        """A file that does not have its hash is left out. `thorough` also asks if good copies' originals changed."""
        for name in self._marks.keys() - files.keys():
            remove(Shelf(str(self.path)), name)
            del self._marks[name]
        doubtful = [name for name, digest in files.items() if thorough or not matches(self.path / name, digest)]
        each(lambda name: self._fetch(name, files[name]), doubtful)

    def _fetch(self, name: str, digest: str) -> None:
        info, copy, uploaded = self._source.info(name), self.path / name, self.path / STAGING / name
        mark = digest, info.size, info.mtime_ns
        if self._marks.get(name) == mark and (matches(copy, digest) or (name, mark) in self._damaged):
            return
        copy.unlink(missing_ok=True)
        with suppress(FileNotFoundError), replacing(copy) as partial:
            if matches(uploaded, digest):
                uploaded.replace(partial)
            else:
                with s3.explained(self._source.location), self._source.open(name) as stream, partial.open("wb") as file:
                    shutil.copyfileobj(stream, file, BLOCK_BYTES)
        if not matches(copy, digest):
            copy.unlink(missing_ok=True)
            self._damaged.add((name, mark))
        self._marks[name] = mark


@cache
def _root() -> tuple[tempfile.TemporaryDirectory[str], subprocess.Popen[bytes]]:
    """Python removes the folder on a normal exit. After a signal the janitor does, whose input then ends."""
    folder = tempfile.TemporaryDirectory(prefix="addictsim-mirror-", ignore_cleanup_errors=True)
    janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _JANITOR, folder.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    if hasattr(os, "fork"):
        janitor.wait()
    return folder, janitor
