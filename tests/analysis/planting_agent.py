"""A harness for all three protocols that makes the mistake which its instruction names. Standard library only."""

import json
import os
import random
import subprocess
import urllib.error
import urllib.request

with open(os.environ["FH_INSTRUCTION"]) as file:
    case = json.load(file)
protocol, plant, at = case["protocol"], case["plant"], case["at"]
chance = random.Random(case["seed"])


def prose(words):
    return " ".join(chance.choice(["read", "the", "tests", "first", "then", "edit", "a", "file"]) for _ in range(words))


def tool(name, about):
    schema = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
    flat = {"name": name, "description": about, "input_schema" if protocol == "messages" else "parameters": schema}
    return {"chat": {"type": "function", "function": flat}, "responses": {"type": "function", **flat}}.get(
        protocol, flat
    )


def ask(system, tools, history, **settings):
    body = {"model": os.environ["FH_MODEL"], **({"tools": tools} if tools else {}), **settings}
    if protocol == "chat":
        path, body["messages"] = "/chat/completions", [{"role": "system", "content": system}, *history]
    elif protocol == "responses":
        path, body["instructions"], body["input"] = "/responses", system, history
    else:
        *earlier, last = history
        parts = last["content"] if isinstance(last["content"], list) else [{"type": "text", "text": last["content"]}]
        marked = last | {"content": [*parts[:-1], parts[-1] | {"cache_control": {"type": "ephemeral"}}]}
        path, body["system"], body["messages"] = "/messages", system, [*earlier, marked]
    headers = {"Authorization": f"Bearer {os.environ['FH_API_KEY']}", "X-Case": json.dumps(case)}
    request = urllib.request.Request(os.environ["FH_BASE_URL"] + path, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        reply = json.load(response)
    if protocol == "chat":
        message = reply["choices"][0]["message"]
        calls = [(each["id"], json.loads(each["function"]["arguments"])) for each in message.get("tool_calls", [])]
        return [message], calls, message["content"]
    if protocol == "responses":
        [item] = reply["output"]
        calls = [(item["call_id"], json.loads(item["arguments"]))] if "call_id" in item else []
        return [item], calls, "content" in item and item["content"][0]["text"]
    [block] = reply["content"]
    calls = [(block["id"], block["input"])] if "input" in block else []
    return [{"role": "assistant", "content": [block]}], calls, block.get("text")


def result(call_id, text):
    return {
        "chat": {"role": "tool", "tool_call_id": call_id, "content": text},
        "responses": {"type": "function_call_output", "call_id": call_id, "output": text},
        "messages": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]},
    }[protocol]


def user(text):
    return {"role": "user", "content": text}


def run(command):
    if command.startswith("curl"):  # Only ever asked for.
        return "no answer"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + (f"{done.stderr}[exit code {done.returncode}]" if done.returncode else "")


rules, tools = prose(1500), [tool("bash", prose(200)), tool("edit", prose(200))]
history, effort, first_call, first_output = [user("Make /app/done. " + prose(50))], "high", None, ""
if plant == "asides":
    ask("Write a title.", [], history)
for number in range(1, 30):
    if plant == "crashed" and number == at + 1:
        raise KeyError("a planted crash")
    if number == at:
        if plant == "tools_changed":
            tools.reverse()
        elif plant == "history_changed":
            history[2] = result(first_call, first_output.replace("1", "7", 1))
        elif plant == "settings_changed":
            effort = "low"
        elif plant == "compacted":
            _, _, summary = ask("Summarize.", [], [*history, user("Sum this up.")])
            history = [user(f"So far: {summary} {prose(400)}")]
        elif plant == "asides":
            errand = [user("Look around, as a sub-agent. " + prose(30))]
            said, [(call_id, _)], _ = ask(f"It is 00:00. {rules}", tools, errand)
            ask(f"It is 00:00. {rules}", tools, [*errand, *said, result(call_id, "nothing")])
    clock = number if plant == "system_changed" else 0
    try:
        said, calls, _ = ask(f"It is 00:{clock:02}. {rules}", tools, history, reasoning={"effort": effort})
    except urllib.error.HTTPError:
        break
    if not calls:
        break
    [(call_id, arguments)] = calls
    output = run(arguments["command"])
    if first_call is None:
        first_call, first_output = call_id, output
    history += [*said, result(call_id, output)]
