"""What a trial has spent, against its own cap and its share of the command's budget."""

import asyncio
import time

from attrs import evolve

from fhbuild.records.benchmark import PriceTable, Rates
from fhbuild.records.ledger import Usage
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import Abort

BUDGET_GRACE_SECONDS = 30.0
"""How long a call waits for the controller to raise the allowance."""
POLL_SECONDS = 0.05

# All three lean high: a budget is a promise, and an unknown cost is never a free one.
UNPRICED = Rates(fresh_input=10.0, cache_write=12.5, cache_read=1.0, output=50.0)
CHARACTERS_PER_TOKEN = 3
UNSEEN_OUTPUT_TOKENS = 1024


class Spending:
    def __init__(self, manifest: Manifest) -> None:
        prices, provider = manifest.benchmark.prices, manifest.provider
        rates = prices.rates_for(provider.model) or prices.rates_for(provider.wire_model)
        self._prices = prices if rates else PriceTable(version="unpriced", models={})
        self._rates = rates or UNPRICED
        self._cap = manifest.limits.trial_usd
        self.usd = 0.0
        self.allowance_usd: float | None = None
        self.in_flight: dict[int, float] = {}
        """The estimated cost of each call that has not ended."""

    def cost(self, usage: Usage | None, request_bytes: int, characters: int = 0) -> float:
        """A call's cost, with an estimate for whichever count is unknown."""
        usage = usage or Usage()
        if not usage.input_tokens:
            usage = evolve(usage, input_tokens=request_bytes // CHARACTERS_PER_TOKEN + 1)
        if usage.output_tokens is None:
            usage = evolve(usage, output_tokens=characters // CHARACTERS_PER_TOKEN + UNSEEN_OUTPUT_TOKENS)
        return self._prices.cost(usage, self._rates) or 0.0

    def charge(self, usd: float) -> Abort | None:
        self.usd += usd
        if self._cap is None or self.usd < self._cap:
            return None
        return Abort(kind="cap", detail=f"the trial spent ${self.usd:.4f}, and limits.trial_usd is {self._cap:g}")

    async def wait_for_room(self) -> Abort | None:
        """Calls in flight count too, so that a burst of parallel calls cannot run far past the allowance."""
        deadline = time.monotonic() + BUDGET_GRACE_SECONDS
        while self.allowance_usd is not None and self.usd + sum(self.in_flight.values()) >= self.allowance_usd:
            if self.usd < self.allowance_usd:
                deadline = time.monotonic() + BUDGET_GRACE_SECONDS
            elif time.monotonic() >= deadline:
                return Abort(kind="budget", detail=f"the trial spent ${self.usd:.4f}, all of its share of budget.usd")
            await asyncio.sleep(POLL_SECONDS)
        return None
