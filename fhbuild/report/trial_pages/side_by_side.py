"""A lost task's page: the try that failed beside the one that passed, from where they part."""

from collections.abc import Iterator
from itertools import islice, zip_longest

from attrs import evolve, frozen

from fhbuild.formatting import joined, number, plural
from fhbuild.records.analysis import Parting
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import ScoredTrial
from fhbuild.records.transcript import Transcript
from fhbuild.report.cells import cell_cost, outcome
from fhbuild.report.glossary import label
from fhbuild.report.trial_pages.steps import exchanges, priced_steps
from fhbuild.report.view import (
    Block,
    Entry,
    ExchangeView,
    Page,
    Passage,
    Row,
    Section,
    SideBySide,
    Table,
    Text,
    present,
)

_MOST_STEPS = 100


@frozen(kw_only=True)
class TrySide:
    role: str
    name: str
    trial: ScoredTrial
    transcript: Transcript
    href: str | None
    """Of its own page."""


def _from(side: TrySide, first_call: int | None, prices: PriceTable) -> Iterator[ExchangeView | str]:
    """The main conversation from that call on, and then how the try ended."""
    steps = priced_steps(side.trial, side.transcript, prices)
    shown = zip(steps, exchanges(side.trial, side.transcript, steps, {}), strict=True)
    later = (
        evolve(exchange, id=f"{side.role.lower()}-{exchange.id}", title=f"{side.role} · {exchange.title}")
        for priced, exchange in shown
        if first_call is not None and priced.step.call >= first_call and priced.step.purpose == "main"
    )
    yield from islice(later, _MOST_STEPS)
    yield f"{side.role}: goes on, on its own page" if next(later, None) else f"{side.role}: no further call"


def _verifier(side: TrySide) -> ExchangeView:
    output = side.trial.verifier_output.strip("\n")
    said = Passage("The end of what it printed" if output else "No output was recorded", output)
    return ExchangeView(f"{side.role.lower()}-verifier", f"{side.role} · Verifier", "", passages=[said])


def _summary(side: TrySide) -> Row:
    result = side.trial.result
    name = Text(side.name, joined(side.role.lower(), f"attempt {result.attempt}"), href=side.href)
    cost = cell_cost(result)
    if isinstance(cost, str):
        basis = "Lower bound" if result.cost_is_lower_bound else result.scoring == "frontier-v1" and "First-cold"
        cost = label(basis, cost, basis.lower()) if basis else cost
    return Row([name, outcome(result), cost, number(result.turns)])


def side_by_side_page(baseline: TrySide, current: TrySide, parting: Parting, prices: PriceTable, back: str) -> Page:
    sides = _from(baseline, parting.control_call, prices), _from(current, parting.candidate_call, prices)
    pairs: list[Block] = [SideBySide(*pair) for pair in zip_longest(*sides, fillvalue="")]
    shared = f"The same for {plural(parting.shared, 'step')}" if parting.shared else "They part at the first step"
    columns: list[Entry] = ["Side", "Result", "Cost", "Turns"]
    return Page(
        brand=Text("← The comparison", href=back),
        title=current.trial.result.id,
        subtitle="side by side",
        labels=present([current.trial.result.rehearsal and label(REHEARSAL, tone="accent"), label("Parting", shared)]),
        lead=[Table(columns, [_summary(baseline), _summary(current)], figures=[2, 3], kind="bars")],
        sections=[
            Section("steps", "From where they part", pairs),
            Section("verifier", "Verifier", [SideBySide(_verifier(baseline), _verifier(current))]),
        ],
        footer=[Text("Back to the comparison", href=back)],
    )
