"""Progress on standard error: a bar on a terminal, and a line for each stage anywhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console


class Display:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)

    def say(self, text: str) -> None:
        self._console.print(text)

    @contextmanager
    def task(self, title: str) -> Iterator[Callable[[int, int | None], None]]:
        started, fifths = time.perf_counter(), 0
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
        live = self._console.is_interactive or self._console.is_jupyter
        with bars.Progress(
            *columns, bars.TimeElapsedColumn(), console=self._console, transient=True, disable=not live
        ) as bar:
            task = bar.add_task(title, total=None)

            def advance(done: int, total: int | None) -> None:
                nonlocal fifths
                bar.update(task, completed=done, total=total)
                slow = time.perf_counter() - started > 10
                if not live and slow and total and fifths < 5 * done // total < 5:
                    fifths = 5 * done // total
                    self.say(f"{title}: {done / total:.0%}")

            yield advance
        self.say(f"{title}: done in {time.perf_counter() - started:.1f} s")
