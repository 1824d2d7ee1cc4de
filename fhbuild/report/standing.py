"""Where a candidate stands among the baselines: ranked, provisional, unranked or apart, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from attrs import frozen

from fhbuild.formatting import dollars, joined, percent
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Baseline, Candidate, Scores
from fhbuild.report.markers import REFERENCE, STAR, nth_marker
from fhbuild.report.view import Marker, Point

_LEAST_USD = 1e-12


@frozen
class Standing:
    kind: Literal["ranked", "provisional", "unranked", "apart", "alone"]
    """apart: the baselines are only for reference. alone: there are none."""
    reason: str = ""

    @property
    def is_ranked(self) -> bool:
        return self.kind in ("ranked", "provisional")

    @property
    def meets_baselines(self) -> bool:
        return self.kind not in ("apart", "alone")


def standing_of(
    candidate: Candidate, benchmark: Benchmark, baselines: Sequence[Baseline], display_rank: bool
) -> Standing:
    if not baselines:
        return Standing("alone")
    if candidate.rehearsal or candidate.benchmark is None:
        return Standing("apart", joined(candidate.rehearsal and REHEARSAL, not candidate.benchmark and "Other tasks"))
    if candidate.comparable:
        return Standing("ranked")
    if not candidate.full_coverage:
        reason = "Subset"
    elif candidate.model and not benchmark.holds_model(candidate.model):
        reason = "Other model"
    else:
        reason = "Conditions not matched"
    return Standing("provisional" if display_rank and candidate.pass_rate is not None else "unranked", reason)


def by_pass_rate(scores: Scores) -> tuple[float, str]:
    return 1 if scores.pass_rate is None else -scores.pass_rate, scores.label.casefold()


def ranks(ordered: Sequence[Scores]) -> list[str]:
    """Tied rows share a rank, and the next rank is skipped."""
    first: dict[float | None, int] = {}
    places = [first.setdefault(scores.pass_rate, place) for place, scores in enumerate(ordered, 1)]
    return ["—" if scores.pass_rate is None else f"{place:02}" for place, scores in zip(places, ordered, strict=True)]


def baseline_markers(baselines: Sequence[Baseline]) -> dict[str, Marker]:
    """The reference harnesses first, in their own order."""
    names = [baseline.name for baseline in baselines]
    others = [name for name in names if name not in REFERENCE]
    known = {name: marker for name, marker in REFERENCE.items() if name in names}
    return known | {name: nth_marker(index) for index, name in enumerate(others)}


def point_of(
    scores: Scores, marker: Marker = STAR, *, name: str = "", note: str = "", counts: bool = True
) -> Point | None:
    """None without a pass rate and a cost above zero, which a logarithmic axis needs."""
    if scores.pass_rate is None or not scores.display_cost_per_pass or scores.display_cost_per_pass < _LEAST_USD:
        return None
    return Point(
        name=name or scores.label,
        cost=scores.display_cost_per_pass,
        pass_rate=scores.pass_rate,
        marker=marker,
        note=note,
        may_join_frontier=counts,
    )


def no_cost(scores: Scores) -> str:
    """Why there is no cost per pass."""
    if scores.display_cost_per_pass is not None:
        return "No cost"
    return "Cost unavailable" if scores.successful else "No pass" if scores.completed else "No valid trial"


def figures(scores: Scores) -> str:
    cost = scores.display_cost_per_pass
    return joined(
        percent(scores.pass_rate, ""),
        no_cost(scores) if cost is None else dollars(cost) + " (lower bound)" * scores.display_cost_is_lower_bound,
        f"{scores.completed}/{scores.expected} tasks",
    )


def exclusive_solves(candidate: Candidate, baselines: Sequence[Baseline]) -> set[str]:
    """The candidate's passes for which every baseline has exactly one cell, a valid failure."""
    solved = {cell.id for cell in candidate.task_details if cell.success and baselines}
    for baseline in baselines:
        cells = Counter(cell.id for cell in baseline.task_details)
        solved &= {cell.id for cell in baseline.task_details if cell.status == "failure" and cells[cell.id] == 1}
    return solved
