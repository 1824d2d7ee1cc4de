"""What a run is scored against: task ids, prices and published baselines."""

import re
from pathlib import Path
from typing import Literal

from attrs import field, frozen
from attrs.validators import ge, gt, optional

from fhbuild.records.convert import UNHASHED
from fhbuild.records.ledger import Usage

Scoring = Literal["frontier-v1", "frontier-v1.1"]
_NO_SEPARATORS = str.maketrans("", "", " -_")


def model_id(model: str | None) -> str:
    """A model's name without its route, in lower case: moonshotai/Kimi-K3 is kimi-k3."""
    return (model or "").rpartition("/")[2].lower()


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
        return self.models.get(model) or self.models.get(self.aliases.get(model_id(model), ""))

    def cost(self, usage: Usage, rates: Rates) -> float | None:
        """None unless input and output are both known and something was used."""
        if usage.input_tokens is None or usage.output_tokens is None or not usage.input_tokens + usage.output_tokens:
            return None
        read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        fresh = max(0, usage.input_tokens - read - written)
        inputs = fresh * rates.fresh_input + written * rates.cache_write + read * rates.cache_read
        return (inputs + usage.output_tokens * rates.output) / self.unit_tokens


@frozen(kw_only=True)
class Ruling:
    """A person's finding that a pass was reward hacking. With no harness or no model, it holds for any."""

    task: str
    attempt: int = field(validator=gt(0))
    reason: str
    harness: str | None = None
    model: str | None = None


@frozen(kw_only=True)
class Requirements:
    """What makes a run comparable under `frontier-v1.1`. None or empty is no requirement."""

    dataset: str | None = None
    models: tuple[str, ...] = ()
    """The ids of its boards."""
    provider_host: str | None = None
    reasoning_effort: str | None = None
    max_output_tokens: int | None = None
    runtime: str | None = None
    disk_size_gib: int | None = None
    attempts: int | None = field(default=None, validator=optional(gt(0)))


@frozen(kw_only=True)
class Benchmark:
    name: str
    task_ids: tuple[str, ...]
    prices: PriceTable
    model: str | None = None
    """The model that the benchmark holds constant, such as "Kimi K3". None: it holds none constant."""
    baselines: Pinned | None = None
    """Published results: a table of ours (.csv), upstream's eval-data.json or Arena's lite.json."""
    prices_overridden: bool = False
    scoring: Scoring = "frontier-v1"
    requires: Requirements = Requirements()
    rulings: tuple[Ruling, ...] = ()
    title: str | None = field(default=None, metadata=UNHASHED)
    url: str | None = field(default=None, metadata=UNHASHED)

    def holds_model(self, model: str | None) -> bool:
        """Whether `model`, under any provider's spelling, is one that the benchmark allows."""
        if self.requires.models:
            return self.board_of(model) is not None
        return self.model is None or is_same_model(self.model, model)

    def board_of(self, model: str | None) -> str | None:
        """The benchmark's own id for `model`, if it has one."""
        return next((known for known in self.requires.models if is_same_model(known, model)), None)


def is_same_model(one: str | None, other: str | None) -> bool:
    """Whatever the route, letter case and punctuation. A longer name, such as kimi-k3-mini, is another model."""
    return _letters(one) == _letters(other)


def _letters(model: str | None) -> str:
    # OpenRouter puts a choice of route after a colon, Bedrock the maker before a dot, and Fireworks "p" for a point.
    name = re.sub(r":(free|nitro|floor|exacto)$|^([a-z]+\.)+(?=[a-z])", "", model_id(model))
    return re.sub(r"(?<=\d)[-p_](?=\d)", ".", name).translate(_NO_SEPARATORS)
