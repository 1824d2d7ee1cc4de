"""How an image's name finds its registry, and with which login."""

import base64
import json
import shutil
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.registry import BARE_TAR, DEAD, Registry
from tests.runners.builtin import rig
from tests.runners.builtin.rig import SELECTED, outcomes, write_task

pytestmark = pytest.mark.docker

LOGIN = base64.b64encode(b"ada:made-up-password").decode()
STORE = """#!/bin/sh\necho '{"Username": "ada", "Secret": "made-up-password"}'\n"""


def guarded(address):
    """A registry that asks for LOGIN, in front of the one at `address`."""

    class Guard(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {LOGIN}":
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="tests"')
                self.end_headers()
                return
            accepted = {"Accept": ", ".join(self.headers.get_all("Accept", []))}
            with urllib.request.urlopen(
                urllib.request.Request(f"http://{address}{self.path}", headers=accepted)
            ) as got:
                self.send_response(200)
                self.send_header("Content-Type", got.headers["Content-Type"])
                self.end_headers()
                shutil.copyfileobj(got, self.wfile)

        def log_message(self, *words):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Guard)


def test_mirrors_aliases_and_dockers_logins_are_honoured():
    with (
        rig.project_of("ourselves") as project,
        Registry() as registry,
        guarded(registry.address) as first,
        guarded(registry.address) as second,
        guarded(registry.address) as third,
    ):
        for server in (first, second, third):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        in_file, in_store, unknown = (f"127.0.0.1:{server.server_port}" for server in (first, second, third))
        registry.add("team/own:1", BARE_TAR, {"own": ""})
        settings = {
            ".docker/config.json": json.dumps(
                {"auths": {in_file: {"auth": LOGIN}, in_store: {}}, "credsStore": "ours"}
            ),
            ".config/containers/registries.conf": (
                f'\ufeff[[registry]]\r\nprefix = "docker.io"\r\nlocation = "{DEAD}"\r\n'
                f'[[registry.mirror]]\r\nlocation = "{registry.address}"\r\n'
            ),
            ".config/containers/registries.conf.d/own.conf": f'[aliases]\nshort = "{registry.address}/team/own"\n',
        }
        for name, text in settings.items():
            project.write(f"../{name}", text)
        project.write("../bin/docker-credential-ours", STORE).chmod(0o755)
        project.env = {name: value for name, value in project.env.items() if name != "DOCKER_CONFIG"}
        project.env["PATH"] += f":{project.folder.parent}/bin"
        bases = {"mirror": "team/own:1", "alias": "short:1"}
        bases |= {
            name: f"{host}/team/own:1" for name, host in (("file", in_file), ("store", in_store), ("no", unknown))
        }
        for name, base in bases.items():
            write_task(project, name, "test -e /own", files={"environment/Dockerfile": f"FROM {base}"})
        result = project.run("trials", *SELECTED, check=False)
        for server in (first, second, third):
            server.shutdown()
        passed = {name for name, outcome in outcomes(project).items() if outcome.reward}
        assert passed == {"mirror", "alias", "file", "store"}, result.stdout
        assert f"the image {unknown}/team/own:1 cannot be pulled" in result.stderr
