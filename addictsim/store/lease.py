"""One writer at a time on S3, which has no locks: each leaves a claim, and then gives way if it sees another."""

import secrets
import threading
from contextlib import suppress
from typing import Self

from addictsim.basics import InputError
from addictsim.store.shelves import Shelf

PREFIX = ".lease-"
BEAT_SECONDS = 10.0
EXPIRY_SECONDS = 60.0
_BEAT = ".beat"


class Lease:
    """A claim is written once and its heartbeat is another object, so one that was taken away cannot come back."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._claim = shelf, PREFIX + secrets.token_hex(8)
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._touch(self._claim)
        try:
            self._clear_others()
        except BaseException:
            self._release()
            raise
        self._heart.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._ended.set()
        self._heart.join()
        self._release()

    def confirm(self) -> None:
        if not self._shelf.info(self._claim).is_file:
            raise InputError(
                f"Another command took over {self._shelf.location} while this one was cut off, "
                "so this one stopped: wait for the other, then run this again."
            )

    def _clear_others(self) -> None:
        # All times are the server's, so the machines' clocks need not agree.
        seen = {i.base_name: i.mtime_ns / 1e9 for i in self._shelf.entries() if i.base_name.startswith(PREFIX)}
        if (now := seen.pop(self._claim, None)) is None:
            raise InputError(f"{self._shelf.location} does not list what was just written to it: use another store.")
        signs = [time for name, time in seen.items() if name.removesuffix(_BEAT) in seen]
        if signs and now - max(signs) <= EXPIRY_SECONDS:
            raise InputError(
                f"Another command is writing to {self._shelf.location}: wait for it, or use another folder. "
                f"If it has crashed, try again in {EXPIRY_SECONDS:g} seconds."
            )
        for name in sorted(seen):
            self._shelf.remove(name)

    def _beat(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            # The work goes on through a short outage. `confirm` tells if it was too long.
            with suppress(InputError, OSError):
                self._touch(self._claim + _BEAT)

    def _touch(self, name: str) -> None:
        with self._shelf.create(name):
            pass

    def _release(self) -> None:
        with suppress(InputError, OSError):
            self._shelf.remove(self._claim)
            self._shelf.remove(self._claim + _BEAT)
