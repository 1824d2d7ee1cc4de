"""Where a trial's tokens come from, and what they cost."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.records.tries import Abort
from fhbuild.scoring.trial import score_trial
from tests.scoring.runs import (
    CALLS,
    COLD_COST,
    COST,
    FRONTIER,
    Run,
    atif,
    call,
    lines,
    pi_log,
    raised,
    totals_of,
    write,
)

TITLE = (500, 0, 10)
TITLE_COST = 0.00165


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def codex(calls):
    records, running = [], [0, 0, 0]
    for counts in calls:
        running = [a + b for a, b in zip(running, counts, strict=True)]
        names = ("input_tokens", "cached_input_tokens", "output_tokens")
        info = {
            "last_token_usage": dict(zip(names, counts, strict=True)),
            "total_token_usage": dict(zip(names, running, strict=True)),
        }
        records += [
            {"payload": {"type": "token_count", "info": None}},
            *[{"payload": {"type": "token_count", "info": info}}] * 2,
        ]
    return lines(records)


def each(record):
    return lambda calls: lines(record(prompt - cached, cached, output) for prompt, cached, output in calls)


def claude(calls):
    usages = ({"input_tokens": i - r, "cache_read_input_tokens": r, "output_tokens": o} for i, r, o in calls)
    messages = [{"message": {"id": f"m{n}", "role": "assistant", "usage": usage}} for n, usage in enumerate(usages)]
    return lines(message for message in messages for _block in range(2))


def relay(calls):
    usages = (
        {"input_tokens": i, "input_tokens_details": {"cached_tokens": r}, "output_tokens": o} for i, r, o in calls
    )
    return lines(
        line for n, usage in enumerate(usages) for line in ({"request_id": n}, {"request_id": n, "usage": usage})
    )


def exo(calls):
    return {
        "events": [
            {"usage": {"prompt_tokens": i, "prompt_cached_tokens": r, "completion_tokens": o}} for i, r, o in calls
        ]
    }


def mini(calls):
    usages = (
        {"prompt_tokens": i, "prompt_tokens_details": {"cached_tokens": r}, "completion_tokens": o} for i, r, o in calls
    )
    return {"messages": [{"role": "user"}, *({"extra": {"response": {"usage": usage}}} for usage in usages)]}


WRITERS = {
    "atif": atif,
    "claude-code": claude,
    "codex": codex,
    "dsh": each(
        lambda f, r, o: {
            "type": "assistant/message",
            "usage": {"inputTokens": f, "cacheReadTokens": r, "outputTokens": o},
        }
    ),
    "exo": exo,
    "hermes": each(lambda f, r, o: {"input_tokens": f, "cache_read_tokens": r, "output_tokens": o}),
    "kimi-code": each(
        lambda f, r, o: {"type": "usage.record", "usage": {"inputOther": f, "inputCacheRead": r, "output": o}}
    ),
    "mini-swe-agent": mini,
    "opencode": each(
        lambda f, r, o: {
            "type": "step_finish",
            "part": {"tokens": {"input": f, "cache": {"read": r}, "output": o - 1, "reasoning": 1}},
        }
    ),
    "pi": pi_log,
    "relay": relay,
}
some_calls = st.lists(
    st.tuples(st.integers(1, 10**6), st.integers(0, 10**6), st.integers(1, 10**4)).map(
        lambda c: (c[0] + c[1], c[1], c[2])
    ),
    min_size=1,
    max_size=6,
)


@given(source=st.sampled_from(sorted(WRITERS)), calls=some_calls, has_totals=st.booleans())
def test_every_log_is_known_by_its_content_and_prices_alike(tmp_path_factory, source, calls, has_totals):
    run = Run(tmp_path_factory.mktemp("log"))
    log = WRITERS[source](calls)
    trial = run.add(calls=None, agent_result=totals_of(calls) if has_totals else None)
    write(trial / "agent/some/where" / ("log.txt" if isinstance(log, str) else "log.json"), log)

    result = run.result()

    prompt, cached, output = totals_of(calls).values()
    warm = cached - calls[0][1]
    assert (result.status, result.calls_source, result.turns) == ("success", source, len(calls))
    assert result.usage_source == ("runner_totals" if has_totals else source)
    assert result.cost_first_cold_usd == pytest.approx(((prompt - warm) * 3 + warm * 0.3 + output * 15) / 1e6)
    assert result.cache_hit_rate_normalized == pytest.approx(warm / prompt)


def test_noise_in_a_log_costs_no_call(run):
    noisy = b"\xef\xbb\xbf" + pi_log(CALLS).encode().replace(b"\n", b"\r\n\r\nwarning \xff\xfe\r\n[1]\r\n")
    zeros = pi_log([(0, 0, 0)]).encode()
    write(run.add(calls=None) / "agent/pi.txt", noisy.replace(b'"role"', b'"note": "\xff", "role"') + zeros)

    assert (run.result().turns, run.result().cost_first_cold_usd) == (2, pytest.approx(COLD_COST))


def test_several_log_files_are_merged_in_the_order_of_time_and_copies_count_once(run):
    agent = run.add(calls=None) / "agent"
    for name, counts, at in (("a", CALLS[1], "10:00:30"), ("b", CALLS[0], "10:00:20"), ("copy", CALLS[0], "10:00:20")):
        records = [json.loads(line) | {"timestamp": f"2026-09-01T{at}Z"} for line in codex([counts]).splitlines()]
        write(agent / f"sessions/{name}.jsonl", lines(records))

    assert (run.result().turns, run.result().cost_first_cold_usd) == (2, pytest.approx(COLD_COST))


def test_a_subagents_calls_count_but_are_not_first(run):
    agents = run.add(calls=None) / "agent/.kimi-code/sessions/a/b/agents"
    write(agents / "helper/wire.jsonl", WRITERS["kimi-code"](CALLS[1:]))
    write(agents / "main/wire.jsonl", WRITERS["kimi-code"](CALLS[:1]))

    assert (run.result().turns, run.result().cost_first_cold_usd) == (2, pytest.approx(COLD_COST))


def test_atif_follows_subagents_and_continuations_and_skips_copied_steps(run):
    agent = run.add(calls=None) / "agent"
    rest = atif([CALLS[0], CALLS[1], None])
    rest["steps"][1]["is_copied_context"] = True
    rest["steps"][3]["llm_call_count"] = 0
    write(agent / "trajectory.cont-1.json", rest)
    write(
        agent / "trajectory.json",
        {"subagent_trajectories": [atif([TITLE])]} | atif(CALLS[:1], continued_trajectory_ref="trajectory.cont-1.json"),
    )

    assert (run.result().turns, run.result().cost_first_cold_usd) == (3, pytest.approx(COLD_COST + TITLE_COST))


def test_the_totals_of_a_tasks_steps_add_up(run):
    trial = run.add(calls=None)
    for step, counts in zip("ab", CALLS, strict=True):
        names = ("total_prompt_tokens", "total_cached_tokens", "total_completion_tokens")
        write(
            trial / f"steps/{step}/agent/trajectory.json",
            atif([None], final_metrics=dict(zip(names, counts, strict=True))),
        )

    assert (run.result().cost_usd, run.result().cost_first_cold_usd) == (pytest.approx(COST), None)


def test_a_native_log_is_preferred_to_a_trajectory_that_lacks_a_call(run):
    write(run.add() / "agent/trajectory.json", atif(CALLS[1:]))

    assert (run.result().calls_source, run.result().cost_first_cold_usd) == ("pi", pytest.approx(COLD_COST))


def test_a_first_step_of_several_calls_gives_no_first_call(run):
    trajectory = atif(CALLS)
    trajectory["steps"][1]["llm_call_count"] = 3
    write(run.add(calls=None) / "agent/trajectory.json", trajectory)

    result = run.result()
    assert (result.turns, result.cost_usd, result.cost_first_cold_usd) == (4, pytest.approx(COST), None)


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("trajectory.json", atif([*CALLS, None])),
        ("pi.txt", pi_log(CALLS) + '{"type": "message_end", "message": {"ro'),
        ("kimi-relay.jsonl", relay(CALLS) + '{"request_id": "last"}\n'),
    ],
)
def test_a_call_without_usage_leaves_a_lower_bound(run, name, log):
    write(run.add(calls=None) / "agent" / name, log)

    candidate = run.scored().candidate

    assert (candidate.successful, candidate.effective_cost_per_pass, run.result().cost_usd) == (1, None, None)
    assert (candidate.display_cost_per_pass, candidate.display_cost_is_lower_bound) == (pytest.approx(COST), True)
    assert run.scored().cost_audit.missing_usage == 1


def test_a_rejected_request_is_not_a_served_call(run):
    rejected = lines([{"request_id": "x"}, {"request_id": "x", "status": 429}])
    run.add(calls=None)
    write(run.cell() / "kimi-relay.jsonl", rejected + "not JSON\n" + relay(CALLS))

    assert (run.result().turns, run.result().cost_first_cold_usd) == (2, pytest.approx(COLD_COST))


def test_a_relay_shows_the_calls_that_a_native_log_misses(run):
    write(run.add() / "agent/kimi-relay.jsonl", relay([TITLE, *CALLS]))

    candidate = run.scored().candidate

    assert candidate.side_calls == 1
    assert (candidate.main_cost_usd, candidate.wire_cost_usd) == pytest.approx((COST, COST + TITLE_COST))


def test_unknown_cache_reads_are_not_charged_twice(run):
    run.add(agent_result={"n_input_tokens": 5000, "n_output_tokens": 300})

    result = run.result()
    assert result.cost_usd == result.cost_first_cold_usd == pytest.approx(0.0195)
    assert result.cache_hit_rate_normalized is None


def test_a_reported_bill_is_never_a_first_cold_cost(run):
    run.add(agent_info={"model_info": {"name": "another-model"}}, agent_result=totals_of(CALLS) | {"cost_usd": 2.5})

    result = run.result()
    assert (result.cost_usd, result.cost_source, result.cost_first_cold_usd) == (2.5, "agent_reported", None)
    assert run.scored().candidate.display_cost_per_pass is None


def metered(run, calls, **options):
    completion = options.pop("ended", {})
    trial = run.add(**options)
    write(trial / "agent/trajectory.json", atif([(9, 0, 9)]))
    run.meter(calls, **completion)
    return score_trial(run.cell(), FRONTIER)


def test_a_ledgers_first_call_is_the_first_that_is_served_and_offers_tools(run):
    refusals = [call(outcome="refused", refusal="path"), call(outcome="rejected", status=429)]

    result = metered(run, [call(TITLE, tools=()), *refusals, *map(call, CALLS)])

    assert (result.usage_source, result.turns, result.side_calls, result.first_turn_cached_tokens) == (
        "ledger",
        3,
        1,
        400,
    )
    assert result.cost_first_cold_usd == pytest.approx(COLD_COST + TITLE_COST)
    assert (result.main_cost_usd, result.wire_cost_usd) == pytest.approx((COST, COST + TITLE_COST))


@pytest.mark.parametrize(
    "last", [call((1000, 0, None), "cut"), call((1000, 0, 0), "cut"), call((1000, 0, None), "pending")]
)
def test_a_ledger_with_a_broken_call_gives_only_a_lower_bound(run, last):
    result = metered(run, [*map(call, CALLS), last], agent_result=totals_of(CALLS) | {"cost_usd": 0.001})

    assert (result.status, result.cost_usd, result.cost_first_cold_usd) == ("success", None, None)
    assert result.observed_cost_usd == pytest.approx(COST + 0.003)


def test_nothing_that_an_agent_writes_stands_in_for_an_empty_ledger(run):
    result = metered(run, [])

    assert (result.status, result.input_tokens, result.turns) == ("infra_invalid", None, None)


def test_a_provider_that_reports_no_usage_costs_the_price_and_not_the_outcome(run):
    result = metered(run, [call(), call()])

    assert (result.status, result.turns, result.cost_usd, result.observed_cost_usd) == ("success", 2, None, None)


@pytest.mark.parametrize("kind", ["provider", "budget", "stopped", "setup", "worker_died", "cap"])
@pytest.mark.parametrize("exit_code", [0, 124, 137])
def test_an_abort_comes_before_any_exit_code_timeout_or_reward(run, kind, exit_code):
    ended = {"abort": Abort(kind=kind, detail="why"), "exit_code": exit_code}

    result = metered(run, map(call, CALLS), exception_info=raised("AgentTimeoutError"), ended=ended)

    assert (result.status, result.error) == (("failure", None) if kind == "cap" else ("infra_invalid", f"{kind}: why"))
    assert result.cost_usd == pytest.approx(COST)
