"""What a verifier left behind, and what its output says about whether it worked."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from fhbuild.evidence.files import is_folder, listing, read_ends
from fhbuild.evidence.runner import part_folders, reward_of
from fhbuild.records.values import number

REWARD_FILES = ("reward.txt", "reward.json")
OUTPUT = "test-stdout.txt"
PLANTED = "planted"
"""Where our runners put a reward file that was there before the verifier ran."""
_END_BYTES = 2**16
_FETCH_FAILURES = (
    *("could not resolve", "temporary failure in name resolution", "temporary failure resolving", "eai_again"),
    *("name or service not known", "getaddrinfo enotfound", "network is unreachable", "failed to connect to"),
    *("failed to fetch", "failed to download", "error sending request", "unable to access 'http", "dial tcp"),
    *("no matching distribution found", "unable to locate package", "certificate verify failed", "npm error network"),
    *("ssl certificate problem", "connect tunnel failed", "tunnel connection failed", "from proxy after connect"),
    *("proxyerror", "npm err! network", "curl: (28)", "curl: (35)", "curl: (60)"),
)
_FALSE_STARTS = (
    *("command not found", ": not found", "no module named", "runner missing", "no tests ran", "no tests found"),
    *("collected 0 items", "ran 0 tests", "during collection", "test.sh: no such file", "test.sh: permission denied"),
)
_ASSERTION = re.compile(r"assert|[1-9]\d{0,6} (?:passed|failed|passing|failing)|ran [1-9]|--- (?:fail|pass)|not ok ")
_OWN_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0", "[::1]")
_ADDRESS = re.compile(r"(?:https?://|host=')([^\s/']+)")
_ELSEWHERE = re.compile(r"https?://|resol|name or service|getaddrinfo|eai_again|proxy|tunnel|dial tcp|connect to")
"""A failure that names its host, or that this machine's own server cannot cause."""
_NEARBY_LINES = 20


@frozen
class RewardFile:
    path: Path
    text: str
    modified_at: float

    @property
    def value(self) -> float | None:
        try:
            found = json.loads(self.text)
        except ValueError, RecursionError:
            return None
        return reward_of(found) if isinstance(found, dict) else number(found)


@frozen(kw_only=True)
class Verification:
    output: str = ""
    """Both ends of it: downloads fail at the start, and tests are summed up at the end."""
    output_file: Path | None = None
    rewards: tuple[RewardFile, ...] = ()
    planted: tuple[RewardFile, ...] = ()

    def _lines_with(self, phrases: tuple[str, ...]) -> Iterator[tuple[int, str]]:
        lowered = self.output.lower()
        present = [phrase for phrase in phrases if phrase in lowered] if lowered else []
        for place, line in enumerate(self.output.splitlines() if present else ()):
            if any(phrase in line.lower() for phrase in present):
                yield place, line

    def failed_fetch(self) -> str | None:
        """Not a test of the agent's own server, nor a message that a test expects."""
        lines = self.output.lower().splitlines()
        for place, line in self._lines_with(_FETCH_FAILURES):
            if "assert" not in lines[place] and not _is_about_own_server(lines, place):
                return line
        return None

    def false_start(self) -> str | None:
        _, line = next(self._lines_with(_FALSE_STARTS), (0, None))
        return line if line and not _ASSERTION.search(self.output.lower()) else None


def _is_about_own_server(lines: list[str], place: int) -> bool:
    """A client names its server, and gives up some lines later without naming it again."""
    if any(name in lines[place] for name in _OWN_MACHINE):
        return True
    if _ELSEWHERE.search(lines[place]):
        return False
    for line in reversed(lines[max(0, place - _NEARBY_LINES) : place]):
        if addresses := _ADDRESS.findall(line):
            return all(address.startswith(_OWN_MACHINE) for address in addresses)
    return False


def _regular_files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name, is_file in listing(folder).items() if is_file}


def _rewards(files: dict[str, Path]) -> tuple[RewardFile, ...]:
    paths = [files[name] for name in REWARD_FILES if name in files]
    return tuple(RewardFile(path, read_ends(path, _END_BYTES).strip(), path.stat().st_mtime) for path in paths)


def read_verification(trial: Path) -> Verification:
    """Of the last step, for a task with several."""
    found = [files for folder in part_folders(trial, "verifier") if (files := _regular_files(folder))]
    files = found[-1] if found else {}
    return Verification(
        output=read_ends(files[OUTPUT], _END_BYTES) if OUTPUT in files else "",
        output_file=files.get(OUTPUT),
        rewards=_rewards(files),
        planted=_rewards(_regular_files(trial / PLANTED)) if is_folder(f"{trial}/{PLANTED}") else (),
    )
