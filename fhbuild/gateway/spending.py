"""What a try has spent and reserved, against its own cap and its allowance from the command's budget."""

import asyncio
import time

from attrs import evolve

from fhbuild.records.ledger import Usage
from fhbuild.records.manifest import Manifest
from fhbuild.records.reservation import (
    CHARACTERS_PER_TOKEN,
    BudgetPrices,
    Reservation,
)
from fhbuild.records.tries import Abort, Orders

NOTICED_WAIT_SECONDS = 1.0
"""A shorter wait for money, as for a routine top-up, costs an agent nothing."""
POLL_SECONDS = 0.02


class Spending:
    def __init__(self, manifest: Manifest) -> None:
        self._prices = BudgetPrices(manifest)
        self._cap = manifest.limits.trial_usd
        self.orders = Orders()
        self.usd = 0.0
        """What counts against the budget. What a provider does not report counts as it was reserved."""
        self.is_estimate = False
        self.call_usd: float | None = None
        """The latest call's reservation."""
        self._seen_usd = 0.0
        """What counts against the cap, which fails a trial and so must not rest on a worst case."""
        self._in_flight: set[Reservation] = set()
        self._waiting: dict[Reservation, float] = {}
        """Since when, in order of arrival."""
        self._waited_seconds = 0.0
        """In this agent phase, up to `_counted_until`. Calls that wait side by side count once."""
        self._counted_until = 0.0

    @property
    def reserved_usd(self) -> float:
        return sum(reservation.usd for reservation in self._in_flight)

    def reservation(self, request_bytes: int = 0, max_output_tokens: int | None = None) -> Reservation:
        return self._prices.reservation(request_bytes, max_output_tokens)

    def _fits(self, reservation: Reservation) -> bool:
        if self.orders.allowance_usd is None:
            return True
        room = self.orders.allowance_usd - self.usd - self.reserved_usd
        return reservation.usd <= room or (self.orders.may_overdraw and room > 0)

    async def reserve(self, reservation: Reservation) -> Abort | None:
        """Wait until the call can be paid for, or the agent's phase ends. `settle` must follow, in either case."""
        self.call_usd = reservation.usd
        self._waiting[reservation] = self._count_waiting()
        try:
            while reservation in self._waiting:
                if self._fits(reservation):
                    self._in_flight.add(reservation)
                    break
                if self.orders.is_exhausted:
                    return Abort(kind="budget", detail=f"budget.usd was reached, ${self.usd:.2f} into this try")
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._count_waiting()
            self._waiting.pop(reservation, None)
        return None

    def _count_waiting(self) -> float:
        """Call before `_waiting` changes. Returns the time."""
        now = time.monotonic()
        if self._waiting:
            self._waited_seconds += now - self._counted_until
        self._counted_until = now
        return now

    def release(self, reservation: Reservation) -> None:
        """For a call that was not sent, or that the provider rejected."""
        self._in_flight.discard(reservation)

    def settle(self, reservation: Reservation, usage: Usage | None, characters: int = 0) -> Abort | None:
        """Charge a call that the provider accepted, and that produced `characters`. Aborts at the trial's own cap."""
        self.release(reservation)
        known = usage or Usage()
        self.is_estimate |= not known.input_tokens or known.output_tokens is None
        known = evolve(known, input_tokens=known.input_tokens or reservation.usage.input_tokens)
        seen = most = known
        if known.output_tokens is None:
            seen = evolve(known, output_tokens=characters // CHARACTERS_PER_TOKEN)
            most = evolve(known, output_tokens=max(seen.output_tokens or 0, reservation.usage.output_tokens or 0))
        self.usd += self._prices.usd(most)
        self._seen_usd += self._prices.usd(seen)
        if self._cap is None or self._seen_usd < self._cap:
            return None
        return Abort(kind="cap", detail=f"the trial spent ${self._seen_usd:.4f}, and limits.trial_usd is {self._cap:g}")

    def end_agent_phase(self, *, timed_out: bool) -> Abort | None:
        """Dismiss the waiting calls. An agent that ran out of time or gave up for want of money has not failed."""
        now = self._count_waiting()
        waited = self._waited_seconds if timed_out else now - min(self._waiting.values(), default=now)
        self._waiting.clear()
        self._waited_seconds = 0.0
        if waited < NOTICED_WAIT_SECONDS:
            return None
        ending = "timed out" if timed_out else "ended"
        return Abort(kind="budget", detail=f"the agent {ending} after waiting {waited:.0f} s for room in budget.usd")
