"""What a run is scored against: task ids, prices and published baselines."""

from pathlib import Path

from attrs import field, frozen
from attrs.validators import ge, gt

from fhbuild.records.convert import UNHASHED
from fhbuild.records.ledger import Usage


@frozen
class Pinned:
    """A file or folder, identified by its content. `path` is None in a manifest read back from a run."""

    sha256: str
    path: Path | None = field(default=None, eq=False, metadata=UNHASHED)


@frozen(kw_only=True)
class Rates:
    fresh_input: float = field(validator=ge(0))
    cache_write: float = field(validator=ge(0))
    cache_read: float = field(validator=ge(0))
    output: float = field(validator=ge(0))


@frozen(kw_only=True)
class PriceTable:
    version: str
    models: dict[str, Rates]
    source: str | None = None
    currency: str = "USD"
    unit_tokens: int = field(default=1_000_000, validator=gt(0))
    aliases: dict[str, str] = field(factory=dict)
    """The last segment of a model's name, in lower case, to its key in `models`."""

    def rates_for(self, model: str | None) -> Rates | None:
        if model is None:
            return None
        return self.models.get(model) or self.models.get(self.aliases.get(model.rpartition("/")[2].lower(), ""))

    def cost(self, usage: Usage, rates: Rates) -> float | None:
        """None unless input and output are both known and something was used."""
        if usage.input_tokens is None or usage.output_tokens is None or not usage.input_tokens + usage.output_tokens:
            return None
        read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        fresh = max(0, usage.input_tokens - read - written)
        inputs = fresh * rates.fresh_input + written * rates.cache_write + read * rates.cache_read
        return (inputs + usage.output_tokens * rates.output) / self.unit_tokens


@frozen(kw_only=True)
class Benchmark:
    name: str
    task_ids: tuple[str, ...]
    prices: PriceTable
    model: str | None = None
    """The model that the benchmark holds constant, such as "Kimi K3". None: it holds none constant."""
    baselines: Pinned | None = None
    """Our compact table (.csv) or upstream's eval-data.json."""
    prices_overridden: bool = False
    title: str | None = field(default=None, metadata=UNHASHED)
    url: str | None = field(default=None, metadata=UNHASHED)

    def holds_model(self, model: str | None) -> bool:
        """Whether `model`, under any provider's spelling, is the one that the benchmark fixes."""

        def letters(name: str) -> str:
            return "".join(filter(str.isalnum, name.lower()))

        return self.model is None or letters(self.model) in letters(model or "")
