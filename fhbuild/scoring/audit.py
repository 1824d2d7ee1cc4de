"""Flags that take a whole run to see, and how far all the flags could move its score."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from attrs import evolve, frozen

from fhbuild.formatting import one_line
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.results import Audit, Candidate, Cell, Flag, ScoredTrial, TrialResult
from fhbuild.records.values import Json, tables
from fhbuild.scoring.rules import rulings_on
from fhbuild.scoring.tools import tool_flags
from fhbuild.store.runs import CHECKS

_MIN_PEERS = 5
_FAR = 3.5 / 0.6745
"""In median absolute deviations: Iglewicz and Hoaglin's modified z-score of 3.5."""


def flag_on(cell: Cell, kind: str, summary: str, quote: str, *, file: str | None, moves_score: bool = False) -> Flag:
    return Flag(
        kind=kind,
        summary=summary,
        quote=one_line(quote),
        file=file,
        task=cell.id,
        attempt=cell.attempt,
        evidence=cell.evidence,
        moves_score=moves_score,
    )


def checkpoint_of(trial: ScoredTrial) -> str | None:
    """Our checkpoints keep their key when they are pruned and rebuilt."""
    built_at, result = trial.provisioning.get("created_at"), trial.result
    is_ours = result.calls_source == "ledger" and built_at
    return f"{result.checkpoint} of {built_at}" if is_ours else result.checkpoint


def _tally(kind: str, summary: str, values: Sequence[str | None]) -> Iterator[Flag]:
    counts = Counter(filter(None, values))
    if len(counts) > 1:
        quote = "; ".join(f"{value} ({number} of {counts.total()})" for value, number in counts.most_common())
        yield Flag(kind=kind, summary=summary.format(len(counts)), quote=one_line(quote))


def _conditions(trials: Sequence[ScoredTrial], candidate: Candidate) -> Iterator[Flag]:
    valid = [trial for trial in trials if trial.result.is_valid]
    yield from _tally("checkpoints", "The trials ran on {} checkpoints", [checkpoint_of(trial) for trial in valid])
    hardware = [", ".join(f"{key} {value}" for key, value in sorted(trial.hardware.items())) for trial in valid]
    yield from _tally("hardware", "The trials ran on {} kinds of hardware", hardware)
    yield from _tally("networks", "The trials had {} kinds of network", [trial.network for trial in valid])
    yield from _root_file_systems(valid)
    programs = [trial.host_programs and trial.host_programs[:12] for trial in valid]
    yield from _tally("host_programs", "The trials ran on {} different sets of this host's programs", programs)
    tables = [trial.result.cost_basis for trial in valid if trial.result.complete_cost_usd is not None]
    if others := sorted(set(filter(None, tables)) - {candidate.price_table}):
        yield Flag(kind="prices", summary="Recorded costs use another price table", quote=one_line(", ".join(others)))
    if candidate.unchecked:
        quote = f"{candidate.unchecked} of {candidate.completed} valid cells have only a trial.json"
        yield Flag(kind="unchecked", summary="Statuses are accepted unchecked", quote=quote)


def _root_file_systems(valid: Sequence[ScoredTrial]) -> Iterator[Flag]:
    """Tasks may differ in what they run on. One task's attempts may not, and nor may older tries and newer ones."""
    ours = [trial for trial in valid if trial.network]
    by_task = defaultdict(set)
    for trial in ours:
        by_task[trial.result.id].add(trial.root_fs)
    kinds = set().union(*by_task.values())
    if None in kinds or any(len(own) > 1 for own in by_task.values()):
        names = [trial.root_fs or "not recorded" for trial in ours]
        yield from _tally("root_file_systems", "The trials ran on {} kinds of root file system", names)


def _resampled(trials: Sequence[ScoredTrial], earlier: Sequence[TrialResult]) -> Iterator[Flag]:
    """A second sample is a second chance. It is in doubt unless the first was ended from outside."""
    worked = defaultdict(list)
    for result in earlier:
        if (result.usage_calls or result.usage_observed or result.is_valid) and not result.regrade_of:
            worked[result.id, result.attempt].append(result)
    for cell in (trial.result for trial in trials if trial.result.is_valid) if worked else ():
        others = (
            each for each in worked[cell.id, cell.attempt] if not cell.regrade_of or each.runtime != cell.regrade_of
        )
        before = [each for each in others if (each.started_at or "") <= (cell.started_at or "~")]
        if before:
            quote = "; ".join(each.error or f"an earlier try is a {each.status}" for each in before)
            is_in_doubt = any(each.success != cell.success if each.is_valid else not each.abort for each in before)
            summary = "Sampled again after its agent had worked"
            yield flag_on(cell, "resampled", summary, quote, file=before[0].evidence, moves_score=is_in_doubt)


def _unsound_tasks(trials: Sequence[ScoredTrial], checks: Json) -> Iterator[Flag]:
    problems = {}
    for task in tables(checks.get("tasks")):
        found = ["its own solution fails"] if task.get("solution") == "fail" else []
        if task.get("untouched") == "pass":
            found.append("it passes with nothing done")
        problems[str(task.get("id"))] = ", and ".join(found)
    for cell in (trial.result for trial in trials):
        if problem := problems.get(cell.id):
            yield flag_on(cell, "unsound_task", "The task failed `check`", problem, file=CHECKS, moves_score=True)


