"""Whether a source is personal exports, and which of its files are whose."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from pyarrow import fs

from addictsim.basics import InputError
from addictsim.logs.read.files import File, locate
from addictsim.logs.sources.exports import SYNTHETIC_TRUTH, tiktok
from addictsim.logs.sources.exports.histories import FORMS, OTHER_ARCHIVES, is_export

_LOOSE = (".zip", ".json", ".txt", ".html", *OTHER_ARCHIVES)
"""What a participant can give as a single file."""
_TABLES = (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx")
_RESEARCHERS_OWN = re.compile(r"(?i)read_?me|notes?\b|licen[cs]e|codebook|consent|truth|manifest|metadata|survey")
_SECTIONS = re.compile(
    r"(?i)youtube \w+ youtube music|(\w+ )?(activi|aktivit|attivit|atividad)[^\W\d_]*|history|verlauf|geschiedenis"
    r"|ads_information|ads_and_topics|your_instagram_activity|likes (and favorites|en favorieten)"
)
"""Folders inside one person's export, which are not participants."""
_TOP_FOLDERS = ("takeout", "tiktok", "youtube")
"""Likewise, unless other exports lie beside them."""
_LOOKED_AT = 100
"""A log in thousands of parts is told from a study by its first parts."""


@dataclass(frozen=True)
class Participant:
    """The files that one person gave, below `root`."""

    id: str
    files: list[File]
    root: PurePosixPath

    @property
    def is_synthetic(self) -> bool:
        """Whether `generate` wrote the export."""
        return any(file.store.get_file_info(str(self.root / SYNTHETIC_TRUTH)).is_file for file in self.files[:1])


def find_participants(source: str | Path, survey: str | None = None) -> list[Participant]:
    """Each archive, folder or loose file directly inside the source, or the source itself if it is one export.

    Returns none for an ordinary log.
    """
    aside = locate(survey) if survey else []
    files = [file for file in locate(source) if file not in aside]
    if not files:
        return []
    root = _root(source, files)
    if root == files[0].path:
        whole = Participant(_id_of(root, True), files, root.parent)
        return [whole] if is_export(files, root.parent, if_damaged=True) else []
    owned: dict[str, list[File]] = {}
    for file in files:
        child = root / file.path.relative_to(root).parts[0]
        if child != file.path or _is_loose_export(file):
            owned.setdefault(_id_of(child, child == file.path), []).append(file)
    participants = [Participant(name, own, root) for name, own in owned.items() if name]
    only_zips = all(file.path.suffix.lower() == ".zip" for file in files)
    exports = [own for own in islice(participants, _LOOKED_AT) if is_export(own.files, root, if_damaged=only_zips)]
    if not exports:
        return []
    if _is_one_export(exports, participants):
        return [Participant(_id_of(root, False), files, root)]
    if not re.search(r"[*?\[]", str(source)):
        participants += [own for own in _passed_over(files[0].store, root, str(source)) if own.id not in owned]
    return sorted(participants, key=lambda participant: participant.id)


def _root(source: str | Path, files: Sequence[File]) -> PurePosixPath:
    """The file or folder that was named, or the folder above a glob's first wildcard."""
    text = str(source)
    path = PurePosixPath(text.partition("://")[2] if "://" in text else Path(text).expanduser().absolute())
    shared = PurePosixPath(os.path.commonpath([file.path for file in files]))
    return next((folder for folder in (path, *path.parents) if shared.is_relative_to(folder)), shared)


def _id_of(path: PurePosixPath, is_file: bool) -> str:
    """macOS spells accents in names with two characters, and a survey with one."""
    name = PurePosixPath(os.path.normpath(path)).name
    name = re.sub(r"(?i)(\.(tar|json|txt))?\.\w+$", "", name) if is_file else name
    return unicodedata.normalize("NFC", name).strip()


def _is_loose_export(file: File) -> bool:
    name = file.path.name.lower()
    if not name.endswith(_LOOSE) or file.suffix in _TABLES:
        return False
    return not _RESEARCHERS_OWN.match(name) or is_export([file], file.path.parent)


def _is_one_export(exports: Sequence[Participant], participants: Sequence[Participant]) -> bool:
    """Whether what lies in a folder is the sections of one person's export, and not an export each."""

    def is_section(own: Participant) -> bool:
        if loose := [file.path.name.lower() for file in own.files if file.path.parent == own.root]:
            # TikTok's JSON is a whole export, so those beside it, such as user_data (1).json, are other people's.
            forms = [form for form in FORMS if form is not tiktok.JSON or len(exports) == 1]
            return any(form.names.fullmatch(name) for form in forms for name in loose)
        return bool(_SECTIONS.fullmatch(own.id)) or (len(exports) == 1 and own.id.lower() in _TOP_FOLDERS)

    def is_whole(own: Participant) -> bool:
        return any(file.path.suffix.lower() == ".zip" or file.path.parent != own.root for file in own.files)

    if any(is_whole(own) and not is_section(own) for own in exports):
        return False
    # Beside the history can lie lists of the same form, such as the searches.
    return any(map(is_section, exports)) or (len(exports) == 1 and not any(map(is_whole, participants)))


def _passed_over(store: fs.FileSystem, root: PurePosixPath, source: str) -> Iterator[Participant]:
    """Those whom a search for a log's files misses: empty folders, and names that start with _, as random ids can."""
    for info in store.get_file_info(fs.FileSelector(str(root))):
        name = _id_of(PurePosixPath(info.path), info.is_file)
        if info.type not in (fs.FileType.File, fs.FileType.Directory) or info.base_name.startswith((".", "__")):
            continue
        inside = [info] if info.is_file else store.get_file_info(fs.FileSelector(info.path))
        if all(own.base_name.startswith(".") for own in inside):
            yield Participant(name, [], root)
        elif info.base_name.startswith("_"):
            with suppress(InputError):  # it holds no file
                files = locate(f"{source.rstrip('/')}/{info.base_name}")
                if is_export(files, root, if_damaged=True):
                    yield Participant(name, files, root)
