"""Where a candidate stands among the baselines: ranked, provisional, unranked or apart, and why."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from attrs import frozen

from fhbuild.formatting import joined
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Baseline, Candidate, Scores
from fhbuild.report.chart.markers import REFERENCE, nth_marker
from fhbuild.report.view import Marker, Point

LEAST_USD = 1e-12
"""A logarithmic axis has no place for a cost of zero."""


@frozen
class Standing:
    kind: Literal["ranked", "provisional", "unranked", "apart", "alone"]
    """apart: the baselines are only for reference. alone: there are none."""
    reason: str = ""
    other_task_files: bool = False
    """It is set beside FrontierHarness v1.0's own results, whose task files were not the registry's."""

    @property
    def is_ranked(self) -> bool:
        return self.kind in ("ranked", "provisional")

    @property
    def meets_baselines(self) -> bool:
        return self.kind not in ("apart", "alone")


def standing_of(candidate: Candidate, benchmark: Benchmark, published: Collection[str], display_rank: bool) -> Standing:
    """`published` are the names of the harnesses that it could be set beside."""
    if not published:
        return Standing("alone")
    if candidate.rehearsal or candidate.benchmark is None:
        return Standing("apart", joined(candidate.rehearsal and REHEARSAL, not candidate.benchmark and "Other tasks"))
    other_task_files = candidate.scoring == "frontier-v1" and all(name in published for name in REFERENCE)
    if candidate.comparable:
        return Standing("ranked", other_task_files=other_task_files)
    if not candidate.full_coverage:
        reason = "Subset"
    elif candidate.model and not benchmark.holds_model(candidate.model):
        reason = "Other model"
    else:
        reason = "Conditions not matched"
    is_placed = display_rank and candidate.pass_rate is not None
    return Standing("provisional" if is_placed else "unranked", reason, other_task_files)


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


def point_of(scores: Scores, name: str, marker: Marker, note: str = "", *, counts: bool = True) -> Point | None:
    """None without a pass rate and a cost. One that `counts` may join the frontier."""
    cost = scores.display_cost_per_pass if scores.scoring == "frontier-v1" else scores.cost_per_task
    if scores.pass_rate is None or (cost or 0) < LEAST_USD:
        return None
    return Point(
        name=name, cost=cost or 0, pass_rate=scores.pass_rate, marker=marker, note=note, may_join_frontier=counts
    )


def no_cost(scores: Scores) -> str:
    """Why there is no cost per pass."""
    if scores.display_cost_per_pass is not None:
        return "No cost"
    return "Cost unavailable" if scores.successful else "No pass" if scores.completed else "No valid trial"


def exclusive_solves(candidate: Candidate, baselines: Sequence[Baseline]) -> set[str]:
    """The candidate's passes for which every baseline has exactly one result, a valid failure."""
    if not baselines or candidate.scoring != "frontier-v1":
        return set()
    solved = {cell.id for cell in candidate.task_details if cell.success}
    for baseline in baselines:
        cells = Counter(cell.id for cell in baseline.task_details)
        solved &= {cell.id for cell in baseline.task_details if cell.status == "failure" and cells[cell.id] == 1}
    return solved
