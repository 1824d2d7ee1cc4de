"""How one command's budget is shared among its running tries.

The controller works the shares out and keeps them in a file. Once it is dead, the workers that can reach that file
carry on with it themselves; any other keeps to its last allowance.
"""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import define, evolve, field

from fhbuild.records.convert import unstructure
from fhbuild.records.tries import Orders, Progress
from fhbuild.store.files import read_record, write_json
from fhbuild.store.locks import lock, try_lock
from fhbuild.worker.folder import WorkerFolder

if TYPE_CHECKING:
    from filelock import BaseFileLock

GROWTH_WITH_ESTIMATE = 1.5
GROWTH_WITHOUT_ESTIMATE = 25.0
"""How many times its spend so far a try is taken to need in all."""
FIRST_CALLS = 10
"""The reservations kept for the first try with no estimate, until it shows what a call really costs."""
SPARE_WITHOUT_ESTIMATE = 0.01
"""The part of the budget that a later try with no estimate gets beyond its claim: more could not be taken back."""
_NOISE_USD = 1e-9


@define(kw_only=True)
class Account:
    expected_usd: float | None = None
    least_usd: float = 0.0
    """What an earlier try had spent when a budget ended it."""
    progress: Progress = field(factory=Progress)
    orders: Orders = field(factory=Orders)
    held_usd: float = 0.0
    """The most that it may spend under any orders that it could still be obeying."""
    could_overdraw: bool = False
    """The same, for `may_overdraw`."""

    @property
    def committed_usd(self) -> float:
        return self.progress.usd + self.progress.reserved_usd

    @property
    def is_calling(self) -> bool:
        return self.progress.phase not in ("verifier", "collect")


