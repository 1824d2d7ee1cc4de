"""Reservations against a try's allowance."""

import asyncio
from types import SimpleNamespace

import pytest

from fhbuild.gateway.spending import Spending
from fhbuild.records.ledger import Usage
from fhbuild.records.manifest import Limits
from fhbuild.records.tries import Orders
from tests.gateway.rig import worker_spec

USD_PER_OUTPUT_TOKEN = 15 / 1e6


def spending_of(orders=None, **conditions):
    spending = Spending(worker_spec("http://127.0.0.1:9/v1", **conditions).manifest)
    spending.orders = orders or Orders()
    return spending


async def asking(spending, calls, cap=1000):
    waiting = [asyncio.create_task(spending.reserve(spending.reservation(0, cap))) for _ in range(calls)]
    await asyncio.sleep(0)
    return waiting


@pytest.mark.parametrize(("cap", "tokens"), [(None, 32_000), (500, 500), (131_072, 32_000)])
def test_a_call_is_reserved_at_its_cap_or_32000_tokens(cap, tokens):
    assert spending_of().reservation(0, cap).usd == pytest.approx(tokens * USD_PER_OUTPUT_TOKEN, abs=1e-5)


@pytest.mark.parametrize(("may_overdraw", "admitted"), [(False, 2), (True, 3)])
def test_a_burst_stops_at_the_allowance_and_goes_on_when_it_is_raised(may_overdraw, admitted):
    async def play():
        spending = spending_of(Orders(allowance_usd=2500 * USD_PER_OUTPUT_TOKEN, may_overdraw=may_overdraw))
        waiting = await asking(spending, 8)
        assert sum(call.done() for call in waiting) == admitted
        spending.orders = Orders(allowance_usd=1.0)
        assert await asyncio.gather(*waiting) == [None] * 8

    asyncio.run(play())


def test_a_call_that_finds_the_budget_spent_ends_the_try():
    spending = spending_of(Orders(allowance_usd=0.0, is_exhausted=True))
    assert asyncio.run(spending.reserve(spending.reservation())).kind == "budget"


@pytest.mark.parametrize(
    ("is_served", "timed_out", "is_invalid"), [(True, True, True), (True, False, False), (False, False, True)]
)
def test_an_agent_that_lost_to_a_wait_for_money_has_not_failed(monkeypatch, is_served, timed_out, is_invalid):
    monkeypatch.setattr("fhbuild.gateway.spending.NOTICED_WAIT_SECONDS", 0.01)

    async def play():
        spending = spending_of(Orders(allowance_usd=0.0))
        [call] = await asking(spending, 1)
        await asyncio.sleep(0.02)
        if is_served:
            spending.orders = Orders()
            await call
        abort = spending.end_agent_phase(timed_out=timed_out)
        await call
        assert bool(spending.reserved_usd) == is_served
        return abort

    assert (asyncio.run(play()) is not None) == is_invalid


def test_a_timeout_with_no_wait_is_the_agents_own():
    spending = spending_of()
    asyncio.run(spending.reserve(spending.reservation()))
    assert spending.end_agent_phase(timed_out=True) is None


def test_a_wait_counts_once_however_many_calls_share_it_and_only_in_its_own_step(monkeypatch):
    now = [1.0]
    monkeypatch.setattr("fhbuild.gateway.spending.time", SimpleNamespace(monotonic=lambda: now[0]))
    spending = spending_of()

    async def wait(seconds, calls):
        spending.orders = Orders(allowance_usd=0.0)
        waiting = await asking(spending, calls)
        now[0] += seconds
        spending.orders = Orders()
        await asyncio.gather(*waiting)

    asyncio.run(wait(0.2, calls=8))
    assert spending.end_agent_phase(timed_out=True) is None

    asyncio.run(wait(5, calls=1))
    assert spending.end_agent_phase(timed_out=False) is None
    assert spending.end_agent_phase(timed_out=True) is None

    for _ in range(2):
        asyncio.run(wait(0.6, calls=1))
    assert spending.end_agent_phase(timed_out=True).kind == "budget"


def test_unreported_output_counts_in_full_against_the_budget_and_not_against_the_cap():
    spending = spending_of(limits=Limits(trial_usd=0.1))
    assert spending.settle(spending.reservation(), Usage(input_tokens=10), characters=30) is None
    assert (spending.usd, spending.is_estimate) == (pytest.approx(32_000 * USD_PER_OUTPUT_TOKEN, abs=1e-4), True)
    assert spending.settle(spending.reservation(), Usage(input_tokens=10, output_tokens=7000)).kind == "cap"
