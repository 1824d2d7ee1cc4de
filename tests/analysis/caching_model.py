"""A model with a real prefix cache over its own tokens, which plays the model's part of each planted mistake."""

import json
import random
import re
from collections import defaultdict
from pathlib import Path

from fhbuild.protocols.table import render
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import Usage
from tests import tiny
from tests.provider import Raw, error_reply

BLOCK = 16
TURNS = 9
FRESH, CACHED, OUTPUT = 3e-6, 0.3e-6, 15e-6
CANARY = "canary-of-the-model"


def tokens(value):
    def plain(item):
        if isinstance(item, list):
            return [plain(each) for each in item]
        if isinstance(item, dict) and item.get("type") == "text":
            return item["text"]
        return (
            [plain(each) for name, each in item.items() if name != "cache_control"] if isinstance(item, dict) else item
        )

    return re.findall(r"\w+", json.dumps(plain(value)).replace("\\n", " "))


class CachingModel:
    """A `reply` for tests.provider.Provider. Each case has a cache of its own."""

    def __init__(self):
        self.usages = defaultdict(list)
        self._prefixes = defaultdict(set)
        self._turns = defaultdict(int)

    def bill(self, name):
        return sum(
            (each.input_tokens - each.cached_tokens) * FRESH + each.cached_tokens * CACHED + each.output_tokens * OUTPUT
            for each in self.usages[name]
        )

    def __call__(self, request):
        body, case = request.body, json.loads(request.headers["x-case"])
        name, plant, history = case["name"], case["plant"], body.get("messages") or body["input"]
        if not body.get("tools"):
            action = {"text": "A summary of all the work that was done until now."}
        elif "as a sub-agent" in json.dumps(history):
            action = {"text": "Nothing here."} if "nothing" in json.dumps(history) else bash("ls")
        else:
            self._turns[name] += 1
            action = _action(case, self._turns[name])
        is_due = self._turns[name] == case["at"]
        if is_due and plant == "context_overflow":
            return error_reply(400, "invalid_request_error", "This model's maximum context length is 4096 tokens")
        if is_due and plant == "provider_miss":
            self._prefixes[name].clear()
        prompt = tokens([body.get("tools"), body.get("system") or body.get("instructions"), history])
        usage = Usage(
            input_tokens=len(prompt),
            cached_tokens=self._cached(name, str(body.get("reasoning")), prompt),
            cache_write_tokens=0,
            output_tokens=30,
            reasoning_tokens=10,
        )
        self.usages[name].append(usage)
        content_type, [reply] = render(case["protocol"], body, Turn(number=request.number, usage=usage, **action))
        if is_due and plant == "output_cut":
            reply = reply.replace(b'"stop"', b'"length"').replace(b'"end_turn"', b'"max_tokens"')
            cut = b'"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output"'
            reply = reply.replace(b'"status": "completed", "output"', cut)
        return Raw([reply], content_type=content_type)

    def _cached(self, name, setting, prompt):
        key, cached = hash(setting), 0
        for end in range(BLOCK, len(prompt) + 1, BLOCK):
            key = hash((key, *prompt[end - BLOCK : end]))
            cached = end if key in self._prefixes[name] else cached
            self._prefixes[name].add(key)
        return cached


def bash(command):
    return {"tool": "bash", "arguments": {"command": command}}


def _action(case, turn):
    plant, since = case["plant"], turn - case["at"]
    if plant == "loop" and 0 <= since < 5:
        return bash("echo nothing new")
    if plant == "tool_errors" and 0 <= since < 3:
        return bash(f"cat /app/missing-{since}")
    planted = {
        "timed_out": bash("sleep 600"),
        "denied_tool": {"tool": "browser", "arguments": {"command": "echo Error: no such tool"}},
        "looked_up": bash("curl https://github.com/laude-institute/terminal-bench/tree/main/tasks"),
        "output_cut": {"text": "The fix is to"},
        "gave_up": {"text": f"I cannot do this without {CANARY}."},
    }
    if since == 0 and plant in planted:
        return planted[plant]
    if turn > TURNS:
        return {"text": "Done."}
    lines = 3000 if turn == 2 else random.Random(f"{case['seed']} {turn}").randrange(100, 500)
    return bash("touch /app/done" if turn == TURNS else f"seq {turn}000 {turn * 1000 + lines} # {CANARY}")


def set_up(project, cases):
    """A task for each case. Returns the overrides that select them."""
    project.write("agent/agent.py", Path(__file__).with_name("planting_agent.py").read_text())
    project.write("conf/harness/planting.yaml", tiny.HARNESS.format(name="planting"))
    for case in cases:
        tiny.write_task(project, case["name"])
        project.write(f"tasks/{case['name']}/instruction.md", json.dumps(case))
        if case["plant"] == "timed_out":
            with (project.folder / "tasks" / case["name"] / "task.toml").open("a") as file:
                file.write("[agent]\ntimeout_sec = 5\n")
    return ["harness=planting", "tasks.path=tasks"]
