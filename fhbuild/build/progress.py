"""What the user sees while trials run: a live table on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from typing import TYPE_CHECKING

from fhbuild.build.cells import Cell
from fhbuild.build.words import duration, printable
from fhbuild.records.tries import Abort, Progress
from fhbuild.report.words import dollars, plural

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

    from fhbuild.records.results import TrialResult

HEARTBEAT_SECONDS = 60
QUIET_SECONDS = 1
"""A phase that passes sooner is not worth a line."""
MAX_ROWS = 20


class Display:
    def __init__(self, *, show_variants: bool, to_stderr: bool) -> None:
        self.total = 0
        self.finished: set[str] = set()
        self._show_variants = show_variants
        self._stream = sys.stderr if to_stderr else sys.stdout
        self._lock = threading.RLock()
        self._running: dict[Cell, tuple[float, Progress]] = {}
        self._last_line: dict[Cell, tuple[float, str]] = {}
        self._said: set[str] = set()
        self._live: Live | None = None
        self._is_closed = False

    def say(self, text: str) -> None:
        with self._lock:
            if self._live:
                self._live.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                print(printable(text), file=self._stream, flush=True)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)

    def _name(self, cell: Cell) -> str:
        task = cell.task.id if cell.attempt == 1 else f"{cell.task.id} (attempt {cell.attempt})"
        return f"{cell.variant.folder.name} {task}" if self._show_variants else task

    def _row(self, cell: Cell, began: float, progress: Progress) -> tuple[str, ...]:
        elapsed = duration(time.monotonic() - began)
        return self._name(cell), progress.phase, elapsed, plural(progress.turns, "turn"), _cost(cell, progress.usd)

    def update(self, cell: Cell, progress: Progress) -> None:
        with self._lock:
            now = time.monotonic()
            began, _ = self._running.get(cell, (now, None))
            self._running[cell] = began, progress
            if self._stream.isatty():
                self._go_live()
                return
            said_at, phase = self._last_line.get(cell, (began, None))
            if now - said_at > (HEARTBEAT_SECONDS if phase == progress.phase else QUIET_SECONDS):
                self._last_line[cell] = now, progress.phase
                self.say("  ".join(("   ", *self._row(cell, began, progress))))

    def drop(self, cell: Cell) -> None:
        with self._lock:
            self._running.pop(cell, None)

    def finish(self, cell: Cell, result: "TrialResult", abort: Abort | None) -> None:
        with self._lock:
            self.drop(cell)
            if cell.home == "trials":
                self.finished.add(cell.key)
            count = (
                f"[{len(self.finished)}/{max(self.total, len(self.finished))}]" if cell.home == "trials" else "probe"
            )
            verdict = {"success": "pass", "failure": "fail"}.get(result.status, "invalid")
            facts = [
                duration(result.duration_seconds) if result.duration_seconds is not None else None,
                plural(result.turns, "turn") if result.turns else "no metered call",
                _cost(cell, result.cost_usd) if result.cost_usd is not None else None,
                f"({why})" if (why := abort.detail if abort else result.error) else None,
            ]
            self.say("  ".join(filter(None, (count, self._name(cell), verdict, *facts))))

    def _go_live(self) -> None:
        if self._live is None and not self._is_closed:
            from rich.console import Console
            from rich.live import Live

            console = Console(file=self._stream)
            self._live = Live(console=console, get_renderable=self._table, transient=True, refresh_per_second=4)
            self._live.start()

    def _table(self) -> "Table":
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, header_style="dim", caption_justify="left", pad_edge=False)
        for heading in ("task", "phase", "time", "turns", "cost"):
            table.add_column(heading, justify="left" if heading in ("task", "phase") else "right", no_wrap=True)
        # Not under the lock: rich calls this while it holds its own, which `say` takes under ours.
        running = list(self._running.items())
        for cell, (began, progress) in running[:MAX_ROWS]:
            table.add_row(*map(Text, self._row(cell, began, progress)))
        table.caption = f"{len(self.finished)} of {self.total} finished, {len(running)} running"
        return table

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._live:
                self._live.stop()
            self._live = None


def _cost(cell: Cell, usd: float) -> str:
    return dollars(usd) if cell.is_paid else f"{dollars(usd)} rehearsed"
