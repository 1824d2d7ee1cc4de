"""Whether a trial can be had by grading an earlier agent's work again, with no model call."""

from pathlib import Path

from attrs import frozen

from fhbuild.records.tries import COMPLETION, Completion
from fhbuild.schedule.trials import PlannedTrial, SharedTrials
from fhbuild.store.files import read_record
from fhbuild.store.runs import state_folder
from fhbuild.store.tries import kept_work


@frozen
class EarlierWork:
    folder: Path
    try_name: str
    obstacle: str | None
    """Why it cannot be graded again."""


def earlier_work(trial: PlannedTrial, shared: SharedTrials) -> EarlierWork | None:
    """The earliest that can be graded again, whatever it scored; else the earliest that cannot."""
    found = []
    for folder, record in shared.work(trial):
        completion = read_record(folder / COMPLETION, Completion)
        if completion.agent_started_at and not (completion.abort and completion.abort.kind != "cap"):
            is_kept = kept_work(state_folder(trial.variant.settings.out), record.name).exists()
            obstacle = completion.not_kept or (None if is_kept and not completion.abort else "its work was not kept")
            found.append(EarlierWork(folder, record.name, obstacle))
    return min(found, key=lambda work: work.obstacle is not None, default=None)
