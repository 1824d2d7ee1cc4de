"""On the Messages protocol a harness has to ask for the cache, so a miss may be its own doing."""

import json

import pytest
from attrs import evolve

from fhbuild.analysis.gap import cost_gap
from fhbuild.analysis.run import summarize
from fhbuild.records.ledger import Call, Usage
from fhbuild.records.transcript import shared_length
from tests.analysis.test_conversations import START, Try

MARKER = {"cache_control": {"type": "ephemeral"}}
SYSTEM = "rules " * 1000


def message(role, text):
    return {"role": role, "content": [{"type": "text", "text": text}]}


def converse(folder, marks, *, has_clock=False, is_automatic=False, expires_at=None, **fields):
    """Five calls, with a marker on the system prompt and on the messages at `marks`. Returns the analysis."""
    attempt, history, stored = Try(folder), [message("user", "Fix it.")], []
    for number in range(1, 6):
        sent = [*history, message("user", f"Turn {number}.")] if has_clock else history
        marked = [len(sent) + mark for mark in marks if len(sent) + mark >= 0]
        prefixes = [SYSTEM + json.dumps(sent[:end])[:-1] for end in range(len(sent) + 1)]
        stored = [] if number == expires_at else stored
        cached = max([0, *(len(each) for each in stored if prefixes[-1].startswith(each))])
        asked = [prefixes[0], *(prefixes[at + 1] for at in marked), *(prefixes[-1:] if fields else [])]
        written = max(map(len, asked)) - cached
        if is_automatic:
            cached, written, asked = max([0, *(shared_length(each, prefixes[-1]) for each in stored)]), 0, prefixes[-1:]
        stored += asked
        counts = {"input_tokens": len(prefixes[-1]), "cached_tokens": cached, "cache_write_tokens": max(0, written)}
        usage = Usage(**{name: size // 4 for name, size in counts.items()}, output_tokens=50)
        attempt.calls.append(Call(id=number, started_at=START.isoformat(), outcome="served", usage=usage))
        messages = [
            each | {"content": [each["content"][0] | MARKER]} if at in marked else each for at, each in enumerate(sent)
        ]
        body = {"system": [{"type": "text", "text": SYSTEM, **MARKER}], "messages": messages, **fields}
        reply = message("assistant", f"Run command {number}.")
        with (folder / "transcript/calls.jsonl").open("ab") as file:
            file.write(attempt.packer.request(number, "messages", body) + attempt.packer.reply(number, [reply], "end"))
        history = [*history, reply, message("user", f"output {number} " * 600)]
    attempt.read()
    return attempt.analysis


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"marks": []}, id="only the system prompt"),
        pytest.param({"marks": [-3]}, id="a turn late"),
        pytest.param({"marks": [-1], "has_clock": True}, id="only a message that is then dropped"),
    ],
)
def test_too_few_markers_are_the_harnesss_doing(tmp_path, options):
    analysis = converse(tmp_path, **options)

    [group] = summarize([analysis]).break_groups
    assert (group.cause, group.summary) == ("settings_changed", "Too few cache_control markers are set on 3 calls")
    assert "cache_control" in group.example.where and group.lost_usd > 0


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"marks": [-1]}, id="the last message"),
        pytest.param({"marks": [-2], "has_clock": True}, id="the last that stays"),
        pytest.param({"marks": [], **MARKER}, id="the whole request"),
        pytest.param({"marks": [], "is_automatic": True}, id="a provider that needs none"),
    ],
)
def test_with_enough_markers_a_miss_is_the_providers(tmp_path, options):
    breaks = converse(tmp_path, expires_at=3, **options).cache_breaks

    assert [(each.call, each.cause) for each in breaks] == [(3, "provider_miss")]


def test_a_cache_that_expires_is_the_providers_even_with_too_few_markers(tmp_path):
    breaks = converse(tmp_path, marks=[], expires_at=4).cache_breaks

    assert [each.cause for each in breaks] == ["settings_changed", "provider_miss", "settings_changed"]


def test_a_loss_that_is_not_known_is_not_zero_in_a_cost_gap(tmp_path):
    measured = converse(tmp_path, marks=[])
    first, *rest = measured.cache_breaks
    unmeasured = evolve(measured, cache_breaks=(evolve(first, lost_usd=None), *rest))

    gap = cost_gap(summarize([unmeasured]), summarize([measured]))

    assert gap.candidate_lost_usd is None and gap.control_lost_usd > 0
