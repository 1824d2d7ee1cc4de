"""The agent's clock, which stands still while the agent waits for something of ours to start."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHORTEST_SLEEP_SECONDS = 0.01


class AgentClock:
    def __init__(self) -> None:
        self._earlier_pauses = 0.0
        self._paused_at: float | None = None

    @property
    def paused_seconds(self) -> float:
        """In all, the present pause included."""
        return self._earlier_pauses + (time.monotonic() - self._paused_at if self._paused_at else 0.0)

    def now(self) -> float:
        """Seconds from an arbitrary start, without the pauses."""
        return (self._paused_at or time.monotonic()) - self._earlier_pauses

    async def after(self, seconds: float) -> None:
        """Return once that many seconds have passed on this clock."""
        deadline = self.now() + seconds
        while (left := deadline - self.now()) > 0:
            await asyncio.sleep(max(left, _SHORTEST_SLEEP_SECONDS))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses may not overlap."""
        self._paused_at = time.monotonic()
        try:
            yield
        finally:
            self._earlier_pauses, self._paused_at = self.paused_seconds, None
