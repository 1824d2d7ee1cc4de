"""The paid step: bring one cell to a valid try, starting an agent only if none has ever been started for it."""

import math
from collections.abc import Callable
from pathlib import Path

from attrs import evolve

from fhbuild.build import pending as tries
from fhbuild.build.cells import Cell, holds_valid_try
from fhbuild.build.normalize import record_trial
from fhbuild.build.pending import Pending
from fhbuild.build.runtimes import secret_of
from fhbuild.build.session import Session
from fhbuild.errors import SetupError, TransportError
from fhbuild.records.tries import COMPLETION, Abort, Completion, Orders, Poll, Progress
from fhbuild.store.files import read_record
from fhbuild.store.locks import lock, try_lock
from fhbuild.store.tries import is_recorded_valid, share

BUDGET_WAIT_SECONDS = 0.1
SLOWEST_LOCAL_POLL_SECONDS = 0.25


class _Closed(Exception):
    """The command is ending, and leaves the try to the next one."""


def run_cell(session: Session, cell: Cell, is_good: Callable[[Path], bool] | None = None) -> None:
    """`is_good` says which tries settle the cell, if not every valid one."""
    guard = lock(session.state, cell.key)
    try:
        while True:
            is_running = tries.find(session.state, cell.key) is not None
            with session.queue.turn(cell, session.demand(cell), already_running=is_running):
                if try_lock(guard):
                    try:
                        return _CellRun(session, cell, is_good).settle()
                    finally:
                        guard.release()
            # Another command has it. The slot is free meanwhile, which is how two commands share the work.
            with guard:
                pass
    except TransportError as error:
        session.halts.halt_runtime(cell, str(error))
    except _Closed:
        pass
    except BaseException:
        session.halts.halt_all("an error stopped the command")
        raise
    finally:
        session.queue.leave(cell)
        session.display.drop(cell)


