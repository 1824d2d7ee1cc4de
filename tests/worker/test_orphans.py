"""Workers that share a budget once their command is dead."""

import os

import pytest

from fhbuild.records.tries import Progress
from fhbuild.store.files import write_json
from fhbuild.worker.allowances import Account, Allowances, budget_file, orders_without_controller
from fhbuild.worker.folder import WorkerFolder


@pytest.mark.parametrize(("fate", "allowance"), [("running", 1.0), ("done", 7.0), ("dead", 7.0)])
def test_a_try_that_ended_without_a_word_leaves_its_share_to_the_others(tmp_path, fate, allowance):
    allowances = Allowances(limit_usd=10, name="one", accounts={"first": Account(), "second": Account()})
    waiting = Progress(phase="agent", usd=1.0, call_usd=0.5)
    allowances.accounts["second"].progress = waiting
    allowances.orders("first", Progress(phase="agent", usd=2.0, call_usd=0.5))
    write_json(budget_file(tmp_path, "one"), allowances)
    first = WorkerFolder(tmp_path / "workers/first")
    first.report(Progress(phase="agent", usd=3.0, call_usd=0.5))
    life = first.claim()
    if fate == "done":
        (first.path / "evidence.sha256").touch()
    if fate != "running":
        os.close(life)

    assert orders_without_controller(tmp_path, "one", "second", waiting).allowance_usd == pytest.approx(allowance)

    if fate == "running":
        os.close(life)
