import json
import random
import subprocess

import pytest

from fhbuild.errors import ConfigError
from fhbuild.gateway.rehearsal.script import read_script
from fhbuild.gateway.rehearsal.tools import Tool, shell_tool
from tests.gateway.rig import PATHS, running


def solution(folder, **files):
    (folder / "solution").mkdir(parents=True)
    for name, content in files.items():
        (folder / "solution" / name.replace("_", ".")).write_bytes(content)
    return folder


def offer(name, *required, **types):
    properties = {argument: {"type": types.get(argument, "string")} for argument in required}
    return {"name": name, "parameters": {"properties": properties, "required": list(required)}}


def test_every_protocol_plays_the_same_turns_at_the_same_cost(tmp_path):
    played = set()
    for protocol in PATHS:
        for stream in (False, True):
            with running(solution(tmp_path / f"{protocol}{stream}", solve_sh=b"true")) as rig:
                for _ in range(2):
                    rig.ask(protocol, stream=stream, user=rig.env["FH_BASE_URL"] * len(protocol))
            assert [[tool.name for tool in call.tool_calls] for call in rig.calls] == [["bash"], []]
            played.add((rig.gateway.spending.usd, *(call.usage for call in rig.calls)))

    [(usd, first, second)] = played
    assert usd > 0 and second.cached_tokens == first.input_tokens


def test_a_solution_arrives_with_its_files_however_large(tmp_path):
    data = random.Random(1).randbytes(200_000)
    script = b'\xef\xbb\xbf#!/bin/bash\r\ncp "$(dirname "$0")/it\'s.bin" "$(dirname "$0")/empty" .\r\n'
    steps = read_script(solution(tmp_path, solve_sh=script, empty=b"", **{"it's_bin": data})).solved

    for step in steps:
        command = step.arguments["command"].replace("/tmp/fh-rehearsal", "carried")
        subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True)

    assert ((tmp_path / "it's.bin").read_bytes(), (tmp_path / "empty").read_bytes()) == (data, b"")


def test_a_script_calls_its_tools_offered_or_not_and_side_calls_skip_nothing(tmp_path):
    steps = [{"tool": "http_request", "arguments": {"url": "u"}}, {"tool": "shell", "arguments": {"command": "ls"}}]
    with running(solution(tmp_path, rehearsal_json=b"\xef\xbb\xbf" + json.dumps(steps).encode())) as rig:
        rig.ask(tools=[])
        for _ in range(3):
            rig.ask("responses", tools=[offer("exec_command", "cmd")])

    called = [[(tool.name, json.loads(tool.arguments)) for tool in call.tool_calls] for call in rig.calls]
    assert called == [[], [("http_request", {"url": "u"})], [("exec_command", {"cmd": "ls"})], []]


def test_a_harness_with_other_tools_altogether_is_played_solve_sh(tmp_path):
    steps = [{"tool": name} for name in ("read", "write", "http_request")]
    script = read_script(solution(tmp_path, rehearsal_json=json.dumps(steps).encode(), solve_sh=b"true"))

    assert [step.tool for step in script.steps_for(["read", "write"])] == ["read", "write", "http_request"]
    assert [step.tool for step in script.steps_for(["read", "bash"])] == ["shell"]


@pytest.mark.parametrize(
    ("asks_again", "ending"),
    [
        ({"messages": [{"content": "To finish, run `echo ALL_DONE`."}]}, ("bash", {"command": "echo ALL_DONE"})),
        ({"tools": [offer("bash", "command"), offer("finish", "message")]}, ("finish", {"message": "rehearsal"})),
    ],
)
def test_a_harness_that_plain_words_do_not_end_is_ended_its_own_way(tmp_path, asks_again, ending):
    with running(tmp_path) as rig:
        for _ in range(2):
            rig.ask(**asks_again)

    assert [(tool.name, json.loads(tool.arguments)) for call in rig.calls for tool in call.tool_calls] == [ending]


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


@pytest.mark.parametrize("text", [b"", b"{}", b'[{"tol": "x"}]', b'[{"tool": "shell"}]', b"\xff\xfe\xfd"])
def test_a_bad_script_is_named(tmp_path, text):
    with pytest.raises(ConfigError, match=r"rehearsal\.json cannot be played"):
        read_script(solution(tmp_path, rehearsal_json=text))
