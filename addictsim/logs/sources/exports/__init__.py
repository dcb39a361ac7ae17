"""Personal exports of TikTok, YouTube and Instagram. Here are the settings, and why an export can be unusable."""

from enum import Enum

from addictsim.basics import Settings

MAX_HISTORY_BYTES = 512 << 20
"""What is read of one participant, unpacked. It is over a million views in the wordiest form."""
SYNTHETIC_TRUTH = "addictsim.truth.json"
"""Lies beside generated exports, and marks them as synthetic."""


class DonationConfig(Settings):
    """For a folder of personal exports."""

    survey: tuple[str, ...] = ()
    """The columns of --users to set against each participant's measures. By default, all that hold numbers."""


class Problem(Enum):
    """Why a participant is left out, and what to do about it. No text comes from their files."""

    NO_HISTORY = (
        "the watch history is missing or empty",
        "Ask whether the history is turned on, and for a new export that includes it.",
    )
    YOUTUBE_HTML = (
        "the YouTube history is in HTML",
        "Ask for a new export in JSON: at takeout.google.com select YouTube, press Multiple formats, and set history "
        "to JSON.",
    )
    INSTAGRAM_HTML = (
        "the Instagram history is in HTML",
        "Ask for a new export in JSON: in Accounts Center choose Your information and permissions, export your "
        "information, and set Format to JSON.",
    )
    HTML = ("the export is in HTML", "Ask for a new export, with JSON chosen as its format.")
    DAMAGED = ("a file is damaged or cut short", "Ask for the archive again, just as it was downloaded.")
    ENCRYPTED = ("the archive has a password", "Ask for the archive without one.")
    NOT_ZIP = ("the archive is not a plain zip", "Unpack it into a folder, or ask for the export as a .zip.")
    TOO_LARGE = (
        f"the history unpacks to more than the limit of {MAX_HISTORY_BYTES >> 20} MiB, or to 500 times its size",
        "Do not unpack it. Ask for the archive just as it was downloaded, or for a shorter period.",
    )
    SEVERAL_PEOPLE = (
        "it holds the histories of several accounts",
        "Give a folder that has one archive or folder for each participant directly inside it.",
    )
    NO_ID = (
        "the name cannot serve as an id",
        "Rename the archive or folder: words such as NA and anonymous mean nobody.",
    )

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


class UnusableExport(Exception):
    """Ends the reading of one participant, and not the study."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.cause)
        self.problem = problem
