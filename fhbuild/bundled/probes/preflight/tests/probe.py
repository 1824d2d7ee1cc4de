"""Prints one `BROKEN:` line for each path that does not work. The reward is 1 if there is none."""

import os
import socket
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FORBIDDEN = "fhbuild-preflight.invalid"


def unreachable(host):
    """Any answer of the host's own will do: it has crossed the gateway and the certificate check."""
    if host in ("localhost", "127.0.0.1"):  # With no port, it names no one service to try.
        return None
    scheme = "https" if host.partition(":")[2] in ("", "443") else "http"
    try:
        urllib.request.urlopen(urllib.request.Request(f"{scheme}://{host}/", method="HEAD"), timeout=30)
    except urllib.error.HTTPError as error:
        return f"HTTP {error.code}" if scheme == "http" and error.code in (403, 407, 502, 504) else None
    except OSError as error:
        return str(getattr(error, "reason", error))
    return None


def is_refused(name):
    """The gateway says that there is no such name. With no gateway, a look-up gets no answer at all."""
    try:
        socket.gethostbyname(name)
    except socket.gaierror as error:
        return error.errno == socket.EAI_NONAME
    return False


def problems():
    if not Path("/app/probe.txt").exists():
        yield "tool calls: the harness did not run the one shell command that it was asked to"
    if os.environ.get("FH_PROBE_ALLOWLIST") and not is_refused(FORBIDDEN):
        yield f"egress: {FORBIDDEN} is not on the allowlist, and was not refused"
    hosts = os.environ.get("FH_PROBE_HOSTS", "").split()
    with ThreadPoolExecutor(8) as pool:
        for host, error in zip(hosts, pool.map(unreachable, hosts), strict=True):
            if error:
                yield f"verifier downloads: {host} cannot be reached ({error})"
    for url in os.environ.get("FH_PROBE_MIRRORS", "").split():
        if subprocess.run(["git", "ls-remote", url], capture_output=True, check=False).returncode:
            yield f"verifier downloads: the mirror of {url} cannot be read"


found = list(problems())
for problem in found:
    print("BROKEN:", problem)
Path("/logs/verifier/reward.txt").write_text("0" if found else "1")
