"""The paid step: bring one trial to a valid try, starting an agent only if none is running or has finished for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from attrs import evolve

from fhbuild.errors import SetupError, TransportError
from fhbuild.records.reservation import BudgetPrices
from fhbuild.records.tries import Abort, Orders, Progress
from fhbuild.runtimes.pool import secrets_of
from fhbuild.schedule.cause import FiledTry
from fhbuild.schedule.pending import WORKER_DIED, Pending, collect, discard, find, is_collected, note, poll, spec_of
from fhbuild.schedule.scheduler import Scheduler
from fhbuild.schedule.trials import PlannedTrial, holds_valid_try
from fhbuild.scoring.trial import record_trial, score_trial
from fhbuild.store.locks import lock, try_lock
from fhbuild.store.tries import is_recorded_valid, share
from fhbuild.worker.allowances import Account

BUDGET_WAIT_SECONDS = 0.1
SLOWEST_LOCAL_POLL_SECONDS = 0.25

TryState = Literal["unstarted", "running", "ended", "filed", "held_back"]
"""held_back: a stop rule or the budget keeps it from starting, so it is left to a later command."""


class _Closed(Exception):
    """The command is ending, and leaves the try to the next one."""


def run_trial(scheduler: Scheduler, trial: PlannedTrial, is_good: Callable[[Path], bool] | None = None) -> None:
    """Wait for the trial's turn and its lock, then settle it. `is_good` says which tries do, if not every valid one."""
    guard = lock(scheduler.state, trial.key)
    try:
        while True:
            is_running = find(scheduler.state, trial.key) is not None
            with scheduler.queue.turn(trial, scheduler.demand(trial), already_running=is_running):
                if try_lock(guard):
                    try:
                        return _settle(scheduler, trial, is_good or (lambda path: holds_valid_try(path, trial.variant)))
                    finally:
                        guard.release()
            # Another command has it. The slot is free meanwhile, which is how two commands share the work.
            with guard:
                pass
    except TransportError as error:
        scheduler.stop_rules.halt_runtime(trial, str(error))
        # Its try may go on spending, so its account stays open, and others must not wait for that to close.
        if trial.is_paid:
            scheduler.stop_rules.halt_paid(str(error))
    except _Closed:
        pass
    except BaseException:
        scheduler.stop_rules.halt_all("an error stopped the command")
        raise
    finally:
        scheduler.queue.leave(trial)
        scheduler.display.drop(trial)


def _settle(scheduler: Scheduler, trial: PlannedTrial, is_good: Callable[[Path], bool]) -> None:
    """Under the trial's lock: see out any try of an earlier command, then make tries until one is good."""
    while (inherited := find(scheduler.state, trial.key)) or not _adopt_good_try(scheduler, trial, is_good):
        if _Try(scheduler, trial, inherited).live() == "held_back":
            return
    scheduler.settle(trial)


def _adopt_good_try(scheduler: Scheduler, trial: PlannedTrial, is_good: Callable[[Path], bool]) -> bool:
    """Whether the trial has a good try, once it has taken any that another variant made."""
    if not is_good(trial.folder):
        source = next(filter(is_good, scheduler.agenda.shared.tries(trial)), None)
        if source is None:
            return False
        share(source, trial.folder, scheduler.state / "incoming" / trial.key)
    if not is_recorded_valid(str(trial.folder)):
        record_trial(trial.folder, trial.variant)
    return True


