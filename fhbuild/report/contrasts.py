"""What explains the gap between two runs: the settings, the cost by source, and each lost task side by side."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from fhbuild.analysis.gap import cost_gap, parting
from fhbuild.evidence.transcript import read_transcript
from fhbuild.records.analysis import RunAnalysis
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.comparison import Comparison
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Cell, ScoredRun
from fhbuild.report.folder import ReportFolder
from fhbuild.report.inputs import Contrast
from fhbuild.report.links import INDEX, TRIAL_PAGES, Links, side_by_side_name
from fhbuild.report.trial_pages.side_by_side import TrySide, side_by_side_page
from fhbuild.report.variant_names import changed_settings, grouped
from fhbuild.store.redaction import Redactor


@frozen(kw_only=True)
class RunSide:
    """One run of a comparison."""

    name: str
    cells: Sequence[Cell]
    manifest: Manifest | None
    run: ScoredRun | None
    """None for published figures."""
    analysis: RunAnalysis | None
    links: Links
    """To its own pages, from beside a side-by-side page."""
    redactor: Redactor

    def first_with_transcript(self, role: str, tries: Iterable[str | None]) -> TrySide | None:
        for evidence in tries:
            trial = self.run.trials.get(evidence or "") if self.run else None
            if trial and (transcript := self.redactor.masked(read_transcript(trial))):
                href = self.links.trial(evidence)
                return TrySide(role=role, name=self.name, trial=trial, transcript=transcript, href=href)
        return None


def _side_by_side(
    comparison: Comparison, baseline: RunSide, current: RunSide, prices: PriceTable, folder: ReportFolder
) -> dict[str, str]:
    """Write a page for each lost task of which both sides have a transcript. Returns their addresses by task."""
    passes, pages = grouped((cell for cell in baseline.cells if cell.success), lambda cell: cell.id), {}
    for change in comparison.lost:
        failed = current.first_with_transcript("Current", [change.evidence])
        passed = failed and baseline.first_with_transcript("Baseline", (each.evidence for each in passes[change.id]))
        if failed and passed:
            name = side_by_side_name(str(change.evidence), str(comparison.candidate.variant_id))
            where = parting(failed.transcript, passed.transcript)
            folder.write_private_page(name, side_by_side_page(passed, failed, where, prices, f"../{INDEX}"))
            pages[change.id] = f"{TRIAL_PAGES}/{name}"
    return pages


def contrast_of(
    comparison: Comparison, baseline: RunSide, current: RunSide, prices: PriceTable, folder: ReportFolder | None
) -> Contrast:
    """The side-by-side pages go into `folder`, if there is one."""
    before, after = baseline.manifest, current.manifest
    return Contrast(
        comparison=comparison,
        current_name=current.name,
        baseline_name=baseline.name,
        current_cells=current.cells,
        baseline_cells=baseline.cells,
        analysis=current.analysis,
        settings=changed_settings(before, after) if before and after else (),
        cost_gap=cost_gap(current.analysis, baseline.analysis) if current.analysis and baseline.analysis else None,
        side_by_side=_side_by_side(comparison, baseline, current, prices, folder) if folder else {},
    )
