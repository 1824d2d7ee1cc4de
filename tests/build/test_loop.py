"""docs/improving.md, as a reader types it."""

import csv
import re
import subprocess

import pytest

from tests.conftest import BIN, ROOT
from tests.provider import Provider

GIT = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "t"), ("EMAIL", "t@example.com"))
}


@pytest.mark.soak
def test_the_page_takes_an_author_round_the_loop(project):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/improving.md").read_text(), re.DOTALL)
    with Provider() as provider:
        preset = (ROOT / "conf/provider/moonshot.yaml").read_text()
        project.write("conf/provider/moonshot.yaml", re.sub(r"base_url: .*", f"base_url: {provider.base_url}", preset))
        env = project.env | provider.env | GIT | {"PATH": f"{BIN}:{project.env['PATH']}"}
        said, calls = [], []
        for block in blocks:
            result = subprocess.run(["bash", "-ec", block], cwd=project.folder, env=env, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr
            said.append(result.stdout)
            calls.append(len(provider.requests) - sum(calls))

    started, explained, looked, compared, gated, listed = said
    assert "10/10 passed" in started and "10/10 passed" in explained and "def median" in looked
    assert "harness.source changed (agent.py)" in compared and "10 trials run, 10 reused" in compared
    assert "On these tasks: Not distinguishable" in gated and "Cost: Not distinguishable" in gated
    assert calls == [0, calls[1], 0, calls[1], 0, 0] and calls[1]
    assert listed.count("10/10 passed") == 3 and "+dirty" in listed
    with (project.folder / "results.csv").open() as table:
        assert len(list(csv.DictReader(table))) == 30
