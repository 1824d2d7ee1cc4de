"""From the records of a trial's model calls to its token totals."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter

from attrs import evolve, fields_dict, frozen

from fhbuild.records.ledger import Call, Usage
from fhbuild.records.results import Correction

UNKNOWN = Usage()
_COUNTS = tuple(fields_dict(Usage))
_counts = attrgetter(*_COUNTS)


def known_sum[Number: (int, float)](values: Iterable[Number | None]) -> Number | None:
    """None, not zero, when no value is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def added(usages: Iterable[Usage | None]) -> Usage:
    columns = zip(*map(_counts, filter(None, usages)), strict=True)
    return Usage(**dict(zip(_COUNTS, map(known_sum, columns), strict=False)))


def is_whole(usage: Usage | None) -> bool:
    """Whether it can be priced. Zero tokens in and out is how harnesses write "unknown"."""
    if usage is None or usage.input_tokens is None or usage.output_tokens is None:
        return False
    return usage.input_tokens + usage.output_tokens > 0


def billed(usage: Usage | None) -> tuple[int, ...]:
    """The counts that have a price, with zero for an unknown one."""
    own = usage or UNKNOWN
    return own.input_tokens or 0, own.cached_tokens or 0, own.cache_write_tokens or 0, own.output_tokens or 0


def has_tokens(usage: Usage | None) -> bool:
    if usage is None:
        return False
    return bool(usage.input_tokens or usage.output_tokens or usage.cached_tokens or usage.cache_write_tokens)


@frozen(kw_only=True)
class CallLog:
    """One source's account of a trial."""

    source: str
    calls: tuple[Call, ...]
    """Those that were served, or may have been."""
    unmeasured: int = 0
    """Further calls that it shows to have happened, and has no figure for."""
    merged: int = 0
    """Further calls whose usage is folded into that of `calls`."""
    totals: Usage | None = None
    """Its own sum, where it gives one."""
    knows_first_call: bool = True
    corrections: tuple[Correction, ...] = ()

    @cached_property
    def summed(self) -> Usage:
        return added(call.usage for call in self.calls)

    @cached_property
    def measured(self) -> int:
        return sum(call.outcome == "served" and is_whole(call.usage) for call in self.calls) + self.merged

    @property
    def requests(self) -> int:
        return len(self.calls) + self.unmeasured + self.merged

    @property
    def is_complete(self) -> bool:
        return 0 < self.measured == self.requests

    @property
    def best_totals(self) -> Usage | None:
        """A log's own sum may leave out its sub-agents."""
        options = [usage for usage in (self.is_complete and self.summed, self.totals) if usage and is_whole(usage)]
        return max(options, key=lambda usage: usage.input_tokens or 0, default=None)


@frozen(kw_only=True)
class Metering:
    totals: Usage = UNKNOWN
    totals_source: str | None = None
    log: CallLog | None = None
    first_call: Usage = UNKNOWN
    turns: int | None = None
    observed: Usage | None = None
    """What the per-call records show at the least."""
    side_calls: int = 0
    wire: Usage | None = None
    main: Usage | None = None
    """With side calls: the usage with them, and without."""
    logged_writes: int | None = None
    """Cache writes, by a log that adds up to the totals. Harbor's totals have no place for them."""
    problem: str | None = None
    """Why the counts do not add up."""
    corrections: tuple[Correction, ...] = ()

    @property
    def is_used(self) -> bool:
        answered = self.log is not None and any(call.outcome != "pending" for call in self.log.calls)
        return answered or has_tokens(self.totals) or self.problem is not None


def overcounted_cache(usage: Usage) -> str | None:
    """Input includes the cache, so it cannot be the smaller."""
    cache = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
    if usage.input_tokens is None or cache <= usage.input_tokens:
        return None
    return f"{cache} tokens of cache reads and writes are more than the {usage.input_tokens} of input"


def _first_problem(log: CallLog | None) -> str | None:
    calls = log.calls if log else ()
    return next((f"call {call.id}: {call.usage_problem}" for call in calls if call.usage_problem), None)


def from_ledger(log: CallLog) -> Metering:
    """Nothing that an agent wrote has a say. A call that offers no tools, such as for a title, is a side call."""
    main = [call for call in log.calls if call.tools_offered] or list(log.calls)
    first = next((call for call in main if call.outcome == "served"), None)
    side_calls = len(log.calls) - len(main)
    return Metering(
        totals=log.summed if log.is_complete else UNKNOWN,
        totals_source=log.source if log.is_complete else None,
        log=log,
        first_call=_first_call(first, log, log.summed),
        turns=len(log.calls) or None,
        observed=log.summed if has_tokens(log.summed) else None,
        side_calls=side_calls,
        wire=log.summed if side_calls else None,
        main=added(call.usage for call in main) if side_calls else None,
        problem=_first_problem(log),
        corrections=log.corrections,
    )


