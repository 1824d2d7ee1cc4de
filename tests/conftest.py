import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Else each of thousands of commands would compile fhbuild anew.

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


class Project:
    """An empty folder in which a user types commands."""

    def __init__(self, folder):
        self.folder = folder
        inherited = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_TOKEN"))}
        # Nothing listens on the discard port, so a test that sets no endpoint still stays on this machine.
        self.env = {**inherited, "RUNTA_ENDPOINT": "http://127.0.0.1:9", "DOCKER_HOST": f"unix://{folder}/no.sock"}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, *words, program="fhbuild", env=None, **options):
        if program == "doit":
            self.write("dodo.py", (ROOT / "dodo.py").read_text())
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [BIN / program, *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env={**self.env, **(env or {})}, **options)

    def run(self, *words, check=True, timeout=600, **options):
        with self.start(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert "Traceback" not in stderr, stderr
        assert not check or process.returncode == 0, stdout + stderr
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def refusal(self, *words, **options):
        """The one line with which a command is refused."""
        result = self.run(*words, check=False, **options)
        assert result.returncode != 0, result.stdout
        [line] = result.stderr.strip().splitlines()
        return line

    def json(self, *words, **options):
        return [json.loads(line) for line in self.run(*words, "format=json", **options).stdout.splitlines()]

    def variants(self):
        return sorted(path.parent for path in self.folder.glob("runs/*/candidate.json"))

    def candidate(self):
        [variant] = self.variants()
        return json.loads((variant / "candidate.json").read_text())


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return Project(folder)


@pytest.fixture(scope="session")
def conformance():
    """FrontierHarness's published data and worked cases, which this project may not ship."""
    if not os.environ.get("FHBUILD_CONFORMANCE"):
        pytest.skip("FHBUILD_CONFORMANCE is not set")
    return Path(os.environ["FHBUILD_CONFORMANCE"]).resolve()
