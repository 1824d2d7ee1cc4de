"""A run's figures, each with its basis and coverage, for the cards and for a row of any ranking."""

from collections.abc import Sequence

from attrs import evolve

from fhbuild.formatting import NOT_RECORDED, dollars, duration, elapsed, joined, percent, plural
from fhbuild.records.benchmark import Scoring
from fhbuild.records.comparison import REHEARSAL, Interval
from fhbuild.records.results import Candidate, Cell, Scores
from fhbuild.report.cells import no_cost_reason
from fhbuild.report.glossary import label
from fhbuild.report.standing import no_cost
from fhbuild.report.view import Entry, Text

COLUMNS: dict[Scoring, tuple[Entry, ...]] = {
    "frontier-v1": (
        label("Passed", "Pass rate"),
        Text("Median cost per task", "first-cold cost ÷ passes", terms=("Median cost per task", "First-cold")),
        label("Median cache hit rate", "Cache, median", "measured passes"),
        label("Median successful runtime", "Median time", "over passes"),
    ),
    "frontier-v1.1": (
        label("Passed", "Pass rate"),
        label("Cost per pass"),
        label("Cache hit rate"),
        label("Time per pass"),
    ),
}
_WORDED_HERE = ("lower bound", "first-cold", "over passes")
"""Those of `Scores.qualifiers` that a page gives with their coverage, or in a column's head."""


def interval_text(bounds: Interval | None) -> str:
    return f"95% CI {100 * (bounds.low or 0):.0f}–{bounds.high:.0%}" if bounds else ""


def interval(scores: Scores) -> str:
    return interval_text(scores.pass_rate_interval)


def counted(scores: Scores) -> str:
    """What `expected` and `completed` count."""
    return "tasks" if scores.expected == len(scores.task_details) else "trials"


def priced(scores: Scores) -> str:
    """How many have a complete cost, out of all."""
    return f"{round(scores.effective_cost_coverage * scores.expected)}/{scores.expected}"


def cost_coverage(scores: Scores) -> str:
    return f"{priced(scores)} {counted(scores)}"


def over_passes(scores: Scores, shown: str, coverage: float, unknown: str = NOT_RECORDED) -> Text:
    """A figure of the passes that were measured, with how many those were."""
    if not scores.successful:
        return Text("No pass", tone="muted")
    note = f"{round(coverage * scores.successful)}/{scores.successful} passes"
    return Text(shown or unknown, note, "" if shown else "muted", terms=("Over passes",))


def cost_basis(scores: Scores) -> str:
    return "first-cold" if scores.scoring == "frontier-v1" else ""


def cost(scores: Scores, detail: str = "", usd: float | None = None) -> Text:
    """The cost per pass, or `usd` of the same trials, with all that qualifies it."""
    usd = scores.display_cost_per_pass if usd is None else usd
    if usd is None:
        reasons = {no_cost_reason(cell).text for cell in scores.counted_cells if cell.is_valid}
        why = reasons.pop() if reasons == {"Model has no price"} else cost_coverage(scores)
        return Text(no_cost(scores), why if scores.successful else detail, "muted", terms=("Cost per pass",))
    is_lower_bound = scores.display_cost_is_lower_bound
    note = joined(
        detail,
        *(word for word in scores.qualifiers.get("display_cost_per_pass", ()) if word not in _WORDED_HERE),
        is_lower_bound and "Lower bound",
        (is_lower_bound or scores.effective_cost_coverage < 1) and cost_coverage(scores),
    )
    return Text(dollars(usd), note, terms=("Lower bound",) if is_lower_bound else ())


def labelled_cost(scores: Scores, detail: str = "") -> Text:
    """The cost per pass where no column's head gives its basis."""
    basis = cost_basis(scores) if scores.display_total_cost_usd is not None else ""
    text = cost(scores, joined(detail, basis))
    terms = ("Cost per pass", "First-cold") if basis else ("Cost per pass",)
    return evolve(text, terms=tuple(dict.fromkeys(terms + text.terms)))


def spent(candidate: Candidate, words: str = "") -> Text:
    """The whole spend, over every attempt and try. `words` follow the amount."""
    if candidate.rehearsal:
        return label(REHEARSAL, "Nothing spent")
    if candidate.spent_usd is None:
        return label("Spent", "Spend unknown", tone="muted")
    trials = sum(cell.status != "missing" for cell in candidate.all_cells)
    earlier = candidate.earlier_tries and plural(len(candidate.earlier_tries), "earlier try")
    note = joined(plural(trials, "trial"), earlier, candidate.spent_is_lower_bound and "Lower bound")
    terms = ("Spent", "Lower bound") if candidate.spent_is_lower_bound else ("Spent",)
    return Text(f"{dollars(candidate.spent_usd)} {words}".strip(), note, terms=terms)


def cache(scores: Scores) -> Text:
    if scores.scoring != "frontier-v1":
        return label("Cache hit rate", percent(scores.cache_hit_rate, "Unavailable"))
    shown = percent(scores.observed_cache_hit_rate_typical, "")
    text = over_passes(scores, shown, scores.cache_hit_rate_typical_n / (scores.successful or 1), "Unavailable")
    return evolve(text, terms=("Median cache hit rate",))


def time(scores: Scores) -> Text:
    if scores.scoring != "frontier-v1":
        return label("Time per pass", duration(scores.time_per_pass) if scores.time_per_pass else "Unavailable")
    text = over_passes(scores, elapsed(scores.observed_median_duration_seconds, ""), scores.duration_coverage)
    return evolve(text, terms=("Median successful runtime",))


def has_uncounted_attempts(scores: Scores) -> bool:
    return scores.scoring == "frontier-v1" and bool(scores.later_attempts)


def all_attempts(cells: Sequence[Cell]) -> str:
    """The passes and the pass rate over every attempt."""
    valid = [cell for cell in cells if cell.is_valid]
    passes = sum(cell.success for cell in valid)
    return joined(f"{passes}/{len(valid)}", valid and percent(passes / len(valid)))


def pass_rate(scores: Scores, *, with_interval: bool = False) -> Entry:
    """With several attempts, the rate over all of them stands under that of the first."""
    note = joined(f"{scores.successful}/{scores.completed}", with_interval and interval(scores))
    rate = Text(percent(scores.pass_rate), note, bar=scores.pass_rate)
    if scores.pass_rate is None:
        rate = Text("No valid trial", tone="muted")
    if has_uncounted_attempts(scores):
        return rate, label("All attempts", f"all attempts: {all_attempts(scores.all_cells)}", tone="muted")
    return rate


def row_entries(scores: Scores, *, with_interval: bool = False) -> list[Entry]:
    """One for each of COLUMNS."""
    taken = time(scores)
    if scores.duration_coverage == 1:
        taken = evolve(taken, note="")  # The column's head says that it is over passes.
    return [pass_rate(scores, with_interval=with_interval), cost(scores), cache(scores), taken]