def _proposing(flag: Flag, candidate: Candidate) -> Flag:
    if flag.kind != "looked_up" or not flag.moves_score or candidate.scoring != "frontier-v1.1":
        return flag
    return evolve(flag, quote=f"{flag.quote}; a pass that it gained so belongs in benchmark.rulings")


def _idle_rulings(candidate: Candidate, benchmark: Benchmark) -> Iterator[Flag]:
    cells = {(cell.id, cell.attempt): cell for cell in candidate.all_cells}
    for key, ruling in rulings_on(candidate.run, benchmark).items():
        cell = cells.get(key)
        if cell is None or not (cell.ruling or cell.status == "missing"):
            quote = one_line(f"{ruling.task}, attempt {ruling.attempt}: {ruling.reason}")
            yield Flag(kind="idle_ruling", summary="A ruling names no pass of this run", quote=quote)


def _images(trials: Sequence[ScoredTrial]) -> Iterator[Flag]:
    """Tasks have images of their own, so only one task's attempts are compared."""
    first: dict[str, set[str]] = {}
    for trial in trials:
        digests, cell = set(trial.image_digests), trial.result
        # A try that ended before a separate verifier started has fewer.
        if digests and not (digests <= (seen := first.setdefault(cell.id, digests)) or seen <= digests):
            quote = ", ".join(sorted(digests ^ seen))
            yield flag_on(
                cell, "image_digests", "The task's attempts ran on different images", quote, file=cell.evidence
            )


@frozen
class _Measure:
    name: str
    of: Callable[[Cell], float | None]
    least_gap: float
    """From the median; a smaller one is noise, however alike the other cells are."""
    is_rate: bool = False


_MEASURES = (
    _Measure("duration_seconds", lambda cell: cell.duration_seconds, 60),
    _Measure("turns", lambda cell: cell.turns, 10),
    _Measure("input_tokens", lambda cell: cell.input_tokens, 10_000),
    _Measure("output_tokens", lambda cell: cell.output_tokens, 2_000),
    _Measure("cache_hit_rate_normalized", lambda cell: cell.cache_hit_rate_normalized, 0.3, is_rate=True),
    _Measure("cost_usd", lambda cell: cell.display_cost_usd, 0.05),
)


def _far_from_peers(cells: Sequence[Cell], measure: _Measure) -> Iterator[tuple[Cell, str]]:
    known = [(cell, value) for cell in cells if (value := measure.of(cell)) is not None]
    if len(known) < _MIN_PEERS:
        return
    # Sizes vary by factors. The offset keeps zero finite.
    scaled = [value if measure.is_rate else math.log(value + measure.least_gap / 100) for _, value in known]
    middle, usual = median(scaled), median(value for _, value in known)
    reach = max(_FAR * median(abs(each - middle) for each in scaled), 0 if measure.is_rate else math.log(4))
    for (cell, value), position in zip(known, scaled, strict=True):
        if abs(position - middle) > reach and abs(value - usual) > measure.least_gap:
            yield cell, f"{measure.name} {round(value, 2):.10g} against a median of {round(usual, 2):.10g}"


def _outliers(cells: Sequence[Cell]) -> Iterator[Flag]:
    """Within a suite, since suites differ in scale."""
    suites, findings = defaultdict(list), defaultdict(list)
    for cell in cells:
        if cell.is_valid:
            suites[cell.id.rpartition("/")[0]].append(cell)
    for peers in suites.values():
        for measure in _MEASURES:
            for cell, quote in _far_from_peers(peers, measure):
                findings[cell].append(quote)
    for cell, quotes in findings.items():
        yield flag_on(cell, "outlier", "Far from the other tasks of its suite", "; ".join(quotes), file=cell.evidence)


def audit(
    candidate: Candidate,
    benchmark: Benchmark,
    trials: Sequence[ScoredTrial],
    earlier: Sequence[TrialResult],
    checks: Json,
    unreadable: Sequence[Flag],
) -> Audit:
    """`trials` are the tries that stand for a trial, and `earlier` the others. `checks` is the run's checks.json."""
    flags = [
        *unreadable,
        *tool_flags(candidate.harness_config, trials),
        *_conditions(trials, candidate),
        *_idle_rulings(candidate, benchmark),
        *(_proposing(flag, candidate) for trial in trials for flag in trial.flags),
        *_resampled(trials, earlier),
        *_unsound_tasks(() if candidate.rehearsal else trials, checks),
        *_images(trials),
        *_outliers(candidate.all_cells),
    ]
    doubted = {flag.evidence for flag in flags if flag.moves_score}
    tried = [cell for cell in candidate.counted_cells if cell.status != "missing"]
    in_doubt = [cell for cell in tried if cell.evidence in doubted and not cell.ruling]
    low = candidate.successful - sum(cell.success for cell in in_doubt)
    return Audit(
        passes=candidate.successful,
        cells=len(tried),
        cells_in_doubt=len(in_doubt),
        passes_low=low,
        passes_high=low + len(in_doubt),
        pass_rate=candidate.pass_rate,
        pass_rate_low=low / len(tried) if tried else None,
        pass_rate_high=(low + len(in_doubt)) / len(tried) if tried else None,
        flags=tuple(sorted(flags, key=lambda flag: (flag.task is not None, not flag.moves_score))),
    )
