"""One command's budget, as its threads share it. Each change is on the disk before any worker hears of it."""

import secrets
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from fhbuild.records.tries import Orders, Progress
from fhbuild.store.files import write_json
from fhbuild.worker.allowances import Account, Allowances, budget_file, budget_lock

if TYPE_CHECKING:
    from filelock import BaseFileLock


class Budget:
    def __init__(self, limit_usd: float, state: Path) -> None:
        self.limit_usd = limit_usd
        self.is_estimate = False
        """Some call's cost was unknown, so `spent_usd` counts what was reserved for it."""
        self._name = secrets.token_hex(6)
        self._state, self._file = state, budget_file(state, self._name)
        self._allowances = Allowances(limit_usd=limit_usd, name=self._name)
        self._lock = threading.Lock()
        self._in_charge: BaseFileLock | None = None

    @property
    def spent_usd(self) -> float:
        with self._lock:
            return self._allowances.spent_usd

    @property
    def is_in_use(self) -> bool:
        return bool(self._allowances.accounts)

    def admit(self, name: str, account: Account, call_usd: float) -> bool:
        """Open an account for a new try, if it is expected to fit. `call_usd` is the usual reservation of a call."""
        with self._lock:
            self._allowances.call_usd = self._allowances.call_usd or call_usd
            has_room = self._allowances.has_room_for(account)
            if has_room:
                self._allowances.accounts[name] = account
            return has_room

    def adopt(self, name: str, account: Account) -> None:
        """Open an account for a try that an earlier command launched."""
        with self._lock:
            self._allowances.accounts[name] = account

    def orders(self, name: str, progress: Progress, slots: int) -> Orders:
        with self._lock:
            account = self._allowances.accounts[name]
            before = account.progress, account.orders
            self._allowances.slots = slots
            self.is_estimate |= progress.is_estimate
            orders = self._allowances.orders(name, progress)
            if (progress, orders) != before:
                self._save()
            return orders

    def release(self, name: str, *, metered_usd: float = 0.0, ran_its_course: bool = False) -> None:
        """The try has ended, or was never launched."""
        with self._lock:
            if name in self._allowances.accounts:
                self._allowances.close(name, metered_usd=metered_usd, ran_its_course=ran_its_course)
                self._save()

    def _save(self) -> None:
        if self._in_charge is None:
            self._in_charge = budget_lock(self._state, self._name)
            self._in_charge.acquire()
        if self._in_charge.is_locked:
            write_json(self._file, self._allowances)

    def close(self) -> None:
        """Leave the budget to the workers that still run."""
        with self._lock:
            if self._in_charge:
                if not self._allowances.accounts:
                    self._file.unlink(missing_ok=True)
                    Path(self._in_charge.lock_file).unlink(missing_ok=True)
                self._in_charge.release()
