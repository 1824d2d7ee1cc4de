"""Usage in other runners' job folders: exact, or unknown and flagged."""

import pytest

from tests.scoring.runs import atif, benchmark_of, job_trial, kinds, lines, score, write


@pytest.fixture
def trial(tmp_path):
    """It has no totals."""
    return job_trial(tmp_path / "job/a__1", tokens=None)


def result_of(trial, *benchmark):
    [scored] = score(trial, *benchmark).trials.values()
    return scored.result


def final(size, output=10):
    return {"total_prompt_tokens": size, "total_completion_tokens": output}


@pytest.mark.parametrize(
    ("steps", "stated", "right"),
    [([(300, 0, 10)], 500, 500), ([(300, 0, 10)], 300, 500), ([(300, 0, 10)], 900, 900), ([None], 150, 350)],
    ids=["of the whole run", "of its own steps", "with calls that have no step", "too small for the whole"],
)
def test_a_continuations_totals(trial, steps, stated, right):
    first = atif([(200, 0, 10)], final_metrics=final(200), continued_trajectory_ref="more.json")
    write(trial / "agent/trajectory.json", first)
    write(trial / "agent/more.json", atif(steps, final_metrics=final(stated)))

    assert result_of(trial).input_tokens == right


def test_a_trajectory_whose_other_file_is_absent_gives_a_lower_bound(trial):
    write(trial / "agent/trajectory.json", atif([(200, 0, 10)], final_metrics=final(200), continued_trajectory_ref="x"))

    assert (result_of(trial).cost_usd, result_of(trial).cost_is_lower_bound) == (None, True)


@pytest.mark.parametrize(("stated", "turns"), [(1000, 2), (1400, 4)])
def test_steps_without_counts_are_turns_only_if_the_totals_leave_room(trial, stated, turns):
    write(trial / "agent/trajectory.json", atif([None, (500, 0, 10)] * 2, final_metrics=final(stated, 20)))

    assert (result_of(trial).turns, result_of(trial).input_tokens) == (turns, stated)


CLAUDE = {"input_tokens": 1000, "cache_creation_input_tokens": 99_000, "output_tokens": 100}
STEP = {"prompt_tokens": 100_000, "completion_tokens": 100}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("session.jsonl", {"message": {"role": "assistant", "id": "m", "usage": CLAUDE}}),
        (
            "trajectory.json",
            {"steps": [{"source": "agent", "metrics": STEP | {"extra": {"cache_write_tokens": 99_000}}}]},
        ),
        (
            "trajectory.json",
            {"final_metrics": final(100_000, 100) | {"extra": {"total_cache_creation_input_tokens": 99_000}}},
        ),
    ],
)
def test_cache_writes_that_only_a_log_has_are_priced_as_writes(tmp_path, name, content):
    trial = job_trial(tmp_path / "job/a__1", model="m", tokens=(100_000, 0, 100))
    write(trial / "agent" / name, content)
    rates = {"fresh_input": 4, "cache_write": 5, "cache_read": 0.4, "output": 20}
    write(tmp_path / "prices.json", {"version": "1", "models": {"m": rates}})

    assert result_of(trial, benchmark_of(tmp_path, "benchmark.prices=prices.json")).cost_usd == pytest.approx(0.501)


def dsh(kind, size, name=None):
    return {"type": kind, "data": {"message": {"id": name}, "usage": {"inputTokens": size, "outputTokens": 1}}}


def test_dsh_pays_for_a_compaction_and_once_for_what_a_fork_copied(trial):
    parent = [dsh("assistant/message", 1000, "a"), dsh("compaction/summary", 5000), dsh("assistant/chunk", 7)]
    write(trial / "agent/parent.jsonl", lines([*parent, dsh("assistant/message", 200, "b")]))
    write(trial / "agent/fork.jsonl", lines([*parent, dsh("assistant/message", 30, "c")]))

    assert (result_of(trial).input_tokens, result_of(trial).turns) == (6230, 4)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"prompt_tokens": 1000, "completion_tokens": 100, "prompt_cache_hit_tokens": 400}, 0.00342),
        ({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 2100, "reasoning_tokens": 1000}, 0.0195),
    ],
)
def test_a_providers_own_spelling_in_a_log(trial, usage, cost):
    write(trial / "agent/mini.json", {"messages": [{"extra": {"response": {"usage": usage}}}]})

    assert result_of(trial).cost_usd == pytest.approx(cost)


def test_totals_with_more_cache_than_input_are_unknown_unless_a_log_has_better(tmp_path):
    trial = job_trial(tmp_path / "job/a__1", tokens=(600, 4000, 100))
    result = result_of(trial)
    assert (result.status, result.cost_usd, result.cost_unavailable_reason) == (
        "success",
        None,
        "usage_does_not_add_up",
    )
    assert kinds(score(trial)) == {"usage_mismatch"}

    write(trial / "agent/trajectory.json", atif([(4600, 4000, 100)]))
    assert (result_of(trial).cost_usd, kinds(score(trial))) == (pytest.approx(0.0045), {"usage_mismatch"})


def test_a_log_with_more_than_the_totals_is_flagged(tmp_path):
    trial = job_trial(tmp_path / "job/a__1")
    write(trial / "agent/trajectory.json", atif([(1000, 400, 100), (2000, 0, 5)]))

    assert kinds(score(trial)) == {"usage_mismatch"}


@pytest.mark.parametrize("stray", ["trials/000/notes.toml", "agent/main.py", "artifacts/plot.png"])
def test_a_folder_of_jobs_may_hold_other_things(tmp_path, stray):
    job_trial(tmp_path / "job/a__1")
    write(tmp_path / stray, "x")

    assert score(tmp_path).candidate.successful == 1


def test_each_figure_says_what_it_is(tmp_path):
    write(job_trial(tmp_path / "a__1") / "agent/trajectory.json", atif([(1000, 400, 100)]))
    words = score(tmp_path).candidate.qualifiers
    assert (words["display_cost_per_pass"], words["mean_turns"]) == (("first-cold",), ("over passes",))

    job_trial(tmp_path / "b__1", "s/b", None, tokens=None)
    assert score(tmp_path).candidate.qualifiers["display_cost_per_pass"] == ("first-cold", "lower bound")
