"""One trial's result, cost and cache rate, as every table and page shows them."""

from attrs import evolve

from fhbuild.formatting import dollars, joined, percent, shortened
from fhbuild.records.results import Cell, Status
from fhbuild.report.glossary import label
from fhbuild.report.links import Links
from fhbuild.report.view import Entry, Text, Tone

STATUSES: dict[Status, tuple[str, str, Tone]] = {
    "success": ("pass", "✓", "good"),
    "failure": ("failure", "✗", "bad"),
    "infra_invalid": ("invalid", "!", "warn"),
    "missing": ("missing", "–", "muted"),
}
"""The word, the symbol and the tone of each."""
TIMED_OUT = "T"
_TIMEOUTS = {"verifier": "verifier timed out", "cell": "whole trial timed out"}
_NO_COST = {
    "model_not_in_price_table": label("Model has no price", tone="muted"),
    "usage_does_not_add_up": Text("Usage does not add up", tone="muted"),
}


def task_name(task_id: str, attempt: int = 1) -> str:
    return task_id if attempt == 1 else f"{task_id} · attempt {attempt}"


def own_title(cell: Cell) -> str:
    """A task's title, if it says more than the id."""
    return "" if cell.title in (cell.id, cell.id.rpartition("/")[2]) else shortened(cell.title or "", 200)


def timeout(cell: Cell) -> str:
    return _TIMEOUTS.get(cell.timeout_scope, "timed out") if cell.timeout_scope else ""


def status_text(status: Status, note: str = "") -> Text:
    word, _, tone = STATUSES[status]
    return Text(word, note, tone)


def outcome(cell: Cell, *remarks: object) -> Text:
    """The result, over a timeout, a ruling and any other remarks."""
    text = status_text(cell.status, joined(timeout(cell), cell.ruling and "ruled a failure", *remarks))
    if cell.ruling:
        return evolve(text, terms=("Ruled a failure",), tip=f"The reason: {cell.ruling}")
    return evolve(text, terms=("Timed out",)) if cell.timeout_scope else text


def mark(cell: Cell, links: Links, whose: str = "") -> Text:
    """The result as one symbol, which leads to the trial's page."""
    word, symbol, tone = STATUSES[cell.status]
    tip = joined(whose, f"attempt {cell.attempt}", word, timeout(cell), dollars(cell.display_cost_usd, ""))
    if cell.timeout_scope and cell.status == "failure":
        symbol = TIMED_OUT
    return Text(symbol, tone=tone, tip=tip, href=links.trial(cell.evidence))


def measured(shown: str, unknown: str) -> Entry:
    return shown or Text(unknown, tone="muted")


def no_cost_reason(cell: Cell) -> Text:
    # With the agent's own bill, an unpriced trial records no reason.
    reason = (
        "model_not_in_price_table"
        if cell.cost_source == "agent_reported" and cell.input_tokens and cell.output_tokens
        else None
    )
    return _NO_COST.get(cell.cost_unavailable_reason or reason or "", Text("Usage not recorded", tone="muted"))


def cell_cost(cell: Cell) -> Entry:
    return dollars(cell.display_cost_usd, "") or no_cost_reason(cell)


def has_raw_cache_rate(cell: Cell) -> bool:
    return cell.cache_hit_rate_normalized is None and cell.observed_raw_cache_rate is not None


def cell_cache(cell: Cell) -> Entry:
    rate = cell.observed_raw_cache_rate if has_raw_cache_rate(cell) else cell.cache_hit_rate_normalized
    return measured(percent(rate, ""), "Cache usage not recorded")
