"""What a call is set against the budget for, before its cost is known."""

from attrs import frozen

from fhbuild.records.benchmark import PriceTable, Rates
from fhbuild.records.ledger import Usage
from fhbuild.records.manifest import Manifest

RESERVED_OUTPUT_TOKENS = 32_000
"""For a call that declares no lower cap."""
# Both lean high: a budget is a promise, and an unknown cost is never a free one.
UNPRICED = Rates(fresh_input=10.0, cache_write=12.5, cache_read=1.0, output=50.0)
CHARACTERS_PER_TOKEN = 3


@frozen(eq=False)
class Reservation:
    """The most that one call is expected to use."""

    usage: Usage
    usd: float


class BudgetPrices:
    """The benchmark's prices for the model, or high ones if it has none."""

    def __init__(self, manifest: Manifest) -> None:
        prices, provider = manifest.benchmark.prices, manifest.provider
        rates = prices.rates_for(provider.model) or prices.rates_for(provider.wire_model)
        self._prices = prices if rates else PriceTable(version="unpriced", models={})
        self._rates = rates or UNPRICED

    def usd(self, usage: Usage) -> float:
        return self._prices.cost(usage, self._rates) or 0.0

    def reservation(self, request_bytes: int = 0, max_output_tokens: int | None = None) -> Reservation:
        output_tokens = min(max_output_tokens or RESERVED_OUTPUT_TOKENS, RESERVED_OUTPUT_TOKENS)
        usage = Usage(input_tokens=request_bytes // CHARACTERS_PER_TOKEN + 1, output_tokens=output_tokens)
        return Reservation(usage, self.usd(usage))
