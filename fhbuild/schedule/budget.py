"""The command's budget, shared out among the tries that are running."""

import threading

from fhbuild.records.tries import Abort, Orders


class Budget:
    """Each try may spend only its share unasked, so that the budget holds even when the controller is dead."""

    def __init__(self, limit_usd: float) -> None:
        self.limit_usd = limit_usd
        self.shares = 1
        """How many paid tries may still run side by side."""
        self._lock = threading.Lock()
        self._spent: dict[str, float] = {}
        self._expected: dict[str, float] = {}
        """By running try."""

    @property
    def spent_usd(self) -> float:
        with self._lock:
            return sum(self._spent.values())

    @property
    def is_in_use(self) -> bool:
        return bool(self._expected)

    def reserve(self, name: str, expected_usd: float | None, *, already_running: bool = False) -> bool:
        """False if the try is not expected to fit beside what is spent and what running tries will spend."""
        with self._lock:
            finished = [usd for other, usd in self._spent.items() if other not in self._expected]
            if expected_usd is None:
                expected_usd = sum(finished) / len(finished) if finished else 0.0
            committed = sum(finished) + sum(max(usd, self._spent[other]) for other, usd in self._expected.items())
            if not already_running and (committed + expected_usd > self.limit_usd or committed >= self.limit_usd):
                return False
            self._expected[name], self._spent[name] = expected_usd, 0.0
            return True

    def orders(self, name: str, spent_usd: float) -> Orders:
        with self._lock:
            self._spent[name] = spent_usd
            left = self.limit_usd - sum(self._spent.values())
            if left <= 0:
                reached = Abort(kind="budget", detail=f"budget.usd={self.limit_usd:g} was reached")
                return Orders(allowance_usd=spent_usd, stop=reached)
            return Orders(allowance_usd=spent_usd + left / max(self.shares, len(self._expected)))

    def release(self, name: str) -> None:
        with self._lock:
            if self._expected.pop(name, None) is not None and not self._spent[name]:
                del self._spent[name]  # A try that never called says nothing of what the next will cost.
