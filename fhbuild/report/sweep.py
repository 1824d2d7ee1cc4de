"""A sweep's variants, named and paired for its overview."""

from collections.abc import Sequence

from attrs import evolve, frozen

from fhbuild.formatting import joined
from fhbuild.records.comparison import Comparison, Verdict
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Candidate
from fhbuild.report.links import Links
from fhbuild.report.variant_names import details_of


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


def named(entrants: Sequence[Entrant]) -> list[Entrant]:
    """Each with the shortest name that tells it from the rest."""
    has_models = len({entrant.model for entrant in entrants}) > 1
    ids = {each: each.scores.variant_id for each in entrants}
    details = ids | details_of({each: each.manifest for each in entrants}, lambda each: (each.model, each.harness))
    return [
        evolve(each, detail=details[each], name=joined(f"{each.model} × " * has_models + each.harness, details[each]))
        for each in entrants
    ]
