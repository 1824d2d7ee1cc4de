"""measurement-notes.json: the explanations that the page's compact labels stand for."""

from typing import Any

from fhbuild.records.convert import unstructure
from fhbuild.records.tries import FORMAT_VERSION
from fhbuild.report.cells import has_raw_cache_rate
from fhbuild.report.chart.axes import frontier
from fhbuild.report.glossary import MEANINGS
from fhbuild.report.inputs import ReportInput
from fhbuild.report.view import Chart

NOTES = "measurement-notes.json"


def _comparison(report: ReportInput) -> Any:
    """A denied call goes by its tool's name alone: its arguments are words of a transcript."""
    if report.contrast is None:
        return None
    document = unstructure(report.contrast.comparison)
    for change in (*document["lost"], *document["won"]):
        change["denied_calls"] = [{"name": call["name"]} for call in change["denied_calls"]]
    return document


def measurement_notes(report: ReportInput, chart: Chart) -> dict[str, Any]:
    candidate, costs, cells = report.candidate, report.run.cost_audit, report.candidate.counted_cells
    return {
        "format_version": FORMAT_VERSION,
        "label": candidate.label,
        "variant_id": candidate.variant_id,
        "rehearsal": candidate.rehearsal,
        "standing": report.standing,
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
            "tasks_with_observed_cost_only": [cell.id for cell in cells if cell.cost_is_lower_bound],
            "tasks_without_cost": [cell.id for cell in cells if cell.display_cost_usd is None],
            "price_table": candidate.price_table,
            "prices_overridden": candidate.prices_overridden,
        },
        "cache": {
            "observed_median": candidate.observed_cache_hit_rate_typical,
            "measured_passes": candidate.cache_hit_rate_typical_n,
            "passes_without_a_rate": [c.id for c in cells if c.success and c.cache_hit_rate_normalized is None],
            "tasks_with_raw_rate_only": [cell.id for cell in cells if has_raw_cache_rate(cell)],
        },
        "exclusive_solves": sorted(report.exclusive),
        "comparison": _comparison(report),
        "board": report.board,
        "definitions": MEANINGS,
    }
