"""The derived steps: what each reads, what it writes, and the code that it runs."""

import os
from pathlib import Path

from fhbuild.build.session import Session
from fhbuild.build.stamps import Step, fingerprint, own_evidence
from fhbuild.records.identity import digest
from fhbuild.records.variant import Variant
from fhbuild.store.runs import replicates
from fhbuild.store.tries import TRIAL

SCORES = ("candidate.json", "observed-cost-audit.json", "audit.json", "fd-evals-run.json")


def _imported(folder: Path) -> str:
    return f"{folder} {fingerprint([folder], frozenset({'.state', '.git'}))}"


def _evidence(session: Session, variant: Variant) -> str:
    if variant.manifest is None:
        return _imported(variant.evidence)
    return session.finished_evidence.get(variant.folder) or own_evidence(variant.folder)


def _control(session: Session, variant: Variant) -> object:
    """The name, and the evidence of all that it can stand for."""
    name, out = variant.settings.control, variant.settings.out
    if name is None:
        return None
    path = Path(name).expanduser()
    own = (
        [variant.control.folder]
        if variant.control
        else sorted(run for run in out.glob("*-*") if name.lower() in run.name.lower())
    )
    runs = [each for run in own for each in (run, *replicates(run))]
    marks = [session.finished_evidence.get(run) or own_evidence(run) for run in runs]
    elsewhere = _imported(path.resolve()) if not variant.control and path.exists() else None
    # Any other run may turn out to be the first complete control, which alone counts.
    others = sorted(set(out.glob("*/trials")) - {each.folder / "trials" for each in session.variants})
    filed = [f"{path.parent.name} {path.stat().st_mtime_ns}" for path in others]
    return [name, elsewhere, digest(filed), *marks]


def _label(variant: Variant) -> object:
    return [variant.settings.label, variant.manifest and variant.manifest.harness.label]


def normalize(session: Session, variant: Variant) -> Step:
    def action() -> None:
        from fhbuild.normalize import normalize

        normalize(variant)

    def outputs() -> list[str | Path]:
        trials = variant.folder / "trials"
        names = sorted(os.listdir(trials)) if trials.is_dir() else []
        scores = (variant.folder / name for name in (*SCORES, "fd-evals-delta.json"))
        return [*scores, *(f"{trials}/{name}/{TRIAL}" for name in names)]

    return Step(
        name=f"normalize-{variant.folder.name}",
        state=session.state,
        inputs=lambda: {
            "evidence": _evidence(session, variant),
            "label": _label(variant),
            "the set of exported keys": variant.settings.evidence and list(variant.exported_keys()),
            "control": _control(session, variant),
        },
        outputs=outputs,
        action=action,
    )


def _presentation(variant: Variant) -> dict[str, object]:
    return {
        "display_rank": variant.settings.display_rank,
        "benchmark": [variant.benchmark.title, variant.benchmark.url],
    }


def _scores(folders: list[Path]) -> str:
    return fingerprint(folder / name for folder in folders for name in SCORES)


def report(session: Session, variant: Variant) -> Step:
    def action() -> None:
        from fhbuild.report.publish import report

        report(variant)

    return Step(
        name=f"report-{variant.folder.name}",
        state=session.state,
        inputs=lambda: {
            "scores": _scores([variant.folder, *([variant.control.folder] if variant.control else [])]),
            "control": _control(session, variant),
            "replicates": _scores(replicates(variant.folder)),
            **_presentation(variant),
        },
        outputs=lambda: [variant.folder / "report"],
        action=action,
    )


def overview(session: Session) -> Step:
    variants = session.variants

    def action() -> None:
        from fhbuild.report.publish import overview

        overview(variants)

    return Step(
        name="overview",
        state=session.state,
        inputs=lambda: {
            "variants": [variant.id for variant in variants],
            "scores": _scores([variant.folder for variant in variants]),
            "control": session.settings.control,
            **_presentation(variants[0]),
        },
        outputs=lambda: [session.settings.out / "overview"],
        action=action,
    )
