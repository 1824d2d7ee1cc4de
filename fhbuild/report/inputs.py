"""All that one report is made from."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from attrs import field, frozen

from fhbuild.formatting import joined, shortened
from fhbuild.records.analysis import CostGap, RunAnalysis
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import Comparability, Comparison
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Baseline, Board, Candidate, Cell, ScoredRun
from fhbuild.report.links import Links
from fhbuild.report.standing import Standing, exclusive_solves, standing_of

Replicate = tuple[str, Candidate | None]
"""A sibling's folder name, and its scores unless it has none yet."""


@frozen(kw_only=True)
class Contrast:
    """A comparison of two runs, with what explains it."""

    comparison: Comparison
    current_name: str
    baseline_name: str
    current_cells: Sequence[Cell]
    baseline_cells: Sequence[Cell]
    analysis: RunAnalysis | None
    """Of the current side."""
    settings: Sequence[tuple[str, str, str]] = ()
    """Each key that differs, with the baseline's value and the current one."""
    cost_gap: CostGap | None = None
    side_by_side: Mapping[str, str] = field(factory=dict)
    """For each lost task that has one, the address of the page with both transcripts."""


@frozen(kw_only=True)
class ReportInput:
    run: ScoredRun
    benchmark: Benchmark
    baselines: Sequence[Baseline]
    links: Links
    detail: str = ""
    """What sets the variant apart from the others of its command."""
    display_rank: bool = False
    manifest: Manifest | None = None
    comparability: Comparability | None = None
    """None where there is no control, and no baseline to be comparable with."""
    contrast: Contrast | None = None
    board: Board | None = None
    """Under `frontier-v1.1`."""
    analysis: RunAnalysis | None = None
    replicates: Sequence[Replicate] = ()

    @property
    def candidate(self) -> Candidate:
        return self.run.candidate

    @property
    def name(self) -> str:
        return joined(shortened(self.candidate.label, 200), self.detail)

    @cached_property
    def standing(self) -> Standing:
        rows = [row for row in self.board.rows if not row.is_candidate] if self.board else []
        published = {each.name for each in self.baselines} | {row.name for row in rows}
        return standing_of(self.candidate, self.benchmark, published, self.display_rank)

    @cached_property
    def exclusive(self) -> set[str]:
        return exclusive_solves(self.candidate, self.baselines) if self.standing.meets_baselines else set()
