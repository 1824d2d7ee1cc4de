"""All that one report is made from."""

from collections.abc import Sequence

from attrs import frozen

from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import Comparison
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Baseline, Candidate, ScoredRun
from fhbuild.report.provenance import Replicate
from fhbuild.report.standing import Standing, exclusive_solves, standing_of


@frozen(kw_only=True)
class ReportInput:
    run: ScoredRun
    benchmark: Benchmark
    baselines: Sequence[Baseline]
    detail: str = ""
    """What sets the variant apart from the others of its command."""
    display_rank: bool = False
    manifest: Manifest | None = None
    comparison: Comparison | None = None
    replicates: Sequence[Replicate] = ()

    @property
    def candidate(self) -> Candidate:
        return self.run.candidate

    @property
    def standing(self) -> Standing:
        return standing_of(self.candidate, self.benchmark, self.baselines, self.display_rank)

    @property
    def exclusive(self) -> set[str]:
        return exclusive_solves(self.candidate, self.baselines) if self.standing.meets_baselines else set()
