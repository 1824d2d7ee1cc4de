"""measurement-notes.json: the explanations that the page's compact labels stand for."""

from typing import Any

from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.tries import FORMAT_VERSION
from fhbuild.report.axes import frontier
from fhbuild.report.inputs import ReportInput
from fhbuild.report.ranking import chart_of
from fhbuild.report.tasks import partial_cells

NOTES = "measurement-notes.json"
_DEFINITIONS = {
    "Median cost per task": "FrontierHarness's name for the cost per pass. It is not a statistical median.",
    "Cost per pass": "The available costs of all tasks' first attempts, failures included, divided by the passes. "
    "A task counts its first-cold cost, or else its observed cost. Prices are the table's, not a bill.",
    "Lower bound": "Some task's cost is missing, or lacks a call's usage or the first call's cold-start adjustment.",
    "Median cache hit rate": "The median, over the measured passes, of cached input without the first call's over all "
    "input. With fewer measured passes than passes, the aggregate in candidate.json stays null.",
    "Raw cached ÷ input": "A task row's observed ratio where the normalized rate is unknown. It is in no aggregate.",
    "Median successful runtime": "The runner's wall time for a whole trial, over the measured passes. Not latency.",
    "95% CI": "The Wilson interval of the pass rate over the valid tasks.",
    "Unranked": "No matched control shows that the conditions equal the baselines', or some task has no valid result.",
    "Provisional": "Placed and ranked by display_rank=true. It is not comparable, and never on the frontier.",
    "Unchecked": "A recorded status with no raw evidence behind it.",
    "★ Solved": "A pass on a task for which every baseline has exactly one cell, a valid failure.",
    REHEARSAL: "A script played each task's reference solution. Its costs exercise the metering; none was spent.",
}


def measurement_notes(subject: ReportInput) -> dict[str, Any]:
    candidate, costs, standing = subject.candidate, subject.run.cost_audit, subject.standing
    cells, (observed_costs, raw_rates) = candidate.task_details, partial_cells(candidate)
    chart = chart_of(candidate, standing, subject.benchmark, subject.baselines)
    return {
        "format_version": FORMAT_VERSION,
        "label": candidate.label,
        "variant_id": candidate.variant_id,
        "rehearsal": candidate.rehearsal,
        "standing": standing,
        "comparable": candidate.comparable,
        "methodology_notes": candidate.methodology_notes,
        "frontier": [point.name for point in frontier(chart.points)],
        "cost": {
            "cost_per_pass": candidate.display_cost_per_pass,
            "total_usd": candidate.display_total_cost_usd,
            "passes": candidate.successful,
            "is_lower_bound": candidate.display_cost_is_lower_bound,
            "true_median_cost_per_task": candidate.median_cost_per_task,
            "complete_task_coverage": candidate.effective_cost_coverage,
            "requests": costs.requests,
            "requests_with_usage": costs.usage_calls,
            "tasks_with_observed_cost_only": observed_costs,
            "tasks_without_cost": [cell.id for cell in cells if cell.display_cost_usd is None],
            "price_table": candidate.price_table,
            "prices_overridden": candidate.prices_overridden,
        },
        "cache": {
            "observed_median": candidate.observed_cache_hit_rate_typical,
            "measured_passes": candidate.cache_hit_rate_typical_n,
            "passes_without_a_rate": [c.id for c in cells if c.success and c.cache_hit_rate_normalized is None],
            "tasks_with_raw_rate_only": raw_rates,
        },
        "exclusive_solves": sorted(subject.exclusive),
        "comparison": subject.comparison,
        "definitions": _DEFINITIONS,
    }
