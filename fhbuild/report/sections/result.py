"""The Result section: four cards, and the smaller figures under them."""

from attrs import evolve

from fhbuild.formatting import dollars, joined, percent, plural
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Candidate
from fhbuild.report import metrics
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.view import Block, Entry, Facts, Labels, Section, Text


def _pass_rate(candidate: Candidate) -> Entry:
    rate = Text(percent(candidate.pass_rate), metrics.interval(candidate), "accent", terms=("Passed", "95% CI"))
    if not candidate.completed:
        rate = Text("No valid trial", tone="muted")
    if metrics.has_uncounted_attempts(candidate):
        every = f"all {candidate.attempts} attempts: {metrics.all_attempts(candidate.all_cells)}"
        return evolve(rate, note=joined("attempt 1", rate.note)), label("All attempts", every, tone="code")
    if before := candidate.before_rulings:
        return rate, label("Ruled a failure", f"before rulings: {percent(before.pass_rate)}", tone="code")
    return rate


def _cards(candidate: Candidate) -> Facts:
    total, is_v1 = candidate.display_total_cost_usd, candidate.scoring == "frontier-v1"
    division = f"{dollars(total)} / {plural(candidate.successful, 'pass')}" if is_v1 and total is not None else ""
    items = [
        ("Pass rate", _pass_rate(candidate)),
        ("Cost per pass", metrics.labelled_cost(candidate, division)),
        ("Median successful runtime" if is_v1 else "Time per pass", metrics.time(candidate)),
        ("Median cache hit rate" if is_v1 else "Cache hit rate", metrics.cache(candidate)),
    ]
    return Facts(items, "cards")


def _typical_cost(candidate: Candidate) -> tuple[str, Entry]:
    if candidate.scoring != "frontier-v1":
        per_task = metrics.cost(candidate, usd=candidate.cost_per_task)
        return "Cost per task", evolve(per_task, terms=("Cost per task", *per_task.terms))
    shown = dollars(candidate.observed_median_cost_per_success, "")
    median = metrics.over_passes(candidate, shown, candidate.cost_coverage)
    return "Median cost per successful task", evolve(median, note=joined(median.note, shown and "first-cold"))


def _details(candidate: Candidate) -> Facts:
    turns = "" if candidate.mean_turns is None else f"{candidate.mean_turns:.1f}"
    missing = candidate.expected - candidate.completed - candidate.infra_invalid
    timeouts = sum(bool(cell.timeout_scope) for cell in candidate.counted_cells)
    gaps = joined(
        timeouts and f"{timeouts} timed out",
        candidate.infra_invalid and f"{candidate.infra_invalid} invalid",
        missing and f"{missing} missing",
    )
    passed = label("Passed", f"{candidate.successful} / {candidate.completed}", gaps)
    items: list[tuple[str, Entry]] = [
        (f"{metrics.counted(candidate).capitalize()} passed", passed),
        ("Complete cost coverage", metrics.cost_coverage(candidate)),
        _typical_cost(candidate),
        ("Mean turns", metrics.over_passes(candidate, turns, candidate.turns_coverage)),
    ]
    if candidate.side_calls:
        side = f"with {plural(candidate.side_calls, 'side call')}"
        items += [
            ("Observed cost on the wire", label("Observed", dollars(candidate.wire_cost_usd), side)),
            (
                "Observed cost, main calls",
                label("Observed", dollars(candidate.main_cost_usd), "as a native log counts"),
            ),
        ]
    if before := candidate.before_rulings:
        figures = joined(f"{before.successful} / {before.scored}", f"{dollars(before.cost_per_pass)} per pass")
        items.append(
            ("Before rulings", label("Ruled a failure", figures, joined(before.cost_is_lower_bound and "Lower bound")))
        )
    return Facts(items)


def section(report: ReportInput) -> Section:
    blocks: list[Block] = [_cards(report.candidate), _details(report.candidate)]
    if report.candidate.rehearsal:
        blocks.append(Labels([label(REHEARSAL, note="scripted solutions, nothing spent", tone="accent")]))
    return Section("result", "Result", blocks)
