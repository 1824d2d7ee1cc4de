"""A small tool-calling agent, and the example to copy: it needs only Python and fhbuild's FH_ variables."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SYSTEM_PROMPT = (
    "You are a software engineer working alone in a Linux sandbox. Use the tools to carry out the task, "
    "check your work, and then reply with a short summary and no tool call."
)
COMMAND_SECONDS = 300
RESULT_BYTES = 20_000


def shell(command: str) -> str:
    """Run a bash command in the working directory. Returns the end of its output, and its exit status."""
    # A file rather than a pipe, so that a service left running cannot keep the call from returning.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            ending = f"exit status {process.wait(COMMAND_SECONDS)}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            ending = f"killed after {COMMAND_SECONDS} s"
        output.seek(max(0, output.seek(0, os.SEEK_END) - RESULT_BYTES))
        return f"{output.read(RESULT_BYTES).decode(errors='replace')}[{ending}]"


def read(path: str) -> str:
    """Read the start of a text file."""
    with open(path, "rb") as file:
        return file.read(RESULT_BYTES).decode(errors="replace")


def write(path: str, content: str) -> str:
    """Create or replace a text file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return f"wrote {Path(path).write_bytes(content.encode())} bytes"


def http_request(url: str, method: str = "GET", body: str = "") -> str:
    """Send an HTTP request. Returns the status and the start of the body."""
    headers = {"Content-Type": "application/json"} if body.startswith(("{", "[")) else {}
    request = urllib.request.Request(url, body.encode() or None, headers, method=method.upper())
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    return f"HTTP {response.getcode()}\n{response.read(RESULT_BYTES).decode(errors='replace')}"


ALL_TOOLS: list[Callable[..., str]] = [shell, read, write, http_request]

# What the harness file declares arrives in these variables.
ALLOWED = os.environ.get("FH_TOOLS", "shell,read,write,http_request").split(",")
MAX_RETRIES = int(os.environ.get("FH_MAX_RETRIES", 5))
MAX_ITERATIONS = int(os.environ.get("FH_MAX_ITERATIONS", 0)) or 100
STOP_ON_ERROR = os.environ.get("FH_ON_ERROR") == "stop"
PERMISSION_TIER = os.environ.get("FH_PERMISSION_TIER", "permissive")
TOOLS = {tool.__name__: tool for tool in ALL_TOOLS if tool.__name__ in ALLOWED}


def describe(tool: Callable[..., str]) -> Json:
    names = [name for name in tool.__annotations__ if name != "return"]
    required = names[: len(names) - len(tool.__defaults__ or ())]
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": required}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


def ask_model(messages: list[Json]) -> Json:
    body = {"model": os.environ["FH_MODEL"], "messages": messages, "tools": [describe(tool) for tool in TOOLS.values()]}
    headers = {"Authorization": f"Bearer {os.environ['FH_API_KEY']}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{os.environ['FH_BASE_URL']}/chat/completions",
        json.dumps(body).encode(),
        headers | {"User-Agent": "my-harness"},
    )
    for attempt in range(MAX_RETRIES + 1):
        time.sleep((2**attempt - 1) / 2)
        try:
            with urllib.request.urlopen(request) as response:
                return dict(json.load(response)["choices"][0]["message"])
        except urllib.error.HTTPError as error:
            log("model error", status=error.code, body=error.read(RESULT_BYTES).decode(errors="replace"))
            if error.code < 500 and error.code not in (408, 429):
                break
        except Exception as error:
            log("model error", body=repr(error))
    sys.exit("my-harness: the model did not answer")


def use_tool(name: str, arguments: str) -> str:
    if name not in TOOLS:
        raise PermissionError(f"{name} is denied by the permission tier {PERMISSION_TIER}")
    return TOOLS[name](**json.loads(arguments))


def log(event: str, **details: object) -> None:
    print(json.dumps({"event": event, **details}), flush=True)


def main() -> None:
    instruction = Path(os.environ["FH_INSTRUCTION"]).read_text(encoding="utf-8")
    messages: list[Json] = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": instruction}]
    for _ in range(MAX_ITERATIONS):
        # The whole message goes back, since a reasoning model needs its earlier reasoning.
        message = ask_model(messages)
        messages.append(message)
        if not message.get("tool_calls"):
            return log("done", text=message.get("content"))
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            try:
                result = use_tool(name, arguments)
            except Exception as error:
                result = f"{type(error).__name__}: {error}"
                if STOP_ON_ERROR:
                    return log("stopped on error", tool=name, result=result)
            log("tool", tool=name, arguments=arguments, result=result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return log("out of iterations")


if __name__ == "__main__":
    main()
