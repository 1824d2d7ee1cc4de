"""Who goes when."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fhbuild.build.session import Invocation
from fhbuild.schedule.queue import Queue
from tests import tiny


class Line:
    """Tickets that each wait in a thread, and stay in until they are let go."""

    def __init__(self, pool, queue):
        self.pool, self.queue, self.entered, self.doors, self.order = pool, queue, {}, {}, []

    def arrive(self, ticket, demand, **options):
        self.entered[ticket], self.doors[ticket] = threading.Event(), threading.Event()

        def wait():
            with self.queue.turn(ticket, demand, **options):
                self.order.append(ticket)
                self.entered[ticket].set()
                self.doors[ticket].wait(30)

        self.pool.submit(wait)

    def is_in(self, ticket):
        return self.entered[ticket].wait(30)

    def is_kept_out(self, ticket):
        return not self.entered[ticket].wait(0.05)

    def let_go(self, *tickets):
        for ticket in tickets:
            self.doors[ticket].set()


@pytest.fixture
def line_of():
    with ThreadPoolExecutor(8) as pool:
        yield lambda order, **capacity: Line(pool, Queue(capacity, order))


def test_the_planned_order_holds_whatever_the_order_of_arrival(line_of):
    line = line_of("abcd", trials=1)
    for ticket in "dcba":
        line.arrive(ticket, {"trials": 1})
    line.let_go(*"abcd")
    assert line.is_in("d") and line.order == list("abcd")


def test_a_small_trial_does_not_overtake_a_large_one(line_of):
    line = line_of("abc", memory_mb=100)
    for ticket, memory_mb in zip("abc", (60, 60, 10), strict=True):
        line.arrive(ticket, {"memory_mb": memory_mb})
    assert line.is_in("a") and line.is_kept_out("c")
    line.let_go("a")
    assert line.is_in("b") and line.is_in("c")
    line.let_go("b", "c")


@pytest.mark.parametrize("demand", [{"memory_mb": 500}, {"the external service": 1}])
def test_a_trial_too_large_or_with_an_exclusive_need_runs_alone(line_of, demand):
    line = line_of("ab", memory_mb=100)
    line.arrive("a", demand)
    line.arrive("b", demand)
    assert line.is_in("a") and line.is_kept_out("b")
    line.let_go("a", "b")
    assert line.is_in("b")


def test_a_running_try_and_a_probe_wait_for_no_planned_trial(line_of):
    line = line_of("ab", trials=1)
    line.arrive("probe", {"trials": 1})
    assert line.is_in("probe")
    line.arrive("b", {"trials": 1}, already_running=True)
    assert line.is_in("b")
    line.let_go("probe", "b")


def test_a_trial_that_leaves_without_its_turn_frees_those_behind_it(line_of):
    line = line_of("ab", trials=1)
    line.arrive("b", {"trials": 1})
    assert line.is_kept_out("b")
    line.queue.leave("a")
    assert line.is_in("b")
    line.let_go("b")


@pytest.mark.parametrize(
    ("word", "memory_mb"),
    [("replicate=1", 256), ("provider.protocols=[chat]", 656), ("harness.env.GEMINI_HOST=x", 656), ("jobs=2", None)],
)
def test_a_trial_that_may_start_the_translator_holds_its_memory_too(project, monkeypatch, word, memory_mb):
    monkeypatch.chdir(project.folder)
    with closing(Invocation([*tiny.set_up(project, 1), word]).session) as session:
        [trial] = session.agenda.outstanding
        assert session.scheduler.demand(trial).get("memory_mb") == memory_mb
