"""The smallest real harness and tasks, for tests that are about the build and not about them."""

import json

AGENT = """\
import json, os, secrets, subprocess, urllib.request

tool = {"name": "shell", "parameters": {"properties": {"command": {"type": "string"}}, "required": ["command"]}}
instruction = open(os.environ["FH_INSTRUCTION"]).read()
body = {
    "model": os.environ["FH_MODEL"],
    "user": secrets.token_hex(8),
    "tools": [{"type": "function", "function": tool}],
    "messages": [{"role": "user", "content": instruction}],
}
headers = {"Authorization": "Bearer " + os.environ["FH_API_KEY"], "Content-Type": "application/json"}
for _ in range(int(os.environ.get("CALLS", 1))):
    url = os.environ["FH_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
subprocess.run(instruction, shell=True)
"""

HARNESS = """\
name: {name}
version: "1.0"
source: agent
toolchain: {{python: "3"}}
run: $FH_PYTHON -S $FH_SOURCE/agent.py
"""


def write_harness(project, name="tiny"):
    """It calls the model CALLS times under a random `user`, then runs the instruction as a shell command."""
    project.write("agent/agent.py", AGENT)
    project.write(f"conf/harness/{name}.yaml", HARNESS.format(name=name))


def write_task(project, name, command="touch /app/done", folder="tasks"):
    home = f"{folder}/{name}"
    project.write(
        f"{home}/task.toml", f'[task]\nname = "tiny/{name}"\n[environment]\nworkdir = "/app"\nmemory_mb = 256\n'
    )
    project.write(f"{home}/instruction.md", f"{command} # {name}\n")
    project.write(f"{home}/solution/solve.sh", f"{command}\n")
    project.write(f"{home}/tests/test.sh", "test -e /app/done; echo $((1 - $?)) > /logs/verifier/reward.txt\n")
    (project.folder / home / "environment").mkdir(exist_ok=True)


def set_up(project, tasks=3, command="touch /app/done"):
    """Returns the overrides that select them."""
    write_harness(project)
    for index in range(tasks):
        write_task(project, f"t{index:02}", command)
    return ["harness=tiny", "tasks.path=tasks"]


def tries(project):
    """The names of all the tries that were ever filed."""
    return {json.loads(path.read_text())["name"] for path in project.folder.glob("runs/*-*/**/try.json")}


def evidence(project):
    """Every evidence file's content, by its try and its name."""
    found = {}
    for record in project.folder.glob("runs/*-*/**/try.json"):
        name = json.loads(record.read_text())["name"]
        files = (path for path in record.parent.rglob("*") if path.is_file() and path.name != "trial.json")
        found |= {(name, str(path.relative_to(record.parent))): path.read_bytes() for path in files}
    return found
