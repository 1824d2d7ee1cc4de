"""The derived steps: what each reads, what it writes, and the code that it runs."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

from fhbuild.build.cores import on_all_cores
from fhbuild.build.stamps import DerivedStep, fingerprint, own_evidence
from fhbuild.records.identity import digest
from fhbuild.records.settings import Settings
from fhbuild.records.variant import Variant
from fhbuild.report.variant_names import VariantName, variant_names
from fhbuild.schedule.agenda import Agenda
from fhbuild.schedule.checks import CheckResults
from fhbuild.store.runs import RUN, open_state, replicates, state_folder
from fhbuild.store.tries import TRIAL

SCORES = ("candidate.json", "observed-cost-audit.json", "audit.json", "fd-evals-run.json", "details")


def _imported(folder: Path) -> str:
    return f"{folder} {fingerprint([folder], frozenset({'.state', '.git'}))}"


def _scores(folders: Sequence[Path]) -> str:
    return fingerprint(folder / name for folder in folders for name in SCORES)


def _presentation(variant: Variant) -> dict[str, object]:
    benchmark = variant.benchmark
    return {"display_rank": variant.settings.display_rank, "benchmark": [benchmark.title, benchmark.url]}


def _size(variant: Variant) -> int:
    return len(variant.manifest.tasks) * variant.manifest.attempts if variant.manifest else 0


def _trial_names(variant: Variant) -> list[str]:
    trials = variant.folder / "trials"
    return sorted(os.listdir(trials)) if trials.is_dir() else []


class Steps:
    def __init__(self, agenda: Agenda, settings: Settings) -> None:
        self._agenda, self._settings, self._state = agenda, settings, state_folder(settings.out)
        self._made: dict[tuple[str, Variant], DerivedStep] = {}
        self._controls = {variant.control for variant in agenda.variants}

    @cached_property
    def names(self) -> dict[Variant, VariantName]:
        return variant_names(self._agenda.variants)

    def detail_of(self, variant: Variant) -> str:
        """What sets it apart from the command's other variants."""
        return self.names[variant].detail

    def run(self, steps: Sequence[DerivedStep]) -> None:
        for is_first in (True, False):
            batch = [step for step in steps if step.is_first == is_first]
            on_all_cores(DerivedStep.run, batch, trials=sum(step.trials for step in batch))

    def refresh_scores(self) -> None:
        """For a target that reads scores and starts no trial. A variant that was never run has none."""
        steps = [
            self.normalize(each) for each in self._agenda.variants if not each.manifest or (each.folder / RUN).exists()
        ]
        if stale := [step for step in steps if step.why_stale]:
            open_state(self._settings.out)
            self.run(stale)

    def score_new_runs(self) -> None:
        """Score whole runs that arrived unscored, before the agenda would read each trial to see if it is valid."""

        def is_new(variant: Variant) -> bool:
            is_unscored = (variant.folder / RUN).exists() and not (variant.folder / SCORES[0]).exists()
            names = _trial_names(variant) if is_unscored and variant.settings.control is None else []
            return 0 < len(names) == _size(variant) and not (variant.folder / "trials" / names[0] / TRIAL).exists()

        if new := list(filter(is_new, self._agenda.variants)):
            open_state(self._settings.out)
            checks = CheckResults(self._settings.out)
            for variant in new:
                checks.file_with(variant)
            self.run([self._normalize(variant, own_evidence) for variant in new])

    @cached_property
    def _finished_evidence(self) -> dict[Path, str]:
        """The fingerprints of the runs that this command adds nothing to."""
        agenda = self._agenda
        finished = [variant for variant in agenda.variants if variant.manifest and agenda.is_finished(variant)]
        folders = [variant.folder for variant in finished]
        return dict(zip(folders, on_all_cores(own_evidence, folders, trials=sum(map(_size, finished))), strict=True))

    def _evidence(self, run: Path) -> str:
        return self._finished_evidence.get(run) or own_evidence(run)

    def _control(self, variant: Variant) -> object:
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
        marks = [self._evidence(each) for run in own for each in (run, *replicates(run))]
        elsewhere = _imported(path.resolve()) if not variant.control and path.exists() else None
        # Any other run may turn out to be the first complete control, which alone counts.
        others = sorted(set(out.glob("*/trials")) - {each.folder / "trials" for each in self._agenda.variants})
        filed = [f"{path.parent.name} {path.stat().st_mtime_ns}" for path in others]
        return [name, elsewhere, digest(filed), *marks]

    def _normalize(self, variant: Variant, evidence: Callable[[Path], str]) -> DerivedStep:
        def outputs() -> list[str | Path]:
            scores = (variant.folder / name for name in (*SCORES, "fd-evals-delta.json"))
            return [*scores, *(f"{variant.folder}/trials/{name}/{TRIAL}" for name in _trial_names(variant))]

        return DerivedStep(
            name=f"normalize-{variant.folder.name}",
            state=self._state,
            inputs=lambda: {
                "evidence": evidence(variant.folder) if variant.manifest else _imported(variant.evidence),
                "label": [variant.settings.label, variant.manifest and variant.manifest.harness.label],
                "the set of exported keys": variant.settings.evidence and list(variant.exported_keys()),
                "control": self._control(variant),
            },
            outputs=outputs,
            action=lambda: resolve_name("fhbuild.normalize:normalize")(variant),
            trials=_size(variant),
            is_first=variant in self._controls,
        )

    def normalize(self, variant: Variant) -> DerivedStep:
        return self._made.setdefault(("normalize", variant), self._normalize(variant, self._evidence))

    def report(self, variant: Variant) -> DerivedStep:
        step = DerivedStep(
            name=f"report-{variant.folder.name}",
            state=self._state,
            inputs=lambda: {
                "scores": _scores([each.folder for each in (variant, variant.control) if each]),
                "control": self._control(variant),
                "replicates": _scores(replicates(variant.folder)),
                "its name": self.detail_of(variant),
                **_presentation(variant),
            },
            outputs=lambda: [variant.folder / "report"],
            action=lambda: resolve_name("fhbuild.report.publish:report")(variant, self.detail_of(variant)),
            trials=_size(variant),
            folder=variant.folder / "report",
        )
        return self._made.setdefault(("report", variant), step)

    @cached_property
    def overview(self) -> DerivedStep:
        variants = self._agenda.variants
        return DerivedStep(
            name="overview",
            state=self._state,
            inputs=lambda: {
                "variants": [variant.id for variant in variants],
                "scores": _scores([variant.folder for variant in variants]),
                "control": self._settings.control,
                **_presentation(variants[0]),
            },
            outputs=lambda: [self._settings.out / "overview"],
            action=lambda: resolve_name("fhbuild.report.publish:overview")(variants),
            trials=sum(map(_size, variants)) // 50,  # It reads only the scores.
        )

    @cached_property
    def index(self) -> DerivedStep:
        """The page of all the workspace's runs."""
        out = self._settings.out

        def runs() -> list[object]:
            folders = sorted(out.glob("*-*/"))
            paths = (folder / name for folder in folders for name in (RUN, SCORES[0], "report/index.html"))
            return [[folder.name for folder in folders], fingerprint(paths)]

        return DerivedStep(
            name="index",
            state=self._state,
            inputs=lambda: {"runs": runs()},
            outputs=lambda: [out / "index.html"],
            action=lambda: resolve_name("fhbuild.report.publish:index")(self._agenda.variants),
            trials=0,
        )
