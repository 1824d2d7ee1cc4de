"""Each cause of a break and each kind of finding, planted in a real run against a real prefix cache."""

import json
import random
import subprocess

import pytest

from tests.analysis.caching_model import CACHED, CANARY, FRESH, TURNS, CachingModel, set_up
from tests.analysis.wire_truth import assert_transcript_is_whole, assert_valid_for_harbor
from tests.provider import Provider

PROTOCOLS = ("chat", "responses", "messages")
CAUSES = ("system_changed", "tools_changed", "history_changed", "compacted", "settings_changed", "provider_miss")
KINDS = ("timed_out", "loop", "crashed", "context_overflow", "output_cut", "tool_errors", "denied_tool", "looked_up")


def cases_of(seed, protocols_each):
    chance = random.Random(seed)
    plants = [(plant, chance.sample(PROTOCOLS, protocols_each)) for plant in (*KINDS, "gave_up", *CAUSES, "asides")]
    cases = [
        {"name": f"{plant}-{protocol}", "plant": plant, "protocol": protocol, "seed": seed, "at": chance.randint(3, 4)}
        for plant, protocols in [*plants, ("clean", PROTOCOLS)]
        for protocol in protocols
    ]
    # However slow the machine, the first call is made before the time is up.
    return [case | {"at": 1} if case["plant"] == "timed_out" else case for case in cases]


def check_case(case, explained, model):
    name, plant, at = case["name"], case["plant"], case["at"]
    breaks, findings, [trial] = (
        [each for each in explained[key] if each["task"] == f"tiny/{name}"]
        for key in ("cache_breaks", "findings", "trials")
    )
    assert sum(trial["spend"].values()) == pytest.approx(model.bill(name)), name
    assert sum(trial["spend_by_price"].values()) == pytest.approx(model.bill(name)), name
    assert "unattributed" not in trial["spend"], name
    assert ("side_calls" in trial["spend"]) == (plant in ("asides", "compacted")), name
    expected_findings = [(plant, at)] if plant in (*KINDS, "gave_up") else []
    assert [(each["kind"], each["call"]) for each in findings] == expected_findings, name
    # The call that writes the summary comes before the compacted one.
    calls = {"system_changed": range(2, TURNS + 2), "compacted": [at + 1]}.get(plant, [at]) if plant in CAUSES else []
    assert [(each["cause"], each["call"]) for each in breaks] == [(plant, call) for call in calls], name
    if plant == "compacted":
        usage = model.usages[name][at]
        truth = (usage.input_tokens - usage.cached_tokens) * (FRESH - CACHED)
    else:
        truth = model.bill(name) - model.bill(f"clean-{case['protocol']}")
    if breaks:
        assert sum(each["lost_usd"] for each in breaks) == pytest.approx(truth, rel=0.1), name


@pytest.mark.parametrize(("seed", "protocols_each"), [(1, 1), pytest.param(2, 3, marks=pytest.mark.soak)])
@pytest.mark.long
def test_what_was_planted_is_found_and_priced_and_stays_private(project, seed, protocols_each):
    cases, model = cases_of(seed, protocols_each), CachingModel()
    with Provider(reply=model) as provider:
        words = [*set_up(project, cases), *provider.overrides]
        project.run("report", *words, "jobs=3", env=provider.env)

    [explained] = project.json("explain", *words)

    [run] = project.variants()
    for case in cases:
        check_case(case, explained, model)
        received = [each for each in provider.requests if json.loads(each.headers["x-case"]) == case]
        assert_transcript_is_whole(run / "trials" / f"tiny-{case['name']}", received)
    if protocols_each > 1:  # Only the slow suite may install Harbor.
        assert_valid_for_harbor(*run.glob("trials/*/trajectory.json"))
    assert sum(explained["spend"].values()) == pytest.approx(sum(model.bill(case["name"]) for case in cases))
    assert {each["arguments"] for each in explained["dearest_results"]} == {
        json.dumps({"command": f"seq 2000 5000 # {CANARY}"})
    }
    printed = project.run("explain", *words).stdout
    for text in ('"It is 00:0', "KeyError: 'a planted crash'", "sleep 600", f"without {CANARY}", "is estimated"):
        assert text in printed

    # What git would commit quotes nothing, and a clone of it explains what it can and pays for nothing again.
    subprocess.run(
        "git init -q && git add runs && git checkout-index -a --prefix=../clone/",
        shell=True,
        cwd=project.folder,
        check=True,
    )
    clone = project.folder.parent / "clone"
    assert [path for path in clone.rglob("*") if path.is_file() and CANARY.encode() in path.read_bytes()] == []
    words.append(f"out={clone / 'runs'}")
    [without] = project.json("explain", *words)
    assert without["spend"] == {"unattributed": pytest.approx(explained["cost_usd"])}
    assert {"crashed", "timed_out", "context_overflow"} <= {each["kind"] for each in without["findings"]}
    assert project.json("plan", *words)[0]["trials_to_run"] == 0
