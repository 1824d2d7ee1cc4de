"""The budget's promise, with workers that hear and answer late, in seeded random order."""

import random
from dataclasses import dataclass, field

import pytest

from fhbuild.records.tries import Orders, Progress
from fhbuild.worker.allowances import Account, Allowances

RESERVATION = 0.5


@dataclass
class Worker:
    calls_left: int
    width: int
    orders: Orders = field(default_factory=Orders)
    spent: float = 0.0
    in_flight: int = 0
    is_aborted: bool = False
    reported: Progress = field(default_factory=Progress)
    sent: Orders | None = None

    @property
    def has_ended(self):
        return not self.in_flight and (self.is_aborted or not self.calls_left)

    def call(self):
        if self.calls_left and self.in_flight < self.width and not self.is_aborted:
            room = self.orders.allowance_usd - self.spent - self.in_flight * RESERVATION
            if room >= RESERVATION or (self.orders.may_overdraw and room > 0):
                self.calls_left, self.in_flight = self.calls_left - 1, self.in_flight + 1
            elif self.orders.is_exhausted:
                self.is_aborted = True

    def report(self):
        self.reported = Progress(
            phase="collect" if self.has_ended else "agent",
            usd=self.spent,
            reserved_usd=self.in_flight * RESERVATION,
            call_usd=RESERVATION,
            orders_serial=self.orders.serial,
        )


def play(chance, *, limit, trials, jobs, calls, call_usd, width=1, expected=None):
    """Returns what was spent, how many trials finished, and the most that ran at once."""
    allowances, running, spent, finished, most = Allowances(limit_usd=limit, call_usd=RESERVATION), {}, 0.0, 0, 0
    for _ in range(200_000):
        allowances.slots = min(jobs, trials + len(running))
        if trials and len(running) < jobs and allowances.has_room_for(account := Account(expected_usd=expected)):
            trials, name = trials - 1, f"try-{trials}"
            allowances.accounts[name] = account
            running[name] = Worker(calls, width, allowances.orders(name, Progress()))
            most = max(most, len(running))
            continue
        if not running:
            return spent, finished, most
        name, worker = chance.choice(list(running.items()))
        match chance.choice(["call", "settle", "report", "poll", "obey"]):
            case "call":
                worker.call()
            case "settle" if worker.in_flight:
                worker.in_flight, worker.spent, spent = worker.in_flight - 1, worker.spent + call_usd, spent + call_usd
            case "report":
                worker.report()
            case "obey":
                worker.orders = worker.sent or worker.orders
            case "poll":
                worker.sent = allowances.orders(name, worker.reported)
                if worker.reported.phase == "collect":
                    allowances.close(name, ran_its_course=not worker.is_aborted)
                    finished += not running.pop(name).is_aborted
    pytest.fail("the tries wait for each other for ever")


@pytest.mark.parametrize("block", range(4))
def test_spend_never_passes_the_budget_by_more_than_one_call(block):
    for seed in range(100 * block, 100 * block + 100):
        chance = random.Random(seed)
        limit, call_usd = chance.uniform(0.01, 12), chance.choice([0.05, 0.2, 0.5])
        shape = {
            name: chance.randint(1, top) for name, top in {"trials": 8, "jobs": 6, "calls": 20, "width": 5}.items()
        }
        spent, _, _ = play(chance, limit=limit, call_usd=call_usd, expected=chance.choice([None, 0.01]), **shape)
        assert spent <= limit + call_usd + 1e-9, seed


@pytest.mark.parametrize("knows_the_cost", [False, True])
def test_a_budget_that_fits_one_trial_finishes_one(knows_the_cost):
    for seed in range(150):
        chance = random.Random(seed)
        calls, call_usd = chance.randint(2, 30), chance.choice([0.05, 0.2, 0.5])
        cost = calls * call_usd
        # With no estimate, the others have spent a little by the time that the first shows its appetite.
        limit = cost * chance.uniform(1 if knows_the_cost else 1.3, 2.5)
        shape = {"trials": 6, "jobs": chance.randint(2, 4), "calls": calls, "call_usd": call_usd}
        _, finished, _ = play(chance, limit=limit, expected=cost if knows_the_cost else None, **shape)
        assert finished, seed


def test_an_ample_budget_runs_every_trial_side_by_side():
    spent, finished, most = play(random.Random(0), limit=10, trials=12, jobs=4, calls=5, call_usd=0.05)
    assert (spent, finished, most) == (pytest.approx(3.0), 12, 4)


def test_no_more_trials_start_than_the_reservations_allow():
    _, finished, most = play(random.Random(0), limit=1.2, trials=4, jobs=4, calls=1, call_usd=0.01, expected=0.01)
    assert (finished, most) == (4, 2)
