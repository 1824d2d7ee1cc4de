"""The `report` and `pdf` targets, and a sweep's overview."""

from collections.abc import Sequence
from pathlib import Path

from fhbuild.build.normalize import scored
from fhbuild.build.variant import Variant
from fhbuild.evidence.baselines import read_baselines
from fhbuild.evidence.stored import read_candidate
from fhbuild.records.results import CANDIDATE
from fhbuild.report.files import INDEX, Files, printable_html, report_files
from fhbuild.report.links import Links, relative_url
from fhbuild.report.provenance import Replicate
from fhbuild.report.subject import Subject
from fhbuild.store.files import write_atomically
from fhbuild.store.runs import replicates

REPORT = "report"
PDF = "report.pdf"


def _replicates(variant: Variant) -> list[Replicate]:
    siblings = replicates(variant.folder)
    return [(each.name, read_candidate(each) if (each / CANDIDATE).is_file() else None) for each in siblings]


def _subject(variant: Variant) -> Subject:
    run = scored(variant)
    return Subject(
        run=run,
        benchmark=variant.benchmark,
        baselines=read_baselines(variant.benchmark),
        display_rank=variant.settings.display_rank,
        manifest=variant.manifest,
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


def report(variant: Variant) -> Path:
    folder = variant.folder / REPORT
    if _publish(folder, report_files(_subject(variant), relative_url(variant.evidence, folder))):
        (variant.folder / PDF).unlink(missing_ok=True)  # It shows the old figures.
    return folder / INDEX


def pdf(variant: Variant) -> Path:
    from fhbuild.report.pdf import print_pdf

    write_atomically(variant.folder / PDF, print_pdf(printable_html(_subject(variant))))
    return variant.folder / PDF


def overview(variants: Sequence[Variant]) -> Path:
    from fhbuild.report.overview import overview_files
    from fhbuild.report.sweep import Entrant, named

    folder = variants[0].settings.out / "overview"
    entrants = named(
        [
            Entrant(
                read_candidate(each.folder),
                each.manifest,
                Links(None, f"{relative_url(each.folder / REPORT, folder)}/"),
            )
            for each in variants
        ]
    )
    _publish(folder, overview_files(entrants, [], variants[0].benchmark))
    return folder / INDEX
