"""Every run of a workspace, oldest first: what `ls` prints and `runs/index.html` draws."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from fhbuild.formatting import dollars, joined
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import CANDIDATE
from fhbuild.records.settings import Settings
from fhbuild.records.values import Json, table
from fhbuild.records.variant import Variant
from fhbuild.report.variant_names import variant_names
from fhbuild.store.runs import MANIFEST, RunRecord, read_manifest, stored_runs


@frozen(kw_only=True)
class Score:
    """The headline of a candidate.json."""

    passes: int
    valid: int
    planned: int
    expected: int
    """More than `planned` for a part of the benchmark."""
    pass_rate: float | None
    cost_per_pass_usd: float | None
    cost_notes: tuple[str, ...]
    """Such as first-cold or lower bound."""
    passes_before_rulings: int | None
    rehearsal: bool

    @classmethod
    def of(cls, candidate: Json) -> Score:
        """From plain JSON: a command with nothing to do prints this, and has no time for the whole record."""
        return cls(
            passes=candidate["successful"],
            valid=candidate["completed"],
            planned=candidate.get("planned") or candidate["expected"],
            expected=candidate["expected"],
            pass_rate=candidate["pass_rate"],
            cost_per_pass_usd=candidate["display_cost_per_pass"],
            cost_notes=tuple(table(candidate, "qualifiers").get("display_cost_per_pass", ())),
            passes_before_rulings=table(candidate, "before_rulings").get("successful"),
            rehearsal=candidate["rehearsal"],
        )

    @property
    def text(self) -> str:
        """Such as "20/30 passed · $3.47 per pass (first-cold)"."""
        cost = self.cost_per_pass_usd is not None and f"{dollars(self.cost_per_pass_usd)} per pass"
        if cost and self.cost_notes:
            cost = f"{cost} ({', '.join(self.cost_notes)})"
        return joined(
            f"{self.passes}/{self.valid} passed",
            self.passes_before_rulings is not None and f"{self.passes_before_rulings} before rulings",
            self.valid < self.planned and f"{self.planned - self.valid} invalid or missing",
            self.planned < self.expected and f"{self.planned} of the benchmark's {self.expected} trials",
            cost,
            self.rehearsal and REHEARSAL,
        )


@frozen(kw_only=True)
class PastRun:
    variant_id: str
    folder: str
    """Its name under `out`."""
    harness: str
    label: str
    settings: tuple[str, ...]
    """Each `key=value` that sets it apart from the others."""
    started_at: str | None
    commit: str | None
    is_dirty: bool | None
    score: Score | None
    """None until it is normalized."""
    has_report: bool


def stored_variants(out: Path, known: Sequence[Variant] = ()) -> dict[Variant, RunRecord]:
    """The workspace's own runs. Those that are `known` need not be read again."""
    by_folder, found = {variant.folder: variant for variant in known}, {}
    for folder, record in stored_runs(out).items():
        if folder not in by_folder and (manifest := read_manifest(folder)):
            by_folder[folder] = Variant(
                id=record.variant_id,
                folder=folder,
                evidence=folder,
                benchmark=manifest.benchmark,
                settings=Settings(out=out),
                manifest=manifest,
            )
        found[by_folder[folder]] = record
    return found


def _candidate(folder: Path) -> Json | None:
    """None unless fhbuild wrote it. FrontierHarness's own scripts also keep their runs under runs/."""
    try:
        candidate = table(json.loads((folder / CANDIDATE).read_bytes()))
    except OSError, ValueError:  # It is derived, and the next `normalize` writes it again.
        return None
    return candidate if "variant_id" in candidate else None


def imported_runs(out: Path) -> Iterator[tuple[Path, Json]]:
    """The folders that `evidence=` has made, each with its scores."""
    for folder in sorted(out.glob("*-*/")):
        if not (folder / MANIFEST).exists() and (candidate := _candidate(folder)):
            yield folder, candidate


def _past_run(folder: Path, candidate: Json | None, **known: Any) -> PastRun:
    return PastRun(
        variant_id=folder.name.rpartition("-")[2],
        folder=folder.name,
        score=Score.of(candidate) if candidate else None,
        has_report=(folder / "report/index.html").exists(),
        **known,
    )


def read_history(out: Path, known: Sequence[Variant] = ()) -> list[PastRun]:
    records = stored_variants(out, known)
    candidates = {variant: _candidate(variant.folder) for variant in records}
    names = variant_names(list(records), {variant: each["label"] for variant, each in candidates.items() if each})
    runs = [
        _past_run(
            variant.folder,
            candidates[variant],
            harness=record.harness,
            label=names[variant].label,
            settings=tuple(f"{key}={value}" for key, value in names[variant].settings),
            started_at=record.started_at,
            commit=record.source_commit,
            is_dirty=record.is_source_dirty,
        )
        for variant, record in records.items()
    ]
    for folder, candidate in imported_runs(out):
        about = {"harness": candidate["name"], "label": candidate["label"], "settings": ("imported",)}
        started_at = candidate["run"]["started_at"]
        runs.append(_past_run(folder, candidate, **about, started_at=started_at, commit=None, is_dirty=None))
    return sorted(runs, key=lambda run: run.started_at or "")
