"""Hosts come from each client's own settings. Nothing here contacts one."""

import json
import os
import shutil
import subprocess
import sys

import pytest


def look_up(expression, tmp_path, **variables):
    code = f"import json; from fhbuild.checkpoint.registries import *; print(json.dumps({expression}))"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull, **variables}
    env["CONDA_CHANNEL_ALIAS"] = f"file://{tmp_path}/no-channels"
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))


@pytest.mark.skipif(not shutil.which("npm"), reason="this host has no npm")
def test_mirrors_are_allowed_beside_the_defaults_and_passed_on_without_their_logins(tmp_path):
    expression = "[sorted(hosts('pip') | hosts('npm')), public_variables(['pip', 'npm'])]"
    defaults, variables = look_up(expression, tmp_path)
    assert (len(defaults), variables) == (3, {})  # pip's index, the host of its files, and npm's registry.

    npmrc = '\ufeffregistry = "https://me:secret@NPM.example/all/"\r\n; note\r\n@acme:registry=https://acme.example:8443/\r\n'
    (tmp_path / ".npmrc").write_text(npmrc)
    mirrors = {"PIP_INDEX_URL": "https://me:se@cret@pip.example/simple", "PIP_EXTRA_INDEX_URL": "http://127.0.0.1/x"}
    hosts, variables = look_up(expression, tmp_path, **mirrors)
    assert set(hosts) == {*defaults, "acme.example:8443", "npm.example", "pip.example", "127.0.0.1:80"}
    assert variables == {
        **dict.fromkeys(["PIP_INDEX_URL", "UV_INDEX_URL"], "https://pip.example/simple"),
        **dict.fromkeys(["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"], "http://127.0.0.1/x"),
        "npm_config_registry": "https://NPM.example/all/",
    }


def test_a_host_with_no_npm_or_apt_still_has_its_mirrors(tmp_path):
    (tmp_path / ".npmrc").write_text("registry=https://npm.example/\n")
    (tmp_path / ".config/uv").mkdir(parents=True)
    (tmp_path / ".config/uv/uv.toml").write_text('[[index]]\nurl = "https://uv.example/simple"\ndefault = true\n')
    expression = "[allowed_hosts(Egress(registries=('apt', 'npm'))), 'uv.example' in hosts('pip'), uv_variables()]"
    found = look_up(expression, tmp_path, PATH=str(tmp_path))
    assert found == [["npm.example"], True, {"UV_INDEX_URL": "https://uv.example/simple"}]


def test_only_another_mirror_counts_as_changed_hosts(tmp_path):
    pip, both = "Egress(registries=('pip',))", "Egress(registries=('apt', 'pip'))"
    cases = [(pip, ["pip.example"]), (both, ["pip.example", "apt.example"]), (pip, ["old.example"])]
    expression = ", ".join(f"changed_hosts({egress}, {before}, hosts('pip'))" for egress, before in cases)
    found = look_up(f"[{expression}]", tmp_path, PIP_INDEX_URL="https://pip.example/simple")
    assert found == [[], [], ["+pip.example", "-old.example"]]


@pytest.mark.skipif(not shutil.which("apt-get"), reason="this host has no apt")
def test_apt_is_asked_for_its_sources(tmp_path):
    (tmp_path / "mirrors").write_text("https://second.example/debian\n")
    sources = f"deb http://first.example/debian stable main\ndeb mirror+file:{tmp_path}/mirrors stable main\n"
    (tmp_path / "sources.list").write_text(sources)
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}";\n')
    hosts = look_up("sorted(hosts('apt'))", tmp_path, APT_CONFIG=str(tmp_path / "apt.conf"))
    assert hosts == ["first.example", "second.example"]