def from_logs(reported: Usage, logs: Iterator[CallLog], relay: CallLog | None, *, was_closed: bool) -> Metering:
    """The runner's totals stand where it has them. `logs` is best first, and is read no further than needed.

    Logs of a runner that was killed were never closed, so they may lack their last calls.
    """
    problem = overcounted_cache(reported)
    metering = _chosen(UNKNOWN if problem else reported, logs, relay, was_closed=was_closed)
    if metering.totals_source != "runner_totals" and (problem := problem or overcounted_cache(metering.totals)):
        metering = evolve(metering, corrections=("usage_reading",))
        if overcounted_cache(metering.totals):
            metering = evolve(metering, totals=UNKNOWN, totals_source=None, observed=None)
    log = metering.log
    if log and (logged := log.summed.input_tokens or 0) > (totals := metering.totals.input_tokens or logged):
        problem = problem or f"its {log.source} log has {logged} tokens of input, and the runner's totals {totals}"
    corrections = (*metering.corrections, *(log.corrections if log else ()))
    return evolve(metering, problem=problem or _first_problem(log), corrections=corrections)


def _chosen(reported: Usage, logs: Iterator[CallLog], relay: CallLog | None, *, was_closed: bool) -> Metering:
    if is_whole(reported):
        log = _matching(reported, chain(logs, [relay] if relay else []))
        metering = _with_totals(reported, "runner_totals", log)
    else:
        # A relay sees every call, so its gaps are gaps in any other log too.
        log = relay if relay and relay.calls else _fullest(list(logs))
        if log and was_closed and (totals := log.best_totals):
            metering = _with_totals(totals, log.source, log)
        else:
            return _without_totals(reported, log, is_all_there=was_closed and log is not relay)
    if relay and metering.turns and relay.measured > metering.turns:
        return evolve(metering, side_calls=relay.measured - metering.turns, wire=relay.summed, main=metering.totals)
    return metering


def _matching(totals: Usage, logs: Iterable[CallLog]) -> CallLog | None:
    """The first log that adds up to the totals, which proves that it lacks no call; else the fullest."""
    seen = []
    for log in logs:
        if log.calls and log.summed.input_tokens == totals.input_tokens:
            return evolve(log, unmeasured=0, calls=tuple(call for call in log.calls if has_tokens(call.usage)))
        seen.append(log)
    return _fullest(seen)


def _fullest(logs: Sequence[CallLog]) -> CallLog | None:
    def rank(log: CallLog) -> tuple[bool, ...]:
        return log.is_complete, has_tokens(log.summed), log.best_totals is not None

    return max((log for log in logs if has_tokens(log.summed) or log.best_totals), key=rank, default=None)


def _with_totals(totals: Usage, source: str, log: CallLog | None) -> Metering:
    alike = [own for own in (log.summed, log.totals) if own and own.input_tokens == totals.input_tokens] if log else []
    if totals.cached_tokens is None and alike:
        totals = evolve(totals, cached_tokens=alike[0].cached_tokens)
    writes = next(filter(None, (own.cache_write_tokens for own in alike)), None)
    known = Metering(totals=totals, totals_source=source, logged_writes=writes)
    if log is None or not log.calls:
        return evolve(known, corrections=log.corrections if log else ())
    first_call = _first_call(log.calls[0], log, totals)
    return evolve(known, log=log, first_call=first_call, turns=len(log.calls) + log.merged, observed=totals)


def _without_totals(reported: Usage, log: CallLog | None, *, is_all_there: bool) -> Metering:
    if log is None or not has_tokens(log.summed):
        return Metering(totals=reported)
    known = _with_totals(log.summed, log.source, log) if is_all_there else Metering(log=log, observed=log.summed)
    return evolve(known, totals=reported, totals_source=None)


def _first_call(call: Call | None, log: CallLog, totals: Usage) -> Usage:
    if call is None or call.usage is None or not has_tokens(call.usage) or not log.knows_first_call:
        return UNKNOWN
    # Zero is often left out. It is zero if the other calls account for every cached token.
    if call.usage.cached_tokens is None and (totals.cached_tokens or 0) <= (log.summed.cached_tokens or 0):
        return evolve(call.usage, cached_tokens=0)
    return call.usage


def normalized_cache_rate(input_tokens: int | None, cached: int | None, first_cached: int | None) -> float | None:
    if not input_tokens or cached is None or first_cached is None:
        return None
    return max(0, cached - first_cached) / input_tokens
