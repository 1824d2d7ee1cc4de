"""A run's trials, explained together."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fhbuild.analysis.cache import NO_MARKER
from fhbuild.analysis.spend import dearest_first
from fhbuild.analysis.trial import DEAREST, explain_trial
from fhbuild.evidence.transcript import read_transcript, redactor_for
from fhbuild.evidence.usage import known_sum
from fhbuild.formatting import dollars, plural
from fhbuild.records.analysis import BreakGroup, CacheBreak, Cause, RunAnalysis, Spend, TrialAnalysis
from fhbuild.records.results import ScoredRun
from fhbuild.records.variant import Variant

_CAUSES: dict[Cause, str] = {
    "system_changed": "The system prompt changes",
    "tools_changed": "The tools change",
    "history_changed": "Earlier messages change",
    "compacted": "The history is compacted",
    "settings_changed": "The request's settings change",
    "provider_miss": "The provider missed an intact prefix",
}


def explain_run(run: ScoredRun, variant: Variant) -> RunAnalysis:
    """At the prices of `variant`. `run` must have its tries' calls. One transcript is in memory at a time."""
    prices, redactor = variant.benchmark.prices, redactor_for(variant, run)
    trials = (run.trials[cell.evidence] for cell in run.candidate.all_cells if cell.evidence in run.trials)
    return summarize(explain_trial(each, redactor.masked(read_transcript(each)), prices, redactor) for each in trials)


def summarize(analyses: Iterable[TrialAnalysis]) -> RunAnalysis:
    trials = list(analyses)
    spends = [trial.spend for trial in trials]
    breaks = tuple(each for trial in trials for each in trial.cache_breaks)
    results = (each for trial in trials for each in trial.dearest)
    return RunAnalysis(
        trials={trial.evidence or "": trial for trial in trials},
        transcripts=sum(trial.has_transcript for trial in trials),
        spend=Spend(
            usd=known_sum(spend.usd for spend in spends),
            by_source=dearest_first(summed(spend.by_source for spend in spends)),
            by_price=summed(spend.by_price for spend in spends),
            is_lower_bound=any(spend.is_lower_bound for spend in spends),
        ),
        dearest=tuple(heapq.nlargest(DEAREST, results, key=lambda each: each.usd)),
        cache_breaks=breaks,
        break_groups=tuple(sorted(_groups(breaks, trials), key=lambda group: (-(group.lost_usd or 0), -group.breaks))),
        unexplained_miss_usd=sum(trial.unexplained_miss_usd for trial in trials),
        findings=tuple(each for trial in trials for each in trial.findings),
    )


def summed(splits: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total: defaultdict[str, float] = defaultdict(float)
    for split in splits:
        for name, usd in split.items():
            total[name] += usd
    return dict(total)


def _groups(breaks: Sequence[CacheBreak], trials: Sequence[TrialAnalysis]) -> Iterator[BreakGroup]:
    follow_ups = sum(trial.follow_ups for trial in trials)
    for cause in _CAUSES:
        if members := [each for each in breaks if each.cause == cause]:
            how_often = "every call" if 1 < len(members) == follow_ups else plural(len(members), "call")
            yield BreakGroup(
                cause=cause,
                summary=f"{_what_happened(cause, members)} on {how_often}",
                breaks=len(members),
                trials=len({each.evidence for each in members}),
                lost_usd=known_sum(each.lost_usd for each in members),
                example=max(members, key=lambda each: each.lost_usd or 0),
            )


def _what_happened(cause: Cause, breaks: Sequence[CacheBreak]) -> str:
    """A missing marker has no cause of its own, and counts as a setting."""
    unmarked = sum(each.where == NO_MARKER for each in breaks)
    if unmarked == len(breaks):
        return "Too few cache_control markers are set"
    return f"{_CAUSES[cause]}, or too few cache_control markers are set," if unmarked else _CAUSES[cause]


def group_line(group: BreakGroup, spend: Spend) -> str:
    if group.lost_usd is None or spend.usd is None:
        return f"{group.summary}: the loss is unknown"
    return f"{group.summary}: {dollars(group.lost_usd)} of {dollars(spend.usd)}"
