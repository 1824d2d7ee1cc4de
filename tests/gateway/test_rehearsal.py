import json
import random

import pytest

from fhbuild.errors import ConfigError
from fhbuild.gateway.rehearsal import Rehearsal
from fhbuild.gateway.rehearsal.player import LEFT_EARLY, NO_SHELL
from fhbuild.gateway.rehearsal.script import read_scripts
from fhbuild.gateway.rehearsal.tools import Tool, shell_tool
from tests import tiny
from tests.gateway.rig import PATHS, running
from tests.provider import STARTER


def solution(folder, **files):
    (folder / "solution").mkdir(parents=True)
    for name, content in files.items():
        (folder / "solution" / name.replace("_", ".")).write_bytes(content)
    return folder


def offer(name, *required, **types):
    properties = {argument: {"type": types.get(argument, "string")} for argument in required}
    return {"name": name, "parameters": {"properties": properties, "required": list(required)}}


def reply(rehearsal, shown, tools=None):
    body = {"model": "m", "messages": [{"role": "user", "content": shown}]}
    return json.loads(
        b"".join(rehearsal.answer("chat", body, [offer("bash", "command")] if tools is None else tools)[1])
    )


def calls_of(replied):
    functions = (call["function"] for call in replied["choices"][0]["message"].get("tool_calls") or ())
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_every_protocol_plays_the_same_turns_at_the_same_cost(tmp_path):
    played = set()
    for protocol in PATHS:
        for stream in (False, True):
            with running(solution(tmp_path / f"{protocol}{stream}", solve_sh=b"true")) as rig:
                for shown in ("Solve it.", "[rehearsal 1: ended]"):
                    rig.ask(protocol, stream=stream, user=shown + rig.env["FH_BASE_URL"] * len(protocol))
            assert [[tool.name for tool in call.tool_calls] for call in rig.calls] == [["bash"], []]
            played.add((rig.gateway.spending.usd, *(call.usage for call in rig.calls)))

    [(usd, first, second)] = played
    assert usd > 0 and second.cached_tokens == first.input_tokens


# It ends a command at its limit, and with it the whole process group. `/app/late` appears after the second.
IMPATIENT = """\
import json, os, signal, subprocess, tempfile, urllib.request

def run(command):
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, shell=True, stdout=output, stderr=output, start_new_session=True)
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            ended.append(command)
            if len(ended) == 2:
                open("/app/late", "w").close()
            if os.environ["ON_TIMEOUT"] == "drop":
                return "timed out"
        output.seek(0)
        return output.read()[:200]

tool = {"name": "shell", "parameters": {"properties": {"command": {"type": "string"}}}}
messages, ended = [{"role": "user", "content": "Solve it."}], []
while len(ended) < 2 or os.environ["ON_TIMEOUT"] != "leave":
    body = {"model": os.environ["FH_MODEL"], "messages": messages, "tools": [{"type": "function", "function": tool}]}
    headers = {"Authorization": "Bearer " + os.environ["FH_API_KEY"]}
    url = os.environ["FH_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    if not reply.get("tool_calls"):
        break
    [call] = reply["tool_calls"]
    result = run(json.loads(call["function"]["arguments"])["command"])
    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
"""
AS_UNDER_THE_ORACLE = """\
\ufeff#!/usr/bin/env python3\r
import os, pathlib, random, signal\r
assert (__file__, os.getcwd()) == ("/solution/solve.sh", "/app")\r
assert [os.environ[name] for name in ("WORD", "FALLBACK", "DEBIAN_FRONTEND")] == ["it's $HOME", "x", "noninteractive"]\r
assert signal.getsignal(signal.SIGINT) != signal.SIG_IGN and os.path.isdir("/solution/hollow")\r
assert pathlib.Path("/solution/it's/large").read_bytes() == random.Random(1).randbytes(200_000)\r
assert os.access("/solution/empty", os.X_OK)\r
open("/app/done", "w")\r
"""


def statuses(project):
    records = (json.loads(path.read_text()) for path in project.folder.glob("runs/*/trials/*/trial.json"))
    return sorted((record["status"], record["error"]) for record in records)


def test_a_solution_runs_as_under_harbors_oracle(project):
    tiny.write_task(project, "oracle")
    folder = project.write("tasks/oracle/solution/solve.sh", AS_UNDER_THE_ORACLE).parent
    (folder / "hollow").mkdir()
    project.write("tasks/oracle/solution/empty", "").chmod(0o755)
    project.write("tasks/oracle/solution/it's/large", "").write_bytes(random.Random(1).randbytes(200_000))
    with (folder.parent / "task.toml").open("a") as settings:
        settings.write("""[solution.env]\nWORD = "it's $HOME"\nFALLBACK = "${HOST_CANARY:-x}"\n""")

    project.run("trials", "tasks.path=tasks", env={"HOST_CANARY": "secret"})

    assert statuses(project) == [("success", None)]


@pytest.mark.long
def test_a_solution_outlasts_the_harnesss_limit_on_a_command(project):
    selected = tiny.set_up(project, 1, "until test -e /app/late; do sleep 0.1; done; seq 9999; touch /app/done")
    project.write("agent/agent.py", IMPATIENT)

    project.run("trials", *selected, "+harness.env.ON_TIMEOUT=keep,drop")

    assert statuses(project) == [("success", None)] * 2


def test_a_harness_with_no_shell_tool_is_told_so_and_not_scored(project):
    selected = tiny.set_up(project, 1, "true")
    project.write("agent/agent.py", tiny.AGENT.replace('"tools"', '"unused"'))

    result = project.run("report", *selected, check=False)

    assert statuses(project) == [("infra_invalid", NO_SHELL)]
    assert result.returncode == 1 and NO_SHELL in result.stderr


