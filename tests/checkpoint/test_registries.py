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
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))


def test_pips_default_index_comes_with_the_host_of_its_files(tmp_path):
    assert len(look_up("sorted(hosts('pip'))", tmp_path)) == 2


def test_mirrors_are_found_and_passed_on_without_their_logins(tmp_path):
    npmrc = '\ufeffregistry = "https://me:secret@NPM.example/all/"\r\n; note\r\n@acme:registry=https://acme.example:8443/\r\n'
    (tmp_path / ".npmrc").write_text(npmrc)
    expression = "[sorted(hosts('pip') | hosts('npm')), public_variables(['pip', 'npm'])]"
    hosts, variables = look_up(expression, tmp_path, PIP_INDEX_URL="https://me:se@cret@pip.example/simple")
    assert hosts == ["acme.example:8443", "npm.example", "pip.example"]
    assert variables == {
        "PIP_INDEX_URL": "https://pip.example/simple",
        "npm_config_registry": "https://NPM.example/all/",
    }


@pytest.mark.skipif(not shutil.which("apt-get"), reason="this host has no apt")
def test_apt_is_asked_for_its_sources(tmp_path):
    (tmp_path / "mirrors").write_text("https://second.example/debian\n")
    sources = f"deb http://first.example/debian stable main\ndeb mirror+file:{tmp_path}/mirrors stable main\n"
    (tmp_path / "sources.list").write_text(sources)
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}";\n')
    hosts = look_up("sorted(hosts('apt'))", tmp_path, APT_CONFIG=str(tmp_path / "apt.conf"))
    assert hosts == ["first.example", "second.example"]
