"""What `source:` takes, with git itself as the judge."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild import api
from fhbuild.errors import ConfigError
from fhbuild.store import source_changes
from fhbuild.store.source import list_source, revision_of
from tests import tiny

KEY = "sk-canary-7f3a9c1e5b8d2046"
OWN = ("harness=tiny", "harness.source=.", "tasks.path=tasks")


def git(folder, *words):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    settings += ["-c", f"core.excludesFile={os.devnull}", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", *settings, *words], cwd=folder, text=True).strip()


def commit_all(folder):
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
        git(folder, *words)
    return git(folder, "rev-parse", "HEAD")


def taken(folder, *include):
    return {name for name, entry in list_source(folder, include)[0] if not entry.is_dir()}


def source_of(*words):
    [variant] = api.variants(*words)
    return variant.manifest.harness.source


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    tiny.set_up(project, 1)
    return project


FILES = ["a.log", "b.py", "d/a.log", "d/b.py", "d/e/b.py", "d/e/keep", "e/keep", "é x"]
RULES = [
    "*.log",
    "!a.log",
    "d/",
    "/d/*",
    "!d/e",
    "d/**",
    "!d/b.py",
    "e",
    "/e/",
    "!keep",
    "**/e/b.py",
    "é*",
    "[",
    "# b.py",
]


@given(st.lists(st.sampled_from(RULES), max_size=4), st.lists(st.sampled_from(RULES), max_size=2), st.booleans())
def test_outside_git_the_ignore_files_mean_what_they_mean_to_git(outer, inner, is_from_windows):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        for name in FILES:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        start, end = ("\ufeff", "\r\n") if is_from_windows else ("", "\n")
        for name, lines in ((".gitignore", outer), ("d/.gitignore", inner)):
            (folder / name).write_bytes((start + "".join(line + end for line in lines)).encode())
        outside = taken(folder)
        git(folder, "init", "-q", "--template=")
        assert outside == taken(folder) == set(git(folder, "ls-files", "-zo", "--exclude-standard").split("\0")) - {""}


@pytest.mark.parametrize("is_in_git", [False, True])
def test_a_source_has_its_own_files_and_none_of_ours_and_no_keys(here, is_in_git, capsys):
    own = {"conf/prompts.yaml", "conf/harness/prompt.txt", ".env.example", "certs/ca.pem", "credentials.py"}
    keys = {".env", ".env.production", "prod.env", "id_rsa", "deep/.npmrc", "credentials.json", ".aws/config"}
    for name in (*own, *keys, "dist/main.js", "dist/.env", "run.log", "node_modules/x.js", "runs/.gitkeep"):
        here.write(name, "text")
    for name in ("task.toml", "steps/one/instruction.md", "steps/one/tests/test.sh"):
        here.write(f"stepped/{name}", "")
    here.write("certs/mine.pem", "-----BEGIN PRIVATE KEY-----")
    here.write("conf/config.yaml", "attempts: 1")
    here.write(".gitignore", "dist/\n*.log\n")
    if is_in_git:
        git(here.folder, "init", "-q")
    own |= {"agent/agent.py", ".gitignore"}
    assert taken(here.folder) == own
    assert taken(here.folder, "./dist/", "deep/.npmrc") == own | {"dist/main.js", "deep/.npmrc"}
    for wildcard in ("*", "**", "*/*", "*/**", "**/*", "dist/*", "**/*.pem"):
        assert taken(here.folder, wildcard).isdisjoint({*keys, "dist/.env", "certs/mine.pem"}), wildcard
    assert taken(here.folder, "dist/**") == taken(here.folder, "dist/*.js") == own | {"dist/main.js"}

    plain = source_of(*OWN)
    assert "dist/, id_rsa" in capsys.readouterr().err
    assert source_of(*OWN, "harness.include=dist,run.log") != plain == source_of(*OWN, "harness.include=agent")
    for wrong in ("build", "../project", "/etc"):
        with pytest.raises(ConfigError, match="holds no"):
            source_of(*OWN, f"harness.include={wrong}")
    with pytest.raises(ConfigError, match="which no source takes"):
        source_of(*OWN, "harness.include=tasks/t00/tests")


def test_git_decides_on_forced_files_submodules_and_wholly_ignored_folders(here, tmp_path):
    (tmp_path / "library").mkdir()
    for name, text in {".gitignore": "*.o", "lib.py": ""}.items():
        (tmp_path / "library" / name).write_text(text)
    commit_all(tmp_path / "library")
    for name, text in {".gitignore": "*.bin\nbuilt/", "agent/a.bin": "", "agent/.npmrc": "", "built/x.bin": ""}.items():
        here.write(name, text)
    commit_all(here.folder)
    git(here.folder, "add", "-f", "agent/a.bin")
    git(here.folder, "submodule", "-q", "add", str(tmp_path / "library"), "agent/library")
    here.write("agent/library/lib.o", "")
    assert taken(here.folder / "agent") == {"agent.py", "a.bin", ".npmrc", "library/.gitignore", "library/lib.py"}
    assert taken(here.folder / "built") == {"x.bin"}

    commit_all(here.folder)
    before = source_of("harness=tiny")
    assert revision_of(before)[1] is False
    here.write("agent/library/lib.py", "edited")
    [_, control] = api.variants("harness=tiny", "control=git:HEAD")
    assert control.manifest.harness.source == before


def test_a_source_that_holds_a_providers_key_is_refused_even_in_a_rehearsal(here):
    here.write("agent/notes/todo.md", f"try {KEY}")
    line = here.refusal("report", "harness=tiny", env={"MOONSHOT_API_KEY": KEY})
    assert "notes/todo.md holds MOONSHOT_API_KEY" in line and KEY not in line


def test_the_commit_and_the_changed_files_are_known(here):
    assert revision_of(source_of(*OWN)) is None
    here.write("old.txt", "")
    commit = commit_all(here.folder)
    [first] = api.variants(*OWN)
    state = here.folder / "runs/.state"
    (state / "locks").mkdir(parents=True)
    source_changes.remember(state, first.manifest)
    here.write("tasks/t00/tests/test.sh", "true")
    assert revision_of(source_of(*OWN)) == (commit, False)

    here.write("new.txt", "")
    assert revision_of(source_of(*OWN)) == (commit, True)
    here.write("agent/agent.py", "")
    (here.folder / "old.txt").unlink()
    [second] = api.variants(*OWN)
    sources, tasks = zip(
        *((each.manifest.harness.source, *each.manifest.tasks) for each in (first, second)), strict=True
    )
    assert source_changes.changed_files(state, *sources) == ["agent/agent.py", "new.txt (added)", "old.txt (removed)"]
    assert source_changes.changed_files(state, *tasks) == ["tests/test.sh"]


@pytest.mark.long
def test_a_revision_as_control_reuses_its_trials_and_builds_what_it_lacks(here):
    here.write("agent/version", "old")
    tiny.write_task(here, "t00", "grep old $FH_SOURCE/version && touch /app/done")
    commit_all(here.folder)
    here.run("trials", *OWN[::2])
    paid = tiny.tries(here)
    gate = ("compare", *OWN[::2], "control=git:HEAD", "fail_on=regression", "attempts=2")
    assert "has changed since HEAD" in here.run(*gate).stdout
    assert (here.json(*gate)[0]["outcome"], tiny.tries(here)) == ("not_compared", paid)
    assert "not a revision" in here.refusal("compare", *OWN[::2], "control=git:mian")

    here.write("agent/version", "new")
    here.write("conf/harness/tiny.yaml", tiny.HARNESS.format(name="tiny") + "env: {A: b}")
    tiny.write_task(here, "t01", "grep old $FH_SOURCE/version && touch /app/done")
    here.run("prune", *OWN[::2])
    here.run("compare", *OWN[::2], "control=git:HEAD")
    assert len(tiny.tries(here) - paid) == 3
    assert sorted(json.loads((run / "candidate.json").read_text())["successful"] for run in here.variants()) == [0, 2]
    assert git(here.folder, "diff", "--cached") == ""


@pytest.mark.parametrize("key", ["source", "install_script"])
def test_a_revision_is_no_control_for_files_outside_its_repository(here, key):
    here.write("../beside/install.sh", "true")
    commit_all(here.folder)
    here.write("../beside/install.sh", "false")
    path = "../beside" if key == "source" else "../beside/install.sh"

    line = here.refusal("compare", *OWN[::2], f"harness.{key}={path}", "control=git:HEAD", "fail_on=regression")

    assert f"harness.{key}" in line and "outside the repository" in line
    assert "has changed since HEAD" in here.run("compare", "control=git:HEAD").stdout