def test_the_starter_tasks_cost_what_they_did_in_the_first_release():
    rehearsal = Rehearsal(STARTER / "fix-median")

    assert reply(rehearsal, "Solve it.")["usage"]["completion_tokens"] == 153


@pytest.mark.parametrize(
    ("requests", "told"),
    [
        ([("Solve it.", [])], NO_SHELL),
        ([("Solve it.", [offer("read", "path")])], NO_SHELL),
        ([("Solve it.",), ("[rehearsal 1: running]",)], LEFT_EARLY),
        ([("A title?", []), ("Solve it.",), ("[rehearsal 2: running]",), ("[rehearsal 3: ended]",)], None),
        ([("Solve it.",)] * 3, None),
        ([], None),
    ],
)
def test_what_keeps_a_harness_from_being_rehearsed_is_recorded(tmp_path, requests, told):
    rehearsal = Rehearsal(solution(tmp_path, solve_sh=b"true"))
    for request in requests:
        reply(rehearsal, *request)

    rehearsal.end_agent_phase()

    assert [each.detail for each in rehearsal.observations] == ([told] if told else [])


def test_each_step_is_played_its_own_solution_or_else_the_tasks(tmp_path):
    (tmp_path / "task.toml").write_text('[[steps]]\nname = "b"\n[[steps]]\nname = "a"\n[[steps]]\nname = "c"\n')
    for folder in ("steps/b", "steps/c", "."):
        solution(tmp_path / folder, rehearsal_json=json.dumps([{"tool": folder}]).encode())
    rehearsal, played = Rehearsal(tmp_path), []

    for _ in range(3):
        played += [name for name, _ in calls_of(reply(rehearsal, "Solve it."))]
        rehearsal.end_agent_phase()

    assert played == ["steps/b", ".", "steps/c"]


def test_a_script_calls_its_tools_offered_or_not_and_side_calls_skip_nothing(tmp_path):
    steps = [{"tool": "http_request", "arguments": {"url": "u"}}, {"tool": "shell", "arguments": {"command": "ls"}}]
    rehearsal = Rehearsal(solution(tmp_path, rehearsal_json=b"\xef\xbb\xbf" + json.dumps(steps).encode()))

    called = [calls_of(reply(rehearsal, "Solve it.", tools)) for tools in [[], *[[offer("exec_command", "cmd")]] * 3]]

    assert called == [[], [("http_request", {"url": "u"})], [("exec_command", {"cmd": "ls"})], []]


def test_a_harness_with_other_tools_altogether_is_played_solve_sh(tmp_path):
    steps = [{"tool": name} for name in ("read", "write", "http_request")]
    [script] = read_scripts(solution(tmp_path, rehearsal_json=json.dumps(steps).encode(), solve_sh=b"true"))

    assert not script.plays_solve_sh(["read", "write"])
    assert script.plays_solve_sh(["read", "bash"])


@pytest.mark.parametrize(
    ("asks_again", "ending"),
    [
        (["To finish, run `echo ALL_DONE`."], ("bash", {"command": "echo ALL_DONE"})),
        (["Go on.", [offer("bash", "command"), offer("finish", "message")]], ("finish", {"message": "rehearsal"})),
    ],
)
def test_a_harness_that_plain_words_do_not_end_is_ended_its_own_way(tmp_path, asks_again, ending):
    rehearsal = Rehearsal(tmp_path)

    assert [calls_of(reply(rehearsal, *asks_again)) for _ in range(2)] == [[], [ending]]


@pytest.mark.parametrize(
    ("offered", "found"),
    [
        ([offer("editor", "command", "path"), offer("execute_bash", "command")], ("execute_bash", {"command": "ls"})),
        ([offer("BashOutput", "id"), offer("Bash", "command")], ("Bash", {"command": "ls"})),
        ([offer("bash", "command", "why")], ("bash", {"command": "ls", "why": "rehearsal"})),
        ([offer("shell", "command", command="array")], ("shell", {"command": ["bash", "-c", "ls"]})),
        ([offer("terminal", "input")], ("terminal", {"input": "ls"})),
        ([offer("do", "cmd")], ("do", {"cmd": "ls"})),
        ([{"type": "bash_20250124", "name": "bash"}], ("bash", {"command": "ls"})),
        ([offer("editor", "command", "path"), offer("read", "path")], None),
    ],
)
def test_the_shell_tool_is_found_by_its_name_and_arguments(offered, found):
    shell = shell_tool([Tool.offered_as(tool) for tool in offered])
    assert (shell and (shell.name, shell.running("ls"))) == found


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, None),
        ({"type": ["string", "null"], "enum": ["a", None]}, None),
        ({"oneOf": [{"const": "fast"}, {"type": "boolean"}]}, "fast"),
        ({"type": ["integer", "string"]}, 600),
    ],
)
def test_another_required_argument_gets_a_value_that_its_schema_takes(schema, value):
    parameters = {"properties": {"command": {"type": "string"}, "other": schema}, "required": ["command", "other"]}

    assert Tool.offered_as({"name": "bash", "parameters": parameters}).running("ls") == {
        "command": "ls",
        "other": value,
    }


@pytest.mark.parametrize("text", [b"", b"{}", b'[{"tol": "x"}]', b'[{"tool": "shell"}]', b"\xff\xfe\xfd"])
def test_a_bad_script_is_named(tmp_path, text):
    with pytest.raises(ConfigError, match=r"rehearsal\.json cannot be played"):
        read_scripts(solution(tmp_path, rehearsal_json=text))
