"""What a transcript costs to record, to store, and to explain and draw."""

import http.client
import json
import multiprocessing
import os
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from unittest.mock import patch

from attrs import evolve

from benchmarks.inputs import WORDS, workspace
from benchmarks.timing import command, once, timed
from fhbuild.protocols.packing import Packer
from fhbuild.records.convert import json_line
from fhbuild.records.ledger import LEDGER, Call, ToolCall, Usage
from fhbuild.records.transcript import CALLS
from fhbuild.records.tries import TRAJECTORY, TRANSCRIPT, now
from tests.gateway import rig
from tests.provider import Provider, Raw

REPLY = rig.sse({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}, "[DONE]")


def conversation(calls: int, last_bytes: int, *, has_clock: bool = False) -> Iterator[tuple[dict, dict]]:
    """Each request with its reply. A third of the history is the model's."""
    chance = random.Random(calls)

    def text(size: int) -> str:
        return " ".join(chance.choices(WORDS, k=size // 7))

    rules, history = text(20_000), [{"role": "user", "content": "Make the tests pass."}]
    share = max(30, (last_bytes - 20_000) // calls - 200) // 3
    for number in range(calls):
        system = {"role": "system", "content": f"It is {number if has_clock else 0}. {rules}"}
        body = {"model": "kimi-k3", "stream": True, "tools": rig.SHELL_TOOLS["chat"], "messages": [system, *history]}
        function = {"name": "bash", "arguments": json.dumps({"command": f"step {number}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        reply = {"role": "assistant", "content": text(share), "tool_calls": [call]}
        yield body, reply
        history += [reply, {"role": "tool", "tool_call_id": call["id"], "content": text(2 * share)}]


def write_long_try(folder: Path, calls: int, last_bytes: int, *, has_clock: bool = False) -> float:
    """Puts a generated ledger and transcript in place of a try's. Returns its size over that of its last request."""
    packer, tokens = Packer(lambda value: value), 0
    with (folder / LEDGER).open("w") as ledger, (folder / TRANSCRIPT / CALLS).open("wb") as transcript:
        for number, (body, reply) in enumerate(conversation(calls, last_bytes, has_clock=has_clock), 1):
            transcript.write(packer.request(number, "chat", body) + packer.reply(number, [reply], "end"))
            cached, tokens = 0 if has_clock else tokens, 5000 + number * last_bytes // calls // 4
            call = Call(
                id=number,
                started_at=now(),
                outcome="served",
                seconds=1.0,
                usage=Usage(input_tokens=tokens, cached_tokens=cached, output_tokens=400),
                tools_offered=("bash",),
                tool_calls=(ToolCall(name="bash", id=reply["tool_calls"][0]["id"]),),
            )
            print(json_line(call), file=ledger)
        return transcript.tell() / len(json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode())


@contextmanager
def _in_a_process(serve) -> Iterator:
    """`serve` is a context manager's function. Its value is passed back."""

    def run(pipe: Connection) -> None:
        with serve() as value:
            pipe.send(value)
            pipe.recv()

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=run, args=(theirs,))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def first_bytes(folder: Path, calls: int, last_bytes: int) -> tuple[float, float]:
    """The milliseconds that recording adds to the median call, and to the median of the last tenth.

    The provider answers at once and the client calls again at once, so recording has no idle time to hide in.
    """

    @contextmanager
    def provider():
        with Provider(reply=lambda request: Raw(REPLY)) as model:
            yield model.base_url

    @contextmanager
    def gateway(keeps: bool):
        (home := folder / f"gateway-{keeps}").mkdir()
        spec = evolve(rig.worker_spec(base_url), keeps_transcript=keeps)
        with patch.object(rig, "worker_spec", lambda *_: spec), rig.running(home, base_url) as running:
            yield running.port, running.env["FH_API_KEY"]

    bodies = [json.dumps(body).encode() for body, _ in conversation(calls, last_bytes)]
    times: dict[bool, list[float]] = {True: [], False: []}
    with ExitStack() as stack:
        base_url = stack.enter_context(_in_a_process(provider))
        doors = {keeps: stack.enter_context(_in_a_process(lambda keeps=keeps: gateway(keeps))) for keeps in times}
        for start in range(0, calls, 10):
            for keeps, (port, key) in doors.items():
                connection = http.client.HTTPConnection("127.0.0.1", port)
                for body in bodies[start : start + 10]:
                    began = time.perf_counter()
                    connection.request("POST", rig.PATHS["chat"], body, {"Authorization": f"Bearer {key}"})
                    response = connection.getresponse()
                    assert response.status == 200 and response.read(1)
                    times[keeps].append(1000 * (time.perf_counter() - began))
                    response.read()
                connection.close()
    added = [on - off for on, off in zip(times[True], times[False], strict=True)]
    return median(added), median(added[-calls // 10 :])


def _long_run(folder: Path, trials: int, calls: int, last_bytes: int, runs: int) -> Iterator[tuple[str, str]]:
    words = workspace(folder, trials)
    once(command("fhbuild", "trials", *words), folder)
    tries = sorted(folder.glob("runs/*/trials/*"))
    ratios = [write_long_try(each, calls, last_bytes, has_clock=bool(index)) for index, each in enumerate(tries[:2])]
    for index, each in enumerate(tries[2:]):
        for name in (LEDGER, f"{TRANSCRIPT}/{CALLS}"):
            shutil.copyfile(tries[index % 2] / name, each / name)
    run = tries[0].parent.parent

    def forget() -> None:
        shutil.rmtree(run / "report", ignore_errors=True)
        for derived in (run / "candidate.json", *(each / TRAJECTORY for each in tries)):
            derived.unlink(missing_ok=True)

    what = f"{trials} × {calls:,} calls"
    yield f"{what}: stored / last request", f"{max(ratios):.2f}×"
    yield (
        f"{what}: scored, explained, drawn",
        str(timed(command("fhbuild", "report", *words), folder, runs=runs, before=forget)),
    )
    yield f"{what}: explain", str(timed(command("fhbuild", "explain", *words), folder, runs=runs))


def measure(folder: Path, trials: int = 30, calls: int = 200, most_calls: int = 5000, runs: int = 3) -> dict[str, str]:
    """Every second trial has a clock in its system prompt."""
    typical, largest = first_bytes(folder, calls, 10**6)
    figures = {"recording adds to the first byte": f"{typical:.2f} ms; {largest:.2f} ms at 1 MB"}
    os.chdir(folder)
    figures |= _long_run(folder / "many", trials, calls, 10**6, runs)
    figures |= _long_run(folder / "long", 1, most_calls, 3 * 10**6, runs)
    return figures