class _Try:
    """One try, new or `inherited` from an earlier command. Each step returns the state that it leaves the try in."""

    def __init__(self, scheduler: Scheduler, trial: PlannedTrial, inherited: Pending | None) -> None:
        if inherited is None and trial.variant not in scheduler.hosts:
            raise SetupError(f"{trial.folder} changed while this command ran; run it again")
        self.scheduler, self.trial, self.is_inherited = scheduler, trial, inherited is not None
        self.pending = inherited or Pending.new(
            trial, scheduler.hosts[trial.variant], scheduler.agenda.regrade_source(trial)
        )
        self.is_paid = trial.is_paid and self.pending.spec.purpose == "trial"
        self.name = self.pending.spec.record.name
        self.folder = scheduler.state.parent / self.pending.cell
        self.runtime = scheduler.runtimes.get(self.pending.spec.manifest.runtime.kind, self.pending.ray_address)
        self.is_retry = self.folder.exists()
        self.was_seen_running = False
        self.if_unfinished = WORKER_DIED

    def live(self) -> TryState:
        state = self._take_over() if self.is_inherited else "unstarted"
        while state not in ("filed", "held_back"):
            match state:
                case "unstarted":
                    state = self._launch()
                case "running":
                    state = self._watch()
                case "ended":
                    state = self._file()
        return state

    def _take_over(self) -> TryState:
        if is_collected(self.scheduler.state, self.pending):
            return "ended"
        seen = poll(self.pending, self.runtime)
        match seen.state:
            case "unstarted":
                # Under the same name, so that a launch still on its way cannot make a second worker.
                self.pending = evolve(self.pending, spec=spec_of(self.trial, self.pending.spec.record))
                return "unstarted"
            case "running":
                self.scheduler.display.say(f"{self.trial.name}: reattached to its running try")
                if self.is_paid:
                    self.scheduler.budget.adopt(self.name, self._account(seen.progress))
                self.was_seen_running = True
                return "running"
        return "ended"

    def _launch(self) -> TryState:
        scheduler, trial, spec = self.scheduler, self.trial, self.pending.spec
        if scheduler.forbids(trial) or not self._wait_for_budget():
            return "held_back"
        note(scheduler.state, self.pending)
        self.was_seen_running = True
        scheduler.display.update(trial, Progress())
        try:
            while not self.runtime.launch(spec, self._orders(Progress()), secrets_of(trial.manifest)):
                scheduler.display.say_once("waiting for the runtime to have capacity")
                self._wait(self.runtime.poll_seconds)
                if scheduler.forbids(trial):
                    discard(scheduler.state, self.pending, self.runtime)
                    scheduler.budget.release(self.name)
                    return "held_back"
        except SetupError as error:
            if self.runtime.poll(spec).state != "unstarted":
                raise  # A worker may be spending, so its try stays pending.
            self.if_unfinished = Abort(kind="setup", detail=str(error))
            return "ended"
        note(scheduler.state, evolve(self.pending, was_launched=True))
        return "running"

    def _watch(self) -> TryState:
        pending, sent, pause = evolve(self.pending, was_launched=True), None, self.runtime.poll_seconds
        while True:
            seen = poll(pending, self.runtime)
            orders = self._orders(seen.progress)
            self.scheduler.display.update(self.trial, seen.progress)
            if seen.state != "running":
                return "ended"
            if self.is_paid and orders != sent:
                self.runtime.send(pending.spec, orders)
                sent = orders
            self._wait(pause)
            pause = max(self.runtime.poll_seconds, min(pause * 1.01, SLOWEST_LOCAL_POLL_SECONDS))

    def _file(self) -> TryState:
        scheduler, trial = self.scheduler, self.trial
        collect(scheduler.state, self.pending, self.runtime, self.if_unfinished)
        is_own = self.folder == trial.folder  # Else it was launched for another variant, and comes here by sharing.
        result = (
            record_trial(self.folder, trial.variant) if is_own else score_trial(self.folder, trial.variant.benchmark)
        )
        filed = FiledTry(self.folder, result)
        cause = filed.cause if result.abort or not result.is_valid else None
        scheduler.record(trial, result, cause, is_regrade=self.pending.spec.purpose == "regrade")
        if self.was_seen_running:
            scheduler.stop_rules.take_in(trial, filed, was_retry=self.is_retry)
        scheduler.budget.release(
            self.name, metered_usd=result.observed_cost_usd or 0.0, ran_its_course=not result.abort
        )
        return "filed"

    def _account(self, progress: Progress) -> Account:
        estimator, manifest, task = self.scheduler.agenda.estimator, self.trial.manifest, self.trial.task
        usual, least = estimator.usual_usd(manifest, task), estimator.least_usd(manifest, task)
        expected = usual.expected if usual and usual.expected >= least else None
        return Account(expected_usd=expected, least_usd=least, progress=progress, held_usd=progress.usd)

    def _wait_for_budget(self) -> bool:
        """Wait until the budget has room for the try. False: it never will."""
        scheduler, trial, budget = self.scheduler, self.trial, self.scheduler.budget
        if not self.is_paid:
            return True
        account, call_usd = self._account(Progress()), BudgetPrices(trial.manifest).reservation().usd
        while True:
            was_in_use = budget.is_in_use
            if budget.admit(self.name, account, call_usd):
                return True
            if not (was_in_use or budget.is_in_use):
                scheduler.stop_rules.halt_paid(
                    f"${budget.spent_usd:.2f} of budget.usd={budget.limit_usd:g} is spent, and the next trial is not "
                    "expected to fit; each command has a budget of its own"
                )
            if scheduler.forbids(trial):
                return False
            self._wait(BUDGET_WAIT_SECONDS)

    def _orders(self, progress: Progress) -> Orders:
        scheduler = self.scheduler
        if not self.is_paid:
            return Orders()
        slots = min(scheduler.slots, len(scheduler.agenda.outstanding) - len(scheduler.settled))
        return scheduler.budget.orders(self.name, progress, slots)

    def _wait(self, seconds: float) -> None:
        if self.scheduler.closed.wait(seconds):
            raise _Closed
