"""A folder on a disk or on S3, as a handle that any worker can use."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from pyarrow import fs

from addictsim.basics import InputError
from addictsim.store import s3
from addictsim.store.files import needing_room

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset


@dataclass(frozen=True)
class StoragePath:
    """A folder, which need not exist yet. A name may have slashes; one that starts with a dot is not listed."""

    location: str
    """An absolute path, or s3://BUCKET/PREFIX."""

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(f"{self.location}/{name}")

    @property
    def remote(self) -> bool:
        """Whether it is on S3."""
        return self.location.startswith(s3.SCHEME)

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """The file appears whole or not at all. Of two attempts at one name, the later to finish stays."""
        folder, slash, _ = name.rpartition("/")
        # On S3 too, since Arrow cannot abandon an upload: it would publish what it has so far.
        partial = f"{folder}{slash}.partial-{secrets.token_hex(8)}"
        try:
            with nullcontext() if self.remote else needing_room(Path(self.location)), self._store() as store:
                self._make_parent(name)
                with store.open_output_stream(self._path(partial), compression=None) as stream:
                    yield stream
                store.move(self._path(partial), self._path(name))
        except BaseException:
            with suppress(OSError, InputError):
                self.remove(partial)
            raise

    def open(self, name: str) -> pa.NativeFile:
        """A file, for reading at any position."""
        with self._store() as store:
            return store.open_input_file(self._path(name))

    def read(self, name: str) -> bytes | None:
        """All of a small file, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError), self._store(), self.open(name) as stream:
            return stream.read()
        return None

    def dataset(self, name: str) -> Dataset:
        """A Parquet file, or a folder of parts in the order of their names."""
        from pyarrow import dataset

        with self._store() as store:
            return dataset.dataset(self._path(name), filesystem=store, format="parquet")

    def names(self) -> list[str]:
        """The files directly inside, sorted."""
        return sorted(info.base_name for info in self.entries() if info.is_file and info.base_name[0] != ".")

    def sizes(self) -> dict[str, int]:
        """The bytes of each file at any depth, from one listing."""
        start = len(self._path(""))
        found = {info.path[start:]: info.size for info in self.entries(recursive=True) if info.is_file}
        return {name: size for name, size in sorted(found.items()) if "/." not in f"/{name}"}

    def entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        """Files and folders, hidden ones too."""
        with suppress(NotADirectoryError), self._store() as store:
            return store.get_file_info(fs.FileSelector(self._path(), allow_not_found=True, recursive=recursive))
        return []

    def is_bare(self) -> bool:
        """Whether there is no file at any depth. Some servers go on listing a folder after its last file has gone."""
        inside = self.entries()
        return not any(info.is_file for info in inside) and all((self / info.base_name).is_bare() for info in inside)

    def info(self, *name: str) -> fs.FileInfo:
        """Of a name, or of the folder itself."""
        with self._store() as store:
            return store.get_file_info(self._path(*name))

    def move(self, name: str, to: StoragePath) -> None:
        """To another folder of the same disk or bucket. No bytes pass through this process."""
        to._make_parent(name)
        with self._store() as store:
            store.move(self._path(name), to._path(name))

    def remove(self, name: str) -> None:
        """A file, or a folder with all that it holds, if it is there."""
        kind = self.info(name).type
        with suppress(FileNotFoundError), self._store() as store:
            if not self.remote and Path(self._path(name)).is_symlink():
                Path(self._path(name)).unlink()
            elif kind != fs.FileType.NotFound:
                (store.delete_dir if kind == fs.FileType.Directory else store.delete_file)(self._path(name))

    def clear(self) -> None:
        """Remove all that the folder holds."""
        with self._store() as store:
            store.delete_dir_contents(self._path(), missing_dir_ok=True)

    def _path(self, *name: str) -> str:
        return "/".join([self.location.removeprefix(s3.SCHEME), *name])

    def _make_parent(self, name: str) -> None:
        if not self.remote:
            Path(self._path(name)).parent.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def _store(self) -> Iterator[fs.FileSystem]:
        with s3.explained(self.location):
            yield s3.store() if self.remote else fs.LocalFileSystem()
