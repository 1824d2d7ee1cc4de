"""Checks the gateway's counts against a llama.cpp server's own: `python -m benchmarks.real_server URL`.

Start the server first, as in `llama-server -m MODEL.gguf --metrics --port 8080`, and give it no other work. Its
/metrics page counts the tokens that it really processed, apart from any usage that it reports in a reply.
"""

import itertools
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.gateway.rig import PATHS, running

COUNTERS = ("llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total")


def counted(origin: str) -> list[int]:
    with urllib.request.urlopen(f"{origin}/metrics") as page:
        values = dict(line.split()[:2] for line in page.read().decode().splitlines())
    return [int(float(values[name])) for name in COUNTERS]


def agrees(origin: str) -> bool:
    verdicts = []
    print("protocol   stream  input  cached  output  server: processed  generated")
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), f"{origin}/v1") as rig:
        for number, (protocol, stream) in enumerate(itertools.product(PATHS, (False, True)), start=1):
            history = [{"role": "user", "content": f"Name {number} {'very ' * number}large cities."}]
            limit = 8 * number
            fields = {
                "chat": {"messages": history, "max_tokens": limit, "stream_options": {"include_usage": True}},
                "responses": {"input": history, "max_output_tokens": limit},
                "messages": {"messages": history, "max_tokens": limit},
            }[protocol]
            before = counted(origin)
            rig.ask(protocol, stream=stream, tools=[], temperature=0, **fields)
            processed, generated = (after - earlier for after, earlier in zip(counted(origin), before, strict=True))
            call = rig.calls[-1]
            if call.outcome != "served" or call.usage is None:
                sys.exit(f"{protocol} was {call.outcome}: {call.error or 'no usage'}")
            total, cached, output = call.usage.input_tokens, call.usage.cached_tokens or 0, call.usage.output_tokens
            verdicts.append((total - cached, output) == (processed, generated))
            print(f"{protocol:10} {stream!s:6} {total:6} {cached:7} {output:7} {processed:18} {generated:10}")
    return all(verdicts)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(0 if agrees(sys.argv[1].rstrip("/")) else "the counts differ")
