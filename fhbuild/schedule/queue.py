"""Admission of trials, in the planned order and within the machine's means."""

import threading
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager


class Queue:
    """Strictly in order: letting small trials overtake would starve the long ones, which are put first."""

    def __init__(self, capacity: Mapping[str, float], order: Iterable[Hashable]) -> None:
        self._capacity = capacity
        self._held: dict[Hashable, Mapping[str, float]] = {}
        self._waiting: deque[Hashable] = deque(order)
        self._changed = threading.Condition()

    def leave(self, ticket: Hashable) -> None:
        with self._changed:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
            self._held.pop(ticket, None)
            self._changed.notify_all()

    def _fits(self, demand: Mapping[str, float]) -> bool:
        """A resource with no stated capacity is exclusive; a trial larger than the machine runs alone."""
        for resource, amount in demand.items():
            used = sum(held.get(resource, 0) for held in self._held.values())
            if used and used + amount > self._capacity.get(resource, 1):
                return False
        return True

    @contextmanager
    def turn(self, ticket: Hashable, demand: Mapping[str, float], *, already_running: bool = False) -> Iterator[None]:
        with self._changed:
            if ticket not in self._waiting:  # A probe, or one that has had its turn before.
                self._waiting.appendleft(ticket)
            if not already_running:
                self._changed.wait_for(lambda: self._waiting[0] == ticket and self._fits(demand))
            self._waiting.remove(ticket)
            self._held[ticket] = demand
            self._changed.notify_all()
        try:
            yield
        finally:
            self.leave(ticket)
