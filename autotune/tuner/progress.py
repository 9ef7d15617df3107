"""The progress bar of a long command. It shows only where stderr is a terminal."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from autotune.core.trial import format_time


class ProgressBar:
    def __init__(self, *, visible: bool) -> None:
        # While the bar shows, stderr goes through this console, which must leave the text alone.
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            # Rich's own column would cut a long problem short; this one wraps it.
            TextColumn("{task.description}", markup=False, table_column=Column()),
            BarColumn(bar_width=12),
            TextColumn("{task.fields[status]}", markup=False),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (visible and console.is_terminal),
        )
        self._task = self._bar.add_task("", total=1.0, status="")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.hide()

    def show(self, description: str) -> None:
        self._bar.reset(self._task, description=description, status="")
        self._bar.start()

    def hide(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def update(self, fraction: float, status: str) -> None:
        self._bar.update(self._task, completed=fraction, status=status)

    def update_search(self, fraction: float, trials: int, best_us: float | None) -> None:
        best = f", best {format_time(best_us)}" if best_us else ""
        self.update(fraction, f"{trials} trials{best}")
