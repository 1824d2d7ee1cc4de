"""A Harbor Hub package, fetched by Harbor's own client from a stand-in for the hub on loopback."""

import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests import tiny
from tests.provider import Provider
from tests.runners.docker import rig

pytestmark = pytest.mark.docker
NAME, HASH = "one-3.11", "a" * 64


def hub(task_folder):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(task_folder, ".")
    task = {"content_hash": HASH, "package": {"name": NAME, "org": {"name": "tiny"}}}
    tables = {
        "dataset_version_task": [{"task_version_id": "t", "task_version": task}],
        "resolve_task_version": {"id": "t", "archive_path": "task.tar.gz", "content_hash": HASH},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = urlsplit(self.path)
            last = url.path.rpartition("/")[2]
            rows = tables.get(last, [])
            if last == "dataset_version_tag" and parse_qs(url.query)["tag"] == ["eq.v1.0.0"]:
                rows = [{"package": {}, "dataset_version": {"id": "d", "content_hash": HASH}}]
            body = archive.getvalue() if last == "task.tar.gz" else json.dumps(rows).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *words):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def test_a_package_is_fetched_at_its_version_and_runs_on_local(project):
    tiny.write_harness(project)
    tiny.write_task(project, NAME, folder="published")
    for version in ("v1.0.0", "v9"):
        corpus = {"suite": "tiny", "dataset": f"acme/sample@{version}"}
        project.write(f"conf/tasks/{version[:2]}.yaml", json.dumps({"corpora": [corpus], "ids": [f"tiny/{NAME}"]}))
    with hub(project.folder / "published" / NAME) as server, Provider() as provider:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.env |= {"HARBOR_SUPABASE_URL": f"http://127.0.0.1:{server.server_port}", **provider.env}
        words = ["harness=tiny", "runtime.harbor_version=0.24.0", *provider.overrides]
        project.run("trials", *words, "tasks=v1")
        missing = project.run("checkpoint", *words, "tasks=v9", check=False)
        server.shutdown()

    assert rig.outcomes(project)[NAME]["status"] == "success"
    assert "Harbor cannot download acme/sample@v9" in missing.stderr
