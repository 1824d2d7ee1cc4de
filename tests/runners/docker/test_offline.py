"""What needs no engine."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fhbuild.errors import SetupError
from fhbuild.records.manifest import Limits
from fhbuild.runners.adapter.compose import task_services
from fhbuild.runners.docker import logs
from fhbuild.runners.docker.process import fill


def test_a_missing_engine_is_one_line(project):
    line = project.refusal("checkpoint", "runtime=docker", env={"DOCKER_HOST": f"unix://{project.folder}/none.sock"})
    assert line.startswith("ERROR: runtime=docker ")
    assert not (project.folder / "runs/.state/checkpoints").exists()


@settings(max_examples=25)
@given(st.text(st.sampled_from("ab {}$`'\"\\;*\né"), max_size=12) | st.just("{suite}"))
def test_a_placeholder_is_one_word_and_the_shells_braces_stay(value):
    command = fill("task=own; printf '%s|' {task} ${task} {a,b} {other}", {"task": value, "suite": "no"})
    assert subprocess.check_output(["bash", "-c", command]).decode() == f"{value}|own|a|b|{{other}}|"


@pytest.mark.parametrize("text", ["include: [more.yaml]\nservices: {main: {}}", "services: [main]", "{", ""])
def test_a_compose_file_whose_services_cannot_all_be_seen_is_refused(tmp_path, text):
    (tmp_path / "docker-compose.yaml").write_text(text)
    with pytest.raises(SetupError, match=r"docker-compose\.yaml"):
        task_services(tmp_path)


def test_cutting_logs_spares_small_files_and_follows_no_link(tmp_path):
    trial, outside = tmp_path / "jobs/job/trial", tmp_path / "outside"
    sizes = {"agent/flood": 3 << 20, "agent/deep/trajectory.json": 1000, "verifier/reward.txt": 1}
    for name, size in sizes.items():
        (trial / name).parent.mkdir(parents=True, exist_ok=True)
        (trial / name).write_bytes(bytes(size))
    outside.write_bytes(bytes(2 << 20))
    (trial / "agent/link").symlink_to(outside)
    (trial / "agent/folder").symlink_to(tmp_path)

    logs.trim(tmp_path / "jobs", Limits(log_mb=1))

    assert [(trial / name).stat().st_size for name in sizes] == [(1 << 20) - 1001, 1000, 1]
    assert outside.stat().st_size == 2 << 20
    assert (trial / "cut.txt").exists()
