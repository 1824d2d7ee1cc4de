"""The parts of one command, put together."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fhbuild.build.cores import on_all_cores
from fhbuild.build.stamps import own_evidence
from fhbuild.config.variants import with_controls
from fhbuild.records.variant import Variant
from fhbuild.runtimes.pool import Runtimes
from fhbuild.schedule.agenda import Agenda
from fhbuild.schedule.display import Display
from fhbuild.schedule.scheduler import Scheduler
from fhbuild.store.runs import state_folder

TRIALS_WORTH_FORKING = 1000


class Session:
    def __init__(self, variants: Sequence[Variant]) -> None:
        self.asked_for = list(variants)
        self.variants = with_controls(variants)
        self.settings = variants[0].settings
        self.state = state_folder(self.settings.out)
        self.runtimes = Runtimes(self.state)
        self.display = Display(show_variants=len(self.variants) > 1, to_stderr=self.settings.format == "json")
        self.agenda = Agenda(self.variants, self.settings.out)
        self.scheduler = Scheduler(self.agenda, self.settings, self.runtimes, self.display)

    @cached_property
    def finished_evidence(self) -> dict[Path, str]:
        """In a large sweep, the fingerprints of the runs that this command adds nothing to."""
        finished = {
            each.folder: len(trials) for each, trials in self.agenda.states.items() if set(trials.values()) == {"done"}
        }
        if sum(finished.values()) < TRIALS_WORTH_FORKING:
            return {}
        return dict(zip(finished, on_all_cores(own_evidence, list(finished)), strict=True))

    def close(self) -> None:
        self.scheduler.closed.set()
        self.scheduler.budget.close()
        self.display.close()
        self.runtimes.close()
