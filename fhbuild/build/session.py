"""The parts of one command, put together."""

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fhbuild.build.steps import Steps
from fhbuild.config.load import Loader
from fhbuild.config.variants import variants_of, with_controls
from fhbuild.records.settings import Settings
from fhbuild.records.variant import Variant
from fhbuild.runtimes.pool import Runtimes
from fhbuild.schedule.agenda import Agenda
from fhbuild.schedule.display import Display
from fhbuild.schedule.scheduler import Scheduler
from fhbuild.store.runs import state_folder


class Session:
    def __init__(self, variants: Sequence[Variant]) -> None:
        self.asked_for = list(variants)
        self.variants = with_controls(variants)
        self.settings = variants[0].settings
        self.state = state_folder(self.settings.out)
        self.runtimes = Runtimes(self.state)
        self.display = Display(show_variants=len(self.variants) > 1, to_stderr=self.settings.format == "json")
        self.agenda = Agenda(self.variants, self.runtimes)
        self.scheduler = Scheduler(self.agenda, self.settings, self.runtimes, self.display)
        self.steps = Steps(self.agenda, self.settings)

    def close(self) -> None:
        self.scheduler.close()
        self.display.close()
        self.runtimes.close()


class Invocation:
    """A command line's overrides, resolved no further than its target needs."""

    def __init__(self, overrides: Sequence[str]) -> None:
        self.overrides = list(overrides)
        self.loader = Loader(Path.cwd())
        self.sessions: list[Session] = []
        """Those that were opened."""

    @cached_property
    def settings(self) -> Settings:
        return self.loader.settings(self.overrides)

    @cached_property
    def variants(self) -> list[Variant]:
        return variants_of(self.overrides, self.loader)

    @cached_property
    def session(self) -> Session:
        session = self.open(self.variants)
        _warn_of_models(session.variants)
        return session

    def open(self, variants: Sequence[Variant]) -> Session:
        self.sessions.append(Session(variants))
        return self.sessions[-1]


def _warn_of_models(variants: Sequence[Variant]) -> None:
    warnings: list[str] = []
    for manifest in filter(None, (variant.manifest for variant in variants)):
        model, benchmark = manifest.provider.model, manifest.benchmark
        if not benchmark.holds_model(model):
            warnings.append(f"{model} is not {benchmark.model}, so this run is not comparable with the baselines")
        if benchmark.prices.rates_for(model) is None:
            warnings.append(f"benchmark.prices has no rates for {model}, so its costs will be unknown")
    for warning in dict.fromkeys(warnings):
        print(f"WARNING: {warning}", file=sys.stderr)
