"""One side of a comparison, wherever its results came from."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from fhbuild.harness import HarnessConfig, label_for_model_harness, readable_config
from fhbuild.records.comparison import REHEARSAL, SideKind, SideSummary
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Baseline, Cell, ScoredRun, ScoredTrial
from fhbuild.scoring.intervals import pass_rate_interval


@frozen(kw_only=True, eq=False)
class Side:
    kind: SideKind
    label: str
    all_cells: tuple[Cell, ...]
    """Of every attempt."""
    run_id: str | None = None
    variant_id: str | None = None
    version: str | None = None
    model: str | None = None
    config: HarnessConfig | None = None
    rehearsal: bool = False
    run: ScoredRun | None = None
    manifest: Manifest | None = None
    document: dict[str, Any] | None = None
    """An fd-evals side, in the shape that its comparer reads."""

    @property
    def headline(self) -> list[Cell]:
        return [
            cell for cell in self.all_cells if cell.is_valid and (cell.attempt == 1 or cell.scoring != "frontier-v1")
        ]

    @property
    def shown_model(self) -> str | None:
        return REHEARSAL if self.rehearsal else self.model

    def trial(self, cell: Cell) -> ScoredTrial | None:
        return self.run.trials.get(cell.evidence or "") if self.run else None

    def trials(self, cells: Iterable[Cell]) -> list[ScoredTrial]:
        return [trial for cell in cells if cell.is_valid and (trial := self.trial(cell))]

    def summary(self) -> SideSummary:
        passes, valid = sum(cell.success for cell in self.headline), len(self.headline)
        return SideSummary(
            kind=self.kind,
            label=self.label,
            variant_id=self.variant_id,
            model=self.model,
            harness_config=self.config.to_dict() if self.config else None,
            group_label=label_for_model_harness(self.shown_model, self.config),
            rehearsal=self.rehearsal,
            passes=passes,
            valid=valid,
            pass_rate=passes / valid if valid else None,
            pass_rate_interval=pass_rate_interval(self.headline),
        )


def run_side(run: ScoredRun, manifest: Manifest | None) -> Side:
    candidate = run.candidate
    return Side(
        kind=candidate.run.kind,
        label=candidate.label,
        all_cells=candidate.all_cells,
        run_id=candidate.run_id,
        variant_id=candidate.variant_id or None,
        version=candidate.run.version,
        model=candidate.model,
        config=readable_config(candidate.harness_config),
        rehearsal=candidate.rehearsal,
        run=run,
        manifest=manifest,
    )


def published_side(baseline: Baseline, model: str | None) -> Side:
    return Side(
        kind="published",
        label=f"{baseline.label} (published)",
        all_cells=baseline.all_cells,
        run_id=f"published/{baseline.name}",
        version=baseline.version,
        model=model,
    )
