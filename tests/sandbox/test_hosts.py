"""Hosts that are set up otherwise than this one."""

import os

import pytest

from fhbuild.sandbox import cgroups
from tests.runners.builtin import rig
from tests.runners.builtin.rig import SELECTED, write_task

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to stand in for the host's settings")


@pytest.mark.parametrize(("own_limit", "parents"), [("max", ["app.slice"] * 3), ("1000000", [])])
def test_under_systemd_cgroups_go_beside_a_scope_with_no_limit(tmp_path, own_limit, parents):
    scope = tmp_path / "app.slice/terminal.scope"
    scope.mkdir(parents=True)
    for folder, offered in ((scope, ""), (scope.parent, "cpu memory pids")):
        (folder / "cgroup.subtree_control").write_text(offered)
        (folder / "cgroup.procs").touch()
    (scope / "memory.max").write_text(f"{own_limit}\n")
    (tmp_path / "memberships").write_text("0::/app.slice/terminal.scope\n")
    assert [each.parent.name for each in cgroups.controllers(tmp_path / "memberships", tmp_path)] == parents


@as_root
def test_a_user_with_no_subordinate_ids_is_told_what_to_type():
    with rig.project_of("nobody") as project:
        (project.folder.parent / "subids").write_text("other:100000:65536\n")
        write_task(project, "pulled", settings='[environment]\ndocker_image = "127.0.0.1:9/any"')
        fix = "sudo usermod --add-subuids 165536-231071 --add-subgids 165536-231071 nobody`"
        assert fix in project.refusal("trials", *SELECTED)
        assert not list(project.folder.glob("runs/.state/checkpoints/*"))


@as_root
def test_a_user_of_ubuntu_is_told_what_to_type(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    setup = f"mount --bind {tmp_path}/kernel /proc/sys/kernel"
    project = rig.WrappedProject(tmp_path / "project", setup, rig.WITHOUT_NAMESPACES)
    assert "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`" in project.refusal("trials")
