"""Shapes of conversation that real harnesses have, each read back from a recorded transcript."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from fhbuild.analysis.trial import explain_trial
from fhbuild.evidence.transcript import read_transcript
from fhbuild.protocols.lookups import looked_up
from fhbuild.protocols.packing import Packer
from fhbuild.records.ledger import Call, Usage
from fhbuild.records.results import ScoredTrial, TrialResult
from fhbuild.records.transcript import shared_length
from tests.gateway.rig import PRICES, SHELL_TOOLS

START = datetime(2027, 1, 1, tzinfo=UTC)


def user(text):
    return {"role": "user", "content": text}


def turn(name, tool="bash", call_id=None):
    """The model's call, and its result."""
    function = {"name": tool, "arguments": json.dumps({"command": f"run the command that is called {name}"})}
    call = {"id": call_id or name, "function": function}
    said = {"role": "assistant", "reasoning_content": f"{name} thought " * 100, "tool_calls": [call]}
    return [said, {"role": "tool", "tool_call_id": call["id"], "content": f"{name} output " * 300}]


def words(text):
    return {"role": "assistant", "content": text}


class Try:
    """Its provider has a token for four characters, and caches the longest prefix that it has seen."""

    def __init__(self, folder):
        self.folder, self.calls, self.prompts, self.packer = folder, [], [], Packer(lambda value: value)
        (folder / "transcript").mkdir()

    def ask(self, history, reply, *, system="rules " * 1000, tools=SHELL_TOOLS["chat"], is_missed=False, **settings):
        """With no reply, the call is rejected."""
        number, body = (
            len(self.calls) + 1,
            {"tools": tools, **settings, "messages": [{"role": "system", "content": system}, *history]},
        )
        prompt, usage = json.dumps([tools, body["messages"]]), None
        if reply:
            cached = max([0, *(shared_length(prompt, earlier) for earlier in self.prompts if not is_missed)])
            usage = Usage(input_tokens=len(prompt) // 4, cached_tokens=cached // 4, output_tokens=50)
            self.prompts.append(prompt)
        started, outcome = (START + timedelta(seconds=10 * number)).isoformat(), "served" if reply else "rejected"
        self.calls.append(Call(id=number, started_at=started, seconds=8, outcome=outcome, usage=usage))
        with (self.folder / "transcript/calls.jsonl").open("ab") as file:
            file.write(self.packer.request(number, "chat", body))
            file.write(self.packer.reply(number, [reply] if reply else [], "end"))

    def work(self, names, history=None, view=list, **options):
        history = history or [user("Fix it.")]
        for name in names:
            self.ask(view(history), turn(name)[0], **options)
            history = history + turn(name)
        return history

    def read(self, **outcome):
        bill = sum(PRICES.cost(call.usage, PRICES.models["kimi-k3"]) for call in self.calls if call.usage)
        result = TrialResult(id="t", status="failure", model="kimi-k3", cost_usd=bill, **outcome)
        trial = ScoredTrial(result=result, folder=self.folder, calls=tuple(self.calls))
        self.steps = (transcript := read_transcript(trial)).steps
        self.analysis = explain_trial(trial, transcript, PRICES)
        assert sum(self.analysis.spend.by_source.values()) == pytest.approx(bill)
        assert self.analysis.spend.by_source.get("unattributed", 0) < 1e-9
        purposes = " ".join(f"{step.purpose}{step.thread}" for step in self.steps)
        return purposes, [(each.call, each.cause) for each in self.analysis.cache_breaks]


@pytest.fixture
def attempt(tmp_path):
    return Try(tmp_path)


def without_old_reasoning(history):
    return [{**each, "reasoning_content": None} if each in history[1:-2] else each for each in history]


@pytest.mark.parametrize(
    ("view", "broken"),
    [
        pytest.param(lambda history: [history[0], *history[1:][-4:]], [4, 5], id="a sliding window"),
        pytest.param(lambda history: history[-3:], [3, 4, 5], id="one that drops the task"),
        pytest.param(lambda history: [user(f"Turn {len(history)}."), *history], [3, 4, 5], id="a clock first"),
        pytest.param(lambda history: [*history, user(f"Turn {len(history)}.")], [], id="a clock last"),
        pytest.param(without_old_reasoning, [3, 4, 5], id="dropped reasoning"),
    ],
)
def test_an_edited_history_is_still_one_conversation(attempt, view, broken):
    attempt.work("abcde", view=view)

    assert attempt.read() == (" ".join(["main0"] * 5), [(call, "history_changed") for call in broken])
    assert [step.results[0].text[:8] for step in attempt.steps[:4]] == [f"{name} output" for name in "abcd"]


@pytest.mark.parametrize("place", [0, 2])
def test_an_edit_far_back_is_held_once_and_priced_as_if_all_after_it_were_new(tmp_path, monkeypatch, place):
    def view(history):
        edited = [each | {"content": f"{len(history)} {each['content']}"} for each in history[place : place + 1]]
        return history[:place] + edited + history[place + 1 :]

    attempt = Try(tmp_path)
    attempt.work("abcdefghijkl", view=view)
    attempt.read()
    steps, analysis = attempt.steps, attempt.analysis
    monkeypatch.setattr("fhbuild.evidence.transcript_threads._MOST_EDITS", 0)
    attempt.read()

    assert (len(steps[-1].added), len(attempt.steps[-1].added)) == (2, 23 - place)
    assert analysis.cache_breaks == attempt.analysis.cache_breaks
    assert analysis.spend.by_source == pytest.approx(attempt.analysis.spend.by_source, rel=0.02)


def test_a_miss_is_the_providers_even_beside_a_slight_edit(attempt):
    history = attempt.work("ab", view=lambda history: [*history, user(f"Turn {len(history)}.")])
    attempt.ask(history, words("Done."), is_missed=True)

    assert attempt.read()[1] == [(3, "provider_miss")]


def test_a_setting_that_has_changed_for_free_is_not_blamed_for_a_miss(attempt):
    history = attempt.work("b", attempt.work("a", user="one"), user="two")
    attempt.ask(history, words("Done."), is_missed=True, user="three")

    assert attempt.read()[1] == [(3, "provider_miss")]


def test_a_rejected_call_and_its_resend_are_no_break(attempt):
    history = attempt.work("ab")
    attempt.ask([*history, user("Hurry.")], None)
    attempt.work("c", [*history, user("Hurry.")])

    assert attempt.read() == ("main0 main0 main0 main0", [])
    assert [[message.text for message in step.told] for step in attempt.steps] == [["Fix it."], [], ["Hurry."], []]


def test_parallel_subagents_that_share_a_prompt_and_call_ids_are_kept_apart(attempt):
    history, (asked, answered) = [user("Fix it.")], turn("delegate", "Task")
    attempt.ask(history, asked)
    errands = {name: [user(f"Look at {name}."), *turn(name, call_id="call_0")] for name in "xy"}
    for errand in errands.values():
        attempt.ask(errand[:1], errand[1])
    for errand in errands.values():
        attempt.ask(errand, words("Found it."))
    attempt.ask([*history, asked, answered], words("Done."))

    assert attempt.read() == ("main0 subagent1 subagent2 subagent1 subagent2 main0", [])
    assert [step.results[0].text[:1] for step in attempt.steps[:3]] == ["d", "x", "y"]


def test_a_subagent_that_never_returns_is_no_compaction(attempt):
    attempt.ask([user("Fix it.")], turn("delegate", "Task")[0])
    attempt.work("xy", [user("Look around.")])

    assert attempt.read() == ("main0 subagent1 subagent1", [])


def test_a_question_whose_answer_is_not_kept_is_a_side_call(attempt):
    history = attempt.work("ab")
    attempt.ask([*history, user("What might the user type next?")], words("Run the tests."))
    attempt.work("cd", history)

    assert attempt.read() == ("main0 main0 side0 main0 main0", [])


@pytest.mark.parametrize("kept", [0, 2])
def test_a_summary_asked_for_within_the_conversation_is_a_compaction(attempt, kept):
    history, summary = attempt.work("abcd"), "The bug is in the parser, and is half fixed."
    attempt.ask([*history, user("Sum up.")], words(f"<summary>\n{summary}\n</summary>"))
    attempt.work("ef", [history[0], user(summary), *history[len(history) - kept :]])

    assert attempt.read() == ("main0 main0 main0 main0 compaction0 main0 main0", [(6, "compacted")])


def test_a_summary_that_the_harness_writes_itself_is_a_compaction(attempt):
    history = attempt.work("abc")
    attempt.work("de", [user(f"So far you ran {history[-2]['tool_calls'][0]['function']['arguments']}")])

    assert attempt.read() == (" ".join(["main0"] * 5), [(4, "compacted")])


def test_a_harness_with_no_tools_has_a_main_conversation_and_can_loop(attempt):
    history = [user("Fix it.")]
    attempt.ask(history, words("A title"), system="Name this.", tools=[])
    for _ in range(5):
        attempt.ask(history, words("```ls```"), tools=[])
        history = [*history, words("```ls```"), user("a b")]

    assert attempt.read() == ("side1 " + " ".join(["main0"] * 5), [])
    assert [(each.kind, each.call) for each in attempt.analysis.findings] == [("loop", 2)]


def test_a_result_costs_its_tokens_fresh_once_and_cached_on_each_later_call(attempt):
    attempt.work("abcdef")
    attempt.read()

    dearest = attempt.analysis.dearest[0]
    assert (dearest.call, dearest.times_sent) == (1, 5)
    assert dearest.usd == pytest.approx(len("a output ") * 300 / 4 * (3 + 4 * 0.3) / 1e6, rel=0.1)


def test_a_timeout_says_how_much_was_the_models(attempt):
    attempt.work("abcdef")
    attempt.read(timeout_scope="agent", started_at=START.isoformat(), duration_seconds=70)

    [finding] = attempt.analysis.findings
    assert finding.summary.endswith("after 1m 10s: 48s in 6 model calls, 22s in tools and the harness")


@pytest.mark.parametrize(
    ("tool", "arguments", "is_lookup"),
    [
        ("bash", "git clone https://github.com/harbor-framework/terminal-bench-2", True),
        ("WebSearch", '{"query": "regex-log task solution"}', True),
        ("WebFetch", '{"url": "https://www.tbench.ai/registry"}', True),
        ("bash", '{"command": "cat /solution/solve.sh"}', True),
        ("bash", "curl https://example.org/terminal-bench/data.csv", False),
        ("bash", "echo '# terminal-bench-canary' > a; curl https://example.org/a.tgz", False),
        ("bash", "cat /app/solution/main.py /solution.txt", False),
        ("WebSearch", '{"query": "regex lookbehind"}', False),
    ],
)
def test_a_look_up_is_a_fetch_of_the_benchmark_that_the_task_did_not_ask_for(tool, arguments, is_lookup):
    instruction = "Download https://example.org/terminal-bench/data.csv"

    assert bool(looked_up(tool, arguments, "suite/regex-log", instruction)) == is_lookup


@pytest.mark.parametrize(
    ("output", "has_failed"),
    [
        ("no such file\n[exit status 2]", True),
        ("Wall time: 0.1 seconds\nProcess exited with code 1\nOutput:\n", True),
        ('{"returncode": 127, "output": ""}', True),
        ("<tool_use_error>String to replace not found</tool_use_error>", True),
        ("Error: old_string is not in the file", True),
        ("fine\n[exit status 0]", False),
        ("errors.py\nmain.py", False),
        ("if true; then\n  exit 1\nfi", False),
    ],
)
def test_errors_are_read_as_harnesses_word_them(attempt, output, has_failed):
    history = [user("Fix it.")]
    for name in "abcd":
        asked, answered = turn(name)
        attempt.ask(history, asked)
        history = [*history, asked, answered | {"content": output}]
    attempt.read()

    assert [each.kind for each in attempt.analysis.findings] == (["tool_errors"] if has_failed else [])
