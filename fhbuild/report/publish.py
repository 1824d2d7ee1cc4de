"""The `report` and `pdf` targets, and a sweep's overview."""

from collections.abc import Sequence
from pathlib import Path

from fhbuild.compare.conditions import conditions_digest
from fhbuild.compare.controls import comparison_of, with_sweep_controls
from fhbuild.compare.verdicts import mirrored, pairwise
from fhbuild.records.comparison import Comparison
from fhbuild.records.results import CANDIDATE, Candidate
from fhbuild.records.variant import Variant
from fhbuild.report.files import INDEX, Files, printable_html, report_files
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import Links, relative_url
from fhbuild.report.overview import overview_files
from fhbuild.report.provenance import Replicate
from fhbuild.report.sweep import Entrant, Pair
from fhbuild.report.variant_names import variant_names
from fhbuild.scoring.baselines import read_baselines
from fhbuild.store.files import write_atomically
from fhbuild.store.runs import replicates
from fhbuild.store.scores import read_candidate, read_run

REPORT = "report"
PDF = "report.pdf"
_MOST_EXPLAINED = 12


def _replicates(variant: Variant) -> list[Replicate]:
    siblings = replicates(variant.folder)
    return [(each.name, read_candidate(each) if (each / CANDIDATE).is_file() else None) for each in siblings]


def _subject(variant: Variant, detail: str) -> ReportInput:
    run = read_run(variant, with_calls=True)
    return ReportInput(
        run=run,
        detail=detail,
        benchmark=variant.benchmark,
        baselines=read_baselines(variant.benchmark),
        display_rank=variant.settings.display_rank,
        manifest=variant.manifest,
        comparison=comparison_of(variant, run),
        replicates=_replicates(variant),
    )


def _publish(folder: Path, files: Files) -> bool:
    """Write the files that differ, drop the pages of tries that are gone, and say whether the index changed."""
    stale, changed = set(folder.glob("*/*.html")), set()
    for name, text in files:
        path, content = folder / name, text.encode(errors="replace")
        stale.discard(path)
        if not path.is_file() or path.read_bytes() != content:
            write_atomically(path, content)
            changed.add(name)
    for path in stale:
        path.unlink()
    return INDEX in changed


def report(variant: Variant, detail: str = "", *, with_trial_pages: bool = True) -> Path:
    """Draw a variant's report. `detail` is what sets it apart from the others of its command."""
    folder = variant.folder / REPORT
    if _publish(
        folder, report_files(_subject(variant, detail), relative_url(variant.evidence, folder), with_trial_pages)
    ):
        (variant.folder / PDF).unlink(missing_ok=True)  # It shows the old figures.
    return folder / INDEX


def pdf(variant: Variant, detail: str = "") -> Path:
    from fhbuild.report.pdf import print_pdf

    write_atomically(variant.folder / PDF, print_pdf(printable_html(_subject(variant, detail))))
    return variant.folder / PDF


def overview(variants: Sequence[Variant]) -> Path:
    folder = variants[0].settings.out / "overview"
    _publish(folder, overview_files(*_sweep(variants, folder), variants[0].benchmark))
    return folder / INDEX


def _explained(variants: Sequence[Variant], scores: dict[str, Candidate]) -> dict[tuple[str, str], Comparison | None]:
    """By the ids of control and candidate. This reads their evidence, which a large sweep cannot wait for."""
    if len(variants) > _MOST_EXPLAINED:
        return {}
    return {
        (each.control.id, each.id): comparison_of(each, read_run(each, with_calls=True))
        for each in with_sweep_controls(variants)
        if each.control and scores[each.id].harness_config != scores[each.control.id].harness_config
    }


def _sweep(variants: Sequence[Variant], folder: Path) -> tuple[list[Entrant], list[Pair]]:
    """Of two variants the earlier is the baseline, and a named control comes first."""
    controls = {variant.control.id for variant in variants if variant.control}
    ordered = sorted(variants, key=lambda variant: variant.id not in controls)
    scores = {variant.id: read_candidate(variant.folder) for variant in ordered}
    links = [Links(None, f"{relative_url(variant.folder / REPORT, folder)}/") for variant in ordered]
    names = variant_names(ordered, {each: scores[each.id].label for each in ordered})
    entrants = [
        Entrant(scores[each.id], each.manifest, to, str(names[each]), names[each].detail)
        for each, to in zip(ordered, links, strict=True)
    ]
    conditions = [variant.manifest and conditions_digest(variant.manifest) for variant in ordered]
    explained = _explained(ordered, scores)
    pairs = [
        Pair(
            current=entrants[later],
            baseline=entrants[earlier],
            verdict=mirrored(verdict),
            is_matched=ordered[later].control is ordered[earlier] and entrants[later].scores.comparable,
            same_conditions=conditions[earlier] is not None and conditions[earlier] == conditions[later],
            comparison=explained.get((ordered[earlier].id, ordered[later].id)),
        )
        for (earlier, later), verdict in pairwise(list(scores.values())).items()
    ]
    return entrants, pairs
