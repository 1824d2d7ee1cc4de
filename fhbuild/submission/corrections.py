"""The scoring rules that were corrected after a release, and what each may change in a score that it stored."""

from collections import defaultdict
from pathlib import Path

from attrs import evolve, frozen

from fhbuild.evidence.recorded import read_typed
from fhbuild.records.results import Correction, ScoredTrial, TrialResult

RULES = 2
"""The present revision. A correction raises it, and is listed below and in CHANGELOG.md."""
_OUTCOME = (
    *("status", "success", "included_in_efficiency", "error", "reward", "timeout_scope", "harness_exception"),
    *("completed_with_agent_exception", "usage_unavailable_reason"),
)
_USAGE = (
    *("cost_usd", "cost_first_cold_usd", "observed_cost_usd", "wire_cost_usd", "main_cost_usd", "cost_source"),
    *("cost_unavailable_reason", "pricing", "input_tokens", "cached_input_tokens", "cache_write_tokens"),
    *("output_tokens", "first_turn_input_tokens", "first_turn_cached_tokens", "turns", "cache_hit_rate"),
    *("cache_hit_rate_normalized", "cache_hit_rate_with_first_turn", "observed_raw_cache_rate", "observed_usage"),
    *("requests", "usage_calls", "side_calls", "usage_observed", "usage_status", "usage_source", "calls_source"),
)


@frozen
class _Rule:
    since: int
    text: str
    fields: tuple[str, ...]
    takes_passes: bool = False


_RULES: dict[Correction, _Rule] = {
    "verifier_failure": _Rule(
        2, "a verifier's timeout or missing reward after the agent's work is a failure", _OUTCOME
    ),
    "reward_range": _Rule(2, "rewards with no `reward` key never pass on a value outside 0 to 1", _OUTCOME, True),
    "recorded_exception": _Rule(2, "an agent's exception is read wherever the runner recorded it", _OUTCOME),
    "configured_model": _Rule(2, "a model that only a trial's config names is read from there", ("model", *_USAGE)),
    "usage_reading": _Rule(2, "usage is read in more spellings, and is unknown where it does not add up", _USAGE),
    "cache_writes": _Rule(2, "cache writes that only a log records are priced as writes", _USAGE),
    "atif_totals": _Rule(2, "an ATIF trajectory's totals settle its turns, and count its other files", _USAGE),
    "dsh_calls": _Rule(2, "a DSH compaction is a call, and a forked session's copied calls count once", _USAGE),
}


class StoredScores:
    """One run's tries as an earlier release scored them."""

    def __init__(self, trial_files: list[Path], revision: int) -> None:
        stored = (read_typed(path, TrialResult) for path in trial_files)
        self._stored, self._revision = {result.evidence: result for result in stored if result}, revision
        self.changed: dict[str, list[tuple[TrialResult, TrialResult]]] = defaultdict(list)
        """By the text of a rule, the tries that it changes: as stored, and as they score now."""

    def amend(self, trials: list[ScoredTrial]) -> list[ScoredTrial]:
        """Give each try its stored values, but only those that a rule which bears on it can change."""
        results = [self._as_stored(trial) for trial in trials]
        pairs = list(zip(trials, results, strict=True))
        # A job's attempts are numbered valid first, so one changed outcome renumbers its task.
        renumbered = {result.id for trial, result in pairs if result.is_valid != trial.result.is_valid}
        return [
            evolve(trial, result=evolve(result, attempt=self._stored.get(result.evidence, result).attempt))
            if result.id in renumbered
            else evolve(trial, result=result)
            for trial, result in pairs
        ]

    def _as_stored(self, trial: ScoredTrial) -> TrialResult:
        now = result = trial.result
        stored = self._stored.get(now.evidence, now)
        for rule in (_RULES[name] for name in dict.fromkeys(trial.corrections)):
            amended = evolve(now, **{name: getattr(stored, name) for name in rule.fields})
            if rule.since > self._revision and amended != now and (amended.success == now.success or rule.takes_passes):
                self.changed[rule.text].append((stored, now))
                result = evolve(result, **{name: getattr(stored, name) for name in rule.fields})
        return result
