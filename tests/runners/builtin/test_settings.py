"""task.toml as people write it."""

import pytest

from fhbuild.errors import ConfigError
from fhbuild.records.task import read_task, unknown_keys
from fhbuild.runners.builtin.recipe import base_images


@pytest.mark.parametrize(("size", "megabytes"), [("128M", 128), ("2G", 2048), ("1.5g", 1536), (" 4 GiB", 4096)])
def test_older_sizes_are_read(tmp_path, size, megabytes):
    (tmp_path / "task.toml").write_text(f"[environment]\nmemory = '{size}'\n[verifier.environment]\nstorage = '{size}'")
    task = read_task(tmp_path)
    assert (task.environment.memory_mb, task.verifier.environment.storage_mb) == (megabytes, megabytes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[environment]\nmemory = '1G'\nmemory_mb = 512", "different sizes"), (f"a = {'[' * 40}{']' * 40}", "nests")],
)
def test_what_cannot_be_meant_is_refused(tmp_path, text, cause):
    (tmp_path / "task.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_task(tmp_path)


def test_only_keys_that_no_runner_reads_are_unknown(tmp_path):
    (tmp_path / "task.toml").write_text(
        "version = '1'\n[metadata.agent]\nany = 1\n[agent]\ntimeout_secs = 1\nuser = 1000\n[verifier.env]\nANY = ''\n"
        "[[verifier.collect]]\ncommand = ''\ntimeout = 1\n[enviroment]\ncpus = 1"
    )
    assert sorted(unknown_keys(tmp_path)) == ["agent.timeout_secs", "enviroment", "verifier.collect.timeout"]
    assert read_task(tmp_path).agent.user == "1000"


def test_a_dockerfiles_images_are_found(tmp_path):
    (tmp_path / "Dockerfile").write_text(
        'ARG TAG="3"\r\nARG FH_IMAGE=own\r\nFROM --platform=linux/amd64 python:${TAG} AS Maker\r\nARG TAG=4\n'
        "RUN python - <<'END'\nfrom os import path\nEND\nRUN --mount=type=bind,from=tools:1,target=/t true\n"
        "from maker\nCOPY --from=0 a b\nCOPY --chown=1 \\\n --from=ghcr.io/a/b:c a b\nFROM scratch\nFROM $FH_IMAGE"
    )
    assert base_images(tmp_path / "Dockerfile", "given") == ["python:3", "tools:1", "ghcr.io/a/b:c", "given"]
