"""The Python environments of the runners and the translator."""

import subprocess
import sys
from pathlib import Path

from fhbuild.checkpoint import runners


def test_a_runner_gets_no_variable_that_only_begins_like_one_that_it_needs(monkeypatch):
    keys = ("LANGSMITH_API_KEY", "HOMEBREW_GITHUB_API_TOKEN", "DOCKER_PASSWORD")
    needed = ("LANG", "DOCKER_HOST", "DOCKER_TLS_VERIFY", "SSL_CERT_FILE")
    for name in (*keys, *needed):
        monkeypatch.setenv(name, "value")
    assert [name for name in (*keys, *needed) if name in runners.environment()] == list(needed)


def test_an_environment_is_lost_with_its_python_or_when_another_takes_that_ones_name(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    home, python3, newer = tmp_path / "fhbuild/runners/tool", tmp_path / "python3", tmp_path / "python3.99"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "venv"], check=True)
    (home / "installed.json").write_text("{}")
    # As Debian's python3 makes one: by that link, which an upgrade of the system moves.
    python3.symlink_to(Path(sys.executable).resolve())
    (home / "venv/bin/python").unlink()
    (home / "venv/bin/python").symlink_to(python3)
    assert runners.has_environment("tool")
    python3.unlink()
    assert not runners.has_environment("tool")
    newer.touch()
    python3.symlink_to(newer)
    assert not runners.has_environment("tool")
