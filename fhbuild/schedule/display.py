"""What the user sees while trials run: a live table on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from typing import TYPE_CHECKING

from fhbuild.formatting import dollars, duration, plural, printable
from fhbuild.records.tries import Progress
from fhbuild.schedule.trials import PlannedTrial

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
        self._finished = self._total = 0
        self._show_variants = show_variants
        self._stream = sys.stderr if to_stderr else sys.stdout
        self._lock = threading.RLock()
        self._running: dict[PlannedTrial, tuple[float, Progress]] = {}
        self._last_line: dict[PlannedTrial, tuple[float, str]] = {}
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

    def _name(self, trial: PlannedTrial) -> str:
        task = trial.task.id if trial.attempt == 1 else f"{trial.task.id} (attempt {trial.attempt})"
        if trial.variant.is_check:
            return f"{task} ({trial.manifest.harness.name})"
        return f"{trial.variant.folder.name} {task}" if self._show_variants else task

    def _row(self, trial: PlannedTrial, began: float, progress: Progress) -> tuple[str, ...]:
        elapsed = duration(time.monotonic() - began)
        return (
            self._name(trial),
            progress.phase,
            elapsed,
            plural(progress.turns, "turn"),
            ("about " if progress.is_estimate else "") + _cost(trial, progress.usd),
        )

    def count(self, finished: int, total: int) -> None:
        self._finished, self._total = finished, max(total, finished)

    def update(self, trial: PlannedTrial, progress: Progress) -> None:
        with self._lock:
            now = time.monotonic()
            began, _ = self._running.get(trial, (now, None))
            self._running[trial] = began, progress
            if self._stream.isatty():
                self._go_live()
                return
            said_at, phase = self._last_line.get(trial, (began, None))
            if now - said_at > (HEARTBEAT_SECONDS if phase == progress.phase else QUIET_SECONDS):
                self._last_line[trial] = now, progress.phase
                self.say("  ".join(("   ", *self._row(trial, began, progress))))

    def drop(self, trial: PlannedTrial) -> None:
        with self._lock:
            self._running.pop(trial, None)

    def finish(self, trial: PlannedTrial, result: TrialResult, cause: str | None) -> None:
        with self._lock:
            self.drop(trial)
            count = f"[{self._finished}/{self._total}]" if trial.home == "trials" else "probe"
            verdict = {"success": "pass", "failure": "fail"}.get(result.status, "invalid")
            facts = [
                duration(result.duration_seconds) if result.duration_seconds is not None else None,
                None if trial.variant.is_check else plural(result.turns, "turn") if result.turns else "no metered call",
                _final_cost(trial, result),
                f"({cause})" if cause else None,
            ]
            self.say("  ".join(filter(None, (count, self._name(trial), verdict, *facts))))

    def _go_live(self) -> None:
        if self._live is None and not self._is_closed:
            from rich.console import Console
            from rich.live import Live

            console = Console(file=self._stream)
            self._live = Live(console=console, get_renderable=self._table, transient=True, refresh_per_second=4)
            self._live.start()

    def _table(self) -> Table:
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, header_style="dim", caption_justify="left", pad_edge=False)
        for heading in ("task", "phase", "time", "turns", "cost"):
            table.add_column(heading, justify="left" if heading in ("task", "phase") else "right", no_wrap=True)
        # Not under the lock: rich calls this while it holds its own, which `say` takes under ours.
        running = list(self._running.items())
        for trial, (began, progress) in running[:MAX_ROWS]:
            table.add_row(*map(Text, self._row(trial, began, progress)))
        table.caption = f"{self._finished} of {self._total} finished, {len(running)} running"
        return table

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._live:
                self._live.stop()
            self._live = None


def _cost(trial: PlannedTrial, usd: float) -> str:
    return dollars(usd) if trial.is_paid else f"{dollars(usd)} rehearsed"


def _final_cost(trial: PlannedTrial, result: TrialResult) -> str | None:
    if result.cost_usd is not None:
        return _cost(trial, result.cost_usd)
    return f"at least {_cost(trial, result.observed_cost_usd)}" if result.observed_cost_usd else None