class _CellRun:
    """Runs under the trial's lock."""

    def __init__(self, session: Session, cell: Cell, is_good: Callable[[Path], bool] | None) -> None:
        self.session, self.cell, self.state = session, cell, session.state
        self.is_good = is_good or (lambda folder: holds_valid_try(folder, cell.variant))

    def settle(self) -> None:
        session, cell = self.session, self.cell
        while True:
            if pending := tries.find(self.state, cell.key):
                if not self._take_over(pending):
                    return
            elif self._is_settled():
                session.settled.add(cell)
                return
            elif not self._start(Pending.new(cell, self._hosts())):
                return

    def _hosts(self) -> tuple[str, ...]:
        variant = self.cell.variant
        if variant not in self.session.hosts:
            raise SetupError(f"{self.cell.folder} changed while this command ran; run it again")
        return self.session.hosts[variant]

    def _is_settled(self) -> bool:
        cell = self.cell
        if not self.is_good(cell.folder):
            source = next(filter(self.is_good, self.session.kin.tries(cell)), None)
            if source is None:
                return False
            share(source, cell.folder, self.state / "incoming" / cell.key)
        if not is_recorded_valid(str(cell.folder)):
            record_trial(cell.folder, cell.variant)
        return True

    def _take_over(self, pending: Pending) -> bool:
        """Carry on with a try of an earlier command. False: it cannot be started now."""
        self.runtime = self.session.runtimes.get(pending.spec.manifest.runtime.kind, pending.ray_address)
        state = "done" if tries.is_collected(self.state, pending) else tries.poll(pending, self.runtime).state
        if state == "unstarted":
            # Under the same name, so that a launch still on its way cannot make a second worker.
            return self._start(evolve(pending, spec=tries.spec_of(self.cell, pending.spec.record)))
        if state == "running":
            self.session.display.say(f"{self.cell.name}: reattached to its running try")
            self._reserve(pending, already_running=True)
            self._see_out(pending, is_launched=True)
        else:
            tries.collect(self.state, pending, self.runtime)
            self._record(pending)
        return True

    def _start(self, pending: Pending) -> bool:
        self.runtime = self.session.runtimes.get(self.cell.manifest.runtime.kind, pending.ray_address)
        if self.session.halts.forbids(self.cell) or not self._reserve(pending):
            return False
        return self._see_out(pending, is_launched=False)

    def _reserve(self, pending: Pending, *, already_running: bool = False) -> bool:
        session, cell, purse = self.session, self.cell, self.session.purse
        if not cell.is_paid:
            return True
        usd = session.estimator.usd(cell.manifest, cell.task)
        expected_usd = usd.expected if usd else None
        while not purse.reserve(pending.spec.record.name, expected_usd, already_running=already_running):
            if not purse.is_in_use:
                session.halts.halt_paid(
                    f"${purse.spent_usd:.2f} of budget.usd={purse.limit_usd:g} is spent, and the next trial is not "
                    "expected to fit; each command has a budget of its own"
                )
            if session.halts.forbids(cell):
                return False
            self._wait(BUDGET_WAIT_SECONDS)
        return True

    def _orders(self, pending: Pending, progress: Progress) -> Orders:
        session = self.session
        if not self.cell.is_paid:
            return Orders()
        session.purse.shares = min(session.slots, len(session.outstanding) - len(session.settled))
        return session.purse.orders(pending.spec.record.name, progress.usd)

    def _see_out(self, pending: Pending, *, is_launched: bool) -> bool:
        was_retry = (self.state.parent / pending.cell).exists()
        try:
            if not is_launched and not self._launch(pending):
                tries.discard(self.state, pending, self.runtime)
                return False
            last = self._watch(evolve(pending, was_launched=True))
            tries.collect(self.state, pending, self.runtime)
        except SetupError as error:
            if self.runtime.poll(pending.spec).state != "unstarted":
                raise  # A worker may be spending, so its try stays pending.
            last = Poll(state="dead")
            tries.collect(self.state, pending, self.runtime, Abort(kind="setup", detail=str(error)))
        finally:
            self.session.purse.release(pending.spec.record.name)
        abort = self._record(pending)
        self.session.halts.observe(self.cell, abort, turns=last.progress.turns, was_retry=was_retry)
        return True

    def _launch(self, pending: Pending) -> bool:
        tries.note(self.state, pending)
        self.session.display.update(self.cell, Progress())
        while not self.runtime.launch(pending.spec, self._orders(pending, Progress()), secret_of(self.cell.manifest)):
            self.session.display.say_once("waiting for the runtime to have capacity")
            self._wait(self.runtime.poll_seconds)
            if self.session.halts.forbids(self.cell):
                return False
        tries.note(self.state, evolve(pending, was_launched=True))
        return True

    def _watch(self, pending: Pending) -> Poll:
        sent: Orders | None = None
        pause = self.runtime.poll_seconds
        while True:
            seen = tries.poll(pending, self.runtime)
            orders = self._orders(pending, seen.progress)
            self.session.display.update(self.cell, seen.progress)
            if seen.state != "running":
                return seen
            if self.cell.is_paid and _is_news(orders, sent, seen.progress.usd):
                self.runtime.send(pending.spec, orders)
                sent = orders
            self._wait(pause)
            pause = max(self.runtime.poll_seconds, min(pause * 1.01, SLOWEST_LOCAL_POLL_SECONDS))

    def _wait(self, seconds: float) -> None:
        if self.session.closed.wait(seconds):
            raise _Closed

    def _record(self, pending: Pending) -> Abort | None:
        folder = self.state.parent / pending.cell
        abort = read_record(folder / COMPLETION, Completion).abort if (folder / COMPLETION).exists() else None
        if folder == self.cell.folder:  # Else it was launched for another variant, and comes here by sharing.
            result = record_trial(folder, self.cell.variant)
            self.session.display.finish(self.cell, result, abort)
        return abort


def _is_news(orders: Orders, sent: Orders | None, spent_usd: float) -> bool:
    """A remote runtime is not worth a call for every cent that another try spends."""
    if sent is None or orders.stop != sent.stop:
        return True
    return not math.isclose(
        (orders.allowance_usd or 0) - spent_usd, (sent.allowance_usd or 0) - spent_usd, rel_tol=0.05
    )
