"""A run's figures, each with its coverage, for the cards and for a row of any ranking."""

from fhbuild.compare.statistics import wilson
from fhbuild.formatting import NOT_RECORDED, dollars, elapsed, joined, percent, plural
from fhbuild.records.results import Candidate, Scores
from fhbuild.report.standing import no_cost
from fhbuild.report.view import Entry, Facts, Text

COLUMNS = (
    "Pass rate",
    Text("Median cost per task", note="total cost ÷ passes"),
    Text("Cache, median", note="measured passes"),
    "Median time",
)


def interval(passes: int, valid: int) -> str:
    bounds = wilson(passes, valid)
    return f"95% CI {100 * (bounds.low or 0):.0f}–{bounds.high:.0%}" if bounds else ""


def _known(shown: str, note: str, unknown: str) -> Text:
    return Text(shown, note=note) if shown else Text(unknown, note=note, tone="muted")


def _over_passes(
    scores: Scores, shown: str, coverage: float, unknown: str = NOT_RECORDED, *, always: bool = False
) -> Text:
    """A figure of the passes that were measured, which says so unless all were."""
    if not scores.successful:
        return Text("No pass", tone="muted")
    measured = f"{round(coverage * scores.successful)}/{scores.successful} passes"
    return _known(shown, measured if always or coverage < 1 else "", unknown)


def cost_coverage(scores: Scores) -> str:
    return f"{round(scores.effective_cost_coverage * scores.expected)}/{scores.expected} tasks"


def _cost(scores: Scores, detail: str = "") -> Text:
    if scores.display_cost_per_pass is None:
        return Text(no_cost(scores), note=cost_coverage(scores) if scores.successful else detail, tone="muted")
    is_partial = scores.display_cost_is_lower_bound or scores.effective_cost_coverage < 1
    note = joined(detail, scores.display_cost_is_lower_bound and "Lower bound", is_partial and cost_coverage(scores))
    return Text(dollars(scores.display_cost_per_pass), note=note)


def _cache(scores: Scores) -> Text:
    shown = percent(scores.observed_cache_hit_rate_typical, "")
    return _over_passes(
        scores, shown, scores.cache_hit_rate_typical_n / (scores.successful or 1), "Unavailable", always=True
    )


def _time(scores: Scores, *, always: bool = False) -> Text:
    shown = elapsed(scores.observed_median_duration_seconds, "")
    return _over_passes(scores, shown, scores.duration_coverage, always=always)


def pass_rate(scores: Scores, *, with_interval: bool = False) -> Text:
    if scores.pass_rate is None:
        return Text("No valid trial", tone="muted")
    note = joined(
        f"{scores.successful}/{scores.completed}", with_interval and interval(scores.successful, scores.completed)
    )
    return Text(percent(scores.pass_rate), note=note, bar=scores.pass_rate)


def row_entries(scores: Scores, *, with_interval: bool = False) -> list[Entry]:
    """One for each of COLUMNS."""
    return [pass_rate(scores, with_interval=with_interval), _cost(scores), _cache(scores), _time(scores)]


def cards(candidate: Candidate) -> Facts:
    passes, total = candidate.successful, candidate.display_total_cost_usd
    rate = Text(percent(candidate.pass_rate), note=interval(passes, candidate.completed), tone="accent")
    division = "" if total is None else f"{dollars(total)} / {passes} {'pass' if passes == 1 else 'passes'}"
    items = [
        ("Pass rate", rate if candidate.completed else pass_rate(candidate)),
        ("Cost per pass", _cost(candidate, division)),
        ("Median successful runtime", _time(candidate, always=True)),
        ("Median cache hit rate", _cache(candidate)),
    ]
    return Facts(items, "cards")


def all_attempts(candidate: Candidate) -> str:
    valid = [cell for cell in candidate.all_cells if cell.is_valid]
    passes = sum(cell.success for cell in valid)
    return joined(f"{passes}/{len(valid)}", valid and percent(passes / len(valid)))


def details(candidate: Candidate) -> Facts:
    median = dollars(candidate.observed_median_cost_per_success, "")
    turns = "" if candidate.mean_turns is None else f"{candidate.mean_turns:.1f}"
    missing = candidate.expected - candidate.completed - candidate.infra_invalid
    gaps = joined(candidate.infra_invalid and f"{candidate.infra_invalid} invalid", missing and f"{missing} missing")
    items: list[tuple[str, Entry]] = [
        ("Tasks passed", Text(f"{candidate.successful} / {candidate.completed}", note=gaps)),
        ("Complete cost coverage", cost_coverage(candidate)),
        ("Median cost per successful task", _over_passes(candidate, median, candidate.cost_coverage, always=True)),
        ("Mean turns", _over_passes(candidate, turns, candidate.turns_coverage)),
    ]
    if candidate.side_calls:
        side = plural(candidate.side_calls, "side call")
        items.append(("Observed cost on the wire", Text(dollars(candidate.wire_cost_usd), note=f"with {side}")))
        items.append(
            ("Observed cost, main calls", Text(dollars(candidate.main_cost_usd), note="as a native log counts"))
        )
    if candidate.attempts > 1:
        items.append((f"All {candidate.attempts} attempts", all_attempts(candidate)))
    return Facts(items)
