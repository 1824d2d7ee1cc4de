"""One harness that goes wrong in several ways, and a scripted model with a prefix cache to run it against."""

import json
from itertools import takewhile

from tests.provider import Provider, Raw

SECRET = "canary"
"""In every part of every conversation, and in nothing else."""
AGENT = """\
import json, os, subprocess, time, urllib.request

mode = os.environ["MODE"]
if mode == "crash":
    import a_module_that_is_missing
tool = {"name": "shell", "description": "Runs a canary.", "parameters": {"properties": {"command": {"type": "string"}}}}
rules = "".join(f"Rule {n}: keep the canary alive, and say what you did.\\n" for n in range(300))
history = [{"role": "user", "content": open(os.environ["FH_INSTRUCTION"]).read()}]
headers = {"Authorization": "Bearer " + os.environ["FH_API_KEY"], "Content-Type": "application/json"}
for _ in range(8):
    clock = f"The time is {time.time():.4f}.\\n" if mode == "clock" else ""
    messages = [{"role": "system", "content": f"You are {mode}.\\n{clock}{rules}"}, *history]
    body = {"model": os.environ["FH_MODEL"], "tools": [{"type": "function", "function": tool}], "messages": messages}
    url = os.environ["FH_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    history.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    calls = history[-1].get("tool_calls", [])
    for call in reversed(calls):  # Results need not come in the order of their calls.
        command = json.loads(call["function"]["arguments"])["command"]
        print("running", command)
        history.append({"role": "tool", "tool_call_id": call["id"], "content": subprocess.getoutput(command)})
    if not calls:
        break
"""
HARNESS = """\
name: acme
version: "1.0"
source: agent
toolchain: {python: "3"}
run: $FH_PYTHON -S $FH_SOURCE/agent.py
env: {MODE: sound}
"""
LOOK = ["echo first canary", "seq -f 'canary line %g' 400"]
MEND = ["echo 'mended <b>canary</b>' > /app/done"]


def _commands(mode, turn):
    if mode == "loop" and turn:
        return ["cat /app/canary.conf"]
    script = [LOOK] if mode == "give-up" else [LOOK, MEND, ["cat /app/done"]]
    return script[turn] if turn < len(script) else []


def _shared(one, other):
    return len(list(takewhile(bool, map(str.__eq__, one, other, strict=False))))


class Model(Provider):
    def __init__(self):
        super().__init__(reply=self._answer)
        self._seen = []

    def _answer(self, request):
        messages, prompt = request.body["messages"], json.dumps(request.body["messages"])[:-1]
        mode = messages[0]["content"].split()[2].rstrip(".")
        turn = sum(message["role"] == "assistant" for message in messages)
        cached = max((_shared(prompt, seen) for seen in self._seen), default=0) // 4 // 64 * 64
        self._seen.append(prompt)
        calls = [
            {
                "id": f"call_{turn}_{place}",
                "type": "function",
                "function": {"name": "shell", "arguments": json.dumps({"command": command})},
            }
            for place, command in enumerate(_commands(mode, turn))
        ]
        last = "I cannot find where the canary lives, so I give up." if mode == "give-up" else "The canary is mended."
        message = {"role": "assistant", "content": "" if calls else last, "reasoning_content": "Where is the canary?"}
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 40}
        reply = {
            "model": request.body["model"],
            "choices": [{"message": message | ({"tool_calls": calls} if calls else {}), "finish_reason": "stop"}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}},
        }
        return Raw([json.dumps(reply).encode()], content_type="application/json")


def set_up(project, model):
    """Returns the overrides that run the harness against `model`."""
    project.write("agent/agent.py", AGENT)
    project.write("conf/harness/acme.yaml", HARNESS)
    home = "tasks/mend"
    project.write(f"{home}/task.toml", '[task]\nname = "demo/mend"\n[environment]\nworkdir = "/app"\nmemory_mb = 256\n')
    project.write(f"{home}/instruction.md", "Mend the canary, and write /app/done.\n")
    verdict = "echo $(($? == 0)) > /logs/verifier/reward.txt"
    project.write(f"{home}/tests/test.sh", f"ls /app/done; {verdict}\n")
    (project.folder / home / "environment").mkdir()
    project.env |= model.env
    return ["harness=acme", "tasks.path=tasks", *model.overrides]


def run_them(project):
    """Returns each mode's run folder."""
    with Model() as model:
        project.words = set_up(project, model)
        project.run("report", *project.words, "harness.env.MODE=crash", check=False)
        project.run("report", *project.words, "harness.env.MODE=sound,give-up,loop,clock", "attempts=2")
    manifests = {path.parent: path.read_text() for path in project.folder.glob("runs/*/manifest.yaml")}
    return {text.partition("MODE: ")[2].split()[0]: folder for folder, text in manifests.items()}
