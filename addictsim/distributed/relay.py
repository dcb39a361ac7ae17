"""A folder of the driver's, for workers on any node. Files travel through Ray's object store, so no disk is shared."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from addictsim.distributed.nodes import pinned


class Relay:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._keeper: Any = ray.remote(_Keeper).options(**pinned(), max_restarts=-1, max_task_retries=3).remote(home)

    @contextmanager
    def copy(self) -> Iterator[tuple[Path, Callable[[], None]]]:
        """A folder with the checkpoint, and a function that sends home what has changed. The block's end does too."""
        # Under Ray's own folder, what a killed worker leaves goes when the cluster does.
        with tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir()) as name:
            folder = Path(name)
            _write(folder, ray.get(self._keeper.read.remote()))
            sent = _versions(folder)

            def send() -> None:
                now = _versions(folder)
                changed = {name: (folder / name).read_bytes() for name in now if now[name] != sent.get(name)}
                ray.get(self._keeper.write.remote(changed))
                sent.update(now)

            yield folder, send
            send()


class _Keeper:
    def __init__(self, home: Path) -> None:
        self._home = home

    def read(self) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in self._home.glob("*.safetensors")}

    def write(self, files: dict[str, bytes]) -> None:
        _write(self._home, files)


def _versions(folder: Path) -> dict[str, tuple[int, int, int]]:
    """In the order of writing, so that no file gets home before one that it speaks of."""
    found = {str(file.relative_to(folder)): file.stat() for file in folder.rglob("*") if file.is_file()}
    versions = {name: (status.st_mtime_ns, status.st_ino, status.st_size) for name, status in found.items()}
    return dict(sorted(versions.items(), key=lambda item: item[1]))


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        with (folder / ".arriving").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        (folder / ".arriving").replace(folder / name)
