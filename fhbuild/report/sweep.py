"""A sweep's variants, named and paired for its overview."""

from attrs import frozen

from fhbuild.records.comparison import Comparison, Verdict
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Candidate
from fhbuild.report.links import Links


@frozen(eq=False)
class Entrant:
    scores: Candidate
    manifest: Manifest | None
    links: Links
    name: str = ""
    detail: str = ""
    """What sets it apart from the others of its model × harness."""

    @property
    def harness(self) -> str:
        return self.scores.label

    @property
    def model(self) -> str:
        return self.scores.model or "unknown-model"

    @property
    def cohort(self) -> tuple[bool, frozenset[str]]:
        """Only runs of one cohort may share a chart or a ranking."""
        return self.scores.rehearsal, frozenset(cell.id for cell in self.scores.task_details)


@frozen
class Pair:
    current: Entrant
    baseline: Entrant
    verdict: Verdict
    same_conditions: bool
    is_matched: bool
    """The baseline is the control that makes the current side comparable."""
    comparison: Comparison | None = None
    """In full, for the few pairs whose difference the page explains."""