@define(kw_only=True)
class Allowances:
    """Spend passes the limit by one call at most, plus any output beyond the calls' reservations."""

    limit_usd: float
    name: str | None = None
    slots: int = 1
    """How many tries may yet run side by side. Room is left for those that have not started."""
    call_usd: float = 0.0
    """The reservation of a call, for a try that has made none."""
    closed_usd: float = 0.0
    costs_usd: list[float] = field(factory=list)
    """Of the tries that ran their course."""
    accounts: dict[str, Account] = field(factory=dict)
    """By running try, oldest first."""

    @property
    def spent_usd(self) -> float:
        return self.closed_usd + sum(account.progress.usd for account in self.accounts.values())

    def _expected(self, account: Account) -> float | None:
        """With no estimate, a try is taken to cost what the others have."""
        if account.expected_usd is None and self.costs_usd:
            return sum(self.costs_usd) / len(self.costs_usd)
        return account.expected_usd

    def _claim(self, account: Account) -> float:
        """What the try should be able to spend in all, before any that ranks lower gets more."""
        if not account.is_calling:
            return account.committed_usd
        expected, spent = self._expected(account), account.progress.usd
        next_call = account.progress.call_usd or self.call_usd
        if expected is not None:
            need = max(expected, GROWTH_WITH_ESTIMATE * spent)
        elif spent or not self._is_first(account):
            need = GROWTH_WITHOUT_ESTIMATE * spent
        else:
            need = FIRST_CALLS * next_call
        return max(need, account.least_usd, account.committed_usd + next_call)

    def has_room_for(self, newcomer: Account) -> bool:
        """Whether one more try is expected to finish. Alone, it needs no more than its estimate."""
        left = self.limit_usd - self.closed_usd - sum(map(self._claim, self.accounts.values()))
        if self.accounts:
            return self._claim(newcomer) <= left
        return left > _NOISE_USD and max(self._expected(newcomer) or 0.0, newcomer.least_usd) <= left + _NOISE_USD

    def close(self, name: str, *, metered_usd: float = 0.0, ran_its_course: bool = False) -> None:
        """`metered_usd` is the ledger's figure, which is the later one if the worker died."""
        if account := self.accounts.pop(name, None):
            self.closed_usd += max(account.committed_usd, metered_usd)
            if ran_its_course and account.progress.usd:
                self.costs_usd.append(account.progress.usd)

    def _ranked(self) -> list[Account]:
        """The try that has spent most comes first: it has most to lose, and is likeliest to be near its end."""
        calling = (account for account in self.accounts.values() if account.is_calling)
        return sorted(calling, key=lambda account: -account.progress.usd)

    def _is_first(self, account: Account) -> bool:
        return any(first is account for first in self._ranked()[:1])

    def _fair_allowance(self, wanted: Account) -> float:
        """Claims are met in order, so that a short budget finishes some tries rather than none."""
        free = self.limit_usd - self.closed_usd - sum(account.committed_usd for account in self.accounts.values())
        ranked, allowance = self._ranked(), wanted.committed_usd
        for account in ranked:
            granted = max(0.0, min(self._claim(account) - account.committed_usd, free))
            free -= granted
            if account is wanted:
                allowance += granted
        if not wanted.is_calling:
            return allowance
        spare = max(0.0, free) / max(self.slots, len(ranked))
        if wanted is not ranked[0] and self._expected(wanted) is None:
            spare = min(spare, SPARE_WITHOUT_ESTIMATE * self.limit_usd)
        return allowance + spare

    def orders(self, name: str, progress: Progress) -> Orders:
        """Take in a try's latest word, and give its orders. Their serial changes only when they do."""
        account = self.accounts[name]
        account.progress, last = progress, account.orders
        self.call_usd = progress.call_usd or self.call_usd
        if progress.phase == "collect":
            account.held_usd, account.could_overdraw = 0.0, False
        elif progress.orders_serial == last.serial:
            account.held_usd, account.could_overdraw = last.allowance_usd or 0.0, last.may_overdraw
        account.held_usd = max(account.held_usd, account.committed_usd)

        others = [other for other in self.accounts.values() if other is not account]
        unheld = self.limit_usd - self.closed_usd - sum(other.held_usd for other in others)
        allowance = max(0.0, min(self._fair_allowance(account), unheld))
        may_overdraw = self._is_first(account) and not any(other.could_overdraw for other in others)
        is_exhausted = self.limit_usd - self.spent_usd <= _NOISE_USD

        is_same = (may_overdraw, is_exhausted) == (last.may_overdraw, last.is_exhausted)
        if not (is_same and last.serial and self._is_near(account, allowance)):
            account.orders = Orders(
                allowance_usd=allowance,
                may_overdraw=may_overdraw,
                is_exhausted=is_exhausted,
                serial=time.time_ns(),
                budget=self.name,
            )
            account.held_usd = max(account.held_usd, allowance)
            account.could_overdraw |= may_overdraw
        return account.orders

    def _is_near(self, account: Account, allowance: float) -> bool:
        """A remote runtime is not worth a call for every cent that others spend, while it has room for its own."""
        had = (account.orders.allowance_usd or 0.0) - account.committed_usd
        room = allowance - account.committed_usd
        is_ample = min(had, room) >= (account.progress.call_usd or self.call_usd)
        return math.isclose(had, room, rel_tol=0.1 if is_ample else 0.0, abs_tol=_NOISE_USD)


def budget_file(state: Path, name: str) -> Path:
    return state / "budgets" / f"{name}.json"


def budget_lock(state: Path, name: str) -> BaseFileLock:
    """The controller holds it for life; after that, each worker for an instant."""
    return lock(state, f"budget-{name}")


def orders_without_controller(state: Path, budget: str, name: str, progress: Progress) -> Orders | None:
    """The orders that the try `name` gives itself. None: the budget is out of reach, or its controller lives."""
    path = budget_file(state, budget)
    if not (path.exists() and try_lock(guard := budget_lock(state, budget))):
        return None
    try:
        allowances = read_record(path, Allowances)
        if name not in allowances.accounts:
            return None
        before = unstructure(allowances)
        allowances.slots = 1  # Nothing more will be launched.
        _take_in_ended(allowances, state)
        orders = allowances.orders(name, progress)
        if unstructure(allowances) != before:
            write_json(path, allowances)
        return orders
    finally:
        guard.release()


def _take_in_ended(allowances: Allowances, state: Path) -> None:
    """A try can end without a last word in the file, and the others would wait for its share until they time out."""
    for name, account in allowances.accounts.items():
        if account.progress.phase != "collect":
            seen = WorkerFolder(state / "workers" / name).poll()
            if seen.state in ("done", "dead"):
                latest = max(seen.progress, account.progress, key=lambda each: each.usd)
                allowances.orders(name, evolve(latest, phase="collect"))
