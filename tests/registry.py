"""An image registry on loopback that serves local/base:1 and local/bare:1. It needs .ci/install-docker.

with Registry() as registry:  # Under `engine.inside()`, it listens in the engine's network.
    registry.add("local/app:1", BASE_TAR, {"app/hello": "text"}, Env=["A=1"], User="nobody")
    project.run("report", env=registry.env)
"""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from tests.docker_engine import BARE_IMAGE, BASE_IMAGE, TOOLS

BASE_TAR = TOOLS / "base.tar"
BARE_TAR = TOOLS / "bare.tar"
DEAD = "127.0.0.1:9"
# registries.conf has no pattern for every host, so these stand for them.
_PREFIXES = [f"*.{top}" for top in ("io", "com", "org", "net", "dev", "aws", "example", "invalid", "test")]
_OCI = "application/vnd.oci.image"
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Registry:
    """`env` sends every pull here, as to a mirror, and then to a dead port. `address` is its HOST:PORT."""

    def __init__(self, port=0):
        self._port = port

    def __enter__(self):
        assert BARE_TAR.with_suffix(".sha256").exists(), "run .ci/install-docker first"
        self.home = Path(tempfile.mkdtemp(prefix="fh-registry-"))
        self.home.chmod(0o755)  # Some tests pull as an ordinary user.
        self._storage = self.home / "docker/registry/v2"
        self._log = self.home / "registry.log"
        self._server = self._start()
        try:
            self.address = self._wait_until_listening()
            self.add(BASE_IMAGE, BASE_TAR)
            self.add(BARE_IMAGE, BARE_TAR)
        except BaseException:
            self.__exit__()
            raise
        self.conf = self.home / "registries.conf"
        self.conf.write_text(_registries_conf(self.address))
        self.env = {"CONTAINERS_REGISTRIES_CONF": str(self.conf)}
        return self

    def __exit__(self, *error):
        self._server.terminate()
        self._server.wait()
        shutil.rmtree(self.home)

    def _start(self):
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.home)}},
            "http": {"addr": f"127.0.0.1:{self._port}"},
        }
        (self.home / "config.yml").write_text(json.dumps(settings))
        with self._log.open("wb") as log:
            command = ["docker-registry", "serve", self.home / "config.yml"]
            return subprocess.Popen(command, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]})

    def _wait_until_listening(self):
        while not (found := re.search(r"listening on (127\.0\.0\.1:\d+)", self._log.read_text())):
            assert self._server.poll() is None, self._log.read_text()
            time.sleep(0.02)
        return found[1]

    def add(self, image, *layers, **config):
        """Serves an image, or moves its tag, and returns its digest.

        A layer is a tar's path, or a mapping of paths to the text of executable files. `config` takes OCI's names.
        """
        name, tag = image.split(":")
        repository = self._storage / "repositories" / name
        blobs = [self._layer(layer) for layer in layers]
        settings = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Cmd": ["bash"], **config, "Env": [_PATH, *config.get("Env", [])]},
            "rootfs": {"type": "layers", "diff_ids": [blob["digest"] for blob in blobs]},
            "history": [{"created_by": "tests"} for _ in blobs],
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": {"mediaType": f"{_OCI}.config.v1+json", **self._store(json.dumps(settings).encode())},
            "layers": [{"mediaType": f"{_OCI}.layer.v1.tar", **blob} for blob in blobs],
        }
        digest = self._store(json.dumps(manifest).encode())["digest"]
        for blob in (manifest["config"], *blobs):
            _link(repository / "_layers" / blob["digest"].replace(":", "/"), blob["digest"])
        _link(repository / "_manifests/revisions" / digest.replace(":", "/"), digest)
        _link(repository / "_manifests/tags" / tag / "current", digest)
        return digest

    def pulls(self, name):
        """How many layers and configurations of this repository, such as `local/base`, have been downloaded."""
        return self._log.read_text().count(f'"GET /v2/{name}/blobs/')

    def _layer(self, layer):
        if isinstance(layer, dict):
            return self._store(_tar(layer))
        known = layer.with_suffix(".sha256")
        with layer.open("rb") as file:
            checksum = known.read_text()[:64] if known.exists() else hashlib.file_digest(file, "sha256").hexdigest()
        if not (blob := self._blob(checksum)).exists():
            blob.symlink_to(layer.resolve())
        return {"digest": f"sha256:{checksum}", "size": layer.stat().st_size}

    def _store(self, data):
        checksum = hashlib.sha256(data).hexdigest()
        self._blob(checksum).write_bytes(data)
        return {"digest": f"sha256:{checksum}", "size": len(data)}

    def _blob(self, checksum):
        folder = self._storage / "blobs/sha256" / checksum[:2] / checksum
        folder.mkdir(parents=True, exist_ok=True)
        return folder / "data"


def _link(folder, digest):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "link").write_text(digest)


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _registries_conf(address):
    entries = (
        f'[[registry]]\nprefix = "{prefix}"\nlocation = "{DEAD}"\ninsecure = true\n'
        f'[[registry.mirror]]\nlocation = "{address}"\ninsecure = true\n'
        for prefix in _PREFIXES
    )
    return 'unqualified-search-registries = ["docker.io"]\n' + "".join(entries)


@pytest.fixture(scope="session")
def registry():
    with Registry() as running:
        yield running
